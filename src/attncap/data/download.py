"""Fetching one large file over an unreliable connection."""

import hashlib
import logging
import re
import shutil
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import requests
from filelock import FileLock

from attncap.errors import InputError
from attncap.util.progress import progress

logger = logging.getLogger(__name__)

_CHUNK = 1 << 16
_TIMEOUT = (15, 60)  # seconds to connect, and between two pieces of data
_LONGEST_WAIT = 120.0
_TRANSIENT_STATUS = (408, 425, 429, 500, 502, 503, 504)
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--|\?xml)", re.I)


class _TransientError(Exception):
    """A failure that is worth retrying."""

    def __init__(self, cause: str, wait: float = 0) -> None:
        super().__init__(cause)
        self.wait = wait


def fetch(
    url: str,
    target: Path,
    *,
    size: int | None = None,
    sha256: str | None = None,
    md5: str | None = None,
    attempts: int = 6,
    wait: float = 1.0,
) -> Path:
    """Download `url` to `target`, which appears only once it is whole and verified.

    A `target` that exists is verified and never changed. An interrupted download stays beside it
    as `NAME.partial`, and the next call goes on from there. `attempts` counts failures in a row
    that gained nothing; the pause between them starts at `wait` seconds and doubles.
    """
    checksums = {name: value for name, value in (("sha256", sha256), ("md5", md5)) if value}
    transfer = _Transfer(url, target, size)
    try:
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(target.with_name(f".{target.name}.lock")):
                if not target.exists():  # another job may have fetched it meanwhile
                    transfer.complete(attempts, wait)
                    transfer.finish(checksums)
                    return target
        if fault := _fault(target, size, checksums):
            raise InputError(f"{target}: {fault}. Delete it, and it is downloaded again")
    except OSError as error:
        raise InputError(f"{error.filename or target}: {error.strerror or error}") from error
    return target


def require_space(folder: Path, needed: int, purpose: str) -> None:
    existing = next(p for p in (folder.absolute(), *folder.absolute().parents) if p.exists())
    free = shutil.disk_usage(existing).free
    if free < needed:
        raise InputError(
            f"{folder}: {purpose} needs {needed / 1e6:,.0f} MB, but only {free / 1e6:,.0f} MB "
            "are free"
        )


def bytes_fetched(target: Path) -> int:
    found = [path for path in (target, _partial(target)) if path.exists()]
    return found[0].stat().st_size if found else 0


def _partial(target: Path) -> Path:
    return target.with_name(f"{target.name}.partial")


def _fault(path: Path, size: int | None, checksums: dict[str, str]) -> str | None:
    found = path.stat().st_size
    if size is not None and found != size:
        return f"it has {found:,} bytes where {size:,} are expected"
    for name, expected in checksums.items():
        digest = hashlib.new(name, usedforsecurity=False)
        bar = progress(None, f"Verifying {path.name}", total=found, unit="B", unit_scale=True)
        with bar, path.open("rb") as file:
            while chunk := file.read(16 * _CHUNK):
                digest.update(chunk)
                bar.update(len(chunk))
        if digest.hexdigest() != expected.lower():
            return f"its {name} checksum is {digest.hexdigest()} where {expected} is expected"
    return None


@dataclass
class _Transfer:
    url: str
    target: Path
    size: int | None

    def __post_init__(self) -> None:
        self.partial = _partial(self.target)
        # Lets the server say that its file has changed since the partial one was begun.
        self.version = self.target.with_name(f".{self.target.name}.version")
        self.shown = re.sub(r"//[^/]*@", "//", self.url)  # keeps passwords out of logs

    def complete(self, attempts: int, wait: float) -> None:
        failures, furthest = 0, bytes_fetched(self.target)
        while True:
            try:
                return self._attempt()
            except _TransientError as error:
                reached = bytes_fetched(self.target)
                failures = 0 if reached > furthest else failures + 1
                furthest = max(furthest, reached)
                if failures >= attempts:
                    raise InputError(
                        f"{self.shown}: gave up after {attempts} attempts ({error}). Run again to "
                        f"resume, or fetch it by other means and save it as {self.target}"
                    ) from error
                pause = min(max(wait * 2 ** max(0, failures - 1), error.wait), _LONGEST_WAIT)
                logger.warning("%s: %s; trying again in %.0f s", self.shown, error, pause)
                time.sleep(pause)

    def finish(self, checksums: dict[str, str]) -> None:
        if fault := _fault(self.partial, self.size, checksums):
            self._discard()
            raise InputError(f"{self.shown}: {fault}, so the download was discarded")
        self.partial.replace(self.target)
        self._discard()

    def _discard(self) -> None:
        self.partial.unlink(missing_ok=True)
        self.version.unlink(missing_ok=True)

    def _attempt(self) -> None:
        have = bytes_fetched(self.target)
        if have == self.size:
            return
        if self.size is not None:
            require_space(self.target.parent, self.size - have, f"downloading {self.target.name}")
        # A range counts the bytes as sent, so they must not be compressed on the way.
        headers = {"Accept-Encoding": "identity", "User-Agent": f"attncap/{version('attncap')}"}
        if have:
            headers["Range"] = f"bytes={have}-"
            if self.version.exists() and (known := self.version.read_text("utf-8")):
                headers["If-Range"] = known
        try:
            with requests.get(self.url, headers=headers, stream=True, timeout=_TIMEOUT) as reply:
                self._receive(reply, self._start_of(reply, have))
        except requests.exceptions.ChunkedEncodingError as error:
            raise _TransientError("the connection dropped") from error
        except requests.exceptions.SSLError as error:
            raise _TransientError(f"the secure connection failed: {error}") from error
        except (requests.ConnectionError, requests.Timeout) as error:
            raise _TransientError("the server cannot be reached, or stopped answering") from error
        except requests.RequestException as error:
            raise InputError(f"{self.shown}: {error}") from error

    def _start_of(self, reply: requests.Response, have: int) -> int:
        """The byte of the file at which this reply begins."""
        status = f"the server answered {reply.status_code} {reply.reason}"
        if reply.status_code in _TRANSIENT_STATUS:
            after = reply.headers.get("Retry-After", "")
            raise _TransientError(status, float(after) if after.isdecimal() else 0)
        if reply.status_code == 200:  # also from a server that ignores ranges
            return 0
        if reply.status_code not in (206, 416):
            raise InputError(f"{self.shown}: {status}; check the address")
        if not reply.headers.get("Content-Range", "").startswith(f"bytes {have}-"):
            self._discard()
            raise _TransientError("the server cannot go on from the part already fetched")
        return have

    def _receive(self, reply: requests.Response, start: int) -> None:
        chunks = reply.iter_content(_CHUNK)
        chunk = next(chunks, b"")
        if start == 0 and _WEB_PAGE.match(chunk):
            raise InputError(
                f"{self.shown}: the server sent a web page (HTML) in place of the file; the "
                "address may have moved, or the network may want a login"
            )
        length = reply.headers.get("Content-Length", "")
        exact = length.isdecimal() and "Content-Encoding" not in reply.headers
        total = start + int(length) if exact else self.size
        if whole := re.search(r"/(\d+)$", reply.headers.get("Content-Range", "")):
            total = int(whole[1])
        if self.size is not None and total != self.size:
            raise InputError(
                f"{self.shown}: the file there has {total:,} bytes where {self.size:,} are expected"
            )
        if self.size is None and total is not None:
            require_space(self.target.parent, total - start, f"downloading {self.target.name}")
        if start == 0:
            tag = reply.headers.get("ETag", "W/")  # a weak tag cannot guard a range
            known = reply.headers.get("Last-Modified", "") if tag.startswith("W/") else tag
            self.version.write_text(known, "utf-8")

        name = f"Downloading {self.target.name}"
        bar = progress(None, name, total=total, initial=start, unit="B", unit_scale=True)
        with bar, self.partial.open("ab" if start else "wb") as file:
            while chunk and (total is None or file.tell() <= total):
                file.write(chunk)
                bar.update(len(chunk))
                chunk = next(chunks, b"")
            if total is not None and file.tell() < total:
                raise _TransientError("the connection dropped")
