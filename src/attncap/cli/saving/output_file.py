"""One file of captions: CSV, JSON Lines or COCO results.

It is replaced whole at each save, so a run that is killed leaves a file that can be read.
"""

import csv
import io
import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from attncap.errors import InputError
from attncap.util.digests import file_digest
from attncap.util.files import write_text

Row = dict[str, Any]

_COLUMNS = ("image", "caption", "signature")
COLUMNS = {".csv": _COLUMNS, ".jsonl": _COLUMNS, ".json": ("image_id", *_COLUMNS)}
SHARE_OF_TIME_SAVING = 0.05

# Only COCO's own names: 7.jpg need not be the image whose id is 7.
_COCO_STEM = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})", re.ASCII)
_UNWRITABLE = re.compile("[\r\n\ud800-\udfff]")


class OutputFile:
    def __init__(self, path: Path, overwritten: Sequence[Path]) -> None:
        self._path, self._suffix = path, path.suffix.lower()
        if self._suffix not in COLUMNS:
            raise InputError(f"{path}: --output must end in one of {', '.join(COLUMNS)}")
        self._digest, dropped = file_digest(path), set(map(self._name, overwritten))
        self._rows = [row for row in self._read() if row["image"] not in dropped]
        self._saved, self._next_save = len(self._rows), 0.0
        self._names = {row["image"] for row in self._rows}
        self._name_by_id = {row.get("image_id"): row["image"] for row in self._rows}

    @contextmanager
    def adding(self, signature: str) -> Iterator[Self]:
        """A file holds one model's captions, decoded one way, or its score would be no model's."""
        if others := [row for row in self._rows if row["signature"] != signature]:
            raise InputError(
                f"{self._path}: the caption of {others[0]['image']} was made with "
                f"{others[0]['signature']}, and this run has {signature}. Name another file, or "
                "caption all its photos again with --overwrite"
            )
        self._signature = signature
        try:
            yield self
        finally:
            self._save()

    def lacks(self, photo: Path) -> bool:
        name = self._name(photo)
        if _UNWRITABLE.search(name):
            raise InputError(f"{name!r}: its name has a line break, or is not UTF-8; rename it")
        if self._suffix == ".json":
            first = self._name_by_id.setdefault(_image_id(name), name)
            if first != name:
                raise InputError(f"{photo}: it has the same COCO id as {first}")
        return name not in self._names

    def add(self, photo: Path, caption: str) -> None:
        name = self._name(photo)
        row = {"image": name, "caption": caption, "signature": self._signature}
        self._rows.append({"image_id": _image_id(name)} | row if self._suffix == ".json" else row)
        self._names.add(name)
        if (start := time.monotonic()) >= self._next_save:
            self._save()
            self._next_save = start + (time.monotonic() - start) / SHARE_OF_TIME_SAVING

    def _name(self, photo: Path) -> str:
        """Its path from the file, which is the same wherever the command is run."""
        name = Path(os.path.relpath(photo, self._path.parent)).as_posix()
        return name if re.match(r"[\w.]", name) else f"./{name}"  # =a.jpg would be a formula

    def _read(self) -> list[Row]:
        columns = COLUMNS[self._suffix]
        try:
            text = self._path.read_text("utf-8-sig") if self._path.exists() else ""
            rows = _parse(text, self._suffix) if text.strip() else []
            for number, row in enumerate(rows, 1):
                is_ours = isinstance(row, dict) and row.keys() == set(columns)
                if not is_ours or not all(isinstance(row[key], str | int) for key in columns):
                    raise ValueError(f"row {number} does not hold just {', '.join(columns)}")
        except (ValueError, csv.Error) as error:
            raise InputError(
                f"{self._path}: not as --output writes it ({error}), so it is left alone; name "
                "another file"
            ) from error
        return rows

    def _save(self) -> None:
        if len(self._rows) == self._saved:
            return
        if file_digest(self._path) != self._digest:
            raise InputError(f"{self._path}: another program changed it; run again to go on")
        write_text(self._path.resolve(), _format(self._rows, self._suffix))
        self._digest, self._saved = file_digest(self._path), len(self._rows)


def _image_id(name: str) -> int | str:
    return int(coco[1]) if (coco := _COCO_STEM.fullmatch(Path(name).stem)) else name


def _parse(text: str, suffix: str) -> list[Any]:
    if suffix == ".csv":
        reader = csv.DictReader(io.StringIO(text), strict=True)
        if reader.fieldnames != list(_COLUMNS):
            raise ValueError(f"its header is not {','.join(_COLUMNS)}")
        return list(reader)
    if suffix == ".jsonl":
        return [json.loads(line) for line in text.split("\n") if line.strip()]
    return rows if isinstance(rows := json.loads(text), list) else [rows]


def _format(rows: list[Row], suffix: str) -> str:
    if suffix != ".csv":
        lines = [json.dumps(row, ensure_ascii=False) for row in rows]
        return (
            "\n".join(lines) + "\n" if suffix == ".jsonl" else "[\n" + ",\n".join(lines) + "\n]\n"
        )
    table = io.StringIO()
    writer = csv.DictWriter(table, _COLUMNS, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writeheader()
    # After a tab, a spreadsheet sees no formula. The usual apostrophe would be scored as text.
    writer.writerows(r | {"caption": re.sub(r"^(?=[-=+@])", "\t", r["caption"])} for r in rows)
    return table.getvalue()
