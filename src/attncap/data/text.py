"""Decoding a text file that a person saved, in whatever encoding their program chose."""

import codecs
import logging
import re
from pathlib import Path

from attncap.errors import InputError

logger = logging.getLogger(__name__)

_HINT = "name its encoding with --encoding (dataset.encoding in a config), or save it as UTF-8"
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# Which of the first four bytes are zero, when a file without a mark begins with ASCII.
_ZEROS = {
    (False, True, True, True): "utf-32-le",
    (True, True, True, False): "utf-32-be",
    (False, True, False, True): "utf-16-le",
    (True, False, True, False): "utf-16-be",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a spreadsheet; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Office file; save it as CSV",
    b"\x1f\x8b": "compressed with gzip; unpack it",
    b"PAR1": "a Parquet file; export it as CSV or JSON Lines",
    b"{\\rtf": "rich text; save it as plain text",
    b"\xff\xd8\xff": "an image, not text",
    b"\x89PNG": "an image, not text",
}
# In order of preference, where several read equally well.
_LATIN = ("cp1252", "mac_roman", "cp850", "cp1250", "cp1254", "iso8859_2")
_OTHER_SCRIPTS = (
    *("cp1251", "koi8_r", "cp866", "cp1253", "cp1255", "cp1256", "cp874"),
    *("cp932", "euc_jp", "gb18030", "big5", "cp949"),
)
_ALPHABETS = (
    *("àâæçéèêëîïôœùûüÿ", "äöüßé", "áéíóúüñ", "áàâãçéêíóôõú", "àèéìíòóùú", "åäöæøé"),
    *("áðéíóúýþæö", "ąćęłńóśźż", "áčďéěíňóřšťúůýžäľĺŕô", "áéíóöőúüű", "čćđšž", "ăâîşţ"),
    "çğıöşüâî",
)
_SIGNS = "\xa0‘’‚“”„–—…«»€£¥¢°©®™×·•½¼¾²³§¡¿´µ±"
_WORD = re.compile(r"[A-Za-z\x80-\U0010ffff]+")
_SAMPLE_LINES = 2000


def read_text(path: Path, encoding: str | None = None) -> str:
    """The file's text, without a byte-order mark and with every line ending as `\\n`."""
    return decode_file(path, encoding)[0]


def decode_file(path: Path, encoding: str | None = None) -> tuple[str, str]:
    """As `read_text`, and also the encoding that was used."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    for start, kind in _NOT_TEXT.items():
        if data.startswith(start):
            raise InputError(f"{path}: this is {kind}")
    marked = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    declared = encoding or marked or _ZEROS.get(tuple(byte == 0 for byte in data[:4]))  # type: ignore[arg-type]
    encoding = declared or "utf-8"
    try:
        text = data.decode(encoding)
    except LookupError as error:
        raise InputError(f"{path}: '{encoding}' is not a text encoding") from error
    except UnicodeDecodeError as error:
        if declared or b"\0" in data or _partly_utf8(data):
            line = data[: error.start].decode(encoding, "replace").count("\n") + 1
            raise InputError(f"{path}, line {line}: not valid {encoding}; {_HINT}") from error
        encoding = _guess(path, data)
        text = data.decode(encoding)
    text = text.rstrip("\0\x1a")  # padding, and the end-of-file mark of DOS tools
    if "\0" in text:
        raise InputError(f"{path}: not a text file in {encoding}; if it is text, {_HINT}")
    if "\r" in text:
        # Python's csv module writes \r\r\n on Windows unless told otherwise.
        text = re.sub(r"\r\r?\n|\r", "\n", text)
    # Files that were joined end to end have a mark at each join.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n"), encoding


def _partly_utf8(data: bytes) -> bool:
    """Whether this is damaged or mixed UTF-8, which any other encoding would garble."""
    text = data.decode("utf-8", "replace")
    invalid = text.count("\ufffd")
    valid = len(text) - len(text.encode("ascii", "ignore")) - invalid
    return valid >= invalid


def _guess(path: Path, data: bytes) -> str:
    lines = [line for line in data.splitlines() if not line.isascii()][:_SAMPLE_LINES]
    sample = b"\n".join(lines)
    encoding = _guess_latin(data, sample) or _guess_other_script(data, sample)
    if encoding is None:
        raise InputError(f"{path}: not UTF-8, and its encoding is unclear; {_HINT}")
    words = [word for word in sample.decode(encoding, "replace").split() if not word.isascii()]
    example = " ".join(list(dict.fromkeys(words))[:4])[:80]
    logger.warning(
        "%s: not UTF-8; read as %s, which gives %r. If that is wrong, %s",
        *(path, encoding, example, _HINT),
    )
    return encoding


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True


def _guess_latin(data: bytes, sample: bytes) -> str | None:
    # Statistical detectors fail on English with a few accents, which is the usual case here.
    ranked = []
    for rank, encoding in enumerate(_LATIN):
        if not _decodes(data, encoding):
            continue
        words = [word for word in _WORD.findall(sample.decode(encoding)) if not word.isascii()]
        odd = sum(map(_is_odd, words))
        letters = {c for c in "".join(words).lower() if c.isalpha() and not c.isascii()}
        one_language = any(letters <= set(alphabet) for alphabet in _ALPHABETS)
        # Captions borrow words from many languages, so Windows' default is hard to displace.
        displaces = one_language and len(letters) >= 4
        if odd <= len(words) // 4:
            ranked.append((odd, not displaces, rank, encoding))
    return min(ranked)[-1] if ranked else None


def _is_odd(word: str) -> bool:
    """Whether no writer of the Latin alphabet would have typed this."""
    if any(not c.isalpha() and c not in _SIGNS for c in word):
        return True
    for part in re.split("[\xa0‘’´–—…·×]", word.strip(_SIGNS)):
        if part.isascii():
            continue
        accented = sum(not c.isascii() for c in part)
        usual_case = part.islower() or part.istitle() or part.isupper()
        if not (part.isalpha() and usual_case) or accented > max(1, 0.8 * len(part)):
            return True
    return False


def _guess_other_script(data: bytes, sample: bytes) -> str | None:
    from charset_normalizer import from_bytes

    # File names and other ASCII would drown the evidence of the language.
    words = b" ".join(re.findall(rb"[\x80-\xff][\x40-\xff]*", sample))
    possible = [encoding for encoding in _OTHER_SCRIPTS if _decodes(data, encoding)]
    matches = list(from_bytes(words, cp_isolation=possible)) if possible else []
    if not matches:
        return None
    best, *others = matches
    unrivalled = all(other.chaos > best.chaos + 0.1 for other in others)
    return best.encoding if best.coherence > 0 or unrivalled else None
