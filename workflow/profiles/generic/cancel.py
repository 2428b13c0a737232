#!/usr/bin/env python3
"""Cancel the jobs of these tickets."""

import sys

from schedulers import SCHEDULERS, SchedulerError, Ticket


def cancel(tickets: list[Ticket]) -> None:
    for name in {ticket.scheduler for ticket in tickets}:
        SCHEDULERS[name].cancel([ticket.job_id for ticket in tickets if ticket.scheduler == name])


if __name__ == "__main__":
    try:
        cancel([Ticket.parse(text) for text in sys.argv[1:]])
    except SchedulerError as error:
        sys.exit(f"Error: {error}")
