"""Start and end markers that another program left on its captions."""

import re
from collections.abc import Sequence

from attncap.data.captions.rows import Row
from attncap.util.text import some

_START = r"<\|?(?:s|[bs]os|(?:start|begin)\w*)\|?>|\[(?:cls|[bs]os|start)\]|startseq\b"
_END = r"<\|?(?:/s|eos|pad|end\w*)\|?>|\[(?:sep|eos|pad|end)\]|\bendseq"
_MARKERS = re.compile(rf"\A(?:(?:{_START})\s*)++|(?:(?:{_END})\s*){{1,500}}+\.?\Z", re.IGNORECASE)
# Plain words are markers only as a pair, and on every caption.
_PAIR = re.compile(r"([bs]os|start)\s+(.*\S)\s+(eos|end)", re.IGNORECASE | re.DOTALL)


def remove_markers(rows: Sequence[Row]) -> list[str]:
    """Strip markers if most captions have one (a truncated one has no end), and return a note."""
    texts = [text for row in rows for text in row.captions if text]
    sample = texts[:: len(texts) // 1000 + 1]
    if len(texts) > 1 and all(map(_PAIR.fullmatch, texts)):
        pattern, kept, found = _PAIR, r"\2", [texts[0].split()[0], texts[0].split()[-1]]
    elif 2 * sum(bool(_MARKERS.search(text)) for text in sample) > len(sample):
        pattern, kept = _MARKERS, ""
        found = [marker for text in sample for marker in " ".join(_MARKERS.findall(text)).split()]
    else:
        return []
    for row in rows:
        row.captions = [pattern.sub(kept, text).strip() for text in row.captions]
        if row.tokenised is not None:
            row.tokenised = [pattern.sub(kept, text).strip() for text in row.tokenised]
    return [f"removed start and end markers from the captions: {some(dict.fromkeys(found))}"]
