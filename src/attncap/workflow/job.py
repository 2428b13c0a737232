"""A job's description, and the record of its last run.

The description is a rule's input and its stage's only argument. A result is current while the
description and every file in the record are as they were, whatever their dates.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from attncap.cache.code import Code
from attncap.cache.store import Store, declare_harmless
from attncap.config.base import Settings
from attncap.config.experiment import ComputeSettings
from attncap.data.dataset import Dataset
from attncap.errors import InputError
from attncap.util import digests
from attncap.util.digests import ABSENT, States
from attncap.util.files import read_json, read_stored, write_json, write_text

FORMAT_VERSION = 1

Files = dict[str, Path | list[Path] | None]  # by the stage's arguments


class Options(Settings):
    """Where and how a job runs. None of these shapes its result."""

    compute: ComputeSettings = ComputeSettings()
    plugins: list[Path] = Field(default_factory=list)
    store: Path | None = None
    keep_models: bool = False
    recompute: bool = False  # Snakemake was told to force it
    on_cluster: bool = False
    preflight: bool = False
    known_features: str | None = None


class Job(Settings):
    rule: str
    wildcards: dict[str, str]
    stage: str  # MODULE.FUNCTION, in attncap.stages
    stem: Path  # of its own files
    settings: dict[str, Any]
    inputs: Files
    outputs: Files
    code: Code
    options: Options = Options()
    planned: float = 0  # a new value has Snakemake take the file for changed

    @property
    def reads(self) -> list[Path]:
        return _paths(self.inputs)

    @property
    def writes(self) -> list[Path]:
        return _paths(self.outputs)

    @property
    def path(self) -> Path:
        """Named by what shapes the result, so that planning never alters a waiting job."""
        key = digests.digest(self.settings, self.inputs, self.outputs, self.code.digests)
        return self._beside(f"{key[:8]}.job.json")

    @property
    def record_path(self) -> Path:
        return self._beside("record.json")

    @property
    def lock_path(self) -> Path:
        return self._beside("lock")

    @property
    def costs_path(self) -> Path:
        return self._beside("costs.json")

    @property
    def jobs_folder(self) -> Path:
        return next(folder for folder in self.stem.parents if folder.name == "jobs")

    def _beside(self, suffix: str) -> Path:
        return self.stem.with_name(f"{self.stem.name}.{suffix}")

    def save(self) -> None:
        write_text(self.path, self.model_dump_json(indent=1))

    @classmethod
    def load(cls, path: Path) -> "Job":
        try:
            return cls.model_validate(read_json(path))
        except ValidationError as error:
            raise InputError(f"{path}: not a job file of this release; plan it again") from error

    def open_store(self) -> Store | None:
        if not (options := self.options).store:
            return None
        return Store(options.store, self.code.digests, options.keep_models, options.recompute)


def _paths(files: Files) -> list[Path]:
    lists = (value if isinstance(value, list) else [value] for value in files.values())
    return [path for paths in lists for path in paths if path]


@dataclass(frozen=True)
class Change:
    kind: Literal["attncap", "plugins", "setting", "file", "unrecorded"]
    text: str


@dataclass(frozen=True)
class Record:
    job: Job  # with the code that it really ran
    read: States
    written: States
    noted: States = field(
        default_factory=dict
    )  # photos, weights and the like: it found them itself
    stored: list[str] = field(default_factory=list)  # the store's files that it made or took

    @classmethod
    def load(cls, path: Path) -> "Record | None":
        try:
            stored = read_stored(path, "job record", FORMAT_VERSION)
            job = Job.model_validate(stored["job"])
        except (InputError, ValidationError):
            return None
        files = (stored[kind].items() for kind in ("read", "written", "noted"))
        read, written, noted = ({name: tuple(s) for name, s in states} for states in files)
        return cls(job, read, written, noted, stored["stored"])

    def save(self, path: Path) -> None:
        job = self.job.model_dump(mode="json")
        write_json(path, {"format_version": FORMAT_VERSION, **vars(self), "job": job})


def changes(job: Job) -> list[Change]:
    """Why the job must run. Empty if its result is current."""
    if not (record := Record.load(job.record_path)):
        return [Change("unrecorded", "no record of how it was made")]
    earlier = record.job
    found = [Change("setting", text) for text in _differences(earlier.settings, job.settings)]
    if (earlier.inputs, earlier.outputs) != (job.inputs, job.outputs):
        found.append(Change("setting", "which files it reads or writes"))
    edited = ", ".join(path.name for path in job.code.edited_since(earlier.code)[:3])
    if earlier.code.plugins != job.code.plugins:
        found.append(Change("plugins", f"a plugin's code ({edited or 'a file less'})"))
    if earlier.code.attncap != job.code.attncap:
        found.append(Change("attncap", f"attncap's code ({edited or 'a file less'})"))
    return found + [Change("file", name) for name in _changed_files(job, record)]


def _differences(earlier: Any, now: Any, name: str = "") -> Iterator[str]:
    if isinstance(earlier, dict) and isinstance(now, dict):
        for key in {**earlier, **now}:
            yield from _differences(earlier.get(key), now.get(key), f"{name}.{key}".lstrip("."))
    elif earlier != now:
        short = name.removeprefix("settings.").removeprefix("recipe.")
        yield f"{short} ({earlier!s:.40} to {now!s:.40})"


def _changed_files(job: Job, record: Record) -> list[str]:
    """A file is read only if its size or times differ from the record's."""
    changed, has_new_dates = [], False
    # Features that were deleted and freed are made again only when something needs them.
    freed = set() if any(map(Path.exists, job.writes)) else set(record.stored)
    for files in (record.read, record.written, record.noted):
        for name, earlier in files.items():
            if name in freed or (now := digests.state(name, earlier)) == earlier:
                continue
            if now == ABSENT and files is not record.noted:
                # Snakemake makes a deleted result again when it is needed, as it was last made.
                now = _last_made(job.jobs_folder).get(name, earlier)
            elif now[-1] == earlier[-1]:
                files[name], has_new_dates = now, True
            if now[-1] != earlier[-1]:
                changed.append(name)
    if has_new_dates and not changed:  # or each later plan would read those files again
        with contextlib.suppress(OSError):
            record.save(job.record_path)
    return changed


@cache
def _last_made(jobs: Path) -> States:
    records = filter(None, map(Record.load, jobs.rglob("*.record.json")))
    return {name: state for record in records for name, state in record.written.items()}


def _states(paths: list[Path] | Mapping[str, Any]) -> States:
    return {str(path): digests.state(str(path)) for path in paths}


@contextlib.contextmanager
def recording(job: Job, store: Store | None = None) -> Iterator[None]:
    """Write the job's record if the block succeeds."""
    if earlier := Record.load(job.record_path):
        digests.remember(earlier.read | earlier.noted)
    read = _states(job.reads)
    with digests.noting() as noted:
        yield
    stored = list(map(str, store.used)) if store else []
    Record(job, read, _states(job.writes), noted, stored).save(job.record_path)


def remove_other_descriptions(job: Job) -> None:
    for path in job.stem.parent.glob(f"{job.stem.name}.????????.job.json"):
        if path != job.path:
            path.unlink(missing_ok=True)


def touch(job: Job) -> None:
    """Count a result as made by this job, and tell the store that a change of code was harmless."""
    if not all(map(Path.exists, job.writes)):
        return
    record = Record.load(job.record_path) or Record(job, {}, {}, _photos_of(job))
    digests.remember(record.read | record.noted)
    for file in record.stored:
        declare_harmless(Path(file), job.code.digests)
    now = Record(job, _states(job.reads), _states(job.writes), _states(record.noted), record.stored)
    now.save(job.record_path)


def _photos_of(job: Job) -> States:
    """Those that `prepare` would have noted, or no later change to one would be seen."""
    if not job.rule.startswith("prepare"):
        return {}
    data = Dataset.load(job.writes[0])
    return _states([data.image_path(example) for example in data.examples])
