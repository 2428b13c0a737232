"""What a work folder stores, and which of it the experiments there still use."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from attncap.cache.store import ORIGINS, SEAL
from attncap.errors import InputError
from attncap.features.store import PACK_SUFFIX, Shard
from attncap.models.file import read_record
from attncap.util.digests import file_digest
from attncap.util.files import is_abandoned


@dataclass(frozen=True)
class Item:
    path: Path
    what: str
    users: list[str]  # none if it can be freed

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def free(self) -> None:
        self.path.unlink()
        self.path.with_suffix(SEAL).unlink(missing_ok=True)
        if [path.name for path in self.path.parent.iterdir()] == [ORIGINS]:
            shutil.rmtree(self.path.parent)


def stored_items(work: Path, starts: dict[str, str] | None = None) -> Iterator[Item]:
    """`starts` are the digests of the models that a `from` names, with the experiments' names."""
    yield from _features(work)
    for item in _models(work):
        start = starts and starts.get(file_digest(item.path))
        yield Item(item.path, item.what, [*item.users, f"{start}'s `from`"]) if start else item
    for path in sorted(work.glob("*/training/*.checkpoint")):
        model = path.with_suffix("").with_suffix(".safetensors")
        is_superseded = model.exists() and model.stat().st_mtime > path.stat().st_mtime
        yield Item(path, "checkpoint", [] if is_superseded else [_run(model)])
    for path in sorted(work.glob("store/earlier/**/*.safetensors")):
        yield Item(path, "model of an earlier release", ["--keep-models"])
    for path in filter(is_abandoned, sorted(work.glob("store/**/.*.partial"))):
        yield Item(path, "left by a killed job", [])


def _features(work: Path) -> Iterator[Item]:
    users = defaultdict(set)
    for path in (*work.glob("*/features/*/*.h5"), *work.glob("*/test_on/*/features/*/*.h5")):
        for used in Shard(path).packs:
            users[used].add(f"{path.parents[2].relative_to(work)}/{path.parent.name}")
    for path in sorted(work.glob(f"store/features/*/*{PACK_SUFFIX}")):
        try:
            pack = Shard(path)
            what = f"{pack.settings.describe()}, {len(pack.ids):,} photos"
        except InputError:  # damaged, or a plugin's
            what = "features"
        yield Item(path, what, sorted(users[path.resolve()]))


def _models(work: Path) -> Iterator[Item]:
    users = defaultdict(list)
    for path in sorted(work.glob("*/training/*.safetensors")):
        users[(read_record(path) or {}).get("key")].append(_run(path))
    for path in sorted(work.glob("store/models/**/*.safetensors")):
        family = (read_record(path) or {}).get("recipe", {}).get("model", {}).get("family")
        yield Item(path, f"trained model, {family}", users[path.stem])
    for path in sorted(work.glob("store/packaged/*.safetensors")):
        namesakes = work.glob(f"*/models/{path.with_suffix('').stem}.safetensors")
        same = (other for other in namesakes if file_digest(other) == file_digest(path))
        yield Item(path, "model to take away", sorted(map(_run, same)))


def _run(path: Path) -> str:
    return f"{path.parents[1].name}/{path.stem}"
