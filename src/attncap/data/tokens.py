"""Captions as the official scorer tokenises them, without Java.

pycocoevalcap runs Stanford's Penn Treebank tokeniser, lowers the case and drops punctuation. That
tokeniser takes, at each position, whichever of its rules matches the most text, and so does this
one. The rules and word lists mirror what the jar does, and the tests compare the two.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache

from attncap.data.scripts import for_treebank, with_joiners

# pycocoevalcap also lists "-LRB-" and its kin, but in capitals, so brackets survive as "-lrb-".
_PUNCTUATION = frozenset(["''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])
_RUN_TOGETHER = frozenset(["cannot", "gimme", "gonna", "gotta", "lemme", "wanna"])

# No rule looks further ahead than this, which keeps the time linear in the length of any text.
_REACH = 300

# Words that keep their full stop. Those of the first list may also end a sentence.
_CLOSING_ABBREVIATIONS = """
    al ala apr ariz assn aug bancorp bhd bldg blvd bros calif co colo conn corp cos ct dak dec ed.d
    esq est etc ext feb fla fri ga inc ind intl jan jr jul jun kan kans ky ltd mar md mich minn mo
    mon mont neb nev nov oct okla penn ph.d plc ppte ppty pte ptes pty ptys rd rt sep sept seq sq
    sr sys tel tenn thu thurs tue tues univ va vt wed wis wisc wyo
    Ark Az Del Ill La Mass Miss Ore Pa Tex Wash"""
_OPENING_ABBREVIATIONS = """
    a.k.a adj adm adv alex assoc asst atty attys ave brig capt cf cie cmdr col comdr cpl dept det
    dr drs elec ens ft gen gov govs hon insp invt jos lieut lt maj messrs mfg mlle mme mr mrs ms
    msgr mt mtg natl pfc ph pres prof profs pvt rep reps rev sen sens sfc sgt spc st ste supt supts
    treas vs wm"""
_BEFORE_NUMBERS = "art ca fig figs no nos op pp prop"
# Before these, the stop after a lone letter ends a sentence: "plan B. The", but "John B. Smith".
_SENTENCE_OPENERS = """
    A About According Additionally After An As At But Earlier He Her Here However If In It Last
    Many More Mr. Ms. Now Once One Other Our She Since So Some Such That The Their Then There These
    They This We What When While Yet You"""
_WITH_APOSTROPHES = "c'mon cont'd cont'd. e'er ev'ry li'l nat'l nor'easter o'o s'mores"

# Other symbols, emoji among them, are dropped.
_SYMBOLS = (
    r"!-~¡¥-©¬®-¹¿×÷\u037e\u0387\u0589\u05be\u05c0\u05c3\u05c6\u05f3\u05f4\u0600-\u0603"
    r"\u0606-\u060c\u061b\u061e\u061f\u066a\u066d\u06d4\u0700-\u070d\u07f6-\u07f8\u0964\u0965"
    r"\u0e3f\u0e4f\u1fbd\u2016\u2017\u201a\u201e-\u2023\u2030-\u2038\u203b\u203e-\u2042\u2044"
    r"\u2070-\u208e\u20a4\u2100-\u214f\u2155-\u215e\u2190-\u2bff\u3001\u3002\u3012\u30fb"
    r"\uff01-\uff65\uffe0\uffe1\uffe5\uffe6"
)
BRACKETS = dict(zip("()[]{}", "-lrb- -rrb- -lsb- -rsb- -lcb- -rcb-".split(), strict=True))  # noqa: SIM905
_SPELLINGS = {
    **BRACKETS,
    **{"&amp;": "&", "&lt;": "<", "&gt;": ">", "¢": "cents", "£": "#"},
    **dict.fromkeys("€¤₠\x80", "$"),
    **{"¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"},
}
_QUOTES = str.maketrans(
    dict.fromkeys("’\x92›", "'")
    | dict.fromkeys("‘‛\x91‹", "`")
    | dict.fromkeys("”»\x94", "''")
    | dict.fromkeys("“«\x93", "``")
)
_ROUND_BRACKETS = str.maketrans({bracket: BRACKETS[bracket] for bracket in "()"})

# Where a token may hold a space, or depend on what follows one.
_LOOKS_PAST_A_SPACE = re.compile(r"[\d).]\s+\d|<|(?<![A-Za-z])[A-Za-z]\.\s|\. \.")
_PLAIN_WORD = re.compile(r"\s*+(?:([A-Za-z]++)(?!\S))?")

Rule = tuple[re.Pattern[str], Callable[[str], str]]


def tokenise(text: str) -> list[str]:
    """Lower-case Penn Treebank tokens without punctuation: "Isn't it?" gives is, n't, it."""
    if not text.isascii() and (prepared := for_treebank(text)) != text:
        return list(map(with_joiners, _treebank(prepared)))
    return _treebank(text)


def _treebank(text: str) -> list[str]:
    if _LOOKS_PAST_A_SPACE.search(text):
        return _scan(text)
    return [token for chunk in text.split() for token in _scan_chunk(chunk)]


@lru_cache(maxsize=2**17)
def _scan_chunk(chunk: str) -> tuple[str, ...]:
    return tuple(_scan(chunk))


def _scan(text: str) -> list[str]:
    # The jar reads on into the next caption, which most often opens with "A".
    position, end, text = 0, len(text), text + "\nA "
    tokens = []
    while position < end:
        plain = _PLAIN_WORD.match(text, position, end)
        if plain and plain.end() > position:
            word = (plain[1] or "").lower()
            tokens += [word[:3], word[3:]] if word in _RUN_TOGETHER else [word]
            position = plain.end()
            continue
        token, length = _longest_match(text, position)
        tokens.append(token.lower().replace(" ", "\xa0"))
        position += length
    return [token for token in tokens if token and token not in _PUNCTUATION]


def _longest_match(text: str, position: int) -> tuple[str, int]:
    token, length, reached = "", 1, position
    for pattern, spell in _rules():
        found = pattern.match(text, position, position + _REACH)
        if found and found.end() > reached:
            token, length, reached = spell(found[1]), len(found[1]), found.end()
    return token, length


def _any_of(words: str) -> str:
    """Match these words in any case, except that a capital at the start must be one."""
    options = [
        f"{word[0]}(?i:{re.escape(word[1:])})" if word[0].isupper() else f"(?i:{re.escape(word)})"
        for word in sorted(words.split(), key=len, reverse=True)
    ]
    return f"(?:{'|'.join(options)})"


def _characters(*categories: str) -> str:
    """The inside of a character class, for Unicode categories that `re` has no name for."""
    codes = (*range(0x80, 0x3100), *range(0xA600, 0xAC00), *range(0xFB00, 0x12000))
    return "".join(c for c in map(chr, codes) if unicodedata.category(c) in categories)


def _straight_quotes(token: str) -> str:
    return token.replace("&apos;", "'").translate(_QUOTES)


def _plain_ampersands(token: str) -> str:
    return re.sub("(?i)&amp;", "&", token)


def _without_soft_hyphens(token: str) -> str:
    return token.replace("\xad", "")


def _named_brackets(token: str) -> str:
    return token.translate(_ROUND_BRACKETS)


@cache
def _rules() -> list[Rule]:
    """The rules in order of precedence among matches of one length."""

    def rule(token: str, before: str = "", spell: Callable[[str], str] = str) -> Rule:
        # What the token stands before counts towards the length of the match, but is not consumed.
        return re.compile(f"({token})(?:{before})"), spell

    not_letters = _characters("No", "Nl")
    letter, alnum = rf"[^\W\d_{not_letters}]", rf"[^\W_{not_letters}]"
    mark = rf"[\xad\u02c2-\u02ff{_characters('Mn', 'Mc')}](?<![\u20d0-\u20ff\ufe00-\ufe0f])"
    word_part = rf"(?:{letter}|{mark})(?:{alnum}++|{mark})*+"
    word = rf"{word_part}(?:[.!?]{word_part})*+"
    apostrophe = "(?:['’\x92]|&apos;)"
    tick = "(?:['’\x92`‘‛\x91]|&apos;)"
    clitic = rf"{apostrophe}(?i:[msd]|re|ve|ll)"
    negation = rf"[nN]{tick}[tT]"
    acronym = r"(?:(?i:non-U\.S|U\.S\.-U\.K)|[A-Za-z](?:\.[A-Za-z])*)"
    elided = rf"(?:[dDoOlL]{tick}{alnum}(?={alnum}))?{alnum}++"
    compound = rf"{elided}(?:[-_\u058a\u2010\u2011]{elided})*+"
    dotted_tail = r"-(?:[A-Za-z](?:\.[A-Za-z])+\.|[A-Za-z0-9\xad]++)"
    dotted_compound = rf"[A-Za-z0-9][A-Za-z0-9.,\xad]*+(?:{dotted_tail})++"
    initials = r"[A-Z]++(?:(?:&(?i:amp;)|[+&])[A-Z]++)+"
    slashed = r"[A-Za-z0-9]++(?:-[A-Za-z]++){0,2}"
    in_address = r"[^\s\"<>|()]"
    path = rf"{in_address}+[^\s\"<>|.!?(){{}},-]"
    host = r"(?i:www)\.(?:[^\s\"<>|.!?(){},]++\.)+[A-Za-z]{2,4}"
    bare_host = r"(?:[^\s\"`'<>|.!?(){}$,-_]++\.)+(?i:com|net|org|edu)"
    in_mail = r"[^\s\"<>|(){}"
    tag_name = r"[A-Za-z][\w:.-]*+"
    attribute = rf"{tag_name}(?: *+= *+(?:'[^'\n]*+'|\"[^\"\n]*+\"))?"
    area_code = r"\([0-9]{2,3}\)[ \xa0]?|\+{0,2}(?:[0-9]{2,4}[- \xa0])?[0-9]{2,4}[- \xa0]"

    return [
        rule(r"(?i:c\+\+|[cf]#)"),
        *(rule(f"(?i:{joined[:3]})", f"(?i:{joined[3:]})") for joined in sorted(_RUN_TOGETHER)),
        rule("'[tT]", "(?i:is|was)"),
        rule(rf"<(?:[!?][A-Za-z-][^>\n]*+|{tag_name}(?: ++{attribute})*+ *+/?|/{tag_name}) *+>"),
        rule(r"&(?i:amp|lt|gt);", spell=lambda entity: _SPELLINGS[entity.lower()]),
        rule(r"&(?i:md|mdash|ndash|nbsp);|&quot;", spell=lambda _: ""),
        rule(r"&#[0-9]++;"),
        rule(word, clitic, _without_soft_hyphens),
        rule("[A-Za-z]*[A-MO-Za-mo-z]", negation),
        rule(word, spell=_without_soft_hyphens),
        rule(rf"{apostrophe}(?i:n{apostrophe}?|em|till?|cause|[2-9]0s)"),
        rule(rf"(?i:[ldj]|dunkin|somethin|ol){apostrophe}"),
        rule(_any_of(_WITH_APOSTROPHES)),
        rule(rf"[A-HJ-XZn]{tick}{letter}{{2,}}+"),
        rule(rf"{letter}+[aeiouyAEIOUY]{tick}[aeiouA-Z]{letter}*+"),
        rule(f"[yY]{apostrophe}", letter),
        rule(rf"(?i:https?)://{in_mail}]+[^\s\"<>|.!?(){{}},-]"),
        rule(rf"(?:{host}|{bare_host})(?:/{path})?"),
        rule(rf"<?[A-Za-z0-9]{in_mail}]*@(?:{in_mail}.]++\.)*{in_mail}.]++>?"),
        rule(rf"@[A-Za-z_][A-Za-z_0-9]*+|#(?:{letter}|{mark})++"),
        rule(clitic, "[^A-Za-z]", _straight_quotes),
        rule(negation, "[^A-Za-z]", _straight_quotes),
        rule(r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}"),
        rule(r"[-+]?(?:\d*+(?:[.:,\u066b\u066c]\d++)++|\d++)"),
        rule("[⁺⁻₊₋]?(?:[⁰¹²³⁴-⁹]++|[₀-₉]++)"),
        rule(r"(?:\d{1,4}[- \xa0])?\d{1,4}(?:\\?/|⁄)\d{1,4}"),
        rule(rf"(?i:-[lr][rcs]b-|pro-|anti-|cap{apostrophe}n|c{apostrophe}est)"),
        rule(rf"{slashed}(?:\\?/{slashed}){{1,2}}"),
        rule(r"[A-Z]*+\$"),
        rule(rf"{_any_of(_BEFORE_NUMBERS)}\.", r"\s?\d"),
        rule("[A-Za-z]", rf"\.\s++{_any_of(_SENTENCE_OPENERS)}\s"),
        rule(rf"{_any_of(_CLOSING_ABBREVIATIONS)}\.", "(?s:..)"),
        rule(rf"{_any_of(_OPENING_ABBREVIATIONS)}\."),
        rule(rf"{acronym}\."),
        rule(rf"{apostrophe}[0-9][0-9]", r"\s"),
        *(rule(rf"{kind}\.", "[,;:、]") for kind in (word, compound, dotted_compound, initials)),
        rule(rf"(?:{area_code})[0-9]{{3,4}}[- \xa0]?[0-9]{{3,5}}", spell=_named_brackets),
        rule(r"[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]]", "[^A-Za-z0-9]", _named_brackets),
        rule(r"[-^x=~<>']_[-^x=~<>']|\([-^x=~<>'][_.]?[-^x=~<>']\)", spell=_named_brackets),
        rule(r"-{5,}+|\*++|(?:\\\*){1,3}|[?!]++|@++|#++|_++|<<|>>"),
        rule(r"--++|\.{3,5}|\.(?: \.){2,4}", spell=lambda _: ""),
        rule(dotted_compound, spell=_without_soft_hyphens),
        rule(compound),
        rule(initials, spell=_plain_ampersands),
        rule("'", r"[A-Za-z]\S", lambda _: ""),
        rule(clitic, spell=_straight_quotes),
        rule(negation, spell=_straight_quotes),
        rule("''|&apos;|[`‘-‟\x91-\x94‹›«»]{1,2}", spell=_straight_quotes),
        rule('"', spell=lambda _: ""),
        rule(
            f"[{re.escape(''.join(k for k in _SPELLINGS if len(k) == 1))}]",
            "",
            _SPELLINGS.__getitem__,
        ),
        rule(f"[{_SYMBOLS}]"),
    ]


def spaced_tokens(text: str) -> str:
    """The tokens as one string, which is how scorers and training take them."""
    return " ".join(tokenise(text))
