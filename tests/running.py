"""Running the real workflow and command line in a temporary folder."""

import csv
import json
import re
import subprocess

from shared_data import ROOT
from warm_python import warm_python

# Real pretrained networks, with everything else as small as it goes.
TINY = {
    "preset": "tiny",
    "features": {"grid": {"image_size": 64}, "saliency": {"image_size": 56}},
    "defaults": {"training": {"epochs": 2}, "self_critical": {"epochs": 1}},
    "report": {"resamples": 50, "pictures": 1, "gallery": 2},
    "scorer": "fast",
}
FEW_SCENES = {"dataset": {"scenes": {"train": 40, "val": 6, "test": 8}}}


def run(command, folder, check=True, **options):
    done = subprocess.run(
        list(map(str, command)), cwd=folder, capture_output=True, text=True, timeout=900, **options
    )
    assert done.returncode == 0 or not check, done.stdout[-3000:] + done.stderr[-6000:]
    return done


def write_settings(folder, settings):
    (folder / "settings.json").write_text(json.dumps(settings, default=str))
    return folder / "settings.json"


def snakemake(folder, settings, *arguments, experiment=None, check=True, **options):
    files = [ROOT / "workflow" / "experiments" / f"{experiment}.yaml"] if experiment else []
    files.append(write_settings(folder, settings))
    command = [warm_python(), "-m", "snakemake", "--configfile", *files, "-s", ROOT / "Snakefile"]
    done = run([*command, "--cores", "2", *arguments], folder, check, **options)
    return done.stdout + done.stderr


def planned(output):
    """The jobs of a dry run, as (rule, wildcards)."""
    jobs = re.findall(r"^(?:local)?rule (\w+):\n((?: .*\n)*)", output, re.MULTILINE)
    return [(rule, "".join(re.findall(r"wildcards: (.*)", body))) for rule, body in jobs]


def attncap(folder, *arguments, check=True):
    return run([warm_python(), "-m", "attncap", *arguments], folder, check)


def read_table(path):
    with path.open(newline="") as file:
        return {row["variant"]: row for row in csv.DictReader(file)}
