"""Times attncap, and the peer if a checkout is given. docs/performance.md has the method."""

import argparse
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import extraction
import networks
import numpy as np
import paper_features
import scale
import torch
import workloads
from peer import Peer
from steps import ROWS, Steps
from timing import alternate, hardware, peak_rate, seconds
from torch import nn
from workloads import BATCH_IMAGES, CAPTIONS, MAX_LENGTH, Ours, count_flops, make_examples

from attncap.metrics.cider import CiderReward
from attncap.util.files import write_json
from attncap.util.runtime import choose_device, compute_dtype, keep_freed_memory

PARTS = (
    *(*ROWS, "beam_updown", "beam_transformer", "cider"),
    *("input", "extraction", "networks", "paper_features", "dry_run"),
)
ROUNDS = 5
Timings = dict[str, Any]


def parameters(
    ours: nn.Module, theirs: nn.Module | None, must_match: bool = True
) -> dict[str, int]:
    models = {"ours": ours} if theirs is None else {"ours": ours, "peer": theirs}
    counts = {name: sum(p.numel() for p in model.parameters()) for name, model in models.items()}
    if must_match and max(counts.values()) > 1.05 * min(counts.values()):
        raise SystemExit(f"the two models differ in size by more than 5%: {counts}")
    return counts


def time_models(
    sides: dict[str, Callable[[], None]],
    precisions: dict[str, str],
    device: torch.device,
    per: int,
) -> Timings:
    """Every side is credited with the first one's arithmetic, which has no work on padding."""
    before = {dtype: peak_rate(device, dtype) for dtype in set(precisions.values())}
    times = alternate(sides, device, ROUNDS, per)
    # The better of two readings, so that a slow moment does not flatter the shares.
    rates = {dtype: max(rate, peak_rate(device, dtype)) for dtype, rate in before.items()}
    flops = count_flops(next(iter(sides.values()))) / per
    for name, side in times.items():
        side["fraction_of_peak"] = flops / side["median_s"] / rates[precisions[name]]
    named = {dtype: rate / 1e9 for dtype, rate in rates.items()}
    return {**times, "gflop": flops / 1e9, "peak_gflops": named}


def train(name: str, peer: Peer | None, device: torch.device, folder: Path) -> Timings:
    steps, on_gpu = Steps(ROWS[name], folder, device), device.type == "cuda"
    usual, mixed = "graph" if on_gpu else "eager", compute_dtype("auto", device)
    # The first side is the one whose arithmetic is counted, which a replay would hide.
    ours = {"ours_plain": ("fp32", "plain"), "ours_fp32": ("fp32", usual)}
    if mixed != torch.float32:
        ours["ours_default"] = ("auto", usual)
    if on_gpu:
        ours |= {"ours_bf16": ("bf16", usual), "ours_eager": ("auto", "eager")}
    sides, precisions, theirs = {}, {}, None
    for side, (precision, path) in ours.items():
        sides[side], model, updater = steps.ours(precision, path)
        precisions[side] = updater.record()["precision"]
    if peer is not None:
        for dtype, side in ({mixed: "peer_autocast"} | {torch.float32: "peer_fp32"}).items():
            sides[side], theirs = peer.trainer(steps, dtype, folder)
            precisions[side] = str(dtype).removeprefix("torch.")
    timings = time_models(sides, precisions, device, per=steps.count)
    timings.setdefault("ours_default", timings["ours_fp32"])
    return timings | {"parameters": parameters(model, theirs, must_match=name == "train")}


def beam(variant: str, ours: Ours, peer: Peer | None) -> Timings:
    images = 512 if ours.device.type == "cuda" else 128
    (decode, model), theirs, tried = ours.decoder(variant, images), None, {}
    sides = {"ours": decode}
    if peer is not None:
        their_decode, theirs = peer.decoder(variant)
        their_decode(2, 2)
        for size in (images // 8, images // 4, images // 2, images):
            tried[size] = size / seconds(partial(their_decode, size, size), ours.device)
        sides["peer"] = partial(their_decode, images, max(tried, key=tried.__getitem__))
    timings = time_models(sides, dict.fromkeys(sides, "float32"), ours.device, per=images)
    for name in sides:
        timings[name]["images_per_second"] = 1 / timings[name]["median_s"]
    return timings | {"parameters": parameters(model, theirs), "peer_rate_by_batch_size": tried}


def cider(peer: Peer | None, folder: Path) -> Timings:
    """Every round scores a batch that neither side has seen, straight after the other side ran."""
    rounds, examples, random = 100, make_examples(10_000), np.random.default_rng(0)
    references = [[[*workloads.word_numbers(c), 0] for c in e.tokenised] for e in examples]
    reward, batches = CiderReward(references), []
    for _ in range(rounds + 1):
        images = random.choice(len(examples), BATCH_IMAGES, replace=False).tolist()
        samples = np.zeros((BATCH_IMAGES * CAPTIONS, MAX_LENGTH + 1), np.int64)
        for row, words in zip(
            samples, (r[:-1] for i in images for r in references[i]), strict=True
        ):
            # Like a model's captions, they share some phrases with the references and not others.
            row[: len(words)] = np.where(
                random.random(len(words)) < 0.4, random.integers(1, 200, len(words)), words
            )
        batches.append((images, samples))

    scorers = {
        "ours": lambda images, ids: reward(np.repeat(images, CAPTIONS), ids, (ids > 0).sum(1) + 1)
    }
    if peer is not None:
        scorers["peer"] = peer.reward(examples, folder)
    found: dict[str, list[np.ndarray]] = {name: [] for name in scorers}

    def score(name: str) -> None:
        found[name].append(scorers[name](*batches[len(found[name])]))

    timings: Timings = alternate(
        {n: partial(score, n) for n in scorers}, torch.device("cpu"), rounds
    )
    if peer is not None:
        timings["largest_difference"] = float(
            np.abs(np.subtract(found["ours"], found["peer"])).max()
        )
        if timings["largest_difference"] > 1e-6:
            raise SystemExit(f"the rewards differ by {timings['largest_difference']}")
    return timings


def ratios(results: Timings) -> dict[str, float]:
    compared = {
        "train_fp32": ("train", "peer_fp32", "ours_fp32"),
        "train_default": ("train", "peer_fp32", "ours_default"),
        "train_default_against_autocast": ("train", "peer_autocast", "ours_default"),
        **{name: (name, "peer_fp32", "ours_default") for name in ROWS if name != "train"},
        **{name: (name, "peer", "ours") for name in ("beam_updown", "beam_transformer", "cider")},
    }
    return {
        name: results[part][theirs]["median_s"] / results[part][ours]["median_s"]
        for name, (part, theirs, ours) in compared.items()
        if theirs in results.get(part, {})
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, help="a checkout of ImageCaptioning.pytorch")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--output", type=Path, default=Path("results/benchmarks.json"))
    options = parser.parse_args()

    device = choose_device(options.device)
    keep_freed_memory()  # as every stage does; in one process the peer gains from it too
    machine, on_gpu = hardware(device), device.type == "cuda"
    results: Timings = {}
    with tempfile.TemporaryDirectory() as name:
        store = workloads.write_regions(Path(name) / "regions.h5", 512)
        ours, peer = Ours(store, device), options.peer and Peer(options.peer, store, device)
        parts = {
            **{row: partial(train, row, peer, device, Path(name)) for row in ROWS},
            "beam_updown": partial(beam, "updown", ours, peer),
            "beam_transformer": partial(beam, "transformer", ours, peer),
            "cider": partial(cider, peer, Path(name)),
            "input": partial(scale.measure, device.type),
            "extraction": partial(extraction.measure, device),
            "networks": dict if on_gpu else networks.measure,
            "paper_features": partial(paper_features.measure, device) if on_gpu else dict,
            "dry_run": scale.dry_runs,
        }
        for part in options.only:
            print(f"timing {part}", flush=True)
            results[part] = parts[part]()

    report = {
        "hardware": machine,
        "peer_commit": peer and peer.commit,
        "ratios": ratios(results),
        **results,
    }
    rounded = json.loads(json.dumps(report), parse_float=lambda text: float(f"{float(text):.4g}"))
    write_json(options.output, rounded, indent=1)
    print(json.dumps(rounded["ratios"], indent=1), f"\nAll timings are in {options.output}")


if __name__ == "__main__":
    main()
