"""How well CLIPScore and CIDEr agree with Flickr8k's expert ratings, by Hessel et al.'s protocol.

python benchmarks/ratings.py ExpertAnnotations.txt Flickr8k.token.txt IMAGES [--network NAME]
"""

import argparse
import json
from pathlib import Path

import numpy as np

from attncap.data.tokens import spaced_tokens
from attncap.metrics.cider import Cider, CiderSettings
from attncap.metrics.clipscore import ClipScore, ClipScoreSettings
from attncap.metrics.metric import References, System


def tau_c(scores: np.ndarray, ratings: np.ndarray) -> float:
    """Stuart's form of Kendall's tau, for scales with different numbers of levels."""
    lead = 0
    for level in np.unique(ratings):
        lower, at_level = np.sort(scores[ratings < level]), scores[ratings == level]
        concordant = np.searchsorted(lower, at_level, "left")
        discordant = len(lower) - np.searchsorted(lower, at_level, "right")
        lead += int((concordant - discordant).sum())
    levels = min(len(np.unique(scores)), len(np.unique(ratings)))
    return 2 * lead * levels / (len(scores) ** 2 * (levels - 1))


def rated(ratings: Path, captions: Path) -> list[tuple[str, str, list[str], int]]:
    """A photo, a caption, its references and one expert's mark. No caption is its own reference."""
    texts = dict(line.split("\t") for line in captions.read_text("utf-8").splitlines())
    rows = []
    for line in ratings.read_text("utf-8").splitlines():
        photo, caption, *marks = line.split("\t")
        references = [texts[f"{photo}#{number}"] for number in range(5)]
        if texts[caption] not in references:
            rows += [(photo, texts[caption], references, int(mark)) for mark in marks]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("ratings", "captions", "images"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--network", default=ClipScoreSettings().network)
    parser.add_argument("--cache", type=Path, default=Path("work"), help="keeps the embeddings")
    options = parser.parse_args()

    photos, captions, written, marks = zip(*rated(options.ratings, options.captions), strict=True)
    tokens = [[spaced_tokens(text) for text in texts] for texts in written]
    paths = [options.images / photo for photo in photos]
    references = References(written, tokens, images=paths, cache=options.cache)
    system = System(captions, [spaced_tokens(caption) for caption in captions])
    clip = ClipScore(ClipScoreSettings(network=options.network), references)
    c = clip.embed_captions(captions, shared=True)
    scores = {
        "CIDEr": Cider(CiderSettings(), references).per_image(system),
        "CLIPScore": clip.clip_s(c),
        "unclipped cosine": (c * clip.v).sum(1),
    }
    taus = {name: round(100 * tau_c(s, np.array(marks)), 2) for name, s in scores.items()}
    zero = round(100 * float(np.mean(scores["CLIPScore"] == 0)), 1)
    found = {"network": options.network, "ratings": len(marks), "tau_c": taus, "percent_zero": zero}
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
