"""Finding pretrained networks: on disk first, and over the network only if they are not there."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import huggingface_hub as hub
from huggingface_hub import constants, errors

from attncap.errors import ConfigError, InputError
from attncap.util.digests import note
from attncap.util.files import read_json

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
# In the order in which transformers looks for them. An index lists the shards of a large model.
_WEIGHTS_OR_INDEX = [name + suffix for name in _WEIGHT_FILES for suffix in ("", ".index.json")]
_TOKENISER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt")
_revisions: ContextVar[Mapping[str, str] | None] = ContextVar("revisions", default=None)


def transformers_folder(network: str) -> Path:
    """The folder with a vision network's config, preprocessing and weights."""
    _weights(network)
    _network_file(network, ["preprocessor_config.json"])
    return _network_file(network, ["config.json"]).parent


def network_folder(network: str) -> Path:
    """The folder with any transformers model and its tokeniser or processor. No code is fetched."""
    folder = _network_file(network, ["config.json"]).parent
    # The weights come last, so that a download which was cut short is not taken for whole.
    needed = (["tokenizer_config.json"], _WEIGHTS_OR_INDEX)
    if not Path(network).expanduser().is_dir() and not all(
        any((folder / name).is_file() for name in names) for names in needed
    ):
        try:
            hub.snapshot_download(
                _repository(network)[0],
                revision=folder.name,
                allow_patterns=["*.json", "*.txt", "*.model", "*.jinja"],
                ignore_patterns="*/*",
            )
        except Exception as error:  # the client's HTTP library differs between its releases
            raise InputError(f"'{network}' could not be downloaded ({error})") from error
    with pinned({_repository(network)[0]: folder.name}):
        _weights(network)
    for name in [name for name in _TOKENISER_FILES if (folder / name).is_file()][:1]:
        note(folder / name)
    return folder


def _weights(network: str) -> None:
    weights = _network_file(network, _WEIGHTS_OR_INDEX)
    for shard in _shards(weights) if weights.suffix == ".json" else ():
        _network_file(network, [shard])


def _shards(index: Path) -> list[str]:
    try:
        return sorted(set(map(str, read_json(index)["weight_map"].values())))
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{index}: it has no weight_map that lists the shards") from error


def timm_files(
    network: str, weights_file: str | None, guess: bool = False
) -> tuple[str | Path, Path]:
    """A name in timm's registry or else a config.json, and the weights.

    `guess` tries the usual place on the hub before asking the registry, which imports torch.
    """
    network = network.removeprefix("hf-hub:").removeprefix("local-dir:")
    weights = local_file(weights_file) if weights_file else None
    name = network.removeprefix("timm/")
    if "/" in name or Path(network, "config.json").is_file():
        config = _network_file(network, ["config.json"])
        return config, weights or _network_file(network, _WEIGHT_FILES)
    weights = weights or _cached(f"timm/{name}", _WEIGHT_FILES[:1])
    if weights is None and guess and "." in name:
        try:
            weights = _network_file(f"timm/{name}", _WEIGHT_FILES[:1])
        except InputError:
            weights = None
    return name, weights or _registered_weights(name)


def check_timm_name(name: str) -> None:
    import timm

    try:
        known = timm.is_model(name) and ("." not in name or timm.get_pretrained_cfg(name))
    except RuntimeError:  # an unknown tag
        known = False
    if not known:
        raise ConfigError(f"timm has no network '{name}'; timm.list_pretrained() names them")


def _registered_weights(name: str) -> Path:
    import timm

    check_timm_name(name)
    config = timm.get_pretrained_cfg(name)
    if config and config.hf_hub_id:
        names: Sequence[str] = _WEIGHT_FILES
        if file := config.hf_hub_filename:
            names = [file.replace("_pytorch_", "_").replace(".bin", ".safetensors"), file]
        return _network_file(config.hf_hub_id, names)
    if config and isinstance(config.url, str) and config.url:
        return local_file(config.url)
    raise ConfigError(f"timm has no pretrained weights for '{name}'; give `weights`")


def local_file(place: str, sha256: str | None = None) -> Path:
    """A file of the user's, or the copy of an address that is kept in Hugging Face's cache."""
    if not place.startswith(("http://", "https://")):
        if not (path := Path(place).expanduser()).is_file():
            raise InputError(f"{place}: no such file")
        if sha256:
            with path.open("rb") as file:
                found = hashlib.file_digest(file, "sha256").hexdigest()
            if found != sha256.lower():
                raise InputError(
                    f"{place}: its sha256 checksum is {found} where {sha256} is expected"
                )
        return note(path)
    digest = hashlib.sha256(place.encode()).hexdigest()[:16]
    folder = Path(constants.HF_ASSETS_CACHE, "attncap", digest)
    path = folder / (PurePosixPath(urlsplit(place).path).name or "weights")
    if sha256 or not path.is_file():
        from attncap.data.download import fetch

        fetch(place, path, sha256=sha256)
    return note(path)


@contextmanager
def pinned(revisions: Mapping[str, str]) -> Iterator[None]:
    """Take these repositories at these commits, in place of their newest."""
    token = _revisions.set(revisions)
    try:
        yield
    finally:
        _revisions.reset(token)


def revision_of(path: str) -> tuple[str, str] | None:
    """The repository and the commit of a file in Hugging Face's cache."""
    found = re.search(r"/models--([^/]+)/snapshots/([0-9a-f]{40})/", path)
    return (found[1].replace("--", "/"), found[2]) if found else None


def _repository(network: str) -> tuple[str, str | None]:
    repository, _, revision = network.partition("@")
    return repository, (_revisions.get() or {}).get(repository, revision or None)


def _cached(repository: str, names: Sequence[str]) -> Path | None:
    repository, revision = _repository(repository)
    for name in names:
        try:
            found = hub.try_to_load_from_cache(repository, name, revision=revision)
        except ValueError:  # not a hub name, which the download then says
            return None
        if isinstance(found, str):
            return note(Path(found))
    return None


def _network_file(network: str, names: Sequence[str]) -> Path:
    """The first of `names` in a local folder, in the cache or on the hub."""
    folder = Path(network).expanduser()
    if folder.is_dir() or network.startswith(("/", ".", "~")):
        for name in names:
            if (folder / name).is_file():
                return note(folder / name)
        raise InputError(f"{network}: not a folder that holds {' or '.join(names)}")
    if found := _cached(network, names):
        return found
    repository, revision = _repository(network)
    for name in names:
        try:
            return note(Path(hub.hf_hub_download(repository, name, revision=revision)))
        except Exception as error:  # the client's HTTP library differs between its releases
            failure = error
            if not isinstance(error, errors.RemoteEntryNotFoundError):
                break
    advice, log_in = "", "log in with `hf auth login` or set HF_TOKEN"
    if isinstance(failure, errors.GatedRepoError):
        advice = f". It is gated: ask for access at {constants.ENDPOINT}/{repository}, and {log_in}"
    elif isinstance(failure, errors.RepositoryNotFoundError):
        advice = f". Check its name, and if it is private, {log_in}"
    cause = str(failure.__cause__ or failure).strip().partition("\n")[0]
    raise InputError(
        f"'{network}' is not a folder, and its {names[0]} is not in the Hugging Face cache and "
        f"could not be downloaded ({cause}){advice}"
    ) from failure
