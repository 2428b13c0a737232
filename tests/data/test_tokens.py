import json
import random

import pytest
from shared_data import real_data

from attncap.data import tokens
from attncap.data.tokens import tokenise
from attncap.metrics.java import find_java
from attncap.metrics.official import official_tokens

needs_java = pytest.mark.skipif(find_java() is None, reason="needs Java")

CASES = {
    "a man's t-shirt isn't (very) red.": "a man 's t-shirt is n't -lrb- very -rrb- red",
    'A sign says "STOP", the dogs\' bowl... empty!': "a sign says stop the dogs bowl empty",
    "It’s “fine” — we cannot, won't, gonna": "it 's fine we can not wo n't gon na",
    "Mr. Li on Main St. in the U.S. at 5:00pm": "mr. li on main st. in the u.s. at 5:00 pm",
    "No. 5 says no. Plan B. The end": "no. 5 says no plan b the end",
    "$1,000.50, 10% of 1 1/2 or ½ in the '90s": "$ 1,000.50 10 % of 1\xa01/2 or 1/2 in the '90s",
    "black/white b&w AT&T &amp; o'clock": "black/white b & w at&t & o'clock",
    "a dog.A cat,a hat;a 2-year-old": "a dog.a cat a hat a 2-year-old",
    "Un CAFÉ à Zürich, собака бежит.": "un café à zürich собака бежит",
    "कुत्ता दौड़ रहा है 一只狗 cafe\u0301": "कुत्ता दौड़ रहा है 一只狗 cafe\u0301",
    "a <b>dog</b> ||| 😀": "a <b> dog </b> | | |",
    "a\ndog\r\nin\u2028the\tsnow\x0b\x0c\x85\u2029.": "a dog in the snow",
    "": "",
    " ... ": "",
}


def differing(captions):
    ours = (" ".join(tokenise(caption)) for caption in captions)
    return [
        row
        for row in zip(captions, ours, official_tokens(captions), strict=True)
        if row[1] != row[2]
    ]


@pytest.mark.parametrize("text", CASES)
def test_known_cases(text):
    assert " ".join(tokenise(text)) == CASES[text]


@needs_java
def test_the_known_cases_are_the_official_ones():
    assert official_tokens(list(CASES)) == list(CASES.values())


def test_letters_that_the_jar_drops_survive():
    assert tokenise("𠮷野家") == ["𠮷野家"]


@needs_java
def test_the_word_lists_are_the_official_ones():
    lists = [tokens._CLOSING_ABBREVIATIONS, tokens._OPENING_ABBREVIATIONS, tokens._BEFORE_NUMBERS]
    words = " ".join(lists).split()
    forms = [f"{case(word)}." for word in words for case in (str.lower, str.title)]
    captions = [f"by {form} {after}" for form in forms for after in ("it", "5")]
    captions += [f"plan B. {word} goes" for word in tokens._SENTENCE_OPENERS.split()]
    assert differing(captions) == []


@needs_java
def test_random_punctuation_between_awkward_words():
    words = (
        "a dog man's isn't it’s I U.S. St. etc. no. B. The t-shirt 5 1,000 3.5 1/2 90s o'clock "
        "café собака dogs' O'Neil cannot 2nd AT&T www.example.com 12:30"
    )
    marks = [*".,;:!?'\"()-/&%$#*+=_[]@`’“”—…<>", "...", "--", "", "", "", ""]
    rng = random.Random(0)

    def piece():
        gaps = rng.choices(["", " "], k=2)
        return rng.choice(words.split()) + gaps[0] + rng.choice(marks) + gaps[1]

    captions = ["A " + "".join(piece() for _ in range(3)) + " end" for _ in range(3000)]
    assert len(differing(captions)) < 0.005 * len(captions)


@needs_java
@pytest.mark.parametrize("name", ["coco/captions_val2017.json", "flickr8k/dataset_flickr8k.json"])
def test_real_captions(name):
    stored = json.loads(real_data(name).read_bytes())
    if "annotations" in stored:
        captions = [note["caption"] for note in stored["annotations"]]
    else:
        captions = [line["raw"] for image in stored["images"] for line in image["sentences"]]
    assert len(captions) > 25_000
    assert len(differing(captions)) <= 0.001 * len(captions)


@pytest.mark.parametrize("unit", ["a,", "a.", "a-", "a/", "a@", "<a ", "www.", "a'", "é"])
def test_long_repetitive_text_ends_and_keeps_its_letters(unit):
    text = unit * (4000 // len(unit))
    assert "".join(tokenise(text)).count(unit.strip("<")[0]) == text.count(unit.strip("<")[0])
