"""Features and trained models by what they were made from. Snakemake deletes nothing here.

store/KIND/KEY/origins.json    what the folder's files were made from, or count as made from
store/KIND/KEY/NAME.SUFFIX     a pack of features, or a model; never rewritten
store/KIND/KEY/NAME.seal       its digest, and the files that were noted as it was made
"""

import logging
import time
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from attncap.errors import InputError
from attncap.util import digests
from attncap.util.digests import State, States, digest, note
from attncap.util.files import read_stored, write_json

FORMAT_VERSION = 2
ORIGINS, SEAL = "origins.json", ".seal"

Kind = Literal["features", "models"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    """What a result is made from. It holds no path, name or date."""

    settings: dict[str, Any]
    data: str  # a digest of all that is neither a setting nor code
    code: dict[str, str]  # digests; empty where format 1 recorded none

    @property
    def key(self) -> str:
        return digest(self.settings, self.data, self.code)

    def is_but_for_release(self, wanted: "Origin", chosen: Mapping[str, Any]) -> bool:
        """Whether only attncap's own code differs. `chosen` are the settings not at a default."""
        plugins = (part for part in self.code if part.endswith("plugins"))
        return (
            self.data == wanted.data
            and all(self.code[part] == wanted.code.get(part) for part in plugins)
            and same_settings(self.settings, wanted.settings, chosen)
        )


def same_settings(earlier: Any, now: Any, chosen: Any) -> bool:
    """A setting that an earlier release lacked must be at its default."""
    if not isinstance(earlier, dict) or not isinstance(now, dict):
        return earlier == now
    chosen = chosen or {}
    return all(
        same_settings(earlier[key], value, chosen.get(key)) if key in earlier else key not in chosen
        for key, value in now.items()
    )


def read_origins(folder: Path) -> list[Origin]:
    """The first is the one that made its files."""
    try:
        stored = read_stored(folder / ORIGINS, "store", FORMAT_VERSION)
    except InputError:
        return []
    return [Origin(**origin) for origin in stored["origins"]]


def add_origin(folder: Path, origin: Origin) -> None:
    if origin not in (known := read_origins(folder)):
        # One with no code would match whatever plugin, for good.
        origins = [*(earlier for earlier in known if earlier.code), origin]
        stored = {"format_version": FORMAT_VERSION, "origins": list(map(asdict, origins))}
        write_json(folder / ORIGINS, stored)


def declare_harmless(file: Path, code: Mapping[str, str]) -> None:
    """From now on a stored file counts as made by this code too."""
    for origin in read_origins(file.parent):
        add_origin(file.parent, replace(origin, code={**origin.code, **code}))


@dataclass(frozen=True)
class Seal:
    state: State | None = None  # None until a pack of format 1 is first used
    noted: dict[str, str] = field(default_factory=dict)  # digests, by path
    seconds: float = 0  # how long the file took to make
    made: float = field(default_factory=time.time)

    @classmethod
    def of(cls, file: Path) -> "Seal | None":
        try:
            stored = read_stored(file.with_suffix(SEAL), "store", FORMAT_VERSION)
        except InputError:
            return None
        state = stored["state"] and tuple(stored["state"])
        return cls(state, stored["noted"], stored["seconds"], stored["made"])

    def save(self, file: Path) -> None:
        write_json(file.with_suffix(SEAL), {"format_version": FORMAT_VERSION, **asdict(self)})


@dataclass(frozen=True)
class Store:
    """The store as one job uses it."""

    folder: Path
    code: dict[str, str] = field(default_factory=dict)  # the digests of the job's own
    keeps_models: bool = False
    recomputes: bool = False
    used: list[Path] = field(default_factory=list)

    def candidates(
        self, kind: Kind, origin: Origin, chosen: Mapping[str, Any], suffix: str
    ) -> Iterator[Path]:
        """The files that may stand for this origin's: its own first, and the newest first."""
        found = []
        for folder in [] if self.recomputes else self.folder.glob(f"{kind}/*/"):
            origins = read_origins(folder)
            if origin in origins or (
                self.keeps_models and any(o.is_but_for_release(origin, chosen) for o in origins)
            ):
                seals = ((file, Seal.of(file)) for file in folder.glob(f"*{suffix}"))
                found += [(origins[0] == origin, seal.made, file) for file, seal in seals if seal]
        return (file for *_, file in sorted(found, reverse=True))

    def take(self, file: Path, origin: Origin) -> bool:
        """Whether a candidate is whole and its noted files are unchanged. If so, it is in use."""
        seal = Seal.of(file)
        if seal is None or any(digests.file_digest(p) != was for p, was in seal.noted.items()):
            return False
        state = digests.state(str(file), seal.state)
        if seal.state and state[-1] != seal.state[-1]:
            log.warning("%s has changed since it was stored, and is made again", file)
            return False
        if state != seal.state:  # or each use would read it all again
            replace(seal, state=state).save(file)
        digests.remember({str(file): state})
        for path in seal.noted:
            note(Path(path))
        add_origin(file.parent, origin)
        self.used.append(file)
        return True

    def new_file(self, kind: Kind, origin: Origin, suffix: str) -> Path:
        """Where to write a result, which counts once it is sealed."""
        add_origin(folder := self.folder / kind / origin.key, origin)
        return folder / f"{uuid.uuid4().hex[:12]}{suffix}"

    def seal(self, file: Path, noted: States, seconds: float) -> None:
        files = {_portable(path): state[-1] for path, state in noted.items()}
        Seal(digests.state(str(file)), files, round(seconds, 1)).save(file)
        self.used.append(file)


def _portable(path: str) -> str:
    """A file within the project moves with it."""
    here = Path.cwd()
    return str(Path(path).relative_to(here)) if Path(path).is_relative_to(here) else path
