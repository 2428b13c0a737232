"""A config as runs and files. It needs no Snakemake, and writes no result."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from attncap.config.checking import merge
from attncap.config.experiment import Experiment, load_experiment
from attncap.config.files import read_config, workflow_folder
from attncap.config.models import DecoderSettings
from attncap.config.variants import Outside, Trained, ZeroShot
from attncap.data.location import Location, locate
from attncap.errors import ConfigError
from attncap.report import outputs
from attncap.workflow.layout import Layout, Run, RunWildcards, spellable_folders, test_set_of
from attncap.workflow.preflight import as_preflight

MOST_THREADS = 8


class Plan:
    """A method that takes `wildcards` can be a rule's input function."""

    def __init__(
        self,
        config: Mapping[str, Any],
        on_disk: Callable[[Path], Path] = Path,
        await_sweep: Callable[[str], object] = str,
        cores: Callable[[], int | None] = lambda: 1,
    ) -> None:
        """`config` is laid over config.yaml. `on_disk` adds a module's prefix to a rule's path.

        `await_sweep` raises until a sweep has ended. `cores` gives None for a cluster's jobs.
        """
        self.on_disk, self._await_sweep, self._cores = on_disk, await_sweep, cores
        self._values = merge(read_config(workflow_folder() / "config.yaml"), config)
        self._values |= spellable_folders(self._values)
        self._experiments: dict[Any, Experiment] = {}
        self.full_experiment = full = self._with_winners({})
        self.experiment = as_preflight(full) if full.config.preflight else full
        self.config, self.compute = self.experiment.config, self.experiment.compute
        variants, work_dir = self.experiment.variants, self.config.work_dir

        self.points = [p for sweep in self.experiment.sweeps.values() for p in sweep.points]
        self.outside = [name for name in variants if isinstance(variants[name], Outside)]
        self.zero_shot = [name for name in variants if isinstance(variants[name], ZeroShot)]
        self.predicted = [name for name in self.outside if name not in self.zero_shot]
        self.with_models = [name for name in variants if name not in self.points + self.outside]
        self.pooled = [name for name in self.experiment.features if self.experiment.parts_of(name)]
        self.extracted = [name for name in self.experiment.features if name not in self.pooled]
        self.paths = Layout(
            work=work_dir / self.experiment.name,
            results=self.experiment.results,
            sweeps=self.config.results_dir / self.experiment.name / "sweeps",
            downloads=full.config.work_dir / "downloads",
            store=work_dir / "store",
            split_dir="validation" if self.config.evaluate_on == "val" else "",
            points=self.points,
        )
        self.is_scenes = self.config.dataset.name == "scenes"
        is_final = self.config.evaluate_on == "test" and not self.config.preflight
        self.test_sets = list(self.config.test_on) if is_final else []
        if self.config.tables_only:
            self.runs = self._runs_on_disk()
        else:
            self.runs = [Run(*run) for run in self.experiment.runs]
            self._check_files()
        self.variants = list(dict.fromkeys(run.variant for run in self.runs))

    def resolve_sweeps(self, variant: str) -> Experiment:
        """The experiment as this variant sees it, once the sweeps that it waits for have ended."""
        names = sorted(self.experiment.waits_for[variant])
        return self._with_winners({n: self._winner(n) for n in names}) if names else self.experiment

    def trained(self, variant: str) -> Trained:
        return self.resolve_sweeps(variant).trained(variant)

    def _winner(self, sweep: str) -> Any:
        if not self.config.tables_only:
            self._await_sweep(sweep)
        path = self.on_disk(self.paths.sweep(sweep))
        winner = json.loads(path.read_bytes())["winner"] if path.exists() else None
        return (
            winner if winner in self.points else None
        )  # tables may be of another config's results

    def _with_winners(self, winners: dict[str, str]) -> Experiment:
        if (key := tuple(winners.items())) not in self._experiments:
            presets = workflow_folder() / "workflow" / "presets"
            self._experiments[key] = load_experiment(self._values, presets, winners)
        return self._experiments[key]

    def _runs_on_disk(self) -> list[Run]:
        """The scored runs, in the config's order."""
        folder = self.on_disk(self.paths.results / "scores")
        names = (re.fullmatch(r"(.+)\.seed(\d+)", path.stem) for path in folder.glob("*.json"))
        if not (runs := sorted((name[1], int(name[2])) for name in names if name)):
            raise ConfigError(f"{folder} holds no score files to make tables from")
        order = list(dict.fromkeys([*self.config.run, *self.experiment.variants, *dict(runs)]))
        return [Run(*run) for run in sorted(runs, key=lambda run: order.index(run[0]))]

    def _check_files(self) -> None:
        """The user's own files are no rule's inputs: they count by content, not by date."""
        experiment = self.experiment
        files = {"entities": [self.config.entities.expanduser()] if self.config.entities else []}
        tried = (
            p for v in self.config.run for s in experiment.waits_for[v] for p in self.points_of(s)
        )
        members = (m for name in [*self.config.run, *tried] for m in experiment.members(name))
        for name in {name for member in members for name in experiment.ancestry(member)}:
            if (vectors := experiment.trained(name).word_vectors) and vectors.file:
                files[f"variants.{name}.word_vectors.source"] = [vectors.file]
            for features in experiment.feature_sets(name):
                files[f"features.{features}"] = experiment.features[features].inputs()
                if experiment.features[features].source == "detectron2":
                    from attncap.features.detector_config import require_detectron2

                    require_detectron2()  # now, and not after a data set has been downloaded
        for setting, paths in files.items():
            for path in (path for path in paths if not path.exists()):
                raise ConfigError(f"{setting}: {path}: no such file or folder")
        if not self.is_scenes:
            self.locate()
        for test_set in self.config.test_on:
            self.locate(test_set)
            for name in (s for v in self.config.run for s in experiment.feature_sets(v)):
                if experiment.features[name].reads_files:
                    raise ConfigError(
                        f"test_on.{test_set}: the features '{name}' come from files, so attncap "
                        "cannot make them for other photos"
                    )

    def locate(self, test_set: str | None = None) -> Location:
        settings = self.config.test_on[test_set] if test_set else self.config.dataset
        try:
            return locate(settings, self.on_disk(self.paths.downloads), check=True)
        except ConfigError as error:
            if not test_set:
                raise
            cause = str(error).replace("dataset.", f"test_on.{test_set}.")
            raise ConfigError(
                cause if test_set in cause else f"test_on.{test_set}: {cause}"
            ) from None

    def points_of(self, sweep: str) -> list[str]:
        return list(self.experiment.sweeps[sweep].points)

    # What jobs read

    def data_sources(self, wildcards: object = None) -> list[Path]:
        if not (test_set := test_set_of(wildcards)) and self.is_scenes:
            return [self.paths.scenes]
        return [self.paths.downloads / source for source in self.locate(test_set).sources]

    def shard_count(self, test_set: str | None) -> int:
        return 1 if test_set else self.compute.shards

    def shards(self, *feature_sets: str | None, test_set: str | None = None) -> list[Path]:
        paths, numbers = self.paths.on(test_set), range(self.shard_count(test_set))
        return [paths.shard(name, n) for name in filter(None, feature_sets) for n in numbers]

    def parts_of(self, wildcards: Any) -> list[Path]:
        names, paths = (
            self.experiment.parts_of(wildcards.features),
            self.paths.on(test_set_of(wildcards)),
        )
        return [paths.shard(name, wildcards.shard) for name in names]

    def features_of(self, wildcards: RunWildcards) -> list[Path]:
        return self.shards(self.trained(wildcards.variant).features)

    def saliency_of(self, wildcards: RunWildcards) -> list[Path]:
        return self.shards(self.trained(wildcards.variant).saliency)

    def all_features_of(self, wildcards: RunWildcards) -> list[Path]:
        """An ensemble reads those of all its members."""
        names = self.resolve_sweeps(wildcards.variant).feature_sets(wildcards.variant)
        return self.shards(*names, test_set=test_set_of(wildcards))

    def pretrained_of(self, wildcards: RunWildcards) -> list[Path]:
        members = self.resolve_sweeps(wildcards.variant).members(wildcards.variant)
        return [self.paths.pretrained(m) for m in members if self.trained(m).recipe.model.networks]

    def word_vectors_of(self, wildcards: RunWildcards) -> list[Path]:
        has_them = self.trained(wildcards.variant).word_vectors
        return [self.paths.word_vectors(wildcards.variant)] if has_them else []

    def parent_of(self, wildcards: RunWildcards) -> list[Path]:
        parent = self.trained(wildcards.variant).parent
        return [self._weights(Run(parent, wildcards.seed))] if parent else []

    def members_of(self, wildcards: RunWildcards) -> list[Path]:
        members = self.resolve_sweeps(wildcards.variant).members(wildcards.variant)
        return [self._weights(Run(member, wildcards.seed)) for member in members]

    def _weights(self, run: Run) -> Path:
        """Variants that differ only in decoding share one training."""
        name = self.resolve_sweeps(run.variant).training_of(run.variant)
        if self.trained(name).file:
            return self.paths.start(name)
        return self.paths.trained(Run(name, run.seed))

    def point_scores_of(self, wildcards: Any) -> list[Path]:
        seed = self.experiment.seeds(wildcards.variant)[0]
        return [self.paths.scores(Run(point, seed)) for point in self.points_of(wildcards.variant)]

    @property
    def metric_networks(self) -> list[Path]:
        needed = any(metric.needs_network for metric in self.experiment.metrics)
        return [self.paths.metric_networks] if needed else []

    # What jobs ask of a scheduler

    @property
    def on_cluster(self) -> bool:
        return self._cores() is None

    @property
    def gpus(self) -> int:
        return 0 if self.compute.device == "cpu" else 1

    @property
    def memory_mb(self) -> int:
        return round(1000 * self.compute.memory_gb)

    def model_threads(self, _: object = None) -> int:
        """Unless set, the cores are shared between the models: one thread each wastes the least."""
        runs = len(self.full_experiment.runs) + sum(
            len(self.points_of(sweep)) for sweep in self.swept
        )
        share = MOST_THREADS if (cores := self._cores()) is None else cores // runs
        return self.compute.threads or max(1, min(MOST_THREADS, share))

    def processes(self, wildcards: RunWildcards) -> int:
        return self.trained(wildcards.variant).recipe.training.processes

    def extraction_gpus(self, wildcards: Any) -> int:
        return 0 if self.experiment.features[wildcards.features].reads_files else self.gpus

    # What the experiment ends in

    @property
    def models(self) -> list[Path]:
        """An outside system has captions and scores, but no model and no attention."""
        return [self.paths.model(run) for run in self.runs if run.variant not in self.outside]

    @property
    def attention(self) -> list[Path]:
        runs = (run for run in self.runs if run.variant not in self.outside)
        return [self.paths.attention(run) for run in runs if self._attends(run.variant)]

    @property
    def captions(self) -> list[Path]:
        return list(map(self.paths.captions, self.runs))

    @property
    def scores(self) -> list[Path]:
        return list(map(self.paths.scores, self.runs))

    @property
    def transfer_scores(self) -> list[Path]:
        """Of the runs with a model, on each further test set."""
        runs = [run for run in self.runs if run.variant not in self.outside]
        paths = [self.paths.on(test_set).scores(run) for test_set in self.test_sets for run in runs]
        return [p for p in paths if self.on_disk(p).exists()] if self.config.tables_only else paths

    @cached_property
    def swept(self) -> list[str]:
        waits_for = self.experiment.waits_for
        awaited = {sweep for name in self.variants for sweep in waits_for.get(name, ())}
        names = [sweep for sweep in self.experiment.sweeps if sweep in awaited]
        if self.config.tables_only:
            return [name for name in names if self.on_disk(self.paths.sweep(name)).exists()]
        return names

    @property
    def sweeps(self) -> list[Path]:
        return list(map(self.paths.sweep, self.swept))

    @property
    def tables(self) -> list[Path]:
        names = outputs.table_files(self.variants, self.config.report, bool(self.transfer_scores))
        return self._under("tables", names + outputs.sweep_files(self.swept)[0])

    @property
    def plots(self) -> list[Path]:
        names = outputs.plot_files(self.variants, self.config.report)
        return self._under("plots", names + outputs.sweep_files(self.swept)[1])

    @property
    def claim_tables(self) -> list[Path]:
        return self._under("tables", outputs.claim_table_files(*self._claimed))

    @property
    def claim_plots(self) -> list[Path]:
        return self._under("plots", outputs.claim_plot_files(*self._claimed))

    @property
    def claims(self) -> list[Path]:
        return [self.paths.claims] if any(self._claimed) else []

    @property
    def summaries(self) -> list[Path]:
        """All that follows from the committed files alone."""
        return [*self.tables, *self.plots, *self.claim_tables, *self.claim_plots]

    @property
    def pictures(self) -> list[Path]:
        return self._under("pictures", outputs.picture_files(self.attention, self.has_examples))

    @property
    def has_examples(self) -> bool:
        """Their photos are test photos, which tuning and a preflight do not caption."""
        config = self.config
        is_test = config.evaluate_on == "test" and not config.preflight
        return is_test and bool(config.report.examples.photos)

    @cached_property
    def _claimed(self) -> tuple[bool, bool]:
        """Whether there are claims about a sentinel, and about scenes."""
        if self.config.tables_only and not self.on_disk(self.paths.claims).exists():
            return False, False
        with_models = (name for name in self.variants if name in self.with_models)
        return any(map(self._has_sentinel, with_models)), self.is_scenes

    def _has_sentinel(self, variant: str) -> bool:
        return all(getattr(model, "sentinel", False) for model in self._shown_models(variant))

    def _attends(self, variant: str) -> bool:
        is_known = variant in self.experiment.variants  # tables may be of another config's results
        return not is_known or all(model.attends for model in self._shown_models(variant))

    def _shown_models(self, variant: str) -> list[DecoderSettings]:
        """Whichever point of a sweep wins. An ensemble shows its first member's attention."""
        experiment = self.experiment
        points = (
            point for sweep in experiment.waits_for[variant] for point in self.points_of(sweep)
        )
        firsts = (experiment.members(name)[0] for name in [variant, *points])
        return [experiment.trained(first).recipe.model for first in firsts]

    def _under(self, folder: str, names: Iterable[str]) -> list[Path]:
        return [self.paths.results / folder / name for name in names]
