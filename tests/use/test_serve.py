"""`attncap serve`, started as a user starts it and driven in a real browser."""

import io
import json
import re
import signal
import socket
import struct
import subprocess
import sys
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from small_model import GRID_MODEL, REGION_MODEL, scene_photos

from attncap import Captioner
from attncap.cli import main
from attncap.cli.serve.server import Server
from attncap.models.file import ModelFile
from attncap.report.pictures import HEAT, overlay

DROP = """bytes => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], "<i>dropped.png"));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
OPACITY = """(canvas, [x, y]) =>
  canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 1, 1).data[3]"""


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    return scene_photos(tmp_path_factory.mktemp("scenes"))[0]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """One on a grid, whose name and words are markup, and one on regions."""
    file, path = ModelFile.load(GRID_MODEL), tmp_path_factory.mktemp("model") / "<b>.safetensors"
    words = [f"<b>{word}&amp;" for word in file.header.words]
    replace(file, header=file.header.model_copy(update={"words": words})).save(path)
    return [path, REGION_MODEL]


@pytest.fixture(scope="module")
def address(models):
    command = [sys.executable, "-m", "attncap", "serve", *models, "--port", "0", "--device", "cpu"]
    # Started in a shell's background, pytest ignores Ctrl-C, and its children would too.
    as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = {"stdout": subprocess.PIPE, "text": True, "preexec_fn": as_in_a_terminal}
    with subprocess.Popen(command, **options) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
            server.send_signal(signal.SIGINT)
            assert server.wait(30) == 0
        finally:
            server.kill()


@pytest.fixture
def page(browser, address):
    page, asked, errors = browser.new_page(), [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(address)
    yield page
    page.close()
    assert [url for url in asked if not url.startswith((address, "data:"))] == errors == []


def test_a_dropped_photo_gets_its_captions_and_each_word_its_attention(page, photo, models):
    page.evaluate(DROP, list(photo.read_bytes()))
    page.wait_for_selector(".word")
    assert page.locator("article h2").all_inner_texts() == ["<b>", "mine.seed1"]
    assert page.inner_text("#status") == "<i>dropped.png"
    assert page.locator("b, i").count() == 0
    for model, card in zip(models, page.locator("article").all(), strict=True):
        (captions,) = Captioner(model, device="cpu").caption([photo], n_best=3, attention="all")
        lines = card.locator(".caption")
        assert [line.strip() for line in lines.all_inner_texts()] == [c.text for c in captions]
        assert card.locator(".caption:first-of-type + h3").inner_text() == "Next best"
        for rank, step in [(0, 1), (2, 4)]:
            caption, attention = captions[rank], captions[rank].attention
            lines.nth(rank).locator(".word").nth(step).hover()
            reading = f"{caption.words[step]}: probability {caption.probabilities[step]:.0%}"
            assert page.inner_text("output").startswith(reading)
            # Of five regions, the first is the whole picture and lies under the others.
            weights, first = attention.weights[step], 0 if attention.grid else 1
            floor = 0 if attention.grid else weights[0]
            centres = (attention.boxes[first:, :2] + attention.boxes[first:, 2:]) / 2
            tints = [page.locator("canvas").evaluate(OPACITY, xy) for xy in centres.tolist()]
            levels = weights[first:].clip(floor) / max(weights.max(), 2 / len(weights))
            assert tints == pytest.approx((HEAT[-1][3] * levels).tolist(), abs=2)
    page.hover("h1")
    assert page.locator("canvas").evaluate(OPACITY, [0.5, 0.5]) == 0


def test_a_small_dark_photo_is_enlarged_and_tinted_as_in_the_report(page, photo, models, tmp_path):
    dark = Image.open(photo).convert("RGB").point(lambda value: value // 4).resize((64, 48))
    dark.save(tmp_path / "dark.png")
    page.set_input_files("input", tmp_path / "dark.png")
    ((best,),) = Captioner(models[0], device="cpu").caption([dark], attention=True)
    step = int(best.attention.weights.max(1).argmax())
    page.locator(".word").nth(step).hover()
    box = page.locator("img").bounding_box()
    assert box == pytest.approx(page.locator("canvas").bounding_box(), abs=1)
    assert box["width"] > 500
    assert box["width"] / box["height"] == pytest.approx(4 / 3, abs=0.01)

    shown = Image.open(io.BytesIO(page.locator(".stage").screenshot())).convert("RGB")
    plain = dark.resize(shown.size)
    ours, reports, untinted = (
        np.asarray(picture.resize(best.attention.grid[::-1], Image.Resampling.BOX), float)
        for picture in (shown, overlay(plain, best.attention, step), plain)
    )
    assert abs(ours - reports).max() < 8 < 20 < abs(ours - untinted).max()
    assert (ours[..., 0] - ours[..., 1]).argmax() == best.attention.weights[step].argmax()


def test_a_clicked_or_focused_word_stays_when_the_mouse_leaves(page, photo):
    def state():
        return page.inner_text("output"), page.evaluate(
            "document.querySelector('canvas').toDataURL()"
        )

    page.set_input_files("input", photo)
    words = page.locator(".word")
    words.first.wait_for()
    nothing = state()
    for choose, step in [(words.nth(1).click, 1), (partial(page.keyboard.press, "Tab"), 2)]:
        choose()
        chosen = state()
        words.nth(4).hover()
        assert nothing != state() != chosen
        page.hover("h1")
        assert state() == chosen != nothing
        assert page.locator(".shown").all_inner_texts() == [words.nth(step).inner_text()]
    page.keyboard.press("Escape")
    assert state() == nothing


def test_a_bad_file_leaves_the_last_photo_in_place(page, photo):
    page.set_input_files("input", photo)
    page.wait_for_selector(".word")
    before = page.get_attribute("img", "src"), page.inner_text("#models")
    page.evaluate(DROP, list(b"hello"))
    page.wait_for_selector("#error:has-text('not an image')")
    assert page.is_visible("img")
    assert page.is_hidden("#welcome")
    assert (page.get_attribute("img", "src"), page.inner_text("#models")) == before
    assert page.inner_text("#status") == photo.name


@pytest.mark.parametrize("sent", [50, None], ids=["during the upload", "before the answer"])
def test_a_closed_tab_prints_nothing(photo, sent, capsys):
    data = photo.read_bytes()
    head = f"POST /caption HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
    with Server("127.0.0.1", 0) as server:
        server.daemon_threads = False  # so that closing it waits for the request
        with socket.create_connection(server.server_address) as tab:
            tab.sendall(head.encode() + data[:sent])
            tab.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        server.handle_request()
    assert capsys.readouterr().err == ""


def test_a_bad_upload_gets_a_message_and_the_next_one_works(page, photo, tmp_path):
    page.set_viewport_size({"width": 390, "height": 700})
    for name, contents, cause in [
        ("notes.jpg", b"hello", "not an image"),
        ("empty.jpg", b"", "an empty file"),
        ("half.png", photo.read_bytes()[:150], "damaged or cut short"),
        ("huge.jpg", bytes(32_000_001), "larger than the limit of 32 MB"),
    ]:
        (tmp_path / name).write_bytes(contents)
        page.set_input_files("input", tmp_path / name)
        assert page.wait_for_selector(f"#error:has-text('{name}: {cause}')").is_visible()
    page.set_input_files("input", photo)
    page.locator(".word").first.focus()
    assert page.inner_text("#error") == ""
    assert "probability" in page.inner_text("output")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize(
    ("headers", "status", "message"),
    [
        ({"Content-Length": "32000001"}, 413, "limit of 32 MB"),
        ({"Content-Length": "-1"}, 411, "length"),
        ({"Origin": "http://another.test"}, 403, "use the page"),
        ({"Host": "another.test"}, 403, "use the page"),
    ],
)
def test_the_server_refuses_before_it_reads(address, headers, status, message):
    connection = HTTPConnection(urlsplit(address).netloc, timeout=30)
    connection.request("POST", "/caption", headers=headers)
    response = connection.getresponse()
    assert response.status == status
    assert message in json.load(response)["error"]


def test_a_port_in_use_is_one_message(address):
    done = CliRunner().invoke(main, ["serve", "--port", str(urlsplit(address).port)])
    assert done.exit_code == 1
    assert "Try another --port" in done.stderr
