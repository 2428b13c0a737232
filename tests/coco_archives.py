"""Archives in COCO's real layout, and a loopback server that can misbehave on request."""

import hashlib
import io
import json
import os
import random
import re
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

from PIL import Image, ImageDraw

ARCHIVES = {
    "coco_train2014": "train2014.zip",
    "coco_val2014": "val2014.zip",
    "karpathy": "caption_datasets.zip",
}
SPLIT_CYCLE = ("train", "restval", "val", "train", "restval", "test")
COLOURS = ("red", "green", "blue", "yellow")
TEMPLATES = ("A {} {}.", "There is a {} {}", "One {} {} on grey.", "a {} {} alone", "The {} {}!")


def generated_photos(count=24, seed=0):
    """(COCO id, JPEG bytes, captions) of pictures of one shape, in various sizes."""
    rng = random.Random(seed)
    for number in range(count):
        colour, shape = rng.choice(COLOURS), rng.choice(("ellipse", "rectangle"))
        image = Image.new("RGB", (rng.randint(64, 96), rng.randint(64, 96)), "grey")
        left, top = rng.randint(0, 24), rng.randint(0, 24)
        getattr(ImageDraw.Draw(image), shape)((left, top, left + 36, top + 36), fill=colour)
        encoded = io.BytesIO()
        image.save(encoded, "JPEG")
        yield 9 + 17 * number, encoded.getvalue(), [t.format(colour, shape) for t in TEMPLATES]


def photos_from(images, captions):
    """The same, from a folder of photos and a caption file in COCO's format."""
    document = json.loads(Path(captions).read_bytes())
    for image in document["images"]:
        texts = [a["caption"] for a in document["annotations"] if a["image_id"] == image["id"]]
        yield image["id"], (Path(images) / image["file_name"]).read_bytes(), texts


def karpathy_splits(lists):
    """Each COCO id's real split, from a folder of coco_SPLIT.txt lists of file names."""
    return {
        int(name[-16:-4]): split
        for split in set(SPLIT_CYCLE)
        for name in (Path(lists) / f"coco_{split}.txt").read_text().split()
    }


def build_archives(folder, photos=None, splits=None):
    """Write COCO's three archives. Without `splits`, a third each train and are restval."""
    folder.mkdir(parents=True, exist_ok=True)
    records = []
    with (
        zipfile.ZipFile(folder / "train2014.zip", "w") as train,
        zipfile.ZipFile(folder / "val2014.zip", "w") as val,
    ):
        for number, (coco_id, jpeg, captions) in enumerate(photos or generated_photos()):
            split = splits[coco_id] if splits else SPLIT_CYCLE[number % len(SPLIT_CYCLE)]
            part, archive = ("train2014", train) if split == "train" else ("val2014", val)
            name = f"COCO_{part}_{coco_id:012d}.jpg"
            archive.writestr(f"{part}/{name}", jpeg)
            sentences = [
                {"tokens": re.findall(r"[a-z0-9]+", text.lower()), "raw": text, "imgid": number}
                for text in captions
            ]
            where = {"filepath": part, "filename": name, "imgid": number, "cocoid": coco_id}
            records.append({**where, "split": split, "sentences": sentences})
    with zipfile.ZipFile(folder / "caption_datasets.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("dataset_coco.json", json.dumps({"images": records, "dataset": "coco"}))


class FileServer(ThreadingHTTPServer):
    """Serves a folder. Each request takes the next of `faults`, and is recorded in `requests`.

    A fault is a status code, "drop" (half the reply, then silence), "ignore_range", "html",
    "no_length" (as "drop", but the reply does not say how long it is), or None for none.
    """

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = Path(folder)
        self.faults = []
        self.requests = []

    def url(self, name):
        return f"http://127.0.0.1:{self.server_port}/{name}"

    def source(self, name):
        """The settings that point a source at one of this server's files."""
        data = (self.folder / name).read_bytes()
        digest = hashlib.sha256(data).hexdigest()
        return {"url": self.url(name), "bytes": len(data), "sha256": digest}

    def coco_sources(self):
        return {source: self.source(name) for source, name in ARCHIVES.items()}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers.get("Range")))
        fault = self.server.faults.pop(0) if self.server.faults else None
        path = self.server.folder / Path(self.path).name
        if isinstance(fault, int) or not path.is_file():
            return self.send_error(fault or 404)
        data = b"<!DOCTYPE html><p>Please sign in" if fault == "html" else path.read_bytes()
        tag = f'"{hashlib.sha256(data).hexdigest()}"'
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        ranged = asked and fault != "ignore_range" and self.headers.get("If-Range", tag) == tag
        start = int(asked[1]) if ranged else 0
        if ranged and start >= len(data):
            return self.send_error(416)
        self.send_response(206 if ranged else 200)
        self.send_header("ETag", tag)
        if ranged:
            self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        if fault != "no_length":
            self.send_header("Content-Length", str(len(data) - start))
        self.end_headers()
        stop = (start + len(data)) // 2 if fault in ("drop", "no_length") else len(data)
        self.wfile.write(data[start:stop])

    def log_message(self, *_):
        pass


@contextmanager
def serve(folder):
    """A running `FileServer`, which this process and its children reach without any proxy."""
    direct = ",".join(filter(None, ("127.0.0.1", os.environ.get("no_proxy"))))
    with FileServer(folder) as server, mock.patch.dict(os.environ, no_proxy=direct):
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
