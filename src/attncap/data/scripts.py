"""What scripts other than Latin need of a tokeniser. English text is never touched."""

import regex

_LATIN_WORD = regex.compile(r"\p{Latin}+")
_OTHER_WORD = regex.compile(r"[\p{L}--[\p{Latin}\p{Common}]][[\p{L}\p{M}]--\p{Latin}]*", regex.V1)
# Not the dashes and quotes that English shares, nor Arabic's signs within numbers.
_OTHER_PUNCTUATION = regex.compile(
    r"[\p{P}--[\x00-\u036f\u058a\u066a-\u066c\u2000-\u2e7f]]", regex.V1
)
_JOINER = regex.compile(
    r"(?<=[\p{L}--\p{Latin}]\p{M}{0,9})(?:\u200d|\u200c(?=[\p{L}\p{M}]))", regex.V1
)
# The Treebank's rules break a word at a joiner, so two obsolete letters stand in for them.
_STAND_INS = {"\u200c": "\u01bb", "\u200d": "\u01be"}
_JOINERS_BACK = str.maketrans({letter: joiner for joiner, letter in _STAND_INS.items()})

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_UNSPACED_LETTER = regex.compile(rf"[{_UNSPACED}&&\p{{L}}]", regex.V1)
_SPACED_WORD = regex.compile(rf"[\p{{L}}--{_UNSPACED}]+", regex.V1)
_WORD_GAP = regex.compile(rf"(?<={_UNSPACED})\s+(?={_UNSPACED})")
# Text that a segmenter has spaced has 2 to 4 letters for each gap; Thai's phrases have far more.
_LETTERS_FOR_EACH_GAP = 5


def for_treebank(text: str) -> str:
    """Without other scripts' punctuation, and with joiners hidden until `with_joiners`."""
    if text.isascii() or len(_OTHER_WORD.findall(text)) < max(1, len(_LATIN_WORD.findall(text))):
        return text
    return _JOINER.sub(lambda found: _STAND_INS[found[0]], _OTHER_PUNCTUATION.sub(" ", text))


def with_joiners(tokens: str) -> str:
    return tokens if tokens.isascii() else tokens.translate(_JOINERS_BACK)


def is_unspaced(text: str) -> bool:
    """Whether it is mostly in a script that puts no spaces between words, and has none."""
    if text.isascii():
        return False
    letters, gaps = len(_UNSPACED_LETTER.findall(text)), len(_WORD_GAP.findall(text))
    return letters > max(len(_SPACED_WORD.findall(text)), _LETTERS_FOR_EACH_GAP * gaps)
