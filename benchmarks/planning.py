"""Times a dry run over unchanged photos, and counts those that it opens."""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
WATCHED_SNAKEMAKE = """
import sys
from snakemake.cli import main

def watch(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".bmp"):
        print("opened a photo")

sys.addaudithook(watch)
main()
"""


def snakemake(folder: Path, *arguments: str) -> tuple[float, str]:
    """Its processor time, which other work disturbs less than the clock's, and its output."""
    command = [sys.executable, "-c", WATCHED_SNAKEMAKE, *arguments, "-s", str(ROOT / "Snakefile")]
    command += ["--cores", "1", "--configfile", "experiment.json"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return seconds, done.stdout + done.stderr


def plan(folder: Path, photos: int) -> dict[str, float]:
    (folder / "photos").mkdir()
    for number in range(photos):  # each in its own colour, or they would be copies
        Image.new("RGB", (2, 2), number).save(folder / "photos" / f"{number}.bmp")
    rows = "".join(f"{number}.bmp,a dark room\n" for number in range(photos))
    (folder / "captions.csv").write_text(f"image,caption\n{rows}")
    settings = {"dataset": {"images": "photos", "captions": "captions.csv"}, "run": ["soft"]}
    (folder / "experiment.json").write_text(json.dumps(settings))
    snakemake(folder, "work/custom/dataset.json")
    times, outputs = zip(*(snakemake(folder, "-n") for _ in range(3)), strict=True)
    if any("rule prepare" in output for output in outputs):
        raise SystemExit("the photos were taken to have changed")
    opened = sum(output.count("opened a photo") for output in outputs)
    return {"processor_seconds": round(statistics.median(times), 2), "photos_opened": opened}


if __name__ == "__main__":
    for size in (12_000, 120_000):
        with tempfile.TemporaryDirectory() as name:
            print(size, plan(Path(name), size), flush=True)
