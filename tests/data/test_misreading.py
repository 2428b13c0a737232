"""Files that could be misread in silence, and layouts beyond the flat table."""

import io
import json
import shlex

import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

import attncap
from attncap.cli import score
from attncap.config.data import CaptionOptions, DatasetSettings
from attncap.data.captions import read_captions, read_predictions
from attncap.data.dataset import Dataset
from attncap.data.image_files import find_images
from attncap.errors import InputError
from attncap.stages.data import prepare

TRUE = {"a.jpg": "A dog runs, fast", "b.jpg": "Two café cats sleep", "c.jpg": "A red kite"}
SAID = {"a.jpg": "a dog sits", "b.jpg": "two cats", "c.jpg": "a blue boat"}
CAPTIONS = {name: [text] for name, text in TRUE.items()}


@pytest.fixture
def file(tmp_path):
    def write(content, name="captions.txt"):
        if not isinstance(content, bytes):
            content = (content if isinstance(content, str) else json.dumps(content)).encode()
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


def each(record):
    return [record(name, TRUE[name], SAID[name]) for name in TRUE]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def csv(records):
    return pd.DataFrame(records).to_csv(index=False)


def parquet(records):
    return pd.DataFrame(records).to_parquet()


def workbook(**sheets):
    with pd.ExcelWriter(saved := io.BytesIO(), engine="openpyxl") as writer:
        for name, rows in sheets.items():
            cells = [dict(enumerate(row)) for row in rows]
            pd.DataFrame(cells).to_excel(writer, sheet_name=name, index=False, header=False)
    return saved.getvalue()


def excel(records):
    return workbook(first=[list(records[0]), *(list(record.values()) for record in records)])


def llava(*answers):
    turns = [(("human", "<image>\nWhat is here?"), ("gpt", answer)) for answer in answers]
    return [{"from": who, "value": text} for pair in turns for who, text in pair]


def messages(answer, image=None):
    asked = [{"type": "text", "text": "What is here?"}, {"type": "image", "image": image}]
    answered = [{"type": "text", "text": answer}]
    return [{"role": "user", "content": asked}, {"role": "assistant", "content": answered}]


def labelled(text):
    return [{"id": 1, "result": [{"type": "textarea", "value": {"text": [text]}}]}]


@pytest.mark.parametrize("save", [csv, lines, parquet, excel])
@pytest.mark.parametrize(
    ("true", "said"),
    [
        ("reference", "prediction"),
        ("caption", "pred"),
        ("Ground Truth", "caption"),
        ("text", "generated_text"),
        ("gt_caption", "model output"),
    ],
)
def test_references_and_predictions_in_one_table_keep_their_roles(file, save, true, said):
    path = file(save(each(lambda n, t, s: {"file_name": n, said: s, true: t})))
    assert read_captions(path, role="references").captions == CAPTIONS
    assert dict(read_predictions(path)) == SAID


@pytest.mark.parametrize(
    "content",
    [
        {"predictions": SAID, "references": CAPTIONS},
        {"gts": CAPTIONS, "res": SAID},
        {name: {"prediction": SAID[name], "references": CAPTIONS[name]} for name in TRUE},
        {"image": list(TRUE), "pred": list(SAID.values()), "gt": list(TRUE.values())},
        {
            "images": [],
            "annotations": each(lambda n, t, s: {"image_id": n, "caption": t, "pred": s}),
        },
        {
            "images": [{"id": name} for name in TRUE],
            "annotations": each(lambda n, t, s: {"image_id": n, "caption": t}),
            "predictions": each(lambda n, t, s: {"image_id": n, "caption": s}),
        },
        each(lambda n, t, s: {"image": n, "conversations": llava(t), "prediction": s}),
        each(lambda n, t, s: {"image": n, "annotations": labelled(t), "predictions": labelled(s)}),
    ],
)
def test_so_do_they_in_one_document(file, content):
    assert attncap.score(file(content), file(content), True) == attncap.score(TRUE, SAID, True)


def test_predictions_under_an_unknown_name_are_asked_for(file):
    path = file(csv(each(lambda n, t, s: {"image": n, "caption": t, "blip": s})))
    arguments = ["--references", str(path), "--predictions", str(path), "--fast", "--json"]
    refused = CliRunner().invoke(score.command, arguments).exception
    assert "also blip" in str(refused) and "--predictions-option caption-column" in str(refused)
    done = CliRunner().invoke(
        score.command, [*arguments, "--predictions-option=caption-column=blip"]
    )
    assert json.loads(done.stdout) == attncap.score(TRUE, SAID, True)


def test_so_are_predictions_that_may_be_labels(file):
    path = file(csv(each(lambda n, t, s: {"image": n, "caption": t, "pred": s[-4:].strip()})))
    with pytest.raises(InputError, match="also pred; choose the predictions"):
        attncap.score(path, path, True)


def test_a_perfect_score_is_remarked_on(caplog):
    attncap.score(TRUE, SAID, True)
    assert "word for word" not in caplog.text
    attncap.score(TRUE, TRUE, True)
    assert "word for word" in caplog.text


@pytest.mark.parametrize(
    "form",
    ["<start> {} <end>", "<s>{}</s><pad>", "startseq {} endseq", "[CLS] {} [SEP]", "sos {} eos"],
)
def test_markers_are_removed_with_a_note(file, caplog, form):
    true, said = ({n: form.format(texts[n]) for n in texts} for texts in (TRUE, SAID))
    assert attncap.score(file(true), said, True) == attncap.score(TRUE, SAID, True)
    assert caplog.text.count("removed start and end markers") == 2


def test_words_that_only_look_like_markers_stay(file):
    texts = {
        "a.jpg": ["Start of a dead end"],
        "b.jpg": ["The <end> key"],
        "c.jpg": ["<s> is a tag"],
    }
    assert read_captions(file(texts)).captions == texts


@pytest.mark.parametrize(
    "content",
    [
        "".join(each(lambda n, t, s: f"{n}\t{json.dumps([{'caption': t, 'conf': 0.8}])}\n")),
        "".join(each(lambda n, t, s: f"{n},{json.dumps({'caption': t, 'conf': 0.8})}\n")),
        csv(each(lambda n, t, s: {"image": n, "caption": [{"caption": t, "ok": True}]})),
        each(lambda n, t, s: {"image": n, "raw": json.dumps([t])}),
        "".join(each(lambda n, t, s: f"{n}#enc#0 {t}\n")),
        "".join(each(lambda n, t, s: f"{n}#enc#0;{t}\n")),
        {
            "overall": {"B": 1},
            "imgToEval": dict(enumerate(each(lambda n, t, s: {"image_id": n, "caption": t}))),
        },
        each(
            lambda n, t, s: {"id": 1, "image": n, "system": "Be brief", "conversations": llava(t)}
        ),
        lines(each(lambda n, t, s: {"messages": messages(t), "images": [n]})),
        lines(each(lambda n, t, s: {"messages": messages(t, n)})),
        csv(each(lambda n, t, s: {"image": n, "conversations": json.dumps(llava(t))})),
        parquet(each(lambda n, t, s: {"images": [n], "conversations": llava(t)})),
        parquet(each(lambda n, t, s: {"image": {"bytes": b"\xff", "path": n}, "captions": [t]})),
        each(lambda n, t, s: {"id": 1, "data": {"captioning": n}, "annotations": labelled(t)}),
        workbook(
            notes=[["Made in May"]],
            data=[
                ["My photos"],
                [],
                [None, "Photo", "Caption"],
                *each(lambda n, t, s: [None, n, t, "ok?"]),
            ],
        ),
    ],
    # A workbook's bytes hold the time it was saved, and parallel workers must agree on the names.
    ids=lambda content: ascii(content[:4] if isinstance(content, bytes) else content)[:40],
)
def test_these_layouts_are_read_unaided(file, content):
    assert read_captions(file(content)).captions == CAPTIONS


@pytest.mark.parametrize("save", [json.dumps, lines, csv, parquet])
def test_a_refusal_suggests_the_path_that_then_works(file, save):
    path = file(save(each(lambda n, t, s: {"src": {"at": n}, "by": [{"in en": t, "de": s}]})))
    with pytest.raises(InputError, match="Try a path") as refusal:
        read_captions(path)
    hints = shlex.split(str(refusal.value).partition("Try a path: ")[2])[1::3]
    assert hints == ["src.at", 'by[]."in en"', "by[].de"]
    options = CaptionOptions(image_column=hints[0], caption_column=hints[1])
    assert read_captions(path, options).captions == CAPTIONS
    for wrong in ("by[].fr", "by[", "length(by)"):
        with pytest.raises(InputError, match=r"--caption-column|must be text"):
            read_captions(path, CaptionOptions(caption_column=wrong))


def test_of_several_images_or_answers_the_first_is_taken_and_a_path_takes_another(file):
    path = file(each(lambda n, t, s: {"images": [n, f"side/{n}"], "conversations": llava(t, s)}))
    read = read_captions(path)
    assert read.captions == CAPTIONS
    assert "first answer" in read.notes[0] and "images[1]" in read.notes[1]
    last = "conversations[?from=='gpt'].value | [-1]"
    read = read_captions(path, CaptionOptions(image_column="images[1]", caption_column=last))
    assert (read.captions, read.notes) == ({f"side/{n}": [SAID[n]] for n in SAID}, [])


def test_a_column_of_sentences_is_not_the_image(file):
    read = read_captions(
        file("uid,image,findings\n1,Seen from above,A lid\n2,Seen from above,A cup")
    )
    assert read.captions == {"1": ["A lid"], "2": ["A cup"]} and "sentences" in read.notes[0]
    path = file("image,caption\nSeen from above,A lid")
    with pytest.raises(InputError, match=r"holds sentences.*--image-column"):
        read_captions(path)
    assert len(read_captions(path, CaptionOptions(image_column="image")).images) == 1
    with pytest.raises(InputError, match="images must be the keys"):
        read_captions(file({text: name for name, text in TRUE.items()}))


@pytest.mark.parametrize("odd", ["# scores a goal .", "#1 fan", '"open quote'])
@pytest.mark.parametrize("place", range(3))
def test_a_caption_before_an_address_may_begin_with_anything(file, odd, place):
    rows = [("a fan waves", "https://x.example/a.jpg"), ('a cup of 12"', "https://x.example/b.jpg")]
    rows.insert(place, (odd, "https://x.example/view?id=5"))
    read = read_captions(file("\n".join(map("\t".join, rows))))
    assert (read.captions, read.notes) == ({url: [text] for text, url in rows}, [])


TOKENS = "a.jpg#0\t{}\n{}\nb.jpg#0\t{}\nc.jpg#0\t{}\n"
TABLE = 'image,caption,split\na.jpg,"{}",val\n{}\nb.jpg,{},val\nc.jpg,{},val\n'
PIPES = "image| number| comment\na.jpg| 0| {}\n{}\nb.jpg| 0| {}\nc.jpg| 0| {}\n"
RECORD = '{{"image": "%s.jpg", "text": "{}"}}\n'
RECORDS = RECORD % "a" + "{}\n" + RECORD % "b" + RECORD % "c"


@pytest.mark.parametrize(
    ("form", "broken", "warning"),
    [
        (TOKENS, "a wooden post", "line 2: expected IMAGE#NUMBER"),
        (TABLE, ",A cat,val", "line 3: no image is named"),
        (TABLE, "a wooden post, at dusk", "line 3: 'a wooden post' is not an image"),
        (TABLE, "d.jpg A cat,val", "line 3: 'd.jpg A cat' is not an image"),
        (TABLE, "d.jpg,A cat,tra", "line 3: the split 'tra'"),
        (TABLE, 'd.jpg,{"caption": "A c},val', "line 3: not valid JSON"),
        (PIPES, "a.jpg| 1   A dog", "line 3: 2 cells for 3 columns"),
        (RECORDS, '{"image": "d.jpg", "text": "A c', "line 2, column 28: not valid JSON"),
        (RECORDS, '{"image": "d.jpg"}', "line 2: the key 'text' is missing"),
        (RECORDS, '{"image": "d.jpg", "text": 7}', "line 2: a caption must be text"),
        (RECORDS, "null", "line 2 is not a JSON object"),
    ],
)
def test_a_broken_line_costs_only_itself(file, form, broken, warning):
    first, *rest = TRUE.values()
    read = read_captions(file(form.format(first, broken, *rest)))
    assert read.captions == CAPTIONS
    assert len(read.notes) == 1 and f"skipped {warning}" in read.notes[0]


@pytest.mark.parametrize(
    "form", ['{},"{}"', "{}\t{}", "{}#0\t{}", "{}#0\xa0{}", '{{"image": "{}", "text": "{}"}}']
)
@pytest.mark.parametrize("place", [0, 3, 7])
def test_a_line_may_break_anywhere(file, form, place):
    true = {f"p{n}.jpg": [f"A thing, number {word}"] for n, word in enumerate("abcdefgh")}
    rows = [form.format(name, text) for name, (text,) in true.items()]
    whole, others = rows[place], {n: true[n] for n in true if n != f"p{place}.jpg"}
    for cut in range(1, len(whole), 4):
        for rows[place] in (whole[:cut], whole[cut:]):
            read = read_captions(file("\n".join(rows)))
            assert others.items() <= read.captions.items(), rows[place]
            assert read.notes or len(read.images) == len(true), rows[place]


@pytest.mark.parametrize("save", [csv, lambda notes: {"images": [], "annotations": notes}])
def test_flagged_captions_are_neither_read_nor_scored(file, caplog, save):
    flags = {"is_rejected": False, "is_precanned": False}
    notes = each(lambda n, t, s: {"image_id": n, "caption": t, **flags})
    notes += [notes[0] | {"caption": "spam spam", "is_rejected": True}]
    notes += [notes[0] | {"image_id": "d.jpg", "caption": "Too dark", "is_precanned": True}]
    found = attncap.score(file(save(notes)), file(SAID | {"d.jpg": "a wall"}, "said"), True)
    assert found == attncap.score(TRUE, SAID, True)
    assert "2 captions marked" in caplog.text and "no reference: d.jpg" in caplog.text


def test_a_folder_of_photos_with_a_text_each(file, tmp_path):
    for name in ("a.jpg", "B.PNG", "in/c.v2.jpg", "bare.jpg", "._a.jpg"):
        file("", f"photos/{name}")
    file("\ufeffA dog\r\n\r\nA wet dog\r\n", "photos/a.txt")
    file("A café".encode("utf-16"), "photos/b.TXT")
    file("A kite", "photos/in/c.v2.jpg.txt")
    file("My photos", "photos/readme.txt")
    read = read_captions(tmp_path / "photos")
    expected = {"B.PNG": ["A café"], "a.jpg": ["A dog", "A wet dog"], "in/c.v2.jpg": ["A kite"]}
    assert read.captions == expected
    for note, word in zip(read.notes, ["a.txt", "readme.txt", "bare.jpg"], strict=True):
        assert word in note
    joined = read_captions(tmp_path / "photos", CaptionOptions(separator="space"))
    assert joined.captions["a.jpg"] == ["A dog A wet dog"]
    with pytest.raises(InputError, match="name that file"):
        read_captions(file("", "other/a.jpg").parent)


def test_the_sheets_that_were_not_read_are_named(file):
    read = read_captions(file(workbook(one=list(TRUE.items()), two=list(SAID.items()))))
    assert (read.captions, read.notes) == (CAPTIONS, ["read the sheet one, and left out two"])


@pytest.mark.parametrize("save", [excel, parquet])
def test_a_binary_file_that_is_cut_short_is_named(file, save):
    with pytest.raises(InputError, match=r"captions\.txt: not a .*whole"):
        read_captions(file(save([{"image": "a.jpg", "caption": "A dog"}])[:-40]))


@pytest.mark.parametrize("source", ["lists", "folders"])
def test_splits_in_lists_or_folders_are_kept(file, tmp_path, source):
    given = {f"p{n}.png": ["train", "val", "test"][n % 3] for n in range(9)}
    captions = file("".join(f"{name},A thing\n" for name in given))
    for name, split in given.items():
        folder = tmp_path / "photos" / (split if source == "folders" else "")
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), int(name[1])).save(folder / name)
    for split in set(given.values()) if source == "lists" else ():
        file("".join(f"{n[:2]}\r\n" for n in given if given[n] == split), f"my_{split}.txt")

    def splits(**settings):
        settings = DatasetSettings(name="custom", **settings)
        prepare(settings, captions, tmp_path / "photos", tmp_path / "dataset.json")
        return {e.id: e.split for e in Dataset.load(tmp_path / "dataset.json").examples}

    assert splits() == splits(splits_from=source) == given != splits(split_column="none")
    with pytest.raises(InputError, match="none that are named train"):
        splits(splits_from="lists" if source == "folders" else "folders")
    if source == "lists":
        (tmp_path / "my_train.txt").unlink()
        assert splits() == given


def with_two_languages(kind):
    """Each image has another name, another split and another caption, for the options to take."""
    images = each(lambda n, t, s: {"filename": n, "split": "train", "copy": n[0], "fold": "dev"})
    texts = each(lambda n, t, s: {"caption": t, "other": s})
    pairs = list(zip(images, texts, strict=True))
    if kind == "karpathy":
        return {"images": [image | {"sentences": [text]} for image, text in pairs]}
    if kind == "coco":
        return {
            "images": [image | {"id": n} for n, image in enumerate(images)],
            "annotations": [text | {"image_id": n} for n, text in enumerate(texts)],
        }
    records = [image | text for image, text in pairs]
    return dict(zip(TRUE, records, strict=True)) if kind == "mapping" else kind(records)


@pytest.mark.parametrize("kind", ["karpathy", "coco", "mapping", lines, csv, excel, parquet])
def test_every_format_with_columns_obeys_the_column_options(file, kind):
    column = "sentences[].other" if kind == "karpathy" else "other"
    options = CaptionOptions(image_column="copy", caption_column=column, split_column="fold")
    images = read_captions(file(with_two_languages(kind)), options).images
    assert [(i.id, i.captions, i.split) for i in images] == [(n[0], [SAID[n]], "val") for n in SAID]


@pytest.mark.parametrize("setting", ["image_column", "caption_column", "split_column"])
@pytest.mark.parametrize("kind", ["karpathy", "coco", "mapping", "flickr", "folder"])
def test_no_format_ignores_a_column_that_it_lacks(file, kind, setting):
    if kind == "folder":
        file("", "photos/a.jpg")
        path = file("A dog", "photos/a.txt").parent
    else:
        path = file({"mapping": TRUE, "flickr": "a.jpg#0\tA"}.get(kind) or with_two_languages(kind))
    with pytest.raises(InputError, match=rf"dataset\.{setting} in a config\) names 'absent'"):
        read_captions(path, CaptionOptions(format=kind, **{setting: "absent"}))


def test_karpathys_tokens_belong_only_to_his_captions(file):
    sentence = {"raw": "A dog.", "tokens": ["his", "tokens"], "de": "Ein Hund."}
    path = file({"images": [{"filename": "a.jpg", "sentences": [sentence]}]})
    for column, tokens in {None: "his tokens", "sentences[].de": "ein hund"}.items():
        (image,) = read_captions(path, CaptionOptions(caption_column=column)).images
        assert image.training_tokens() == [tokens]


def test_two_columns_of_one_name_are_both_read(file):
    read = read_captions(file("image,caption,caption\na.jpg,A dog,A wet dog"))
    assert read.captions == {"a.jpg": ["A dog", "A wet dog"]}


BOTH = {name: [TRUE[name], f"{SAID[name]} in the sun"] for name in TRUE}


@pytest.mark.parametrize("save", [csv, lines, parquet])
def test_lists_of_words_are_captions(file, save):
    rows = [{"image": n, "caption": text.split()} for n in BOTH for text in BOTH[n]]
    assert read_captions(file(save(rows))).captions == BOTH
    rows = [{"image": n, "caption": [text.split() for text in BOTH[n]]} for n in BOTH]
    assert read_captions(file(save(rows))).captions == BOTH
    rows = each(lambda n, t, s: {"image": n, "prediction": s.split()})
    assert dict(read_predictions(file(save(rows)))) == SAID


def test_so_are_they_behind_a_path_and_in_python(file):
    images = [{"filename": n, "sentences": [{"tokens": t.split()} for t in BOTH[n]]} for n in BOTH]
    for options in (None, CaptionOptions(caption_column="sentences[].tokens")):
        assert read_captions(file({"images": images}), options).captions == BOTH
    true = {name: [text.split() for text in BOTH[name]] for name in BOTH}
    said = {name: text.split() for name, text in SAID.items()}
    assert attncap.score(true, said, True) == attncap.score(BOTH, SAID, True)


def test_equal_lists_of_single_words_need_an_option(file):
    words = {"a.jpg": ["dog", "puppy", "hound"], "b.jpg": ["cat", "kitten", "tabby"]}
    path = file(words)
    with pytest.raises(InputError, match=r"join\(' ', COLUMN\).*--caption-separator"):
        read_captions(path)
    assert read_captions(path, CaptionOptions(caption_separator="none")).captions == words
    joined = read_captions(path, CaptionOptions(caption_column="join(' ', caption)"))
    assert joined.captions == {"a.jpg": ["dog puppy hound"], "b.jpg": ["cat kitten tabby"]}


@pytest.mark.parametrize("save", [csv, lines])
@pytest.mark.parametrize("mark", ["&&", " ||| ", "|", " <sep> "])
def test_joined_references_are_split_but_predictions_are_not(file, save, mark):
    path = file(save([{"image": n, "caption": mark.join(BOTH[n])} for n in BOTH]))
    assert read_captions(path).captions == BOTH
    assert dict(read_predictions(path)) == {n: mark.join(BOTH[n]) for n in BOTH}


@pytest.mark.parametrize(("mark", "name"), [("; ", "semicolon"), ("\n", "newline")])
def test_a_mark_that_one_caption_may_hold_needs_the_option(file, mark, name):
    path = file({n: mark.join(BOTH[n]) for n in BOTH})
    with pytest.raises(InputError, match=rf"--caption-separator .* to {name}, or to none"):
        read_captions(path)
    assert read_captions(path, CaptionOptions(caption_separator=name)).captions == BOTH
    whole = {n: [mark.join(BOTH[n])] for n in BOTH}
    assert read_captions(path, CaptionOptions(caption_separator="none")).captions == whole
    assert read_captions(file(whole)).captions == whole


def test_a_mark_in_a_few_captions_splits_none(file):
    texts = TRUE | {"d.jpg": "A sign says left && another says right"}
    assert read_captions(file(texts)).captions == {name: [texts[name]] for name in texts}


@pytest.mark.parametrize("save", [csv, lines, lambda rows: {"images": [], "annotations": rows}])
def test_a_repeated_set_of_references_counts_once_but_equal_captions_stay(file, save):
    rows = [{"image_id": n, "references": BOTH[n][::step]} for n in BOTH for step in (1, -1)]
    assert read_captions(file(save(rows))).captions == BOTH
    rows = each(lambda n, t, s: {"image_id": n, "caption": t}) * 2
    assert read_captions(file(save(rows))).captions == {n: [TRUE[n]] * 2 for n in TRUE}


@pytest.mark.parametrize(
    "form",
    [
        "<think>Is it a dog?\nPerhaps.</think>\n\n{}",
        "Let me look.</think> <answer>{}</answer>",
        "{}<|im_end|>",
        "<|im_start|>user\nDescribe it.<|im_end|>\n<|im_start|>assistant\n{}<|im_end|>",
        "<|start_header_id|>assistant<|end_header_id|>\n\n{}<|eot_id|>",
        "<start_of_turn>user\nDescribe it.<end_of_turn>\n<start_of_turn>model\n{}<end_of_turn>",
        "<s>[INST] <image>\nDescribe it. [/INST] {}</s>",
        "USER: <image>\nDescribe it. ASSISTANT: {}",
        "system\nBe brief.\nuser\nDescribe it.\nassistant\n{}",
        "Question: what is this? Answer: {}",
    ],
)
def test_only_a_chats_answer_is_its_caption(file, caplog, form):
    assert dict(read_predictions(file({n: form.format(SAID[n]) for n in SAID}))) == SAID
    assert "removed chat markup" in caplog.text


def test_a_tag_counts_in_one_caption_but_a_speakers_name_does_not(file):
    said = SAID | {"d.jpg": "Assistant: a word on a door"}
    odd = {"a.jpg": f"<think>Hm.</think>{SAID['a.jpg']}", "b.jpg": "<think>Cut off before"}
    assert dict(read_predictions(file(said | odd))) == said | {"b.jpg": ""}


@pytest.mark.parametrize("save", [csv, lines])
@pytest.mark.parametrize(
    ("asked", "answered"),
    [("text", "response"), ("text", "completion"), ("prompt", "text"), ("question", "answer")],
)
def test_the_answer_is_scored_and_not_the_prompt(file, save, asked, answered):
    path = file(save(each(lambda n, t, s: {"image": n, asked: "Say what is here", answered: s})))
    assert dict(read_predictions(path)) == SAID


@pytest.mark.parametrize(
    ("role", "other"),
    [
        ("predictions", "answer"),
        ("predictions", "blip"),
        ("captions", "response"),
        ("captions", "generated_text"),
    ],
)
@pytest.mark.parametrize("nest", [str, lambda text: [{"content": text}]])
def test_text_beside_other_sentences_may_be_the_prompt(file, role, other, nest):
    path = file(each(lambda n, t, s: {"image": n, "text": "Say what is here", other: nest(t)}))
    with pytest.raises(InputError, match=f"any of: text, {other}; choose with --caption-column"):
        read_captions(path, role=role)


def test_a_prompt_alone_is_a_caption_but_no_prediction(file):
    path = file(csv(each(lambda n, t, s: {"image": n, "prompt": t})))
    assert read_captions(path).captions == CAPTIONS
    with pytest.raises(InputError, match="no column seems to hold the captions"):
        read_predictions(path)


@pytest.mark.parametrize("column", [None, "annotations[0].result[].value.text"])
def test_label_studios_export_finds_its_photos_and_its_predictions(file, tmp_path, column):
    photos = {"my dog (1).jpg": "0a1b2c3d-my_dog_1.jpg", "café.jpg": "12345678-caf%C3%A9.jpg"}
    names = [f"/data/upload/7/{name}" for name in photos.values()]
    names.append("/data/local-files/?d=red%20kite.jpg")
    tasks = [
        {"id": n, "file_upload": "x.jpg", "data": {"image": name}, "annotations": labelled(text)}
        for n, (name, text) in enumerate(zip(names, TRUE.values(), strict=True))
    ]
    files = [*photos, "red kite.jpg"]
    for name in files:
        Image.new("RGB", (4, 4)).save(file("", f"photos/{name}"))
    read = read_captions(file(tasks), CaptionOptions(caption_column=column))
    found = find_images(tmp_path / "photos", [*read.captions, "20240101-café.jpg"])
    assert [image.file for image in found] == [*files, None]
    said = {f"photos/{name}": text for name, text in zip(files, SAID.values(), strict=True)}
    assert attncap.score(file(tasks), said, True) == attncap.score(TRUE, SAID, True)
