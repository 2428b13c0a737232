import json

import pytest
from shared_data import real_data

from attncap.config.data import CaptionOptions
from attncap.data.captions import read_captions, read_predictions
from attncap.errors import InputError

A, B, C = "A dog runs, fast", "A wet dog", "Two cats sleep"
PETS = {"a.jpg": [A, B], "b.jpg": [C]}
NUMBERED = {"1": [A, B], "2": [C]}
RECORDS = [{"file_name": name, "text": text} for name in PETS for text in PETS[name]]


@pytest.fixture
def file(tmp_path):
    def write(content):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / "captions.txt").write_text(text, encoding="utf-8")
        return tmp_path / "captions.txt"

    return write


@pytest.mark.parametrize(
    "content",
    [
        f"image,caption\na.jpg,{A}\nb.jpg,{C}\na.jpg,{B}",
        f"caption,image\n{A},a.jpg\n{B},a.jpg\n{C},b.jpg",
        f"image,caption,score\na.jpg,{A},\na.jpg,{B},3\nb.jpg,{C},4",
        f"image,caption,,\na.jpg,{A},\na.jpg,{B},,\nb.jpg,{C},,\n,,,",
        f"a.jpg,{A}\na.jpg,{B}\nb.jpg,{C}",
        f"Holiday photos, 2024\na.jpg,{A},train\na.jpg,{B},train\nb.jpg,{C},test",
        f"image,caption,score\na.jpg,{A},1\na.jpg,{B},3,\nb.jpg,{C},4",
        f"a.jpg, {A}\na.jpg, {B}\nb.jpg, {C}",
        f"mask;image;caption\nx.png;a.jpg;{A}\nx.png;a.jpg;{B}\ny.png;b.jpg;{C}",
        f"a.jpg {A}\na.jpg {B}\nb.jpg {C}",
        f"a.jpg#0\t{A}\na.jpg#1\t{B}\n\nb.jpg#0 {C}",
        f"a.jpg#0,{A}\na.jpg#1,{B}\nb.jpg#0,{C}",
        f"a.jpg\t{A}\t{B}\nb.jpg\t{C}",
        f"sep=;\nBild;Beschreibung\na.jpg;{A}\na.jpg;{B}\nb.jpg;{C}",
        f"Images, captions\nMade in May\n\nimage;caption\na.jpg;{A}\na.jpg;{B}\nb.jpg;{C}\nThe end",
        f"image_name| comment_number| comment\na.jpg| 0| {A}\na.jpg| 1| {B}\nb.jpg| 0| {C}",
        f',id,Image File,Caption\n0,7,a.jpg,"{A}"\n1,8,a.jpg,{B}\n2,9,b.jpg,{C}',
        f'"image" "caption"\n"1" "a.jpg" "{A}"\n"2" "a.jpg" "{B}"\n"3" "b.jpg" "{C}"',
        f"image,caption\na.jpg,{A}\na.jpg,{B}\nimage,caption\n# more, later\nb.jpg,{C}",
        f'image,caption_2,caption_1\na.jpg,{B},"{A}"\nb.jpg,,{C}',
        f"filename;raw\na.jpg;{json.dumps([A, B])}\nb.jpg;{[C]}",
        f"filename;captions\na.jpg;['{A}' '{B}']\nb.jpg;{[C]}",
        f"url\tfile\tcaption\nhttp://x/a.jpg\ta.jpg\t{[A, B]}\nhttp://x/b.jpg\tb.jpg\t{C}",
        "\n".join(map(json.dumps, RECORDS)),
        RECORDS,
        {"annotations": RECORDS},
        {"train": RECORDS[:2], "test": RECORDS[2:]},
        {"image": ["a.jpg", "a.jpg", "b.jpg"], "caption": [A, B, C]},
        [{"image": name, "caption": texts} for name, texts in PETS.items()],
        PETS,
        {"a.jpg": [{"caption": A}, {"caption": B}], "b.jpg": C},
        {name: {"captions": texts} for name, texts in PETS.items()},
        f'{{"a.jpg": "{A}", "b.jpg": "{C}", "a.jpg": "{B}"}}',
        {"images": [{"filename": n, "sentences": [{"raw": t} for t in PETS[n]]} for n in PETS]},
    ],
)
def test_every_way_of_saving_gives_the_same_captions(file, content):
    assert read_captions(file(content)).captions == PETS


@pytest.mark.parametrize(
    "content",
    [
        f"image_id,caption\n1,{A}\n1.0,{B}\n2,{C}",
        f"1\t{A}\n1\t{B}\n2\t{C}",
        f"1,{A}\n1,{B}\n2,{C}",
        f"1 {A}\n1 {B}\n2 {C}",
        f"Nummer;Satz\n1;{A}\n1;{B}\n2;{C}",
        f"Export of 2024-05-01,\nNummer,Satz\n1,{A}\n1,{B}\n2,{C}",
        [{"image_id": i, "id": 5, "caption": t} for i, t in ((1, A), ("1", B), (2.0, C))],
        {
            "images": [{"id": 1, "file_name": "a.jpg"}, {"id": "2", "file_name": "b.jpg"}],
            "annotations": [{"image_id": i, "caption": t} for i, t in ((1, A), (2, C), (1, B))],
        },
    ],
)
def test_images_may_be_numbers_however_spelt(file, content):
    assert read_captions(file(content)).captions == NUMBERED


@pytest.mark.parametrize("suffix", [".jpg", ""])
def test_stray_quotes_are_part_of_their_captions(file, suffix):
    texts = ['"Stop" on a sign', '"Unclosed, sadly', "Plain words", 'A ruler of 12"']
    rows = "".join(f"{n}{suffix},{text}\n" for n, text in enumerate(texts))
    found = read_captions(file("image,caption\n" + rows)).captions
    assert found == {f"{n}{suffix}": [text] for n, text in enumerate(texts)}


@pytest.mark.parametrize(
    "content",
    [
        "a.jpg,A dog, running\nb.jpg,A cat, asleep",
        "rating,caption,image\n4,A dog, running,a.jpg\n5,A cat, asleep,b.jpg",
        "A dog, running,a.jpg\nA cat, asleep,b.jpg",
        "caption,image,split\nA dog, running,a.jpg,val\nA cat, asleep,b.jpg,val",
    ],
)
def test_a_comma_in_every_caption_makes_no_column(file, content):
    found = read_captions(file(content)).captions
    assert found == {"a.jpg": ["A dog, running"], "b.jpg": ["A cat, asleep"]}


def test_split_lists_count_even_when_a_title_hides_the_token_format(file, tmp_path):
    (tmp_path / "Flickr_8k.devImages.txt").write_bytes(b"b.jpg\r\n")
    read = read_captions(file("My copy\na.jpg#0\tA dog\nb.jpg#0\tA cat"))
    assert {image.id: image.split for image in read.images} == {"a.jpg": "train", "b.jpg": "val"}


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("sunset,The sun goes down\ncat1,A cat sleeps", "took line 1 for the header"),
        ("a.jpg,A dog runs,A dog is wet\nb.jpg,A cat sleeps", "as one caption: 1"),
    ],
)
def test_a_doubtful_reading_is_announced(file, caplog, content, warning):
    read_captions(file(content))
    assert warning in caplog.text


def test_an_accent_has_one_form(file):
    assert read_captions(file({"e\u0301.jpg": "cafe\u0301"})).captions == {"é.jpg": ["café"]}


@pytest.mark.parametrize(
    ("content", "flag", "options"),
    [
        ("image;english;french\na.jpg;a dog;un chien", "caption-column", {"caption_column": "2"}),
        ("left,right,caption\nb.jpg,a.jpg,a dog", "image-column", {"image_column": "Right"}),
        ("image~caption\na.jpg~a dog", "separator", {"separator": "~"}),
        ("image,caption,split\na.jpg,a dog,3", "split-column", {"split_column": "none"}),
        (
            [{"file": "a.jpg", "en": "a dog", "de": "ein Hund"}],
            "caption-c",
            {"caption_column": "en"},
        ),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(file, content, flag, options):
    with pytest.raises(InputError, match=rf"captions\.txt: .*--{flag}"):
        read_captions(file(content))
    found = read_captions(file(content), CaptionOptions(**options)).captions
    assert found == {"a.jpg": ["a dog"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "is empty"),
        ("image,caption\n", "holds no captions"),
        ("[]", "holds no captions"),
        ("image,split\na.jpg,val", "seems to hold the captions, among: image, split"),
        ("A dog runs\nTwo cats sleep\n", "no columns"),
        ("image,caption\na.jpg,A dog\n,A cat\n,A cow", "line 3: no image is named"),
        ("image,caption1,caption2\na.jpg,A dog, wet,A cat", "line 2: 4 cells for 3 columns"),
        ("image,caption,split\na.jpg,A dog,train\na.jpg,A cat,dev", "a.jpg is in two splits"),
        ("image_id,file,caption\n1,a.jpg,A dog\n1,b.jpg,A cat", "line 3: the id 1 is both"),
        ('[{"file_name": "a.jpg", "text": "A dog"},\n{"file_name": "b', "line 2, column 15"),
        ({"a.jpg": [7]}, "must be text"),
        ('{"a.jpg": "\\ud83d"}', "half of a character"),
        ({"images": [{"id": 1}], "annotations": [{"image_id": 2, "caption": A}]}, "image 2 is not"),
        ({"images": [], "annotations": [{"image_id": 2, "bbox": []}]}, "instances file"),
        ({"a.jpg": "x" * 10_001}, "limit of 10,000"),
        ("[" * 65 + "]" * 65, "limit of 64 levels"),
        ("[" * 200_000, "limit of 64 levels"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_faulty_file_is_refused_with_the_place_and_the_cause(file, content, message):
    with pytest.raises(InputError, match=rf"captions\.txt: .*{message}"):
        read_captions(file(content))


def test_whatever_is_left_out_is_reported(file, caplog):
    read = read_captions(file("image,caption\na.jpg,A dog\nand more\nb.jpg,\n"))
    assert read.captions == {"a.jpg": ["A dog"]}
    for mention in ("not rows of the table: 3", "empty captions: line 4", "no caption: b.jpg"):
        assert mention in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        [{"image_id": i, "caption": t} for i, t in ((1, A), (2, ""), ("1", B))],
        f'{{"1": "{A}", "2": null, "1": "{B}"}}',
        f"image_id,prediction\n1,{A}\n2,\n1,{B}",
    ],
)
def test_predictions_keep_their_repeats_and_empty_captions(file, content):
    assert read_predictions(file(content)) == [("1", A), ("2", ""), ("1", B)]


def test_flickr8k_reads_as_a_literal_parse_does_and_so_does_its_usual_csv(file):
    path = real_data("flickr8k/Flickr8k.token.txt")
    expected, table = {}, ["image,caption"]
    for line in path.read_text().splitlines():
        key, caption = line.split("\t")
        expected.setdefault(key[:-2], []).append(caption.strip())
        table.append(f"{key[:-2]},{caption}")
    assert read_captions(path).captions == expected
    assert read_captions(file("\n".join(table))).captions == expected
