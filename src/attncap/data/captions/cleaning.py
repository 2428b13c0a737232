"""Undoing what other programs do to captions: markers, chats, tokens and joined references."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from attncap.data.captions.columns import is_sentence
from attncap.data.captions.rows import ReadError, Row, option
from attncap.util.text import some

_START = r"<\|?(?:s|[bs]os|(?:start|begin)\w*)\|?>|\[(?:cls|[bs]os|start)\]|startseq\b"
_END = r"<\|?(?:/s|eos|pad|end\w*)\|?>|\[(?:sep|eos|pad|end)\]|\bendseq"
_MARKERS = re.compile(rf"\A(?:(?:{_START})\s*)++|(?:(?:{_END})\s*){{1,500}}+\.?\Z", re.IGNORECASE)
# Plain words are markers only as a pair, and on every caption.
_PAIR = re.compile(r"(?is)\A(?:[bs]os|start)\s+(.*\S)\s+(?:eos|end)\Z")
# A chat's answer follows the prompt and any reasoning. Reasoning that never ends has no answer.
_CHAT_TAGS = re.compile(
    r"\A.*(?:</think(?:ing)?>|<answer>|\[/INST\]|<start_of_turn>model|<\|im_start\|>assistant"
    r"|assistant<\|end_header_id\|>|<\|(?:assistant|message)\|>)"
    r"|<think(?:ing)?>.*|</answer>|<\|\w+\|>|<end_of_\w+>",
    re.DOTALL,
)
# What is left of those tags when a chat is decoded without its special tokens.
_SPEAKER = re.compile(r"(?sm)\A(?:.*(?:^[Aa]ssistant[:\n]|ASSISTANT:|^model\n)|Question:.*Answer:)")
_CLEAR_SEPARATORS = ("|||", "||", "&&", "|", "<sep>", "[SEP]")
_VAGUE_SEPARATORS = {";": "semicolon", "\n": "newline", "\t": "tab"}


def remove_markers(rows: Sequence[Row]) -> list[str]:
    """Strip markers from the captions, and return a note for each kind."""
    notes = []
    for pattern in (_CHAT_TAGS, _SPEAKER, _PAIR, _MARKERS):
        texts = [text for row in rows for text in row.captions if text]
        sample = texts[:: len(texts) // 1000 + 1]
        if pattern is _CHAT_TAGS:
            sample = [text for text in texts if "<" in text or "[" in text]
        found = [match for text in sample if (match := pattern.search(text))]
        # The others may be part of a caption, and a truncated caption has no end marker.
        needed = {_CHAT_TAGS: 1, _PAIR: max(len(sample), 2)}.get(pattern, len(sample) // 2 + 1)
        if len(found) < needed:
            continue
        kept = r"\1" if pattern is _PAIR else ""
        for row in rows:
            row.captions = [pattern.sub(kept, text).strip() for text in row.captions]
            row.tokenised = row.tokenised and [pattern.sub(kept, t).strip() for t in row.tokenised]
        what = "chat markup" if pattern in (_CHAT_TAGS, _SPEAKER) else "start and end markers"
        notes.append(f"removed {what} from the captions, as in {found[0].string[:80]!r}")
    return notes


def are_token_lists(cells: list[Any]) -> bool:
    """Whether the lists in these cells hold the words of a caption each, and not captions."""
    lists = list(_innermost(cells))
    lengths = [len(items) for items in lists if all(map(_is_token, items))]
    if 2 * len(lengths) <= len(lists) or sum(lengths) <= 2 * len(lengths):
        return False
    if len(set(lengths)) == 1:  # sentences differ in length, and sets of references do not
        raise ReadError(
            f"lists such as [{some(lists[0])}] may hold one caption's words, or one-word captions. "
            f"For words, set {option('caption_column')} to \"join(' ', COLUMN)\"; for captions, "
            f"set {option('caption_separator')} to none"
        )
    return True


def join_tokens(cell: Any) -> Any:
    if not isinstance(cell, list):
        return cell
    return " ".join(cell) if cell and _are_texts(cell) else list(map(join_tokens, cell))


def find_caption_separator(cells: list[Any]) -> str | None:
    """The mark that stands between sentences in most cells, if any does."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    for mark in (*_CLEAR_SEPARATORS, *_VAGUE_SEPARATORS):
        joined = [text for text in texts if sum(map(is_sentence, text.split(mark))) > 1]
        if 2 * len(joined) > max(len(cells), 2):
            if mark in _VAGUE_SEPARATORS:
                raise ReadError(
                    f"most cells may hold several captions, as {joined[0][:80]!r} may; set "
                    f"{option('caption_separator')} to {_VAGUE_SEPARATORS[mark]}, or to none"
                )
            return mark
    return None


def _are_texts(items: list[Any]) -> bool:
    return all(isinstance(item, str) for item in items)


def _is_token(text: str) -> bool:
    return " " not in text.strip() and not is_sentence(text)


def _innermost(cells: list[Any]) -> Iterator[list[str]]:
    for cell in cells:
        if cell and isinstance(cell, list):
            yield from [cell] if _are_texts(cell) else _innermost(cell)
