"""How PBS, SGE and LSF take a job, and how each says whether it still has one."""

import math
import re
import shlex
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

JOBS = Path(".snakemake", "cluster")
SECONDS_TO_ANSWER = 120


class SchedulerError(Exception):
    """The scheduler refused, or gave no usable answer."""


class State(Enum):
    ALIVE = auto()
    STUCK = auto()  # in the queue, but never to run
    GONE = auto()


@dataclass(frozen=True)
class Request:
    name: str
    log: Path
    threads: int
    memory_mb: int
    minutes: int
    gpus: int
    site: Mapping[str, Any]  # the job's other resources

    @property
    def wall_time(self) -> str:
        return f"{self.minutes // 60:02}:{self.minutes % 60:02}:00"

    def option(self, flag: str, resource: str) -> list[str]:
        return [flag, str(self.site[resource])] if self.site.get(resource) else []


def call(command: list[str], check: bool = False) -> subprocess.CompletedProcess[str]:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=SECONDS_TO_ANSWER,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SchedulerError(f"{command[0]} could not be run: {error}") from None
    if check and done.returncode:
        raise unexpected(done)
    return done


def unexpected(done: subprocess.CompletedProcess[str]) -> SchedulerError:
    return SchedulerError(f"`{shlex.join(done.args)}` said: {(done.stderr + done.stdout).strip()}")


class Scheduler(ABC):
    submitter = "qsub"
    canceller = "qdel"
    id_pattern: str

    @abstractmethod
    def options(self, job: Request) -> list[str]: ...

    @abstractmethod
    def state(self, job_id: str) -> State: ...

    def submit(self, job: Request, script: Path) -> str:
        extra = shlex.split(str(job.site.get("submit_options", "")))
        options = [*self.options(job), *job.option("-q", "queue"), *extra]
        done = call([self.submitter, *options, str(script)], check=True)
        if found := re.search(self.id_pattern, done.stdout, re.MULTILINE):
            return found[1]
        raise unexpected(done)

    def cancel(self, job_ids: list[str]) -> None:
        call([self.canceller, *job_ids], check=True)


class Pbs(Scheduler):
    """PBS Professional and OpenPBS. TORQUE has no `select`."""

    id_pattern = r"^(\d+(?:\.[\w.-]+)?)\s*$"

    def options(self, job: Request) -> list[str]:
        gpus = f":{job.site.get('gpu_resource', 'ngpus')}={job.gpus}" if job.gpus else ""
        return [
            *("-N", job.name, "-V", "-S", "/bin/sh", "-j", "oe", "-o", str(job.log)),
            *("-l", f"select=1:ncpus={job.threads}:mem={job.memory_mb}mb{gpus}"),
            *("-l", f"walltime={job.wall_time}"),
            *job.option("-A", "account"),
        ]

    def state(self, job_id: str) -> State:
        # Without -x, since many servers keep no history.
        done = call(["qstat", "-f", job_id])
        if re.search("Unknown Job Id|Job has finished", done.stderr):
            return State.GONE
        if not (found := re.search(r"^\s*job_state = (\w)", done.stdout, re.MULTILINE)):
            raise unexpected(done)
        if found[1] == "H" and "too many failed attempts" in done.stdout:
            return State.STUCK
        return State.GONE if found[1] in "CF" else State.ALIVE


class Sge(Scheduler):
    id_pattern = r"^(\d+)\s*$"

    def options(self, job: Request) -> list[str]:
        # Grid Engine multiplies a request by the job's slots.
        memory = f"{job.site.get('memory_resource', 'mem_free')}="
        limits = f"h_rt={job.wall_time},{memory}{math.ceil(job.memory_mb / job.threads)}M"
        gpus = f",{job.site.get('gpu_resource', 'gpu')}={job.gpus}" if job.gpus else ""
        slots = ["-pe", str(job.site.get("parallel_environment", "smp")), str(job.threads)]
        return [
            *("-terse", "-N", job.name, "-V", "-S", "/bin/sh", "-j", "y", "-o", str(job.log)),
            *("-l", limits + gpus),
            *(slots if job.threads > 1 else []),
            *job.option("-A", "account"),
        ]

    def state(self, job_id: str) -> State:
        done = call(["qstat", "-xml"], check=True)
        try:
            listing = ElementTree.fromstring(done.stdout)
        except ElementTree.ParseError:
            raise unexpected(done) from None
        if listing.tag != "job_info":
            raise unexpected(done)
        for job in listing.iter("job_list"):
            if job.findtext("JB_job_number") == job_id:
                return State.STUCK if "E" in job.findtext("state", "") else State.ALIVE
        return State.GONE


class Lsf(Scheduler):
    submitter = "bsub"
    canceller = "bkill"
    id_pattern = r"^Job <(\d+)> is submitted"

    def options(self, job: Request) -> list[str]:
        # `/host` overrides a site's reservation for each task. LSF shares GPUs unless told not to.
        return [
            *("-J", job.name, "-o", str(job.log), "-n", str(job.threads), "-W", str(job.minutes)),
            *("-R", f"span[hosts=1] rusage[mem={job.memory_mb}MB/host]"),
            *(["-gpu", f"num={job.gpus}/host:j_exclusive=yes"] if job.gpus else []),
            *job.option("-P", "account"),
        ]

    def state(self, job_id: str) -> State:
        done = call(["bjobs", "-noheader", "-o", "stat", job_id])
        state = done.stdout.strip()
        if state in ("DONE", "EXIT", "ZOMBI") or "is not found" in done.stderr + done.stdout:
            return State.GONE
        if not re.fullmatch("[A-Z]+", state):
            raise unexpected(done)
        return State.ALIVE


SCHEDULERS: dict[str, Scheduler] = {"pbs": Pbs(), "sge": Sge(), "lsf": Lsf()}


class Ticket(NamedTuple):
    """A job's id for Snakemake, which is all that the status and cancel commands are told."""

    scheduler: str
    job_id: str
    folder: str  # under JOBS

    @classmethod
    def parse(cls, text: str) -> "Ticket":
        return cls(*text.split(":"))

    def __str__(self) -> str:
        return ":".join(self)
