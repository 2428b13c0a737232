"""The long stages, cut short, and a record of what each job cost.

Training keeps all its captions, so its vocabulary and its memory are the real run's. Only the
features are stand-ins: those of a few photos, over and over.
"""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attncap.config.features import FeatureSettings
from attncap.config.training import Recipe
from attncap.data.dataset import Dataset
from attncap.errors import InputError
from attncap.stages.features import from_parts
from attncap.util.progress import progress, timing_loops
from attncap.workflow.job import Job
from attncap.workflow.preflight import Costs, bytes_in, measured

if TYPE_CHECKING:
    from attncap.features.store import ImageFeatures

HELD_OUT_IMAGES = 250  # of the validation split, and of the test split
EXTRACTION_SECONDS, EXTRACTED_IMAGES, KEPT_IMAGES = 10, 1024, 16
CAPTIONED_IMAGES = 8  # by a pretrained captioner
# The first steps are slow, as the heap grows or a GPU captures each length of caption.
BATCHES = {"cpu": 30, "cuda": 120}

log = logging.getLogger(__name__)

Stage = Callable[..., None]
Facts = dict[str, Any]


def cut_short(stage: Stage, job: Job, started: float) -> Stage:
    """The stage as a preflight runs it. `started` is its process's start, before its imports."""

    def run(**arguments: Any) -> None:
        rank = int(os.environ["RANK"]) if "TORCHELASTIC_RUN_ID" in os.environ else None
        if rank is None:
            job.costs_path.unlink(missing_ok=True)
        if job.rule == "tables":  # it would warn that such models ignore the picture
            logging.getLogger("attncap").setLevel(logging.ERROR)
        with timing_loops() as loops:
            facts = _CUT_SHORT.get(job.rule, _in_full)(job, stage, **arguments)
        if not rank and not job.costs_path.exists():  # or torchrun's first process has written them
            written = sum(map(bytes_in, job.writes))
            costs = Costs(job.rule, job.wildcards, written=written, **measured(started, loops))
            replace(costs, facts=facts).save(job.costs_path)

    return run


def _in_full(job: Job, stage: Stage, **options: Any) -> Facts:
    stage(**options)
    return {}


def _prepare(job: Job, stage: Stage, output: Path, **options: Any) -> Facts:
    stage(output=output, **options)
    data, sizes, kept = Dataset.load(output), Counter[str](), []
    for example in data.examples:
        sizes[example.split] += 1
        if example.split == "train" or sizes[example.split] <= HELD_OUT_IMAGES:
            kept.append(example)
    replace(data, examples=kept).save(output)
    return {"images": dict(sizes), "kept": dict(Counter(example.split for example in kept))}


def _fetch(job: Job, stage: Stage, settings: FeatureSettings, **options: Any) -> Facts:
    """Known features too, since extraction may have no network."""
    from attncap.features import known_features

    stage(settings=settings, **options)
    if known_features.exist_for(settings):
        try:
            known_features.fetch(job.options.known_features)
        except InputError as error:
            log.info("%s", error)  # extraction reports it
    return {}


def _extract(
    job: Job,
    stage: Stage,
    settings: FeatureSettings,
    dataset: Path,
    output: Path,
    threads: int = 1,
    device: str = "auto",
    jobs_per_gpu: int = 1,
    parts: list[Path] | None = None,
    **_: Any,
) -> Facts:
    from attncap.features import known_features
    from attncap.features.extractor import build_extractor
    from attncap.features.provenance import identify
    from attncap.features.store import PACK_SUFFIX, write_index, write_shard
    from attncap.util.runtime import job_device

    data, facts, weights = Dataset.load(dataset), Facts(), None
    with ExitStack() as stack:
        if settings.reads_files:
            items = type(settings).implementation(settings, data.examples, data)
            kept = _for_a_while((features for _, features in items), 1)
        elif parts:
            weights, ids = identify(settings)[0], [example.id for example in data.examples]
            kept = _for_a_while(from_parts(settings, parts, ids), 1)
        else:
            weights, chosen = (
                identify(settings)[0],
                stack.enter_context(job_device(device, jobs_per_gpu)),
            )
            extractor = build_extractor(settings, chosen)
            examples = data.examples[:: len(data.examples) // EXTRACTED_IMAGES + 1]
            stream = extractor.stream([data.image_path(example) for example in examples], threads)
            at_once = extractor.batch_size * (threads if chosen.type == "cpu" else 1)
            with closing(stream):  # type: ignore[type-var]
                kept = _for_a_while(stream, at_once)
            if known_features.exist_for(settings):
                facts["known_features"] = known_features.verdict(
                    extractor, job.options.known_features
                )
    pack = output.with_suffix(PACK_SUFFIX)
    write_shard(pack, settings, enumerate(kept))
    places = {e.id: (pack, row % len(kept)) for row, e in enumerate(data.examples)}
    write_index(output, settings, weights, places)
    return facts | {"image_bytes": kept[0].values.nbytes + kept[0].boxes.nbytes}


def _for_a_while(features: "Iterable[ImageFeatures]", at_once: int) -> "list[ImageFeatures]":
    """Results come `at_once` at a time, so the pace is read only between such bunches."""
    stream: Iterator[ImageFeatures] = islice(features, EXTRACTED_IMAGES)
    kept, end = list["ImageFeatures"](), time.monotonic() + EXTRACTION_SECONDS
    with progress(None, "preflight", unit="image") as bar:
        while (not kept or time.monotonic() < end) and (bunch := list(islice(stream, at_once))):
            kept += bunch[: KEPT_IMAGES - len(kept)]
            bar.update(len(bunch))
    return kept


def _train(job: Job, stage: Stage, recipe: Recipe, **options: Any) -> Facts:
    from attncap.util.runtime import choose_device

    training = recipe.training.model_copy(update={"epochs": 1, "min_steps": 0})
    batches = BATCHES[choose_device(options.get("device", "auto")).type]
    options |= {"store": None, "batches": batches}
    stage(recipe=recipe.model_copy(update={"training": training}), **options)
    return {}


def _caption(job: Job, stage: Stage, dataset: Path, split: str, **options: Any) -> Facts:
    """A photo is captioned once, however often it is listed."""
    data = Dataset.load(dataset)
    examples = [example for example in data.examples if example.split == split]
    stand_ins = [
        replace(example, file=photo.file, digest=photo.digest)
        for example, photo in zip(examples, cycle(examples[:CAPTIONED_IMAGES]))
    ]
    few = dataset.with_name(f"{job.wildcards['variant']}.{dataset.name}")
    replace(data, examples=stand_ins).save(few)
    stage(dataset=few, split=split, **options)
    return {}


_CUT_SHORT: dict[str, Callable[..., Facts]] = {
    "prepare": _prepare,
    "fetch_networks": _fetch,
    "extract": _extract,
    "pool": _extract,
    "train": _train,
    "caption_zero_shot": _caption,
}
