import io
import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from attncap.data.image_files import find_images
from attncap.data.images import as_shown, check_image, load_image
from attncap.data.photos import open_photo
from attncap.errors import InputError


def saved(tmp_path, image, name, **options):
    image.save(tmp_path / name, **options)
    return tmp_path / name


def noise(mode="RGB"):
    values = np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8)
    return Image.fromarray(values).convert(mode)


def palette():
    image = Image.new("P", (8, 8), 1)
    image.putpalette([0, 0, 0, 200, 30, 40])
    return image


@pytest.mark.parametrize(
    ("image", "name", "options", "colour"),
    [
        (Image.new("L", (8, 8), 100), "grey.jpg", {}, (100, 100, 100)),
        (Image.new("1", (8, 8), 1), "bits.png", {}, (255, 255, 255)),
        (Image.new("I;16", (8, 8), 257 * 100), "deep.png", {}, (100, 100, 100)),
        (Image.new("I;16", (8, 8), 200), "dark.png", {}, (1, 1, 1)),
        (Image.new("I;16B", (8, 8), 257 * 100), "deep.tif", {}, (100, 100, 100)),
        (Image.new("F", (8, 8), 0.4), "float.tif", {}, (102, 102, 102)),
        (palette(), "palette.gif", {}, (200, 30, 40)),
        (palette(), "clear.png", {"transparency": 1}, (255, 255, 255)),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "clear.png", {}, (255, 255, 255)),
        (Image.new("RGBA", (8, 8), (255, 0, 0, 128)), "half.png", {}, (255, 127, 127)),
        (Image.new("LA", (8, 8), (0, 128)), "half.png", {}, (127, 127, 127)),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "inks.jpg", {}, (255, 0, 0)),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "a.jpg", {"icc_profile": b"?"}, (255, 0, 0)),
        (Image.new("RGB", (8, 8), "blue"), "CAPITALS.JPG", {}, (0, 0, 255)),
        (Image.new("RGB", (8, 8), "blue"), "web.avif", {}, (0, 0, 255)),
        (Image.new("RGB", (8, 8), "blue"), "really_png.jpg", {"format": "PNG"}, (0, 0, 255)),
        (Image.new("RGB", (8, 8), "blue"), "a.jpg", {"exif": b"Exif\0\0junk"}, (0, 0, 255)),
    ],
)
def test_every_kind_of_image_is_what_a_viewer_shows(tmp_path, image, name, options, colour):
    loaded = load_image(saved(tmp_path, image, name, **options))
    assert loaded.mode == "RGB"
    assert loaded.getpixel((4, 4)) == pytest.approx(colour, abs=2)


@pytest.mark.parametrize("name", ["turned.jpg", "turned.png", "turned.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = saved(tmp_path, noise(), name, exif=exif)
    loaded = load_image(path)
    with Image.open(path) as stored:
        assert np.array_equal(loaded, ImageOps.exif_transpose(stored))
    assert loaded.size == ((64, 48) if orientation < 5 else (48, 64))
    assert np.array_equal(ImageOps.exif_transpose(loaded), loaded)


@pytest.mark.parametrize("read", [load_image, check_image, lambda p: check_image(p, quick=True)])
@pytest.mark.parametrize(
    ("name", "options"), [("a.jpg", {}), ("b.jpg", {"progressive": True}), ("c.png", {})]
)
def test_a_file_cut_anywhere_is_named(tmp_path, read, name, options):
    path = saved(tmp_path, noise(), name, **options)
    whole = path.read_bytes()
    read(path)
    for length in range(0, len(whole) - 40, 97):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=name):
            read(path)


def test_a_phones_heic_is_found_and_stands_upright(tmp_path):
    image, exif = Image.new("RGB", (128, 64), "blue"), Image.Exif()
    image.paste("red", (0, 0, 64, 64))
    exif[0x0112] = 6  # a quarter turn clockwise, which brings the left side to the top
    pillow_heif.from_bytes("RGB", image.size, image.tobytes()).save(
        path := tmp_path / "IMG_1.HEIC", exif=exif.tobytes()
    )
    (found,) = find_images(tmp_path, ["IMG_1"])
    assert (found.file, found.problem) == ("IMG_1.HEIC", None)
    loaded = load_image(path)
    assert loaded.size == (64, 128)
    assert loaded.getpixel((32, 16)) == pytest.approx((255, 0, 0), abs=4)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match="IMG_1"):
        check_image(path)


def test_only_a_heic_needs_its_extra(tmp_path, monkeypatch):
    pillow_heif.from_pillow(noise()).save(heic := tmp_path / "misnamed.jpg")
    assert open_photo(heic.read_bytes()).size == (64, 48)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert load_image(saved(tmp_path, noise(), "a.jpg")).size == (64, 48)
    with pytest.raises(InputError, match=r"misnamed\.jpg: .*pip install pillow-heif"):
        load_image(heic)


def grey_tiff(order, bits, min_is_white):
    """Two pixels, stored as a fifth of the range and as all of it. Pillow cannot write these."""
    top = 2**bits - 1
    if bits == 12:
        pixels = (top // 5 << 12 | top).to_bytes(3, "big")
    else:
        pixels = struct.pack(order + ("2B" if bits == 8 else "2H"), top // 5, top)
    tags = {256: 2, 257: 1, 258: bits, 259: 1, 262: int(not min_is_white), 273: 8, 279: len(pixels)}
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, tags[tag]) for tag in tags)
    header = struct.pack(f"{order}2sHI4s", b"II" if order == "<" else b"MM", 42, 12, pixels)
    return header + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("bits", [8, 12, 16])
@pytest.mark.parametrize(("min_is_white", "levels"), [(False, [51, 255]), (True, [204, 0])])
def test_a_grey_tiff_follows_its_depth_and_its_polarity(
    tmp_path, order, bits, min_is_white, levels
):
    (path := tmp_path / "scan.tif").write_bytes(grey_tiff(order, bits, min_is_white))
    with Image.open(path) as opened:
        for image in (load_image(path), as_shown(opened, "scan")):
            assert np.asarray(image)[0, :, 0].tolist() == levels


def test_data_after_the_end_of_a_jpeg_is_harmless(tmp_path):
    path = saved(tmp_path, noise(), "motion.jpg")
    expected = load_image(path)
    path.write_bytes(path.read_bytes() + b"a phone's video clip")
    check_image(path, quick=True)
    assert np.array_equal(load_image(path), expected)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_500, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    small = io.BytesIO()
    noise().save(small, "PNG")
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    data = small.getvalue()
    path = tmp_path / "vast.png"
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(InputError, match=r"vast\.png: larger than the limit of 150,000,000"):
        load_image(path)


def test_what_is_no_image_is_named(tmp_path):
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    (tmp_path / "empty.jpg").touch()
    for name, cause in {"page": "not an image", "empty": "an empty", "absent": "No such"}.items():
        with pytest.raises(InputError, match=rf"{name}\.jpg: {cause}"):
            load_image(tmp_path / f"{name}.jpg")
