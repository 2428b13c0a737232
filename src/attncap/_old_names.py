"""Import paths and names of release 0.1 that have moved since. attncap itself uses none of them."""

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# A module that is gone, and those that now hold its names.
MODULES = {
    "captioner": "inference.captioner",
    "data.text": "util.text",
    "decoding": "inference.decoding",
    "features.batching": "features.extractor",
    "features.extractors": "features.extractor",
    "features.faster_rcnn": "features.sources.detectron2",
    "features.grids": "features.grid",
    "features.imported": "features.sources.imported",
    "features.matching": "features.reading",
    "features.regions": "features.pooling",
    "features.saliency": "features.sources.dino",
    "features.weights": "features.hub",
    "files": "util.files",
    "metrics.bootstrap": "metrics.significance",
    "metrics.matching": "metrics.pairing",
    "metrics.ngrams": "util.ngrams",
    "metrics.record": "metrics.score_file",
    "model_file": "models.file",
    "models.hard_attention": "models.show_attend_tell",
    "models.loading": "models.building",
    "models.machinery": "models.ops",
    "models.machinery.kernels": "models.ops.kernels",
    "models.machinery.linear": "models.ops.linear",
    "models.machinery.offsets": "models.ops.offsets",
    "models.machinery.packing": "models.ops.tokens",
    "models.machinery.switch": "models.ops.switch",
    "progress": "util.progress",
    "runtime": "util.runtime",
    "search": "inference.search",
    "seeding": "util.seeding",
    "training.team": "training.distributed",
}


def _get(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(f"attncap.{module}"), name)


def _from(module: str, *names: str) -> dict[str, str]:
    return {name: f"{module}.{name}" for name in names}


def _as_features(values: Any, counts: Any, saliency: Any) -> Any:
    import torch

    real = torch.arange(values.shape[1]) < torch.from_numpy(counts)[:, None]
    maps = None if saliency is None else torch.from_numpy(saliency)
    return _get("models.decoder.Features")(
        torch.from_numpy(values), None if real.all() else real, maps
    )


def _fetch_networks(settings: Any) -> None:
    if not settings.reads_files:
        type(settings).implementation.fetch(settings)


def _official_scores(references: Any, systems: Any, counted: Any = None) -> Any:
    truth = _get("metrics.metric.References")(references, references, True)
    given = [_get("metrics.metric.System")(own, own) for own in systems]
    return _get("metrics.statistics.measure")(
        _get("config.metrics.resolve_metrics")(), truth, given
    )


def _rows_of(metric: str) -> property:
    return property(lambda statistics: statistics.rows.get(metric))


_LABELS = {f"Bleu_{n}": f"B-{n}" for n in range(1, 5)}
_LABELS |= {"METEOR": "METEOR", "ROUGE_L": "ROUGE-L", "CIDEr": "CIDEr"}

# By today's module: a name that it has lost, and its path now or else its value.
NAMES: dict[str, dict[str, Any]] = {
    "config.data": _from("data.location", "FLICKR30K_FORM", "Location", "locate"),
    "config.features": {
        "describe": lambda settings: settings.describe(),
        "trained_on_coco": lambda settings: settings.saw_coco(),
    },
    "config.models": {
        **_from("models.adaptive", "AdaptiveSettings"),
        **_from("models.show_attend_tell", "HardAttentionSettings", "ShowAttendTellSettings"),
        **_from("models.transformer", "TransformerSettings"),
        **_from("models.updown", "UpDownSettings"),
    },
    "features.backbones": {
        "load_backbone": lambda *own: _get("features.extractor.build_extractor")(*own).networks[0]
    },
    "features.hub": {"fetch_networks": _fetch_networks},
    "features.maps": {
        "read_maps": lambda settings, dataset, examples: _get("features.sources.folder.read_maps")(
            settings, examples, dataset
        )
    },
    "features.pooling": {
        **_from("features.sources.detr", "DetrRegions"),
        **_from("features.sources.fixed_boxes", "FixedBoxes"),
    },
    "features.reading": {"ImageNames": "features.reading.ExampleNames"},
    "data.captions.rows": _from("util.text", "some"),
    "inference.decoding": {"to_device": lambda features, device: features.to(device)},
    "metrics.fast": _from("metrics.cider", "derangements"),
    "metrics.official": {"official_scores": _official_scores},
    "metrics.statistics": {"METRICS": tuple(_LABELS), "BLEU_COLUMNS": 6, "METEOR_COLUMNS": 23},
    "models": {
        **_from("models.building", "build_model"),
        **_from("models.decoder", "Decoder", "Features", "Output"),
        **_from("config.models", "Shape"),
    },
    "models.adaptive": {"MODEL": "models.adaptive.Adaptive"},
    "models.inputs": {"as_features": _as_features},
    "models.show_attend_tell": {"MODEL": "models.show_attend_tell.ShowAttendTell"},
    "models.transformer": {"MODEL": "models.transformer.Transformer"},
    "models.updown": {"MODEL": "models.updown.UpDown"},
    "report.ablation": _from("report.table", "mark_best"),
    "report.study": {"LABELS": _LABELS},
    "training.optimisation": _from("training.step", "Updater"),
    "training.distributed": {
        "Team": "training.distributed.ProcessGroup",
        "join_team": "training.distributed.join_group",
    },
}

# By today's class: an attribute that it has lost, and its name now or else its value.
ATTRIBUTES: dict[str, dict[str, Any]] = {
    "features.grid.GridExtractor": {"backbone": property(lambda own: own.networks[0])},
    "metrics.statistics.ImageStatistics": {
        m: _rows_of(m) for m in ("bleu", "rouge", "cider", "meteor")
    },
    "models.ops.tokens.Groups": {
        "collect": "unpad",
        "seats": "index",
        "share": "broadcast",
        "spread": "pad",
    },
    "report.estimates.Mean": {"by_image": property(lambda own: own.terms[0])},
    "report.study.Variant": {"training": "score"},
    "training.distributed.ProcessGroup": {"leads": "is_rank_zero"},
    "training.loop.Job": {"team": "group"},
    "training.objectives.Objective": {
        "teacher_force": lambda own, *given: _get("training.objectives.teacher_force")(
            own.model, *given
        )
    },
}


def _add_old_names(module: ModuleType) -> None:
    own = module.__name__.removeprefix("attncap.")

    def find(name: str) -> Any:
        if name not in NAMES[own]:
            raise AttributeError(f"module '{module.__name__}' has no attribute '{name}'")
        return _get(found) if isinstance(found := NAMES[own][name], str) else found

    if own in NAMES:
        vars(module)["__getattr__"] = find
    for path, attributes in ATTRIBUTES.items():
        if path.rpartition(".")[0] == own:
            for old, new in attributes.items():
                alias = _alias(new) if isinstance(new, str) else new
                setattr(getattr(module, path.rpartition(".")[2]), old, alias)


def _alias(name: str) -> property:
    return property(lambda instance: getattr(instance, name))


class _Loader:
    def __init__(self, run: Callable[[ModuleType], object]) -> None:
        self.exec_module = run

    def create_module(self, spec: ModuleSpec) -> None:
        return None


class _WithOldNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_old_names(module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        package, _, own = name.partition(".")
        if package != "attncap":
            return None
        if own in MODULES:
            moved = importlib.import_module(f"attncap.{MODULES[own]}")
            loader: Any = _Loader(lambda _: sys.modules.update({name: moved}))
            return ModuleSpec(name, loader)
        if own not in NAMES and not any(known.startswith(f"{own}.") for known in ATTRIBUTES):
            return None
        if (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _WithOldNames(name, spec.origin)
        return spec


sys.meta_path.insert(0, _Finder)
