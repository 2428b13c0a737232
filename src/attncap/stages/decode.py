"""Captioning a split with a packaged model."""

import hashlib
from itertools import groupby
from pathlib import Path
from statistics import fmean

import torch

from attncap.data.attention import Attention, save_attention
from attncap.data.dataset import Dataset, Split
from attncap.data.entities import read_entities
from attncap.data.lengths import caption_lengths, warn_of_cuts
from attncap.data.writing import written
from attncap.errors import InputError
from attncap.features.store import FeatureStore
from attncap.inference.decoding import caption_images, in_batches, trace_attention
from attncap.inference.references import Reading, read_references
from attncap.metrics.grounding import grounding_row
from attncap.models.building import load_decoders
from attncap.models.file import Header, ModelFile, is_self_critical
from attncap.models.inputs import FeatureSource
from attncap.models.pretrained import vocabulary_of
from attncap.util.digests import note_contents
from attncap.util.files import write_json
from attncap.util.runtime import job_device
from attncap.util.stopwatch import Stopwatch

TRACED_AT_ONCE = 64


def decode(
    *,
    model: Path,
    dataset: Path,
    features: list[Path],
    captions: Path,
    run: Path,
    attention: Path,
    split: Split = "test",
    entities: Path | None = None,
    threads: int = 1,
    device: str = "auto",
    jobs_per_gpu: int = 1,
) -> None:
    """Write captions, their attention (an ensemble's first member's) and how they were made.

    `features` holds the shards of every feature set that the model reads, a folder for each.
    """
    torch.set_num_threads(threads)
    data = Dataset.load(dataset)
    examples = data.split(split)
    ids = [example.id for example in examples]
    if not ids:
        raise InputError(f"{dataset}: the {split} split has no images")
    if entities:
        note_contents(entities)
    phrases = read_entities(entities, examples) if entities else None
    file = ModelFile.load(model)
    header, vocabulary = file.header, vocabulary_of(file.header)
    lengths = caption_lengths(data.split("train"), vocabulary)
    warn_of_cuts(lengths, "decoding.max_length", header.decoding.limit)
    stores = [
        FeatureStore(list(shards)) for _, shards in groupby(features, lambda path: path.parent)
    ]
    sources = [FeatureSource.of(member, stores) for member in header.members]
    attends = header.members[0].model.attends

    with job_device(device, jobs_per_gpu) as chosen:
        models = load_decoders(file, chosen, model)
        stopwatch = Stopwatch(chosen, jobs_per_gpu)
        texts = caption_images(models, sources, ids, vocabulary, header.decoding)
        cost = stopwatch.cost(len(ids))
        by_id, records = dict(zip(ids, texts, strict=True)), []
        for batch in in_batches(ids if attends else [], TRACED_AT_ONCE, "attention"):
            images = [(image, sources[0].store.get(image)) for image in batch]
            inputs = sources[0].read(batch).to(chosen)
            records += trace_attention(
                models[0], vocabulary, inputs, images, [by_id[image] for image in batch]
            )
        readings = list(read_references(models, sources, examples, vocabulary))

    from_model = {}
    # Self-critical training gives up the likelihood for the reward.
    if not is_self_critical(header.training):
        from_model["perplexity"] = [[round(r.nats, 4), r.tokens] for r in readings]
    if phrases and attends:
        from_model["grounding"] = [
            grounding_row(of_image, reading.attention, record.boxes, record.grid is None)
            for of_image, reading, record in zip(phrases, readings, records, strict=True)
        ]
    words = hashlib.sha256("\n".join(sorted(header.words)).encode()).hexdigest()[:8]
    training = {k: v for k, v in header.training.items() if k != "key"} | {"vocabulary": words}
    training |= {"mechanisms": _mechanisms(readings, records), "decoding": cost}
    save_attention(attention, records)
    write_json(
        run, {"signature": _signature(header), "training": training, "from_model": from_model}
    )
    rows = [{"image_id": i, "caption": written(by_id[i].split(), header.tokens)} for i in ids]
    write_json(captions, rows, indent=0)


def _mechanisms(readings: list[Reading], records: list[Attention]) -> dict[str, dict[str, float]]:
    """Each one's mean size over the references' tokens, and for a slot its even share."""
    tokens = sum(reading.tokens for reading in readings)
    even_share = fmean([1 / (len(r.boxes) + len(r.extras)) for r in records] or [0])
    slots = records[0].extras if records else {}
    return {
        name: {"size": round(sum(reading.mechanisms[name] for reading in readings) / tokens, 6)}
        | ({"even_share": round(even_share, 6)} if name in slots else {})
        for name in readings[0].mechanisms
    }


def _signature(header: Header) -> dict[str, str]:
    members = header.members
    features = [s.describe() for member in members for s in member.feature_sets]
    signature = {"features": "+".join(dict.fromkeys(features)), **header.decoding.signature()}
    for member in members:
        signature |= member.model.signature()
    if len(members) > 1:
        signature["ensemble"] = str(len(members))
    return signature
