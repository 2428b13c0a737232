"""The cluster profiles, against mock schedulers. scripts/check_cluster.sh uses a real SLURM."""

import json
import os
import re
import shlex
import subprocess
import sys
import time

import pytest
from running import FEW_SCENES, TINY, run, write_settings
from shared_data import ROOT
from warm_python import warm_python

from attncap.config.checking import merge

PROFILES = ROOT / "workflow" / "profiles"
ACCEPTED = {
    "pbs": ("qsub", "41.server.example\n", "41.server.example"),
    "sge": ("qsub", "41\n", "41"),
    "lsf": ("bsub", "Job <41> is submitted to default queue <normal>.\n", "41"),
}
LISTERS = {"pbs": "qstat", "sge": "qstat", "lsf": "bjobs"}
CANCELLERS = {"pbs": "qdel", "sge": "qdel", "lsf": "bkill"}


class Site:
    """A folder to submit from, whose scheduler commands give set answers."""

    def __init__(self, folder):
        self.folder, self.bin = folder / "a project's $folder", folder / "bin"
        self.folder.mkdir()
        self.bin.mkdir()
        (self.bin / "python3").symlink_to(sys.executable)
        self.environment = os.environ | {"PATH": str(self.bin)}

    def mock(self, name, stdout="", stderr="", status=0):
        (self.bin / name).write_text(
            '#!/bin/sh\nprintf "%s\\n" "$@" > "$0.called"\n'
            f"printf %s {shlex.quote(stdout)}; printf %s {shlex.quote(stderr)} >&2; exit {status}\n"
        )
        (self.bin / name).chmod(0o755)

    def called(self, name):
        return (self.bin / f"{name}.called").read_text().splitlines()

    def script(self, name, *arguments, check=True):
        command = [PROFILES / "generic" / f"{name}.py", *arguments]
        return run(command, self.folder, check, env=self.environment)

    def jobscript(self, command="true", threads=4, **resources):
        resources = {"mem_mb": 4002, "runtime": 1505, "gpu": 0} | resources
        job = {"rule": "train", "threads": threads, "resources": resources}
        path = self.folder / "job script.sh"
        path.write_text(f"#!/bin/sh\n# properties = {json.dumps(job)}\n{command}\n")
        return path

    def submit(self, scheduler, **job):
        submitter, answer, _ = ACCEPTED[scheduler]
        self.mock(submitter, "A site's greeting, 2 lines\n\n" + answer)
        return self.script("submit", self.jobscript(scheduler=scheduler, **job)).stdout.strip()

    def status(self, ticket):
        return self.script("status", ticket).stdout.strip()

    def let_time_pass(self):
        for missed in self.folder.glob(".snakemake/cluster/*/missed"):
            missed.write_text(str(time.time() - 61))


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def pbs_job(state, comment=""):
    return f"Job Id: 41.server.example\n    job_state = {state}\n    comment = {comment}\n"


def sge_jobs(**states):
    jobs = "".join(
        f"<job_list><JB_job_number>{number}</JB_job_number><state>{state}</state></job_list>"
        for state, number in states.items()
    )
    return f"<?xml version='1.0'?><job_info><queue_info/><job_info>{jobs}</job_info></job_info>"


@pytest.mark.parametrize(
    ("scheduler", "job", "expected"),
    [
        (
            "pbs",
            {},
            "-N train -V -S /bin/sh -j oe -o LOG -l select=1:ncpus=4:mem=4002mb "
            "-l walltime=25:05:00",
        ),
        (
            "pbs",
            {"gpu": 2, "account": 1234, "queue": "gpu", "submit_options": "-l 'site=a b'"},
            "-N train -V -S /bin/sh -j oe -o LOG -l select=1:ncpus=4:mem=4002mb:ngpus=2 "
            "-l walltime=25:05:00 -A 1234 -q gpu -l 'site=a b'",
        ),
        (
            "sge",
            {"threads": 1},
            "-terse -N train -V -S /bin/sh -j y -o LOG -l h_rt=25:05:00,mem_free=4002M",
        ),
        (
            "sge",
            {"gpu": 1, "account": "lab", "memory_resource": "h_rss", "gpu_resource": "cards"},
            "-terse -N train -V -S /bin/sh -j y -o LOG -l h_rt=25:05:00,h_rss=1001M,cards=1 "
            "-pe smp 4 -A lab",
        ),
        ("lsf", {}, "-J train -o LOG -n 4 -W 1505 -R 'span[hosts=1] rusage[mem=4002MB/host]'"),
        (
            "lsf",
            {"gpu": 2, "account": "lab", "queue": "long"},
            "-J train -o LOG -n 4 -W 1505 -R 'span[hosts=1] rusage[mem=4002MB/host]' "
            "-gpu num=2/host:j_exclusive=yes -P lab -q long",
        ),
    ],
)
def test_resources_become_the_schedulers_options(site, scheduler, job, expected):
    ticket = site.submit(scheduler, **job)
    submitter, _, job_id = ACCEPTED[scheduler]
    (folder,) = site.folder.glob(".snakemake/cluster/*")
    options = [str(folder / "output.log") if o == "LOG" else o for o in shlex.split(expected)]
    assert site.called(submitter) == [*options, str(folder / "job.sh")]
    assert ticket == f"{scheduler}:{job_id}:{folder.name}"


@pytest.mark.parametrize(
    ("scheduler", "answer", "message"),
    [
        (None, None, "no scheduler is set; give --default-resources scheduler=pbs|sge|lsf"),
        ("condor", None, "'condor' is not a known scheduler"),
        ("lsf", None, "bsub could not be run"),
        ("pbs", ("", "qsub: Unknown queue", 170), "said: qsub: Unknown queue"),
        ("sge", ("Try again in 5 minutes", "", 0), "said: Try again in 5 minutes"),
    ],
)
def test_a_job_that_is_not_accepted_gets_a_clear_error(site, scheduler, answer, message):
    if answer:
        site.mock("qsub", *answer)
    done = site.script("submit", site.jobscript(scheduler=scheduler), check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(("code", "told", "expected"), [(0, 0, "success"), (99, 1, "failed")])
def test_a_finished_job_reports_itself_when_the_scheduler_has_forgotten_it(
    site, code, told, expected
):
    ticket = site.submit("pbs", command=f"touch ran; exit {code}")
    site.mock("qstat", "", "qstat: Unknown Job Id 41.server.example", 153)
    assert site.status(ticket) == "running"  # the exit status may still be on its way
    assert subprocess.run([site.called("qsub")[-1]], cwd=site.bin).returncode == told
    assert (site.folder / "ran").exists()
    assert site.status(ticket) == expected


@pytest.mark.parametrize(
    ("scheduler", "answer", "expected"),
    [
        ("pbs", [pbs_job("Q")], "running"),
        ("pbs", [pbs_job("H", "Job held by its owner")], "running"),
        ("pbs", [pbs_job("E")], "running"),
        ("pbs", [pbs_job("F")], "failed"),
        ("pbs", ["", "qstat: 41.server.example Job has finished, use -x or -H", 35], "failed"),
        ("pbs", ["", "qstat: Unknown Job Id 41.server.example", 153], "failed"),
        ("pbs", ["", "qstat: cannot connect to server", 255], "running"),
        ("sge", [sge_jobs(Eqw=410, qw=41)], "running"),
        ("sge", [sge_jobs(dr=41)], "running"),
        ("sge", [sge_jobs(r=410)], "failed"),
        ("sge", ["<comunication_error/>"], "running"),
        ("sge", ["", "error: unable to contact qmaster", 1], "running"),
        ("lsf", ["PEND\n"], "running"),
        ("lsf", ["UNKWN\n"], "running"),
        ("lsf", ["EXIT\n"], "failed"),
        ("lsf", ["", "Job <41> is not found", 0], "failed"),
        ("lsf", ["", "LSF is down. Please wait ...", 255], "running"),
    ],
)
def test_a_killed_job_is_noticed_and_an_outage_is_waited_out(site, scheduler, answer, expected):
    ticket = f"{scheduler}:41:train.x"
    site.mock(LISTERS[scheduler], *answer)
    assert site.status(ticket) == "running"
    site.let_time_pass()
    assert site.status(ticket) == expected


def test_a_job_that_is_listed_again_was_not_killed(site):
    for listing in (sge_jobs(), sge_jobs(r=41), sge_jobs()):
        site.let_time_pass()
        site.mock("qstat", listing)
        assert site.status("sge:41:train.x") == "running"


@pytest.mark.parametrize(
    ("scheduler", "listing"),
    [("sge", sge_jobs(Eqw=41)), ("pbs", pbs_job("H", "job held, too many failed attempts to run"))],
)
def test_a_job_that_can_never_start_is_deleted(site, scheduler, listing):
    site.mock("qstat", listing)
    site.mock("qdel")
    assert site.status(f"{scheduler}:41:train.x") == "failed"
    assert site.called("qdel") == ["41"]


@pytest.mark.parametrize("scheduler", CANCELLERS)
def test_cancelling_names_the_schedulers_own_ids(site, scheduler):
    site.mock(CANCELLERS[scheduler])
    site.script("cancel", f"{scheduler}:41:train.x", f"{scheduler}:7:score.y")
    assert site.called(CANCELLERS[scheduler]) == ["41", "7"]


def snakemake_with(profile, folder, settings, *arguments, **options):
    command = [warm_python(), "-m", "snakemake", "--workflow-profile", PROFILES / profile]
    command += ["--configfile", write_settings(folder, settings), "-s", ROOT / "Snakefile"]
    done = run([*command, *arguments], folder, check=False, **options)
    return done.stdout + done.stderr


@pytest.mark.workflow
@pytest.mark.parametrize("profile", ["slurm", "generic"])
def test_every_job_states_its_needs_and_only_networks_ask_for_gpus(profile, tmp_path):
    (tmp_path / "regions.tsv").touch()
    settings = {
        "dataset": {"name": "coco"},
        "run": ["soft", "updown_saliency"],
        "features": {
            "regions": {"source": "imported", "files": ["regions.tsv"]},
            "saliency": {"source": "folder", "folder": "."},
        },
        "variants": {"soft": {"training": {"processes": 2}}},
    }
    plan = snakemake_with(profile, tmp_path, settings, "-n")
    needs = {}
    for rule, body in re.findall(r"^(?:local)?rule (\w+):\n((?: .*\n)*)", plan, re.MULTILINE):
        if rule in ("prepare", "extract", "pool", "train", "decode", "score"):
            assert {"mem_mb", "runtime"} <= set(re.findall(r"(\w+)=\d+", body)), rule
            subject = "".join(re.findall(r"(?:features|variant)=(\w+)", body))
            threads = int("".join(re.findall(r"threads: (\d+)", body)) or 1)
            needs[rule, subject] = (threads, int("".join(re.findall(r"gpu=(\d+)", body)) or 0))
    assert {("prepare", ""), ("extract", "regions"), ("extract", "saliency")} < set(needs)
    assert {job: need for job, need in needs.items() if need[1]} == {
        ("extract", "grid"): (8, 1),
        ("train", "soft"): (16, 2),
        ("train", "updown_saliency"): (8, 1),
        ("decode", "soft"): (8, 1),
        ("decode", "updown_saliency"): (8, 1),
    }


@pytest.mark.workflow
@pytest.mark.parametrize(
    ("rule", "target", "attempts"),
    [("train", "training/soft.seed1.safetensors", 21), ("extract", "features/saliency/0.h5", 3)],
)
def test_training_gets_many_attempts_and_other_jobs_few(tmp_path, rule, target, attempts):
    for name in ("dataset.json", "features/grid/0.h5"):
        (tmp_path / "work" / "scenes" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "work" / "scenes" / name).touch()
    (tmp_path / "work" / "scenes" / "features" / "saliency.networks.json").touch()
    (tmp_path / "qsub").write_text('#!/bin/sh\necho "$2" >> submitted\nexit 1\n')
    (tmp_path / "qsub").chmod(0o755)
    snakemake_with(
        "generic",
        tmp_path,
        merge(TINY, FEW_SCENES),
        f"work/scenes/{target}",
        *("--allowed-rules", rule, "--default-resources", "scheduler=pbs"),
        *("--seconds-between-status-checks", "1", "--scheduler", "greedy"),
        env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
    )
    assert (tmp_path / "submitted").read_text().split() == [rule] * attempts
