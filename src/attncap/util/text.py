"""Reading a text file that a person saved, and wording lists and times for people."""

import codecs
import logging
import re
from collections.abc import Iterable
from pathlib import Path

from attncap.errors import InputError
from attncap.util.digests import note

logger = logging.getLogger(__name__)

_HINT = "name its encoding with --encoding (dataset.encoding in a config), or save it as UTF-8"
# chardet would take plain ASCII such as `~{` or `+AGE-` for these.
_EXCLUDED = ("hz", "utf-7")


def read_text(path: Path, encoding: str | None = None) -> str:
    """The file's text, without a byte-order mark and with every line ending as `\\n`."""
    return decode_file(path, encoding)[0]


def decode_file(path: Path, encoding: str | None = None) -> tuple[str, str]:
    """As `read_text`, and also the encoding that was used."""
    import chardet

    try:
        data = note(Path(path)).read_bytes()
        found = (
            encoding
            or chardet.detect(data, max_bytes=len(data) + 1, exclude_encodings=_EXCLUDED)[
                "encoding"
            ]
        )
        if not found:
            raise InputError(f"{path}: not a text file; unpack it if it is packed, or {_HINT}")
        used = codecs.lookup(found).name.replace("ascii", "utf-8")
        text = data.decode(used).rstrip("\0\x1a")  # padding, and DOS's end-of-file mark
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except LookupError as error:
        raise InputError(f"{path}: '{found}' is not a text encoding") from error
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(used, "replace").count("\n") + 1
        raise InputError(f"{path}, line {line}: not valid {used}; {_HINT}") from error
    if encoding and "\0" in text:  # UTF-16 decodes as Latin-1 without an error
        raise InputError(f"{path}: holds NUL characters when read as {used}; {_HINT}")
    if not (encoding or used.startswith("utf") or text.isascii()):
        words = dict.fromkeys(word for word in text.split() if not word.isascii())
        example = " ".join(list(words)[:4])[:80]
        message = "%s: not UTF-8; read as %s, which gives %r. If that is wrong, %s"
        logger.warning(message, path, used, example, _HINT)
    # Python's csv module writes \r\r\n on Windows, and joined files have a mark at each join.
    text = re.sub(r"\r\r?\n|\r", "\n", text.replace("\0", ""))
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n"), used


def some(items: Iterable[object], limit: int = 5) -> str:
    names = [str(item)[:80] for item in items]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
