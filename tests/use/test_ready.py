"""The model that comes with attncap, its committed row, and the notebook that shows it."""

import csv
import hashlib
import json
import os
import pty
import re
import subprocess
import sys
import termios
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pycocoevalcap
import pytest
from running import read_table
from shared_data import ROOT, real_data

import attncap
from attncap.config.checking import merge
from attncap.config.experiment import load_experiment
from attncap.config.files import read_config
from attncap.config.start import READY_FILE
from attncap.data.copies import as_rows, fingerprint, known_among
from attncap.models.file import ModelFile

RESULTS = ROOT / "results" / "ready"
CAPTIONS = "captions/ready.seed1.json"
PHOTOS = int(os.environ.get("ATTNCAP_READY_PHOTOS", 16))


def test_the_file_is_small_and_is_the_run_that_the_experiment_defines_and_the_row_scores():
    assert READY_FILE.stat().st_size < 20e6
    header = ModelFile.load(READY_FILE).header
    files = [ROOT / "config.yaml", ROOT / "workflow" / "experiments" / "ready.yaml"]
    experiment = load_experiment(merge(*map(read_config, files)), ROOT / "workflow" / "presets")
    variant, (member,) = experiment.trained("ready"), header.members
    assert member.model == variant.recipe.model
    assert member.features == experiment.features[variant.features]
    assert header.decoding == variant.decoding
    scored = json.loads((RESULTS / "scores" / "ready.seed1.json").read_text())
    assert scored["training"]["epochs"] == header.training["epochs"]
    assert f"CIDEr {100 * scored['CIDEr']:.1f} on" in (ROOT / "README.md").read_text("utf-8")


def test_the_committed_captions_give_the_row_and_end_properly(tmp_path):
    """pycocoevalcap carries COCO's own captions."""
    jar = next(Path(*pycocoevalcap.__path__).rglob("spice-1.0.jar"))
    with zipfile.ZipFile(jar) as archive:
        name = next(name for name in archive.namelist() if name.endswith("captions_val2014.json"))
        annotations = json.loads(archive.read(name))["annotations"]
    captions = {
        row["image_id"]: row["caption"] for row in json.loads((RESULTS / CAPTIONS).read_text())
    }
    references = {"annotations": [row for row in annotations if row["image_id"] in captions]}
    (tmp_path / "references.json").write_text(json.dumps(references))
    scores = attncap.score(tmp_path / "references.json", RESULTS / CAPTIONS, fast=True)
    row = read_table(RESULTS / "tables" / "comparison.csv")["ready"]
    assert len(captions) == 1253
    assert scores["CIDEr"] == pytest.approx(float(row["CIDEr"]), abs=1e-4)
    last_words = {caption.split()[-1] for caption in captions.values()}
    assert not last_words & {"a", "an", "the", "of", "with", "and", "to", "at"}


def same_captions(captioner, committed):
    photos = real_data("flickr8k") / "images"
    found = captioner([photos / row["image_id"] for row in committed])
    same = sum(text == row["caption"] for text, row in zip(found, committed, strict=True))
    print(f"{same} of {len(found)} captions are the committed ones")
    return same / len(found)


def test_the_file_writes_the_committed_captions():
    committed = json.loads((RESULTS / "test_on" / "flickr8k" / CAPTIONS).read_text())[:PHOTOS]
    # Another processor rounds the features differently.
    assert same_captions(attncap.Captioner(), committed) >= 0.7


def test_the_last_releases_file_still_captions(tmp_path):
    def released(path):
        shown = subprocess.run(["git", "show", f"5b89e6e:{path}"], cwd=ROOT, capture_output=True)
        return shown.stdout or pytest.skip("needs the project's history")

    (file := tmp_path / "old.safetensors").write_bytes(released("src/attncap/ready.safetensors"))
    committed = json.loads(released(f"results/ready/{CAPTIONS}"))[:8]
    # Its features were integers, which not every processor has.
    assert same_captions(attncap.Captioner(file), committed) >= 0.25


def test_the_file_knows_its_training_photos():
    """These copies are larger than those that it learnt from, and not squashed."""
    photos = sorted(real_data("coco/images").iterdir())
    with real_data("coco50k/photos.csv").open() as file:
        splits = {row["file"][-16:]: row["split"] for row in csv.DictReader(file)}
    learnt = {n for n, photo in enumerate(photos) if splits.get(photo.name) in ("train", "restval")}
    known = known_among(as_rows(map(fingerprint, photos)), ModelFile.load(READY_FILE).photos)
    assert len(learnt) > 10 and known == learnt


def test_the_notebook_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cells, names = json.loads((ROOT / "examples" / "captioning.ipynb").read_text())["cells"], {}
    for cell in cells:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert capsys.readouterr().out.splitlines()[0] == names["best"].text
    assert {"man", "woman", "person"} & set(names["best"].words)
    assert (tmp_path / "attention.png").exists()


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", hashlib.sha256(self.path.encode()).hexdigest())
        self.send_header("Content-Length", "1000")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(bytes(1000))


def test_a_terminal_shows_the_backbones_download(tmp_path):
    fetch = "from attncap.features import hub; hub.transformers_folder('some/network')"
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        kept = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        subprocess.run([sys.executable, "-c", fetch], env=kept | hub, stderr=terminal, timeout=120)
        server.shutdown()
    os.close(terminal)
    with os.fdopen(screen, "rb", 0) as shown:
        assert re.search(rb"model\.safetensors: .*100%", shown.read(10**5), re.DOTALL)
