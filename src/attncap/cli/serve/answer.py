"""What the page is told about a photo."""

import base64
import io
from collections.abc import Mapping
from typing import Any

from PIL import Image

from attncap.inference.captioner import Caption, Captioner
from attncap.report.pictures import HEAT, SATURATION, heat_levels

CAPTIONS_SHOWN = 3
PREVIEW_SIDE = 1024


def answer(image: Image.Image, captioners: Mapping[str, Captioner]) -> dict[str, Any]:
    models = []
    for name, captioner in captioners.items():
        # A wider beam could put another caption first than `attncap caption` prints.
        decoding = captioner.decoding
        most = decoding.consensus or (1 if decoding.samples else decoding.beam)
        (captions,) = captioner.caption([image], n_best=min(CAPTIONS_SHOWN, most), attention="all")
        models.append({"name": name, "captions": list(map(_caption, captions))})
    return {"photo": _preview(image), "models": models, "heat": HEAT, "saturation": SATURATION}


def _caption(caption: Caption) -> dict[str, Any]:
    attention = caption.attention
    assert attention is not None
    return {
        "text": caption.text,
        "words": caption.words,
        "joined": attention.joined,
        "probabilities": caption.probabilities,
        "grid": attention.grid,
        "boxes": attention.boxes.astype(float).round(4).tolist(),
        "levels": heat_levels(attention).astype(float).round(3).tolist(),
        "extras": {name: values.tolist() for name, values in attention.extras.items()},
    }


def _preview(image: Image.Image) -> str:
    """The picture as the model saw it, reduced or enlarged, in a format that any browser shows."""
    scale, file = PREVIEW_SIDE / max(image.size), io.BytesIO()
    size = max(1, round(scale * image.width)), max(1, round(scale * image.height))
    image.resize(size, reducing_gap=2).save(file, "JPEG", quality=88)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
