"""The official scorer: pycocoevalcap's own classes and jars.

Its two Java wrappers are not used. They write into their install folder, wait for ever on a Java
that has died, and lose count of captions that hold a line break.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from pycocoevalcap.tokenizer import ptbtokenizer

from attncap.data.scripts import for_treebank, with_joiners
from attncap.metrics.java import run_jar

_JAR = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
_LINE_BREAK = re.compile("[\n\r\v\f\x85\u2028\u2029]")


def official_tokens(captions: Sequence[str]) -> list[str]:
    """Each caption as space-separated tokens."""
    arguments = ["edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    prepared = list(map(for_treebank, captions))
    lines = run_jar(_JAR, arguments, [_LINE_BREAK.sub(" ", text) for text in prepared])
    lines = [
        line if text == caption else with_joiners(line)
        for line, text, caption in zip(lines, prepared, captions, strict=True)
    ]
    dropped = set(ptbtokenizer.PUNCTUATIONS)
    return [" ".join(t for t in line.rstrip().split(" ") if t not in dropped) for line in lines]
