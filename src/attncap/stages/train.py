"""Training one variant with one seed."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Literal

import torch

from attncap.config.models import Shape
from attncap.config.training import DecodingSettings, Recipe
from attncap.data.dataset import Dataset, Example
from attncap.data.lengths import caption_lengths, fitted_limits, warn_of_cuts
from attncap.data.vocabulary import Vocabulary
from attncap.errors import InputError
from attncap.features.store import FeatureStore
from attncap.models.decoder import Decoder
from attncap.models.file import Header, Member, ModelFile
from attncap.models.inputs import FeatureSource
from attncap.models.new_words import with_words
from attncap.models.store import model_path, take_model
from attncap.training.batches import TrainingSet, token_counts
from attncap.training.checkpoint import checkpoint_path, remove_checkpoint
from attncap.training.distributed import join_group, launch, under_torchrun
from attncap.training.keys import model_key, recipe_record
from attncap.training.loop import Job, Trainer
from attncap.training.objectives import CrossEntropy, Objective, SelfCritical, training_reward
from attncap.training.resident import ResidentSource, fits
from attncap.training.starting import from_parent, new_model
from attncap.training.validation import Validation
from attncap.training.watching import watching
from attncap.util.digests import file_digest
from attncap.util.files import link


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
    code: str = "",
    threads: int = 1,
    device: str = "auto",
    jobs_per_gpu: int = 1,
    checkpoint_minutes: float = 5,
    cuda_graphs: Literal["auto", "always", "never"] = "auto",
    store: Path | None = None,
    kept: Path | None = None,
    batches: int | None = None,
    tensorboard: bool = False,
) -> None:
    """Train from scratch, or on from `parent`. A killed run resumes from beside its output.

    A model that the `store` holds is not trained again, and `kept` stands in for one.
    A preflight cuts each epoch to `batches`, and gives no store.
    """
    if kept:
        link(kept, output)
        return
    settings = recipe.training
    data = Dataset.load(dataset)
    examples, held_out = data.split("train"), data.split("val")
    if not examples or not held_out:
        raise InputError(f"{dataset}: training needs images in both the train and the val split")
    slots, maps = FeatureStore(features), FeatureStore(saliency) if saliency else None
    source = FeatureSource(slots, maps, recipe.model.needs_boxes)
    start = None if parent is None else ModelFile.load(parent)
    texts = (caption for example in examples for caption in example.tokenised)
    if start and settings.objective == "cross_entropy":
        start = with_words(start, Vocabulary.build(texts, recipe.vocabulary).words)
    vocabulary = (
        Vocabulary(start.header.words, data.tokens)
        if start
        else Vocabulary.build(texts, recipe.vocabulary, data.tokens)
    )
    recipe, limit, decoding = _with_limits(recipe, examples, start)
    member, made_from = _member(recipe, vocabulary, slots, maps), recipe_record(recipe, data, start)
    if start and slots.settings.is_unfinished:  # the decoder still reads the CNN's last map
        member = member.model_copy(update={"shape": start.header.members[0].shape})
    if word_vectors:
        made_from["word_vectors"] = file_digest(word_vectors)
    key = model_key(made_from, data, [slots] if maps is None else [slots, maps], start, seed, code)
    if store and take_model(store, key, member, output):
        return
    if settings.processes > 1 and not under_torchrun():
        launch(sys.argv[1:], settings.processes, device, jobs_per_gpu)
        return
    if parent is None or start is None:
        counts = token_counts(examples, vocabulary)
        model = new_model(recipe, member, vocabulary, seed, word_vectors, counts)
    else:
        model = from_parent(recipe, member, start, parent)

    checkpoint = checkpoint_path(output, key[:12])
    with (
        join_group(device, jobs_per_gpu) as group,
        watching(output, tensorboard) if group.is_rank_zero else nullcontext() as watcher,
    ):
        own_threads = max(1, threads // group.size)
        ids, resident, on_gpu = [e.id for e in examples], None, group.device.type == "cuda"
        if on_gpu and fits(source, ids, torch.cuda.mem_get_info()[0] / jobs_per_gpu):
            resident = ResidentSource(source, ids, group.device)
        # A CPU step dwarfs reading its batch, so workers would only take cores from it.
        workers = min(2, own_threads - 1) if on_gpu and not resident else 0
        torch.set_num_threads(own_threads - workers)
        record = Trainer(
            _objective(model, recipe, examples, vocabulary),
            TrainingSet(
                examples,
                resident or source,
                vocabulary,
                limit,
                group.rank,
                group.size,
            ),
            Validation(held_out, source, vocabulary, recipe.training.validation, group),
            Job(
                output.stem,
                seed,
                group,
                checkpoint,
                60 * checkpoint_minutes,
                workers,
                cuda_graphs,
                batches,
                watcher,
            ),
        ).run()
    if not group.is_rank_zero:
        return
    if start is not None:
        record["seconds"] = round(record["seconds"] + start.header.training.get("seconds", 0), 2)
    record |= {"key": key, "recipe": made_from}
    weights = {name: value.cpu().numpy() for name, value in model.state_dict().items()}
    header = Header(
        words=vocabulary.words,
        members=[member],
        tokens=vocabulary.tokens,
        decoding=decoding,
        training=record,
    )
    ModelFile(header, [weights]).save(output)
    if store:
        link(output, model_path(store, key))
    remove_checkpoint(checkpoint)


def _with_limits(
    recipe: Recipe, examples: list[Example], parent: ModelFile | None
) -> tuple[Recipe, int, DecodingSettings]:
    """The recipe without `auto` lengths, its limit, and the decoding that `auto` will stand for."""
    lengths, settings = caption_lengths(examples), recipe.training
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
