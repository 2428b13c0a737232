"""A whole experiment, checked before any job starts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from attncap.config.base import Name, Settings
from attncap.config.checking import checked, merge, suggest
from attncap.config.data import DatasetName, DatasetSettings, SourceName, SourceSettings
from attncap.config.feature_sets import add_frozen_stages, resolve_feature_sets
from attncap.config.features import FeatureSettings
from attncap.config.files import read_config
from attncap.config.metrics import OF_MODELS, MetricSettings, resolve_metrics
from attncap.config.plugins import load_plugins
from attncap.config.registry import FAMILIES
from attncap.config.report import ReportSettings
from attncap.config.start import UNTOUCHED, with_start
from attncap.config.sweeps import (
    Sweep,
    check_score,
    plan_sweeps,
    resolve_points,
    sweeps_before,
    with_winners,
)
from attncap.config.variants import (
    Defaults,
    Ensemble,
    Entry,
    Layer,
    Outside,
    Resolver,
    Section,
    Trained,
    Variant,
)
from attncap.errors import ConfigError

# Below every preset. The published data sets keep the limits that their papers' scores go with.
_AUTO = {"max_length": "auto"}
_OWN_DATA = Defaults(training={**_AUTO, "validation": _AUTO}, decoding=_AUTO, self_critical=_AUTO)


class ComputeSettings(Settings):
    """Where and how jobs run. None of these makes anything be extracted or trained again."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    jobs_per_gpu: PositiveInt = 1
    cuda_graphs: Literal["auto", "always", "never"] = "auto"
    threads: PositiveInt | None = None  # for each process; unset, the models share the cores
    extraction_threads: PositiveInt = 8
    shards: PositiveInt = 1
    memory_gb: PositiveFloat = 4
    training_hours: PositiveFloat = 4
    checkpoint_minutes: NonNegativeFloat = 2
    tensorboard: bool = False

    @field_validator("tensorboard")
    @classmethod
    def _is_installed(cls, wanted: bool) -> bool:
        if wanted and not find_spec("tensorboard"):
            raise ValueError("needs the package of that name: pip install tensorboard")
        return wanted


class Preset(Settings):
    features: dict[Name, Section] = Field(default_factory=dict)
    defaults: Defaults = Defaults()
    variants: dict[Name, Entry] = Field(default_factory=dict)
    compute: ComputeSettings = ComputeSettings()


class Config(Preset):
    experiment: Name | None = None  # the data set's name, unless set
    preset: Name = "auto"
    start: str | None = Field(default=None, alias="from")  # a model file to go on from, or `ready`
    plugins: list[Path] = Field(default_factory=list)
    work_dir: Path = Path("work")
    results_dir: Path = Path("results")
    dataset: DatasetSettings = DatasetSettings()
    test_on: dict[Name, DatasetSettings] = Field(default_factory=dict)  # further test sets
    sources: dict[SourceName, SourceSettings] = Field(default_factory=dict)
    run: list[Name] = Field(min_length=1)
    seeds: list[NonNegativeInt] = Field(default=[1], min_length=1)
    evaluate_on: Literal["test", "val"] = "test"
    scorer: Literal["auto", "official", "fast"] = "auto"
    metrics: list[Name] | dict[Name, Section | None] = Field(default_factory=list)
    entities: Path | None = None  # Flickr30k Entities, to measure grounding
    report: ReportSettings = ReportSettings()
    tables_only: bool = False
    preflight: bool = False
    known_features: str | None = None  # a copy of what a preflight compares its detector with
    keep_models: bool = False  # and features, though attncap's code has changed

    @field_validator("work_dir", "results_dir")
    @classmethod
    def _at_home(cls, folder: Path) -> Path:
        return Path(os.path.expanduser(folder))  # noqa: PTH111 (never raises)

    @field_validator("test_on", mode="before")
    @classmethod
    def _named_by_their_keys(cls, sets: Any) -> Any:
        def named(key: str, values: Any) -> Any:
            name = key if key in get_args(DatasetName) else "custom"
            return {"name": name, **(values or {})} if isinstance(values, dict | None) else values

        return {k: named(k, v) for k, v in sets.items()} if isinstance(sets, dict) else sets

    @field_validator("dataset")
    @classmethod
    def _paths_mean_real_data(cls, dataset: DatasetSettings) -> DatasetSettings:
        if dataset.name != "scenes" or not (dataset.folder or dataset.images or dataset.captions):
            return dataset
        if "name" in dataset.model_fields_set:
            raise ValueError("scenes are generated, so they take no folder, images or captions")
        return dataset.model_copy(update={"name": "custom"})


@dataclass(frozen=True)
class Experiment:
    config: Config
    compute: ComputeSettings
    features: dict[str, FeatureSettings]
    variants: dict[str, Variant]  # with the sweeps' points last
    metrics: Sequence[MetricSettings] = ()
    sweeps: dict[str, Sweep] = field(default_factory=dict)
    # By variant, the sweeps that must end before its settings are known.
    waits_for: dict[str, frozenset[str]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.config.experiment or self.config.dataset.name

    @property
    def results(self) -> Path:
        """Tuning on the validation split shares the models, and keeps its results apart."""
        folder = self.config.results_dir / self.name
        return folder / "validation" if self.config.evaluate_on == "val" else folder

    @property
    def runs(self) -> list[tuple[str, int]]:
        """Each selected variant with each of its seeds, in the tables' order."""
        return list(dict.fromkeys((v, seed) for v in self.config.run for seed in self.seeds(v)))

    def seeds(self, name: str) -> list[int]:
        if isinstance(variant := self.variants[name], Outside):
            return list(variant.files) or [1]
        return self.config.variants[name].seeds or self.config.seeds

    def trained(self, name: str) -> Trained:
        variant = self.variants[name]
        assert isinstance(variant, Trained)
        return variant

    def members(self, name: str) -> list[str]:
        if isinstance(variant := self.variants[name], Outside):
            return []
        return variant.members if isinstance(variant, Ensemble) else [name]

    def ancestry(self, name: str) -> list[str]:
        """This trained variant, and those that it goes on from."""
        parent = self.trained(name).parent
        return [name, *(self.ancestry(parent) if parent else [])]

    def training_of(self, name: str) -> str:
        """The first variant that is trained as this one is. They differ only in decoding."""
        variant, known = self.trained(name), self.waits_for.get(name, frozenset())
        alike = (
            n
            for n, other in self.variants.items()
            if isinstance(other, Trained)
            and self.waits_for.get(n, known) <= known
            and replace(other, decoding=variant.decoding) == variant
        )
        return next(alike)

    def parts_of(self, features: str) -> list[str]:
        """The names of the feature sets that this one is derived from."""
        return [
            next(name for name, settings in self.features.items() if settings == part)
            for part in self.features[features].parts().values()
        ]

    def feature_sets(self, name: str) -> list[str]:
        members = [self.trained(member) for member in self.members(name)]
        return list(dict.fromkeys(s for m in members for s in (m.features, m.saliency) if s))


def load_experiment(
    values: Mapping[str, Any], presets: Path, winners: Mapping[str, str] | None = None
) -> Experiment:
    """`values` is Snakemake's merged config, and `presets` the folder of the presets.

    `winners` names the best point of each sweep that has ended.
    """
    config = checked(Config, values)
    load_plugins(config.plugins)
    if config.start:
        usual_run = read_config(presets.parents[1] / "config.yaml")["run"]
        limit = _AUTO if config.dataset.name == "custom" else {}
        config = checked(Config, with_start(values, config.start, usual_run, limit))
        _check_start_is_kept(config)
    preset = _load_preset(config, presets)
    known = {key for family in FAMILIES.all().values() for key in family.model_fields} - {"family"}
    for key in config.defaults.model.keys() - known:
        raise ConfigError(f"defaults.model: no model has a setting '{key}'{suggest(key, known)}")
    own_data = [Layer(_OWN_DATA, {})] if config.dataset.name == "custom" else []
    compute = merge(preset.compute.model_dump(), config.compute.model_dump(exclude_unset=True))
    features = resolve_feature_sets(preset.features, config.features)
    _check_names(config)
    sweeps = plan_sweeps(config.variants)
    waits_for = sweeps_before(config.variants, sweeps)

    def resolve(name: str, trying: Mapping[str, str] | None = None) -> Variant:
        entries = with_winners(config.variants, sweeps, {**(winners or {}), **(trying or {})})
        layers = [
            *own_data,
            Layer(preset.defaults, preset.variants),
            Layer(config.defaults, entries),
        ]
        return _resolve(name, Resolver(layers), features)

    variants: dict[str, Variant] = {}
    points: dict[str, Variant] = {}
    # Sweeps come first, so that a bad value is blamed on the one that lists it.
    for name in [*sweeps, *(other for other in config.variants if other not in sweeps)]:
        try:
            if name in sweeps:
                check_score(name, sweeps[name].by, bool(config.metrics), config.scorer)
                points |= resolve_points(name, sweeps[name], resolve)
            variants[name] = variant = resolve(name)
            if isinstance(variant, Outside) and not config.tables_only:
                _check_files(name, variant)
        except ConfigError:
            if any(name == selected or name in waits_for[selected] for selected in config.run):
                raise
    return Experiment(
        config,
        checked(ComputeSettings, compute, "compute"),
        features,
        {name: variants[name] for name in config.variants if name in variants} | points,
        resolve_metrics(config.metrics, OF_MODELS),
        sweeps,
        waits_for,
    )


def _resolve(name: str, resolver: Resolver, sets: dict[str, FeatureSettings]) -> Variant:
    variant = resolver.resolve(name)
    if isinstance(variant, Trained):
        if variant.parent:
            _resolve(variant.parent, resolver, sets)
        add_frozen_stages(name, variant, sets)
        _check_features(name, variant, sets)
    elif isinstance(variant, Ensemble):
        for member in variant.members:
            _resolve(member, resolver, sets)
    return variant


def _load_preset(config: Config, folder: Path) -> Preset:
    name = config.preset
    if name == "auto":
        name = "tiny" if config.dataset.name == "scenes" else "small"
    known = sorted(path.stem for path in folder.glob("*.yaml"))
    if name not in known:
        raise ConfigError(f"preset: '{name}' is not one of {', '.join(known)}")
    path = folder / f"{name}.yaml"
    return checked(Preset, read_config(path), str(path))


def _check_start_is_kept(config: Config) -> None:
    start = Path(config.variants[UNTOUCHED].file or "").resolve()
    models = config.work_dir / (config.experiment or config.dataset.name) / "models"
    if start.parent == models.resolve() and start.name.partition(".seed")[0] in config.run:
        raise ConfigError(f"from: {start}: this run would replace it; give another --name")


def _check_names(config: Config) -> None:
    report = config.report
    pairs = [*report.pairs, report.claims.layout]
    mentions = {
        "run": config.run,
        "report.ablation": [report.ablation.baseline, *report.ablation.rows],
        "report.names": list(report.names),
        "report.pairs": [name for pair in pairs for name in (pair.variant, pair.against)],
    }
    for where, names in mentions.items():
        for name in names:
            if name not in config.variants:
                raise ConfigError(
                    f"{where}: unknown variant '{name}'{suggest(name, config.variants)}. "
                    f"The variants are {', '.join(config.variants)}"
                )
    for variant, name in report.names.items():
        if name != variant and name in config.run and name not in report.names:
            raise ConfigError(f"report.names.{variant}: another variant is called '{name}'")


def _check_files(name: str, variant: Outside) -> None:
    for path in variant.files.values():
        if not path.is_file():
            raise ConfigError(f"variants.{name}.predictions: {path}: no such file")


def _check_features(name: str, variant: Trained, sets: dict[str, FeatureSettings]) -> None:
    kinds = ["grid"] if variant.recipe.model.needs_grid else ["grid", "regions"]
    for key, wanted, allowed in [
        ("features", variant.features, kinds),
        ("saliency", variant.saliency, ["saliency"]),
    ]:
        if wanted is None:
            continue
        if wanted not in sets:
            raise ConfigError(
                f"variants.{name}.{key}: no feature set is called '{wanted}'{suggest(wanted, sets)}"
            )
        if sets[wanted].kind not in allowed:
            raise ConfigError(
                f"variants.{name}.{key}: '{wanted}' is of kind {sets[wanted].kind}, "
                f"but this model needs {' or '.join(allowed)}"
            )
