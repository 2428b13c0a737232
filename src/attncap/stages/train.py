"""Training one variant with one seed."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch

from attncap.cache.models import Training, recipe_record
from attncap.cache.store import Store
from attncap.config.features import Weights
from attncap.config.models import Shape
from attncap.config.training import DecodingSettings, Recipe
from attncap.data.dataset import Dataset, Example
from attncap.data.lengths import caption_lengths, fitted_limits, warn_of_cuts
from attncap.data.vocabulary import Subwords, Vocabulary
from attncap.errors import InputError
from attncap.features import hub
from attncap.features.provenance import identify_networks
from attncap.features.store import FeatureStore
from attncap.models.decoder import Decoder
from attncap.models.file import Header, Member, ModelFile
from attncap.models.inputs import FeatureSource
from attncap.models.pretrained import as_trained
from attncap.models.word_layers import with_words
from attncap.training.batches import ResidentSource, TrainingSet, fits, token_counts
from attncap.training.checkpoint import remove_checkpoint
from attncap.training.distributed import ProcessGroup, join_group, launch, under_torchrun
from attncap.training.loop import Job, Trainer
from attncap.training.objectives import CrossEntropy, Objective, SelfCritical, training_reward
from attncap.training.starting import from_parent, new_model
from attncap.training.validation import Validation
from attncap.training.watching import watching
from attncap.util.digests import file_digest, noting
from attncap.util.files import copy_file
from attncap.util.runtime import limit_kernel_cache


def train(
    *,
    recipe: Recipe,
    dataset: Path,
    features: list[Path],
    output: Path,
    seed: int = 1,
    saliency: list[Path] | None = None,
    parent: Path | None = None,
    word_vectors: Path | None = None,
    threads: int = 1,
    device: str = "auto",
    jobs_per_gpu: int = 1,
    checkpoint_minutes: float = 5,
    cuda_graphs: Literal["auto", "always", "never"] = "auto",
    store: Store | None = None,
    batches: int | None = None,
    tensorboard: bool = False,
) -> None:
    """Train from scratch, or on from `parent`. A killed run resumes from beside its output.

    A model that the `store` holds is not trained again. A preflight cuts each epoch to `batches`.
    """
    settings = recipe.training
    data = Dataset.load(dataset)
    examples, held_out = data.split("train"), data.split("val")
    if not examples or not held_out:
        raise InputError(f"{dataset}: training needs images in both the train and the val split")
    captions = sum(len(example.tokenised) for example in examples) / len(examples)
    limit_kernel_cache(
        settings.batch_images * captions / settings.processes, bool(recipe.model.networks)
    )
    slots, maps = FeatureStore(features), FeatureStore(saliency) if saliency else None
    source = FeatureSource(slots, maps, recipe.model.needs_boxes)
    start = None if parent is None else ModelFile.load(parent)
    pretrained = _pretrained(recipe, start)
    if recipe.model.has_tokeniser:
        with hub.pinned(pretrained.revisions if pretrained else {}):
            vocabulary: Vocabulary = Subwords(recipe.model.tokeniser(), data.tokens)
    else:
        texts = (caption for example in examples for caption in example.tokenised)
        if start and settings.objective == "cross_entropy":
            start = with_words(start, Vocabulary.build(texts, recipe.vocabulary).words)
        vocabulary = (
            Vocabulary(start.header.words, data.tokens)
            if start
            else Vocabulary.build(texts, recipe.vocabulary, data.tokens)
        )
    recipe, limit, decoding = _with_limits(recipe, caption_lengths(examples, vocabulary), start)
    member, made_from = _member(recipe, vocabulary, slots, maps), recipe_record(recipe, data, start)
    if start and slots.settings.has_trainable_stages:  # the decoder still reads the CNN's last map
        member = member.model_copy(update={"shape": start.header.members[0].shape})
    if pretrained:
        member = member.model_copy(update={"weights": member.weights | {"model": pretrained}})
        made_from["pretrained"] = pretrained.digest
    if word_vectors:
        made_from["word_vectors"] = file_digest(word_vectors)
    stores, code = [slots] if maps is None else [slots, maps], store.code if store else {}
    training = Training.of(recipe, made_from, data, stores, start, seed, code)
    if store and training.take(store, member, output):
        return
    if settings.processes > 1 and not under_torchrun():
        launch(sys.argv[1:], settings.processes, device, jobs_per_gpu)
        if store:  # so that this process knows what the others stored and noted
            training.take(replace(store, recomputes=False), member, output)
        return

    with (
        noting() as noted,
        join_group(device, jobs_per_gpu) as group,
        watching(output, tensorboard) if group.is_rank_zero else nullcontext() as watcher,
    ):
        if parent is None or start is None:
            counts = token_counts(examples, vocabulary)
            model = new_model(recipe, member, vocabulary, seed, word_vectors, counts)
        else:
            model = from_parent(recipe, member, start, parent)
        checkpoint = training.checkpoint(store, output, noted)
        batch_source, workers = _feed(source, examples, group, threads, jobs_per_gpu)
        job = Job(
            output.stem,
            seed,
            group,
            checkpoint,
            60 * checkpoint_minutes,
            workers,
            cuda_graphs,
            batches,
            watcher,
        )
        record = Trainer(
            _objective(model, recipe, examples, vocabulary),
            TrainingSet(examples, batch_source, vocabulary, limit, group.rank, group.size),
            Validation(held_out, source, vocabulary, recipe.training.validation, group),
            job,
        ).run()
    if not group.is_rank_zero:
        return
    if start is not None:
        record["seconds"] = round(record["seconds"] + start.header.training.get("seconds", 0), 2)
    header = Header(
        words=vocabulary.words,
        members=[member],
        tokens=vocabulary.tokens,
        decoding=decoding,
        training=record | {"recipe": made_from},
    )
    weights = {  # NumPy has no bfloat16, which a pretrained network may be in
        name: (value.float() if value.dtype == torch.bfloat16 else value).cpu().numpy()
        for name, value in model.state_dict().items()
    }
    file = ModelFile(header, [weights], training.fingerprints)
    if store:
        copy_file(training.add(store, file, noted), output)
    else:
        file.save(output)
    remove_checkpoint(checkpoint)


def _pretrained(recipe: Recipe, parent: ModelFile | None) -> Weights | None:
    """The family's own networks. A model that goes on from another keeps that one's."""
    if not recipe.model.networks:
        return None
    with as_trained(parent.header.members[0]) if parent else nullcontext():
        return identify_networks(recipe.model.networks)


def _feed(
    source: FeatureSource,
    examples: list[Example],
    group: ProcessGroup,
    threads: int,
    jobs_per_gpu: int,
) -> tuple[FeatureSource | ResidentSource, int]:
    """Where batches come from, and how many workers read them. The other threads compute."""
    threads, ids = max(1, threads // group.size), [example.id for example in examples]
    on_gpu = group.device.type == "cuda"
    if on_gpu and fits(source, ids, torch.cuda.mem_get_info()[0] / jobs_per_gpu):
        torch.set_num_threads(threads)
        return ResidentSource(source, ids, group.device), 0
    # A CPU step dwarfs reading its batch, so workers would only take cores from it.
    workers = min(2, threads - 1) if on_gpu else 0
    torch.set_num_threads(threads - workers)
    return source, workers


def _with_limits(
    recipe: Recipe, lengths: list[int], parent: ModelFile | None
) -> tuple[Recipe, int, DecodingSettings]:
    """The recipe without `auto` lengths, its limit, and the decoding that `auto` will stand for."""
    settings = recipe.training
    given = None if settings.max_length == "auto" else settings.max_length
    limit, decoded = fitted_limits(lengths, given)
    if parent is not None and settings.objective == "self_critical":
        decoded = parent.header.decoding.limit
    else:
        warn_of_cuts(lengths, "training.max_length", limit)
    changes = {"max_length": limit, "validation": settings.validation.fitted(decoded)}
    fitted = recipe.model_copy(update={"training": settings.model_copy(update=changes)})
    return fitted, limit, DecodingSettings(max_length=decoded)


def _member(
    recipe: Recipe, vocabulary: Vocabulary, store: FeatureStore, maps: FeatureStore | None
) -> Member:
    if recipe.model.needs_saliency and maps is None:
        raise InputError("this model attends to a saliency map, but none were given")
    if recipe.model.needs_grid and store.grid is None:
        raise InputError("this model needs a grid of features, but regions were given")
    map_width, map_settings = (None, None) if maps is None else (maps.width, maps.settings)
    shape = Shape(
        vocabulary=len(vocabulary), width=store.width, grid=store.grid, saliency_width=map_width
    )
    return Member(
        model=recipe.model,
        shape=shape,
        features=store.settings,
        saliency=map_settings,
        weights={s.settings.kind: s.weights for s in (store, maps) if s is not None and s.weights},
    )


def _objective(
    model: Decoder, recipe: Recipe, examples: list[Example], vocabulary: Vocabulary
) -> Objective:
    if recipe.training.objective == "self_critical":
        return SelfCritical(model, recipe.training, training_reward(examples, vocabulary))
    return CrossEntropy(model, recipe.training)
