"""Made-up experiments for the report's tests: real scenes, captioned by rule instead of a model."""

import json
import random
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from attncap.config.data import SceneSettings
from attncap.data.attention import Attention, save_attention
from attncap.data.dataset import Dataset, Example
from attncap.data.scenes import COLOURS, load_truth, write_scenes
from attncap.metrics.fast import FastScorer
from attncap.metrics.score_file import ScoreRecord
from attncap.metrics.statistics import ImageStatistics

SIGNATURE = "scorer:fast|split:test|features:grid|beam:3"


def grid_boxes(rows, columns):
    cells = [(x, y, x + 1, y + 1) for y in range(rows) for x in range(columns)]
    return np.array(cells) / (columns, rows, columns, rows)


def write_score(
    folder,
    variant,
    cider,
    seed=0,
    signature=SIGNATURE,
    split="test",
    nats=None,
    rows=(),
    **training,
):
    """A score file with these per-image CIDErs, and the same BLEU and ROUGE-L as any other."""
    images = len(cider)
    bleu = np.tile([10, 10, 8, 5, 3, 2], (images, 1))
    statistics = ImageStatistics(bleu, np.full(images, 0.5), np.array(cider, float))
    statistics.rows.update(rows)
    if nats is not None:
        statistics.rows["perplexity"] = np.column_stack([nats, np.ones(images)])
    scores = statistics.corpus() | {"CIDEr_shuffled": 0.05}
    path = folder / f"{variant}.seed{seed}.json"
    ids = list(range(images))
    ScoreRecord(variant, seed, scores, signature, split, ids, statistics, training).save(path)
    return path


def compile_latex(folder, body=""):
    """The text of a paper that holds every table in the folder."""
    inputs = [rf"\input{{{path.name}}}\clearpage" for path in sorted(folder.glob("*.tex"))]
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (folder / "paper.ltx").write_text("\n".join([preamble, body, *inputs, r"\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.ltx"]
    for _ in "labels", "references":
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout and "LaTeX Warning" not in done.stdout, done.stdout
    return subprocess.check_output(["pdftotext", folder / "paper.pdf", "-"], text=True)


@dataclass
class Experiment:
    dataset: Path
    truth: Path
    scores: list = field(default_factory=list)
    captions: list = field(default_factory=list)
    attention: list = field(default_factory=list)


def _attend(variant, image, words, shapes, rng):
    """Looks at the shape last named. Up-Down's family has boxes, and the others a grid."""
    grid = None if variant.startswith("updown") else (4, 4)
    boxes = grid_boxes(4, 4) if grid else np.vstack([grid_boxes(2, 2), grid_boxes(3, 3)])
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    rows, target = [], shapes[0]
    for word in words:
        target = next((shape for shape in shapes if shape.colour == word), target)
        middle = np.add(target.box[:2], target.box[2:]) / 2
        row = np.exp(-rng.uniform(10, 40) * ((centres - middle) ** 2).sum(1))
        rows.append(row / row.sum())
    extras = {}
    if "sentinel" in variant or variant == "adaptive":
        extras["sentinel"] = np.array([0.75 if word in ("a", "is") else 0.25 for word in words])
    weights = np.array(rows) * (1 - extras["sentinel"][:, None] if extras else 1)
    return Attention(image, words, weights, boxes, grid, extras)


def _training(rng, final):
    epochs = [
        {
            "epoch": epoch,
            "loss": 30 / epoch + rng.random(),
            "validation": {key: final[key] * (1 - 0.6**epoch) for key in ("Bleu_4", "CIDEr")},
        }
        for epoch in range(1, 7)
    ]
    cost = {"parameters": rng.randrange(10**6, 10**7), "seconds": rng.uniform(20, 900)}
    return cost | {"device": "cpu", "best_epoch": 6, "epochs": epochs}


def write_experiment(folder, runs, images=12):
    """`runs` holds (variant, seed, the chance that a caption gets a colour wrong)."""
    write_scenes(SceneSettings(train=1, val=1, test=images), folder)
    experiment = Experiment(folder / "dataset.json", folder / "truth.json")
    truth = load_truth(experiment.truth)
    examples = [
        Example(
            entry["filename"],
            entry["filename"],
            entry["split"],
            [sentence["raw"] for sentence in entry["sentences"]],
            [" ".join(sentence["tokens"]) for sentence in entry["sentences"]],
        )
        for entry in json.loads((folder / "dataset_scenes.json").read_text())["images"]
    ]
    dataset = Dataset("scenes", folder / "images", examples)
    dataset.save(experiment.dataset)
    tested = dataset.split("test")
    ids, scorer = [e.id for e in tested], FastScorer([e.tokenised for e in tested])
    for variant, seed, slips in runs:
        name, rng = f"{variant}.seed{seed}", random.Random(f"{variant}{seed}")
        said = [
            [
                rng.choice(list(COLOURS)) if word in COLOURS and rng.random() < slips else word
                for word in rng.choice(example.tokenised).split()
            ]
            for example in tested
        ]
        captions = [" ".join(words) for words in said]
        experiment.captions.append(folder / f"{name}.captions.json")
        entries = [{"image_id": i, "caption": c} for i, c in zip(ids, captions, strict=True)]
        experiment.captions[-1].write_text(json.dumps(entries))
        experiment.attention.append(folder / f"{name}.npz")
        records = [_attend(variant, i, w, truth[i], rng) for i, w in zip(ids, said, strict=True)]
        save_attention(experiment.attention[-1], records)
        scored = scorer.score(captions)
        scores = scored.corpus | {"CIDEr_shuffled": scorer.shuffled_cider(captions)}
        training = _training(rng, scores)
        experiment.scores.append(folder / f"{name}.json")
        ScoreRecord(variant, seed, scores, SIGNATURE, "test", ids, scored.per_image, training).save(
            experiment.scores[-1]
        )
    return experiment
