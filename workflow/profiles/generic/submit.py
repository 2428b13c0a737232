#!/usr/bin/env python3
"""Submit a Snakemake job script, and print its ticket."""

import json
import re
import shlex
import sys
import tempfile
from pathlib import Path

from schedulers import JOBS, SCHEDULERS, Request, SchedulerError, Ticket

# The job records its own exit status, since schedulers forget finished jobs or keep no history.
# They are told only 0 or 1: Grid Engine requeues on 99 and holds on 100.
WRAPPER = """\
#!/bin/sh
cd {workdir} || exit 1
/bin/sh {jobscript}
status=$?
echo $status > {record}.partial && mv {record}.partial {record}
exit $(( status != 0 ))
"""


def submit(jobscript: Path) -> Ticket:
    (properties,) = re.findall("^# properties = (.*)", jobscript.read_text(), re.MULTILINE)
    job = json.loads(properties)
    resources = job["resources"]
    scheduler = resources.get("scheduler")
    if scheduler not in SCHEDULERS:
        given = f"'{scheduler}' is not a known scheduler" if scheduler else "no scheduler is set"
        raise SchedulerError(f"{given}; give --default-resources scheduler={'|'.join(SCHEDULERS)}")

    name = job.get("rule", "group")
    JOBS.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{name}.", dir=JOBS)).absolute()
    paths = {"workdir": Path.cwd(), "jobscript": jobscript, "record": folder / "exit"}
    script = folder / "job.sh"
    script.write_text(WRAPPER.format(**{k: shlex.quote(str(v)) for k, v in paths.items()}))
    script.chmod(0o700)

    request = Request(
        name=name,
        log=folder / "output.log",
        threads=job["threads"],
        memory_mb=resources["mem_mb"],
        minutes=resources["runtime"],
        gpus=resources.get("gpu", 0),
        site=resources,
    )
    return Ticket(scheduler, SCHEDULERS[scheduler].submit(request, script), folder.name)


if __name__ == "__main__":
    try:
        print(submit(Path(sys.argv[1])))
    except SchedulerError as error:
        sys.exit(f"Error: {error}")
