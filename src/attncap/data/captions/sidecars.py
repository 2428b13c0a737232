"""A folder of photos with a text file beside each."""

from collections import defaultdict
from pathlib import Path

from attncap.config.data import IMAGE_SUFFIXES, SIDECAR_SUFFIXES, CaptionOptions
from attncap.data.captions.columns import Role, split_named
from attncap.data.captions.records import read_pairs
from attncap.data.captions.rows import ReadError, Reading, identifier, option
from attncap.data.names import list_files, without_suffix
from attncap.util.text import decode_file, some


def read_sidecars(folder: Path, options: CaptionOptions, role: Role) -> tuple[Reading, str]:
    """dog.txt or dog.jpg.txt holds the captions of dog.jpg, one on each line."""
    files = sorted(list_files(folder, IMAGE_SUFFIXES + SIDECAR_SUFFIXES))
    texts = defaultdict(list)
    for file in files:
        if file.lower().endswith(SIDECAR_SUFFIXES):
            texts[identifier(file, file).rpartition(".")[0].casefold()].append(file)

    pairs, encodings, used, several = [], set(), set(), []
    for photo in (file for file in files if file.lower().endswith(IMAGE_SUFFIXES)):
        key, captions = identifier(photo, photo).casefold(), []
        for file in texts.get(key) or texts.get(without_suffix(key), []):
            text, encoding = decode_file(folder / file, options.encoding)
            lines = [line.strip() for line in text.split("\n") if line.strip()]
            lines = [" ".join(lines)] if options.separator == " " else lines
            captions += lines
            if len(lines) > 1:
                several.append(file)
            encodings.add(encoding)
            used.add(file)
        pairs.append((photo, photo, captions))
    if not used:
        raise ReadError(
            "no photo in this folder has a .txt file of its name beside it; if the captions are "
            "in one file, name that file"
        )
    reading = read_pairs("folder", pairs, options, role)
    if several:
        reading.notes.append(
            f"read each line as a caption of its own in {some(several)}; to join a file's lines, "
            f"set {option('separator')} to space"
        )
    stray = [f for key in texts for f in texts[key] if f not in used and not split_named(key)]
    if stray:
        reading.notes.append(f"left out text files that are beside no photo: {some(stray)}")
    return reading, ", ".join(sorted(encodings))
