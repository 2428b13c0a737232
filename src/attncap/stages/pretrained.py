"""Stages for pretrained language models: fetching one, and captioning with one as it is."""

import json
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from attncap.cache.store import Store
from attncap.config.models import ModelSettings, Shape
from attncap.config.variants import ZeroShotSettings
from attncap.data.dataset import Dataset, Split
from attncap.data.images import load_image
from attncap.data.vocabulary import FIRST_WORD
from attncap.features.hub import network_folder
from attncap.features.provenance import identify_networks
from attncap.inference.zero_shot import ZeroShotCaptioner
from attncap.models.building import construct
from attncap.util.digests import digest, file_digest, note
from attncap.util.files import write_json, write_text
from attncap.util.progress import progress
from attncap.util.runtime import job_device
from attncap.util.stopwatch import Stopwatch


def fetch(
    output: Path, model: ModelSettings | None = None, zero_shot: ZeroShotSettings | None = None
) -> None:
    """Download a variant's networks and load them, so that an unfit one stops a run early."""
    networks = [zero_shot.pretrained] if zero_shot else model.networks if model else []
    weights = identify_networks(networks)
    if zero_shot:
        ZeroShotCaptioner(zero_shot, torch.device("cpu"))
    elif model:
        size = FIRST_WORD + (len(model.tokeniser().pieces) if model.has_tokeniser else 1)
        construct(model, Shape(vocabulary=size, width=8, grid=(2, 2), saliency_width=8))
    write_json(output, {"format_version": 1, "networks": networks, **weights.model_dump()})


def caption(
    settings: ZeroShotSettings,
    dataset: Path,
    captions: Path,
    run: Path,
    split: Split = "test",
    threads: int = 1,
    device: str = "auto",
    jobs_per_gpu: int = 1,
    store: Store | None = None,
) -> None:
    """Write a split's captions as `decode` would. A killed job goes on where it was."""
    torch.set_num_threads(threads)
    data, weights = Dataset.load(dataset), identify_networks([settings.pretrained])
    examples = data.split(split)
    photos = {e.id: e.digest or file_digest(data.image_path(e)) for e in examples}
    journal = _journal(run.parent, settings, weights.digest, store)
    done = {} if store and store.recomputes else _read(journal)
    write_text(journal, "".join(json.dumps(entry) + "\n" for entry in done.values()))
    missing = {photos[e.id]: e for e in examples if photos[e.id] not in done}
    with job_device(device, jobs_per_gpu) as chosen, journal.open("a", buffering=1) as file:
        captioner = ZeroShotCaptioner(settings, chosen)
        precision = str(captioner.model.dtype).removeprefix("torch.")
        with progress(None, "captioning", total=len(missing), unit="image") as bar:
            for photo, example in missing.items():
                image = load_image(data.image_path(example))
                stopwatch = Stopwatch(chosen, jobs_per_gpu)
                entry = {"photo": photo, "caption": captioner(image)}
                done[photo] = entry | stopwatch.cost(1, precision, "with its vision network")
                print(json.dumps(done[photo]), file=file)
                bar.update()

    entries = [done[photo] for photo in photos.values()]
    shown = settings.model_dump() | {"processor": json.dumps(settings.processor, sort_keys=True)}
    name = shown.pop("pretrained")
    signature = {
        "system": "pretrained",
        "model": name.partition("@")[0] if weights.revisions else Path(name).name,
        "revision": next(iter(weights.revisions.values()), weights.digest)[:12],
        **{key: value for key, value in shown.items() if value != "{}"},
    }
    training: dict[str, Any] = {
        "parameters": 0,
        "frozen_parameters": captioner.model.num_parameters(),
        "decoding": {
            "seconds_per_image": round(fmean(entry["seconds_per_image"] for entry in entries), 6),
            "hardware": " and ".join(dict.fromkeys(entry["hardware"] for entry in entries)),
            "shared": fmean(entry["shared"] for entry in entries) > 0.1,
        },
    }
    # A signature's parts are parted by bars.
    signature = {key: str(value).replace("|", "%7C") for key, value in signature.items()}
    write_json(run, {"signature": signature, "training": training})
    rows = [
        {"image_id": image, "caption": done[photo]["caption"]} for image, photo in photos.items()
    ]
    write_json(captions, rows, indent=0)


def _journal(folder: Path, settings: ZeroShotSettings, weights: str, store: Store | None) -> Path:
    """Named by all that shapes a caption but the photo, so never read under other settings."""
    files = sorted(network_folder(settings.pretrained).iterdir())
    contents = [file_digest(note(path)) for path in files if path.suffix in (".json", ".jinja")]
    key = digest(settings.model_dump(exclude={"pretrained"}), weights, contents)[:12]
    path = folder / f"{key}-{digest(store and store.code)[:6]}.jsonl"
    if store and store.keeps_models and not path.exists():
        for earlier in sorted(folder.glob(f"{key}-*.jsonl"))[:1]:
            earlier.rename(path)
    return path


def _read(journal: Path) -> dict[str, dict[str, Any]]:
    entries = {}
    for line in journal.read_text().splitlines() if journal.exists() else ():
        with suppress(ValueError):  # a kill may have cut the last one
            entry = json.loads(line)
            entries[entry["photo"]] = entry
    return entries
