"""Captioning a split with a packaged model."""

from itertools import groupby
from pathlib import Path

import torch

from attncap.config.features import describe
from attncap.config.models import ShowAttendTellSettings
from attncap.data.attention import save_attention
from attncap.data.dataset import Dataset, Split
from attncap.data.vocabulary import Vocabulary
from attncap.decoding import caption_images, in_batches, to_device, trace_attention
from attncap.errors import InputError
from attncap.features.store import FeatureStore
from attncap.files import write_json
from attncap.model_file import Header, Member, ModelFile
from attncap.models.inputs import FeatureSource
from attncap.models.loading import load_decoders
from attncap.runtime import job_device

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
    threads: int = 1,
    device: str = "auto",
    jobs_per_gpu: int = 1,
) -> None:
    """Write captions, their attention (an ensemble's first member's) and how they were made.

    `features` holds the shards of every feature set that the model reads, a folder for each.
    """
    torch.set_num_threads(threads)
    ids = [example.id for example in Dataset.load(dataset).split(split)]
    if not ids:
        raise InputError(f"{dataset}: the {split} split has no images")
    file = ModelFile.load(model)
    header, vocabulary = file.header, Vocabulary(file.header.words)
    stores = [FeatureStore(list(own)) for _, own in groupby(features, lambda path: path.parent)]
    sources = [_source(member, stores, model) for member in header.members]

    with job_device(device, jobs_per_gpu) as chosen:
        models = load_decoders(file, chosen, model)
        texts = caption_images(models, sources, ids, vocabulary, header.decoding)
        by_id, records = dict(zip(ids, texts, strict=True)), []
        for batch in in_batches(ids, TRACED_AT_ONCE, "attention"):
            images = [(image, sources[0].store.get(image)) for image in batch]
            inputs = to_device(sources[0].read(batch), chosen)
            records += trace_attention(
                models[0], vocabulary, inputs, images, [by_id[image] for image in batch]
            )

    save_attention(attention, records)
    write_json(run, {"signature": _signature(header), "training": header.training}, indent=1)
    write_json(captions, [{"image_id": i, "caption": text} for i, text in by_id.items()], indent=0)


def _source(member: Member, stores: list[FeatureStore], model: Path) -> FeatureSource:
    found = []
    for wanted in (member.features, member.saliency):
        matches = [store for store in stores if store.settings == wanted]
        if wanted is not None and not matches:
            raise InputError(
                f"{model}: it reads {describe(wanted)}, and no such features were given"
            )
        found += matches[:1]
    return FeatureSource(*found)


def _signature(header: Header) -> dict[str, str]:
    members, decoding = header.members, header.decoding
    features = [describe(s) for m in members for s in (m.features, m.saliency) if s is not None]
    signature = {
        "features": "+".join(dict.fromkeys(features)),
        "beam": str(decoding.beam),
        "length_normalisation": f"{decoding.length_normalisation:g}",
        "max_length": str(decoding.max_length),
    }
    for member in members:
        if isinstance(member.model, ShowAttendTellSettings) and member.model.attention == "hard":
            signature["hard"] = member.model.hard.decode
    if len(members) > 1:
        signature["ensemble"] = str(len(members))
    return signature
