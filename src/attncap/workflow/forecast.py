"""How long jobs will take, going by those that an experiment has finished."""

import csv
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from statistics import mean, median
from typing import Any

from attncap.config.training import Recipe
from attncap.models.file import read_record
from attncap.util.text import duration


class Forecast:
    def __init__(self, work: Path) -> None:
        self.work = work

    @cached_property
    def _finished(self) -> dict[str, dict[str, Any]]:
        records = {p.stem: read_record(p) or {} for p in self.work.glob("training/*.safetensors")}
        return {
            run: record
            for run, record in records.items()
            if record.get("recipe") and record["epochs"]
        }

    def training(self, recipe: Recipe) -> float | None:
        """From the runs that are most alike.

        An epoch of another objective says nothing. Nor does another family's, if either of the two
        runs a pretrained network.
        """
        wanted, found = recipe.model_dump(mode="json"), dict[tuple[bool, bool], list[float]]()
        for record in self._finished.values():
            model, training = record["recipe"]["model"], record["recipe"]["training"]
            is_family = model["family"] == recipe.model.family
            is_pretrained = recipe.model.networks or "frozen_parameters" in record
            if training["objective"] != recipe.training.objective or (
                is_pretrained and not is_family
            ):
                continue
            epochs, keys = recipe.training.epochs, ["epochs", "min_steps", "stop_after"]
            # Only a finished run knows what `min_steps` adds, or what `stop_after` saves.
            if all(training.get(key) == wanted["training"][key] for key in keys):
                epochs = len(record["epochs"])
            likeness = is_family, model == wanted["model"]
            each = mean(epoch["seconds"] for epoch in record["epochs"])
            found.setdefault(likeness, []).append(epochs * each)
        return median(found[max(found)]) if found else None

    def was_trained(self, run: str, recipe: Recipe) -> bool:
        earlier = self._finished.get(run, {}).get("recipe", {})
        return all(
            earlier.get(key) == value for key, value in recipe.model_dump(mode="json").items()
        )

    def job(self, rule: str) -> float | None:
        files = (p.read_text().splitlines() for p in self.work.glob(f"benchmarks/{rule}/**/*.tsv"))
        rows = (row for file in files for row in csv.DictReader(file, delimiter="\t"))
        return median(seconds) if (seconds := [float(row["s"]) for row in rows]) else None

    def in_words(self, trainings: Mapping[str, Recipe], rules: Counter[str]) -> str:
        """For these runs and this many jobs of each rule. Empty with nothing to go by."""
        again = {run for run, recipe in trainings.items() if self.was_trained(run, recipe)}
        groups = {
            "training": [self.training(r) for run, r in trainings.items() if run not in again],
            "decoding": [self.job("decode")] * rules["decode"],
            "scoring": [self.job("score")] * rules["score"],
        }
        known = {name: [s for s in times if s is not None] for name, times in groups.items()}
        if not any(known.values()):
            return ""
        parts = (f"{duration(sum(s))} for {name} ({len(s)})" for name, s in known.items() if s)
        total = duration(sum(map(sum, known.values())))
        lines = [f"Estimated from finished runs: {total}, one job at a time: {', '.join(parts)}."]
        if again:
            seconds = duration(sum(self.training(trainings[run]) or 0 for run in again))
            lines.append(
                f"Trained before with the same settings: {len(again)}. Add {seconds} if their "
                "data, features or code have changed."
            )
        unknown = [f"{name} ({s.count(None)})" for name, s in groups.items() if None in s]
        if rules["extract"]:
            unknown.append(f"extraction ({rules['extract']})")
        if rules["caption_zero_shot"]:
            unknown.append(f"pretrained captioners ({rules['caption_zero_shot']})")
        if rules["sweep"]:
            unknown.append("the jobs that wait for a sweep's winner")
        if unknown:
            lines.append(f"Not counted: {', '.join(unknown)}.")
        return "\n".join(lines)
