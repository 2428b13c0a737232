"""Each rule's job: its stage, and the settings, files and code that decide its result."""

from collections.abc import Iterable
from functools import cached_property
from operator import eq
from pathlib import Path
from types import SimpleNamespace
from typing import Any, get_args

from pydantic_core import to_jsonable_python

from attncap.cache.code import Code
from attncap.config.data import SourceName, resolve_source
from attncap.config.metrics import MetricSettings, resolve_metrics
from attncap.config.registry import PACKAGE
from attncap.config.start import UNTOUCHED
from attncap.config.sweeps import as_resolved
from attncap.config.variants import Outside, ZeroShot
from attncap.metrics.java import find_java
from attncap.report import outputs
from attncap.workflow.job import Files, Job, Options, Record
from attncap.workflow.layout import Run, RunWildcards, test_set_of
from attncap.workflow.plan import Plan

# These depend on `evaluate_on`, and so have a job for each of its values.
_BY_SPLIT = ("decode", "caption_zero_shot", "take_predictions", "score")


class Jobs:
    """A method has its rule's name, and takes that rule's wildcards."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.paths, self.config = plan, plan.paths, plan.config
        self.metrics = plan.experiment.metrics

    def scenes(self, _: object = None) -> Job:
        settings = {"settings": self.config.dataset.scenes}
        return self._job("scenes", "scenes.generate", settings, {}, {"output": self.paths.scenes})

    def download(self, wildcards: Any) -> Job:
        name, output = wildcards.source, self.paths.downloads / wildcards.source
        settings = {"name": name, "source": resolve_source(name, self.config.sources.get(name))}
        job = self._job("download", "data.download", settings, {}, {"output": output})
        # All experiments share it. Hidden, since COCO's photos are looked for in this folder.
        stem = self.plan.on_disk(self.paths.downloads / ".records" / "jobs" / name)
        return job.model_copy(update={"stem": stem})

    def missing_downloads(self) -> list[str]:
        """Only these get a job, since Snakemake deletes a job's output whenever it reruns it."""

        def is_there(job: Job) -> bool:
            earlier = record.job if (record := Record.load(job.record_path)) else job
            checksums = (
                [j.settings["source"][k] for k in ("sha256", "md5")] for j in (job, earlier)
            )
            return any(job.writes[0].glob("*")) and eq(*checksums)

        names = get_args(SourceName)
        return [name for name in names if not is_there(self.download(SimpleNamespace(source=name)))]

    def prepare(self, _: object = None) -> Job:
        dataset, scenes = self.config.dataset, self.plan.on_disk(self.paths.scenes)
        captions, images = scenes / "dataset_scenes.json", scenes
        if not self.plan.is_scenes:
            location = self.plan.locate()
            captions, images = location.captions, location.images
        return self._job(
            "prepare",
            "data.prepare",
            {"settings": dataset.model_dump(exclude_defaults=True), "images": images.absolute()},
            {"sources": self.plan.data_sources()},
            {"output": self.paths.dataset},
            users_files={
                "captions": captions,
                "only": dataset.only and dataset.only.expanduser(),
                "start": self._start,
            },
        )

    def prepare_test_set(self, wildcards: Any) -> Job:
        name = wildcards.test_set
        dataset, location = self.config.test_on[name], self.plan.locate(name)
        return self._job(
            "prepare_test_set",
            "data.prepare_test_set",
            {
                "settings": dataset.model_dump(exclude_defaults=True),
                "images": location.images.absolute(),
            },
            {"sources": self.plan.data_sources(wildcards), "trained_on": self.paths.dataset},
            {"output": self.paths.on(name).dataset},
            users_files={
                "captions": location.captions,
                "only": dataset.only and dataset.only.expanduser(),
                "start": self._start,
            },
            test_set=name,
        )

    def fetch_networks(self, wildcards: Any) -> Job:
        name = wildcards.features
        settings = {"settings": self.plan.experiment.features[name]}
        written: Files = {"output": self.paths.networks(name)}
        code = self._extractor_files(name)
        return self._job(
            "fetch_networks", "features.fetch", settings, {}, written, code, features=name
        )

    def extract(self, wildcards: Any) -> Job:
        """Also that of the rule `pool`."""
        name, shard, parts = wildcards.features, int(wildcards.shard), self.plan.parts_of(wildcards)
        features, test_set = self.plan.experiment.features[name], test_set_of(wildcards)
        paths = self.paths.on(test_set)
        return self._job(
            "pool" if parts else "extract",
            "features.extract",
            {"settings": features, "shard": shard, "shards": self.plan.shard_count(test_set)},
            {"dataset": paths.dataset, "networks": self.paths.networks(name), "parts": parts},
            {"output": paths.shard(name, shard)},
            self._extractor_files(name),
            test_set=test_set,
            features=name,
            shard=shard,
        )

    def word_vectors(self, wildcards: Any) -> Job:
        trained = self.plan.trained(name := wildcards.variant)
        return self._job(
            "word_vectors",
            "word_vectors.look_up",
            {"settings": trained.word_vectors, "vocabulary": trained.recipe.vocabulary},
            {"dataset": self.paths.dataset},
            {"output": self.paths.word_vectors(name)},
            users_files={"file": trained.word_vectors.file if trained.word_vectors else None},
            variant=name,
        )

    def fetch_pretrained(self, wildcards: Any) -> Job:
        name = wildcards.variant
        if isinstance(variant := self.plan.experiment.variants[name], ZeroShot):
            settings: dict[str, Any] = {"zero_shot": variant.settings}
        else:
            settings = {"model": self.plan.trained(name).recipe.model}
        written: Files = {"output": self.paths.pretrained(name)}
        code = self._model_files(name)
        return self._job(
            "fetch_pretrained", "pretrained.fetch", settings, {}, written, code, variant=name
        )

    def take_start(self, wildcards: Any) -> Job:
        name = wildcards.variant
        written: Files = {"output": self.paths.start(name)}
        start: Files = {"model": self.plan.trained(name).file}
        return self._job("take_start", "start.take", {}, {}, written, (), start, variant=name)

    def train(self, wildcards: RunWildcards) -> Job:
        plan, run = self.plan, Run.of(wildcards)
        return self._job(
            "train",
            "train.train",
            {"recipe": plan.trained(run.variant).recipe, "seed": run.seed},
            {
                "dataset": self.paths.dataset,
                "features": plan.features_of(run),
                "saliency": plan.saliency_of(run),
                "parent": next(iter(plan.parent_of(run)), None),
                "word_vectors": next(iter(plan.word_vectors_of(run)), None),
            },
            {"output": self.paths.trained(run)},
            self._model_files(run.variant),
            **vars(run),
        )

    def package(self, wildcards: RunWildcards) -> Job:
        run = Run.of(wildcards)
        variant = self.plan.resolve_sweeps(run.variant).variants[run.variant]
        assert not isinstance(variant, Outside)
        return self._job(
            self._rule("package", run),
            "package.package",
            {"decoding": variant.decoding},
            {"members": self.plan.members_of(run)},
            {"output": self.paths.model(run)},
            **vars(run),
        )

    def decode(self, wildcards: RunWildcards) -> Job:
        run, test_set = Run.of(wildcards), test_set_of(wildcards)
        paths, entities = self.paths.on(test_set), None if test_set else self.config.entities
        features = self.plan.all_features_of(wildcards)
        return self._job(
            self._rule("decode", run),
            "decode.decode",
            {"split": self._split(run)},
            {"model": self.paths.model(run), "dataset": paths.dataset, "features": features},
            {
                "captions": paths.captions(run),
                "run": paths.decoded(run),
                "attention": paths.attention(run),
            },
            self._model_files(run.variant),
            {"entities": entities and entities.expanduser()},
            test_set=test_set,
            **vars(run),
        )

    def caption_zero_shot(self, wildcards: RunWildcards) -> Job:
        run = Run.of(wildcards)
        variant = self.plan.experiment.variants[run.variant]
        assert isinstance(variant, ZeroShot)
        return self._job(
            "caption_zero_shot",
            "pretrained.caption",
            {"settings": variant.settings, "split": self._split(run)},
            {"dataset": self.paths.dataset, "pretrained": self.paths.pretrained(run.variant)},
            {"captions": self.paths.captions(run), "run": self.paths.decoded(run)},
            **vars(run),
        )

    def take_predictions(self, wildcards: RunWildcards) -> Job:
        run = Run.of(wildcards)
        variant = self.plan.experiment.variants[run.variant]
        assert isinstance(variant, Outside)
        return self._job(
            "take_predictions",
            "outside.take",
            {"split": self._split(run)},
            {"dataset": self.paths.dataset},
            {"captions": self.paths.captions(run), "run": self.paths.decoded(run)},
            users_files={"predictions": variant.files.get(int(run.seed))},
            **vars(run),
        )

    def fetch_metrics(self, _: object = None) -> Job:
        settings = {"metrics": [metric for metric in self._located_metrics if metric.needs_network]}
        written: Files = {"output": self.paths.metric_networks}
        return self._job("fetch_metrics", "score.fetch", settings, {}, written)

    def score(self, wildcards: RunWildcards) -> Job:
        run, test_set = Run.of(wildcards), test_set_of(wildcards)
        paths = self.paths.on(test_set)
        variant = self.plan.resolve_sweeps(run.variant).variants[run.variant]
        job = self._job(
            self._rule("score", run),
            "score.score",
            {
                **vars(run),
                "split": self._split(run),
                "scorer": self.config.scorer,
                "metrics": resolve_metrics() if test_set else self._located_metrics,
                "follows": getattr(variant, "parent", None),
            },
            {
                "dataset": paths.dataset,
                "captions": paths.captions(run),
                "run": paths.decoded(run),
                "networks": [] if test_set else self.plan.metric_networks,
            },
            {"output": paths.scores(run)},
            self._metric_files(),
            test_set=test_set,
            **vars(run),
        )
        if self.config.scorer != "auto":
            return job
        # Java's arrival scores again. Its absence from one shell must not empty METEOR.
        record = Record.load(job.record_path)
        has_java = bool(record and record.job.settings.get("java")) or find_java() is not None
        return job.model_copy(update={"settings": job.settings | {"java": has_java}})

    def sweep(self, wildcards: Any) -> Job:
        experiment, name = self.plan.experiment, wildcards.variant
        sweep, variants = experiment.sweeps[name], dict[str, Any](experiment.variants)
        points = {point: as_resolved(at, variants[point]) for point, at in sweep.points.items()}
        return self._job(
            "sweep",
            "sweep.choose",
            {"variant": name, "points": points, "by": sweep.by, "grid": sweep.grid},
            {"scores": self.plan.point_scores_of(wildcards)},
            {"output": self.paths.sweep(name)},
            self._metric_files(),
            variant=name,
        )

    def measure_claims(self, _: object = None) -> Job:
        truth = self.paths.scenes / "truth.json" if self.plan.is_scenes else None
        read: Files = {"attention": self.plan.attention, "captions": self.plan.captions}
        written: Files = {"output": self.paths.claims}
        return self._report("measure_claims", {}, read | {"truth": truth}, written)

    def tables(self, _: object = None) -> Job:
        plan, results = self.plan, self.paths.results
        outdated = {results / name for name in outputs.OPTIONAL} - set(plan.summaries)
        settings = {
            "output": plan.on_disk(results / "tables"),
            "dataset_name": self.config.dataset.name,
            "notes": self._table_notes(),
            "experiment": plan.experiment.name,
            "outdated": sorted(map(plan.on_disk, outdated)),
        }
        read: Files = {"scores": plan.scores, "sweeps": plan.sweeps}
        read |= {"transfer_scores": plan.transfer_scores}
        return self._report("tables", settings, read, {"files": plan.tables})

    def plots(self, _: object = None) -> Job:
        plan = self.plan
        settings = {"output": plan.on_disk(self.paths.results / "plots")}
        read: Files = {"scores": plan.scores, "sweeps": plan.sweeps}
        return self._report("plots", settings, read, {"files": plan.plots})

    def claims(self, _: object = None) -> Job:
        plan = self.plan
        settings = {
            "tables": plan.on_disk(self.paths.results / "tables"),
            "plots": plan.on_disk(self.paths.results / "plots"),
            "experiment": plan.experiment.name,
            "split": self.config.evaluate_on,
        }
        written: Files = {"files": [*plan.claim_tables, *plan.claim_plots]}
        return self._report("claims", settings, {"measured": self.paths.claims}, written)

    def pictures(self, _: object = None) -> Job:
        plan = self.plan
        settings = {
            "output": plan.on_disk(self.paths.results / "pictures"),
            "examples": plan.has_examples,
        }
        read: Files = {"captions": plan.captions, "attention": plan.attention}
        read |= {"dataset": self.paths.dataset}
        return self._report("pictures", settings, read, {"files": plan.pictures})

    def html(self, _: object = None) -> Job:
        plan = self.plan
        return self._report(
            "html",
            {"notes": self._table_notes(), "experiment": plan.experiment.name},
            {
                "dataset": self.paths.dataset,
                "scores": plan.scores,
                "transfer_scores": plan.transfer_scores,
                "sweeps": plan.sweeps,
                "captions": plan.captions,
                "attention": plan.attention,
                "plots": [*plan.plots, *plan.claim_plots],
                "measured": next(iter(plan.claims), None),
            },
            {"output": self.paths.results / "pictures" / "report.html"},
        )

    def pdf(self, _: object = None) -> Job:
        read: Files = {"tables": [path for path in self.plan.summaries if path.suffix == ".tex"]}
        written: Files = {"output": self.paths.results / "tables.pdf"}
        return self._job("pdf", "report.pdf", {}, read, written)

    def _report(self, rule: str, settings: dict[str, Any], inputs: Files, outputs: Files) -> Job:
        assets = [*PACKAGE.glob("report/**/*.*")]
        code = [*self._metric_files(), *(path for path in assets if path.suffix != ".pyc")]
        settings = {"settings": self.config.report, **settings}
        return self._job(rule, f"report.{rule}", settings, inputs, outputs, code)

    def _job(
        self,
        rule: str,
        stage: str,
        settings: dict[str, Any],
        inputs: Files,
        outputs: Files,
        code: Iterable[Path] = (),
        users_files: Files | None = None,
        test_set: str | None = None,
        **wildcards: Any,
    ) -> Job:
        """`code` are the files of the families, sources and metrics that the stage will use."""
        on_disk, config = self.plan.on_disk, self.config

        def placed(files: Files) -> Files:
            return {
                name: list(map(on_disk, path)) if isinstance(path, list) else path and on_disk(path)
                for name, path in files.items()
            }

        is_by_split = rule in _BY_SPLIT or stage.startswith("report.")
        folder = self.paths.work / "jobs" / (self.paths.split_dir if is_by_split else "")
        folder /= f"test_on/{test_set}" if test_set else ""
        name = ".".join(f"seed{v}" if key == "seed" else str(v) for key, v in wildcards.items())
        return Job(
            rule=rule,
            wildcards={key: str(value) for key, value in wildcards.items()},
            stage=stage,
            stem=on_disk(folder / rule / name),
            settings=to_jsonable_python(settings),
            inputs=placed(inputs) | (users_files or {}),
            outputs=placed(outputs),
            code=Code.of(PACKAGE / "stages" / f"{stage.partition('.')[0]}.py", *code),
            options=Options(
                compute=self.plan.compute,
                plugins=config.plugins,
                store=None if rule.endswith("_point") else on_disk(self.paths.store),
                keep_models=config.keep_models,
                on_cluster=self.plan.on_cluster,
                preflight=config.preflight,
                known_features=config.known_features,
            ),
        )

    @property
    def _start(self) -> Path | None:
        return self.plan.trained(UNTOUCHED).file if self.config.start else None

    def _rule(self, name: str, run: Run) -> str:
        return f"{name}_point" if run.variant in self.plan.points else name

    def _split(self, run: Run) -> str:
        return "val" if run.variant in self.plan.points else self.config.evaluate_on

    def _extractor_files(self, name: str) -> list[Path]:
        features = self.plan.experiment.features[name]
        sources = [features, *features.parts().values(), getattr(features, "backbone", None)]
        return [source.file for source in sources if source]

    def _model_files(self, variant: str) -> list[Path]:
        experiment = self.plan.resolve_sweeps(variant)
        members = [experiment.trained(member) for member in experiment.members(variant)]
        # A tuned CNN's last stages are part of the model.
        tuned = (experiment.features[m.features].file for m in members if m.tuned_grid)
        return [*(member.recipe.model.file for member in members), *tuned]

    @cached_property
    def _located_metrics(self) -> list[MetricSettings]:
        data = None if self.plan.is_scenes else self.plan.locate()
        folders = [data.images, data.images.parent, data.captions.parent] if data else []
        return [metric.located(folders, self.config.dataset.name) for metric in self.metrics]

    def _metric_files(self) -> list[Path]:
        return [metric.file for metric in self.metrics]

    def _table_notes(self) -> list[str]:
        if self.config.dataset.name != "coco":
            return []
        overlapping = []
        for name in (v for v in self.plan.variants if v in self.plan.experiment.variants):
            experiment = self.plan.resolve_sweeps(name)
            if any(experiment.features[s].saw_coco() for s in experiment.feature_sets(name)):
                overlapping.append(name)
        if not overlapping:
            return []
        return [
            f"The regions of {', '.join(overlapping)} come from a detector trained on COCO "
            "train2017, which has seen the boxes of 4,407 of the 5,000 Karpathy test images."
        ]
