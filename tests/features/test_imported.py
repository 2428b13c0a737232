import base64
import json

import numpy as np
import pytest
from feature_samples import example, write_dataset
from PIL import Image
from shared_data import real_data

from attncap.config.features import RegionSettings
from attncap.data.dataset import Dataset
from attncap.data.images import load_image
from attncap.errors import InputError
from attncap.features.sources.imported import read_tsv
from attncap.features.store import FeatureStore
from attncap.stages.features import extract

BOXES = np.array([[0, 0, 640, 480], [5, 6, 70, 80], [1, 2, 3, 4]], np.float32)
EXAMPLES = [example(n, f"val2014/COCO_val2014_{n:012}.jpg") for n in (42, 7)]


def values(seed):
    return np.random.default_rng(seed).random((3, 16), np.float32)


def row(name, seed=0, layout="anderson", size=(640, 480)):
    arrays = [base64.b64encode(array.tobytes()).decode() for array in (BOXES, values(seed))]
    middle = size if layout == "anderson" else (*size[::-1], "AA==", "AA==", "AA==", "AA==")
    return "\t".join(map(str, [name, *middle, 3, *arrays]))


def read(folder, rows, examples=EXAMPLES, ending="\n", **options):
    (folder / "a.tsv").write_text("".join(line + ending for line in rows), newline="")
    settings = RegionSettings(source="imported", files=[folder / "a.tsv"], **options)
    return dict(read_tsv(settings, examples))


@pytest.mark.parametrize("layout", ["anderson", "lxmert"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r\r\n\n"])
def test_both_layouts_give_the_same_size_boxes_and_mask(tmp_path, layout, ending):
    found = read(tmp_path, [row(n, n, layout) for n in (7, 99, 42)], ending=ending)
    assert list(found) == [7, 42]
    assert (found[42].size, found[42].count, found[42].values.shape) == ((640, 480), 3, (36, 16))
    np.testing.assert_array_equal(found[42].values[:3], values(42).astype(np.float16))
    np.testing.assert_array_equal(found[42].boxes[:3], BOXES)
    assert not found[42].values[3:].any()


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("42", EXAMPLES[0]),
        ("COCO_val2014_000000000042", EXAMPLES[0]),
        ("COCO_train2014_000000000042", example(42, "000000000042.jpg")),
        ("42", example("COCO_val2014_000000000042.jpg")),
        ("1000092795", example("1000092795.jpg")),
        ("dog.v2", example("pets/dog.v2.JPG")),
        ("dog.jpg", example(3, "dog.jpg")),
    ],
)
def test_ids_are_matched_by_coco_number_or_file_name(tmp_path, name, image):
    assert list(read(tmp_path, [row("420"), row(name)], [image])) == [image.id]


def test_a_name_that_means_two_images_needs_match_by(tmp_path):
    crossed, rows = [example(1, "2.jpg"), example(2, "1.jpg")], [row(1), row(2)]
    with pytest.raises(InputError, match=r"line 1: '1' could mean.*match_by"):
        read(tmp_path, rows, crossed)
    assert list(read(tmp_path, rows, crossed, match_by="id")) == [1, 2]
    assert list(read(tmp_path, rows, crossed, match_by="file")) == [2, 1]


@pytest.mark.parametrize("layout", ["anderson", "lxmert"])
def test_a_row_cut_anywhere_is_named(tmp_path, layout):
    whole = row(7, layout=layout)
    for end in range(1, len(whole)):
        with pytest.raises(InputError, match=r"a\.tsv, line 2"):
            read(tmp_path, [row(42, layout=layout), whole[:end]])


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([row(7), row(42), row("COCO_val2014_000000000007")], {}, "line 3.*already in.*line 1"),
        ([row(7), row(42, size=(480, 640))], {}, "line 2.*width comes first"),
        ([row(7)], {}, "no row for 1 of 2 images: val2014/COCO_val2014_000000000042"),
        ([row(7), row(42)], {"count": 2}, "line 1: 3 boxes, but `count` is 2"),
        (["image,caption"], {}, "line 1: 1 fields"),
    ],
)
def test_bad_files_are_refused_with_the_line(tmp_path, rows, options, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, rows, **options)


def test_only_the_first_shard_reads_the_files(tmp_path):
    files = [tmp_path / "train.tsv", tmp_path / "val.tsv"]
    settings = RegionSettings(source="imported", files=files)
    dataset, shards = write_dataset(tmp_path, EXAMPLES), [tmp_path / "0.h5", tmp_path / "1.h5"]
    extract(settings, dataset, shards[1], 1, 2)  # before the files exist
    files[0].write_text(row(7, 7))
    files[1].write_text(row(42, 42, "lxmert"))
    extract(settings, dataset, shards[0], 0, 2)
    stored, _ = FeatureStore(shards).read([42, 7])
    np.testing.assert_array_equal(stored[:, :3], np.float16([values(42), values(7)]))


def test_real_visual_genome_features_have_their_photos_sizes():
    folder = real_data("bottom-up")
    photos = {int(path.stem[-12:]): path for path in (folder / "images").iterdir()}
    settings = RegionSettings(source="imported", files=[folder / "train2014_obj36.tsv"])
    found = dict(read_tsv(settings, [example(n, path.name) for n, path in photos.items()]))
    assert len(found) == 10
    for number, features in found.items():
        assert features.size == load_image(photos[number]).size
        assert (features.count, features.values.shape) == (36, (36, 2048))


def imported(*files, dataset=None, **options):
    return dict(
        read_tsv(RegionSettings(source="imported", files=files, **options), EXAMPLES, dataset)
    )


@pytest.mark.parametrize("as_json", [True, False])
def test_oscars_rows_carry_their_boxes_as_shares(tmp_path, as_json):
    shares = BOXES / (640, 480, 640, 480)
    whole = np.hstack([values(0), shares, shares[:, 2:] - shares[:, :2]]).astype(np.float32)
    encoded = base64.b64encode(whole.tobytes()).decode()
    cells = json.dumps({"num_boxes": 3, "features": encoded}) if as_json else f"3\t{encoded}"
    found = read(tmp_path, [f"7\t{cells}", f"42\t{cells}"], ending="\r\n")[42]
    np.testing.assert_array_equal(found.values[:3], whole.astype(np.float16))
    np.testing.assert_allclose(found.box_shares[:3], shares, atol=1e-6)
    with pytest.raises(InputError, match=r"line 2: .*cut short"):
        read(tmp_path, [f"7\t{cells}", f"42\t{cells[:-9]}"])


@pytest.mark.parametrize("layout", ["bare", "whole", "two folders"])
def test_folders_of_arrays(tmp_path, caplog, layout):
    att, box = tmp_path / "att", tmp_path / "box"
    for folder in (att, box, tmp_path / "val2014"):
        folder.mkdir()
    for photo in EXAMPLES:
        extra = {"bbox": BOXES, "image_w": 640, "image_h": 480} if layout == "whole" else {}
        np.savez(att / f"{photo.id}.npz", feat=values(photo.id), **extra)
        np.save(box / f"{photo.id:012}.npy", BOXES)
        Image.new("RGB", (640, 480)).save(tmp_path / photo.file)
    (att / "99.npz").write_text("another image's")
    files = [att, box] if layout == "two folders" else [att]
    found = imported(*files, dataset=Dataset("custom", tmp_path, EXAMPLES))[7]
    np.testing.assert_array_equal(found.values[: found.count], values(7).astype(np.float16))
    shares = [[0, 0, 1, 1]] * 3 if layout == "bare" else BOXES / (640, 480, 640, 480)
    np.testing.assert_allclose(found.box_shares[:3], shares, atol=1e-6)
    assert ("no boxes" in caplog.text) == (layout == "bare")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": values(0), "b": values(0)}, "holds a, b"),
        ({"x": np.array([{}])}, "no NumPy array"),
        ({"x": values(0) * np.nan}, "not finite"),
        ({"x": values(0), "boxes": BOXES[:2]}, "8 coordinates for 3 boxes"),
        ({"x": np.ones((7, 7, 16))}, "49 boxes, but `count` is 36"),
    ],
)
def test_a_bad_array_is_named(tmp_path, arrays, message):
    np.savez(tmp_path / "7.npz", **arrays)
    with pytest.raises(InputError, match=rf"7\.npz: .*{message}"):
        imported(tmp_path)
