#!/usr/bin/env python3
"""Print `running`, `success` or `failed` for a ticket."""

import sys
import time

from schedulers import JOBS, SCHEDULERS, SchedulerError, State, Ticket

# How long a file written on a compute node may take to show here.
FILE_SYSTEM_SECONDS = 60


def status(ticket: Ticket) -> str:
    scheduler, folder = SCHEDULERS[ticket.scheduler], JOBS / ticket.folder
    record, missed = folder / "exit", folder / "missed"
    if record.exists():
        return "success" if record.read_text().strip() == "0" else "failed"

    state = scheduler.state(ticket.job_id)
    if state is State.STUCK:
        print(f"{ticket} could not be started, so it is deleted", file=sys.stderr)
        scheduler.cancel([ticket.job_id])
        return "failed"
    if state is State.ALIVE:
        missed.unlink(missing_ok=True)
        return "running"

    # Gone with no exit status: killed, unless the status is still on its way.
    if not missed.exists():
        folder.mkdir(parents=True, exist_ok=True)
        missed.write_text(str(time.time()))
    if time.time() - float(missed.read_text()) < FILE_SYSTEM_SECONDS:
        return "running"
    print(f"{ticket} was killed; see {folder / 'output.log'}", file=sys.stderr)
    return "failed"


if __name__ == "__main__":
    try:
        print(status(Ticket.parse(sys.argv[1])))
    except SchedulerError as error:
        # Jobs outlive a scheduler's outage, and a second copy would share their checkpoint.
        print(f"{sys.argv[1]} is taken to be running: {error}", file=sys.stderr)
        print("running")
