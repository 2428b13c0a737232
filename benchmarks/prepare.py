"""Time and peak memory of preparing a Karpathy file of COCO's full size.

    python benchmarks/prepare.py LISTS [--photos FOLDER]

LISTS holds coco_train.txt, coco_restval.txt, coco_val.txt and coco_test.txt, with one file name
on a line (as in kelvinxu/arctic-captions). The captions are made up, five of 8 to 13 words for each
image. The images are hard links to a few JPEGs, laid out as the downloads are: every one is found
and checked, but from the page cache, so a real disk adds its own time.
"""

import argparse
import json
import os
import random
import shutil
import string
import sys
import tempfile
import time
from collections import Counter
from multiprocessing import Process
from pathlib import Path

from PIL import Image

from attncap.data.dataset import Dataset


def stand_ins(folder: Path, photos: Path | None) -> list[Path]:
    if photos is not None:
        return [Path(shutil.copy(photo, folder)) for photo in sorted(photos.glob("*.jpg"))]
    paths = [folder / f"{number}.jpg" for number in range(16)]
    for path in paths:
        Image.effect_noise((640, 480), 20).convert("RGB").save(path, quality=90)
    return paths


def build(folder: Path, lists: Path, photos: Path | None) -> None:
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 7))) for _ in range(9487)]
    originals = stand_ins(folder, photos)
    images: list[dict[str, object]] = []
    for split in ("train", "restval", "val", "test"):
        for name in (lists / f"coco_{split}.txt").read_text().split():
            number, part = len(images), name.split("_")[1]
            link = folder / "downloads" / f"coco_{part}" / part / name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.hardlink_to(originals[number % len(originals)])
            ids = list(range(5 * number, 5 * number + 5))
            sentences = []
            for sentid in ids:
                tokens = rng.choices(words, k=rng.randint(8, 13))
                raw = " ".join(tokens).capitalize() + "."
                sentences.append({"tokens": tokens, "raw": raw, "imgid": number, "sentid": sentid})
            place = {"filepath": part, "filename": name, "cocoid": int(name[-16:-4])}
            images.append(
                {**place, "imgid": number, "sentids": ids, "split": split, "sentences": sentences}
            )
    (folder / "dataset_coco.json").write_text(json.dumps({"images": images, "dataset": "coco"}))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("lists", type=Path)
    parser.add_argument("--photos", type=Path, help="JPEGs to link to, in place of generated ones")
    parser.add_argument("--image-check", choices=("auto", "decode", "quick"), default="auto")
    parser.add_argument("--threads", default="1")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        # Built elsewhere, since a child's peak memory starts from that of its parent.
        builder = Process(target=build, args=(folder, options.lists, options.photos))
        builder.start()
        builder.join()
        if builder.exitcode:
            sys.exit(1)
        captions, output = folder / "dataset_coco.json", folder / "dataset.json"
        settings = json.dumps({"name": "coco", "image_check": options.image_check})
        command = [sys.executable, "-m", "attncap.stages", "data.prepare", "--settings", settings]
        command += [f"--captions={captions}", f"--images={folder / 'downloads'}"]
        command += [f"--output={output}", f"--threads={options.threads}"]
        start = time.perf_counter()
        _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(1)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        results = {
            "caption_file_mb": round(captions.stat().st_size / 1e6),
            "splits": Counter(example.split for example in Dataset.load(output).examples),
            "seconds": round(seconds, 1),
            "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
            "peak_gb": round(peak / 1e9, 2),
        }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
