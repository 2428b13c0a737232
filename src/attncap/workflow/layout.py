"""Where an experiment's files lie. The rules spell the same paths as patterns."""

import hashlib
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from attncap.workflow.locks import STATE

# Snakemake reads `{this}` and `<this>` as patterns, and has no way to escape them.
_PATTERN = re.compile(r"[{}]|<\w+>")


class RunWildcards(Protocol):
    @property
    def variant(self) -> str: ...

    @property
    def seed(self) -> int | str: ...


@dataclass(frozen=True)
class Run:
    variant: str
    seed: int | str

    @classmethod
    def of(cls, wildcards: RunWildcards) -> "Run":
        return cls(wildcards.variant, int(wildcards.seed))

    def __str__(self) -> str:
        return f"{self.variant}.seed{self.seed}"


def test_set_of(wildcards: object) -> str | None:
    """None for the experiment's own data."""
    return getattr(wildcards, "test_set", None)


@dataclass(frozen=True)
class Layout:
    work: Path  # the experiment's own folders
    results: Path
    sweeps: Path
    downloads: Path
    store: Path
    split_dir: str  # tuning on validation keeps its files apart
    points: Collection[str]  # of sweeps; they leave nothing among the results

    def on(self, test_set: str | None) -> "Layout":
        """Where a further test set's data, features, captions and scores lie."""
        if not test_set:
            return self
        work, results = (folder / "test_on" / test_set for folder in (self.work, self.results))
        return replace(self, work=work, results=results)

    @property
    def scenes(self) -> Path:
        return self.work / "scenes"

    @property
    def dataset(self) -> Path:
        return self.work / "dataset.json"

    @property
    def metric_networks(self) -> Path:
        return self.work / "metrics.networks.json"

    @property
    def claims(self) -> Path:
        return self.results / "claims.json"

    def networks(self, features: str) -> Path:
        return self.work / "features" / f"{features}.networks.json"

    def shard(self, features: str, shard: int | str) -> Path:
        return self.work / "features" / features / f"{shard}.h5"

    def word_vectors(self, variant: str) -> Path:
        return self.work / "word_vectors" / f"{variant}.safetensors"

    def pretrained(self, variant: str) -> Path:
        return self.work / "pretrained" / f"{variant}.json"

    def start(self, variant: str) -> Path:
        return self.work / "start" / f"{variant}.safetensors"

    def trained(self, run: Run) -> Path:
        return self.work / "training" / f"{run}.safetensors"

    def model(self, run: Run) -> Path:
        return self._of_run(run, self.work / "models", ".safetensors", ".safetensors")

    def captions(self, run: Run) -> Path:
        return self._of_run(run, self.results / "captions", ".json", ".captions.json")

    def decoded(self, run: Run) -> Path:
        return self._of_run(run, self.work / "decoded" / self.split_dir, ".json", ".record.json")

    def attention(self, run: Run) -> Path:
        return self._of_run(run, self.work / "decoded" / self.split_dir, ".npz", ".npz")

    def scores(self, run: Run) -> Path:
        return self._of_run(run, self.results / "scores", ".json", ".scores.json")

    def sweep(self, variant: str) -> Path:
        return self.sweeps / f"{variant}.json"

    def _of_run(self, run: Run, folder: Path, suffix: str, for_a_point: str) -> Path:
        if run.variant in self.points:
            return self.work / "sweeps" / f"{run}{for_a_point}"
        return folder / f"{run}{suffix}"


def spellable_folders(config: Mapping[str, Any]) -> dict[str, str]:
    """Links to stand for those of the config's folders that a rule could not spell."""
    links = {}
    for key in ("work_dir", "results_dir"):
        if _PATTERN.search(given := str(config.get(key))):
            folder = Path(given).expanduser()
            link = STATE / "links" / hashlib.sha256(bytes(folder)).hexdigest()[:12]
            link /= re.sub("[{}<>]", "_", folder.name)
            for needed in (folder, link.parent):
                needed.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                link.symlink_to(Path("..", "..", "..", folder))  # relative, so a project can move
            links[key] = str(link)
    return links
