"""Whatever the captions say and however they are saved, the same ones come back."""

import contextlib
import csv
import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from attncap.data.captions import read_captions, read_predictions
from attncap.errors import InputError

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)

WORDS = ["dog", "a", "café", "犬", "🐕", "man's", "image", "caption", "train", "12", "#1", "=x"]
MARKS = [",", ";", "|", "\t", '"', '""', "\\", "\n", "\u2028", "{", "[", "<b>"]
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"])
LINE_ENDS = st.sampled_from(["\n", "\r\n", "\r"])
NAMES = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "img_", "my photo ", "é/", "00"]),
    st.integers(0, 999),
    st.sampled_from([".jpg", ".PNG"]),
)


def data_sets(marks):
    pieces = st.lists(st.sampled_from(WORDS + marks), max_size=6)
    captions = pieces.map(lambda middle: " ".join(["A", *middle, "here"]))
    return st.dictionaries(
        NAMES, st.lists(captions, min_size=1, max_size=3), min_size=1, max_size=4
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "captions"


@seeded
@given(data=st.data(), quoted=st.booleans(), encoding=ENCODINGS, line_end=LINE_ENDS)
def test_tables(path, data, quoted, encoding, line_end):
    separator = data.draw(st.sampled_from(",;\t|"))
    captions = data.draw(data_sets(MARKS if quoted else [m for m in MARKS if m not in '""\n']))
    header = {
        "image": data.draw(st.sampled_from(["image", "File Name", "IMG_PATH", "photo"])),
        "caption": data.draw(st.sampled_from(["caption", "Text", "description"])),
        "split": "split",
        "extra": "rating",
    }
    order = data.draw(st.permutations(list(header)[: data.draw(st.integers(2, 4))]))
    rows = [[header[key] for key in order]]
    for name in captions:
        for caption in captions[name]:
            values = {"image": name, "caption": caption, "split": "dev", "extra": "4"}
            rows.append([values[key] for key in order])
    padding = [""] * data.draw(st.integers(0, 2))
    rows = [row + padding for row in rows]
    rows.insert(data.draw(st.integers(0, len(rows))), data.draw(st.sampled_from([[], ["", ""]])))
    rows[:0] = data.draw(st.sampled_from([[], [["Holiday photos, 2024"]], [["By", "me"], []]]))

    text = io.StringIO()
    if quoted:
        quoting = data.draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
        csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(rows)
    else:
        text.writelines(separator.join(row) + "\n" for row in rows)
    path.write_bytes(text.getvalue().replace("\n", line_end).encode(encoding))

    read = read_captions(path)
    assert read.captions == captions
    assert {image.split for image in read.images} == {"val" if "split" in order else None}


@seeded
@given(captions=data_sets(MARKS), encoding=ENCODINGS, escaped=st.booleans())
def test_json_formats(path, captions, encoding, escaped):
    def dump(value):
        return json.dumps(value, ensure_ascii=escaped)

    pairs = [(name, text) for name in captions for text in captions[name]]
    karpathy = [{"filename": n, "sentences": [{"raw": t} for t in captions[n]]} for n in captions]
    coco = {
        "images": [{"id": name, "file_name": name} for name in captions],
        "annotations": [{"image_id": name, "caption": text} for name, text in pairs],
    }
    for kind, text in {
        "mapping": dump(captions),
        "karpathy": dump({"images": karpathy}),
        "coco": dump(coco),
        "records": "\n".join(dump({"file_name": name, "text": text}) for name, text in pairs),
    }.items():
        path.write_bytes(text.encode(encoding))
        read = read_captions(path)
        assert (read.format, read.captions) == (kind, captions)


@seeded
@given(captions=data_sets([m for m in MARKS if m not in "\t\n"]), line_end=LINE_ENDS)
def test_token_files(path, captions, line_end):
    lines = [f"{name}#{n}\t{text}" for name in captions for n, text in enumerate(captions[name])]
    path.write_bytes(line_end.join(lines).encode())
    assert read_captions(path).captions == captions


KEYS = "images annotations sentences raw tokens filename id image_id caption split train a.jpg"
ANY_JSON = st.recursive(
    st.sampled_from([None, True, 1, 2.5, float("nan"), "", "a.jpg", "a dog", "val"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
    max_leaves=12,
)
ANY_TABLE = st.lists(st.sampled_from([*WORDS, *MARKS, *",,\n\n ", "a.jpg", "split", "sep="]))


@settings(seeded, max_examples=600)
@given(content=st.binary() | (ANY_JSON.map(json.dumps) | ANY_TABLE.map("".join)).map(str.encode))
def test_any_file_gives_captions_or_a_message(path, content):
    path.write_bytes(content)
    with contextlib.suppress(InputError):
        assert all(name and isinstance(text, str) for name, text in read_predictions(path))
        assert all(texts and all(texts) for texts in read_captions(path).captions.values())
