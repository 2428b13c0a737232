import json
import random

import pytest
from shared_data import real_data

from attncap.metrics.java import find_java

WORDS = "a the dog dogs man woman runs running walks is on in next to of grass street big large"


@pytest.fixture
def java():
    return find_java() or pytest.skip("needs Java")


@pytest.fixture
def make_corpus():
    """Random references and captions from a few words, so that n-grams match and repeat."""

    def make(seed, images=30, shortest=0):
        rng = random.Random(seed)
        words = WORDS.split()[: rng.choice([3, 6, 19])]

        def sentence(options):
            return " ".join(rng.choices(options, k=rng.randint(shortest, 14)))

        references = [[sentence(words) for _ in range(rng.randint(1, 7))] for _ in range(images)]
        captions = [sentence([*words, "unseen", "new"]) for _ in range(images)]
        captions[0] = references[0][0]
        return references, captions

    return make


@pytest.fixture
def scorer_case():
    references = json.loads(real_data("scorer/references.json").read_bytes())
    predictions = json.loads(real_data("scorer/predictions.json").read_bytes())
    return (
        [references[str(row["image_id"])] for row in predictions],
        [row["caption"] for row in predictions],
    )


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    """Put a shell script first on PATH in Java's place."""

    def install(script):
        path = tmp_path / "bin" / "java"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        monkeypatch.setenv("PATH", str(path.parent), prepend=":")

    return install


@pytest.fixture
def no_java(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
