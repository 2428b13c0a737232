"""The tables of the papers' claims, from the measured claims file alone."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from attncap.report.claims import OUTCOMES
from attncap.report.estimates import finding
from attncap.report.table import (
    Cell,
    Result,
    Row,
    Table,
    count_cell,
    fixed,
    interval_cell,
    points,
    points_cell,
)

NOISE = (
    "Intervals are 95%, over images and seeds, and are not corrected for the number of rows. With "
    "one seed they count images alone, which settles nothing about a design."
)


def _with_interval(estimate: dict[str, Any], signed: bool = False) -> list[Cell]:
    interval = interval_cell(estimate["low"], estimate["high"], signed)
    return [points_cell(estimate["value"], signed), interval]


def _csv(variants: dict[str, dict[str, Any]]) -> tuple[list[str], list[Row]]:
    """The CSV of one claim: an estimate becomes its value, `_low` and `_high`."""
    rows = []
    for variant, measured in variants.items():
        row: Row = {"variant": variant}
        for key, value in measured.items():
            if isinstance(value, dict):
                row[key] = value["value"]
                row[f"{key}_low"], row[f"{key}_high"] = value["low"], value["high"]
            elif not isinstance(value, list):
                row[key] = value
        rows.append(row)
    return list(rows[0]) if rows else ["variant"], rows


def _sentinel(variants: dict[str, Any]) -> Result:
    table = Table(
        "Does it look less for non-visual words? The sentinel's mean weight (%)",
        ["Variant", "Function words", "Other words", "Difference", "95% interval", "Claim"],
        [
            [
                Cell(variant),
                points_cell(measured["function_words"]),
                points_cell(measured["other_words"]),
                *_with_interval(measured["difference"], signed=True),
                Cell(finding(measured["difference"])),
            ]
            for variant, measured in variants.items()
        ],
        ["Function words (a, of, is and so on) come from a model-labelled English list.", NOISE],
    )
    return Result("sentinel", *_csv(variants), [table])


def _sentinel_words(variants: dict[str, Any]) -> Result:
    rankings = [
        [Cell(f"{e['word']} ({fixed(100 * e['weight'], 1)})") for e in measured["words"]]
        for measured in variants.values()
    ]
    table = Table(
        "Frequent words, ranked by the sentinel's mean weight (%)",
        ["Rank", *variants],
        [
            [count_cell(rank), *cells]
            for rank, cells in enumerate(zip_longest(*rankings, fillvalue=Cell("")), 1)
        ],
        ["The more weight goes to the sentinel, the less goes to the image."],
    )
    rows: list[Row] = [
        {
            "variant": variant,
            "rank": rank,
            **{key: entry[key] for key in ("word", "count", "weight")},
        }
        for variant, measured in variants.items()
        for rank, entry in enumerate(measured["words"], 1)
    ]
    columns = ["variant", "rank", "word", "count", "weight"]
    return Result("sentinel_words", columns, rows, [table])


def _grounding(variants: dict[str, Any]) -> Result:
    def verdict(measured: dict[str, Any]) -> str:
        specific = "holds" in finding(measured["over_other_shape"])
        overall = finding(measured["over_uniform"])
        return overall if specific else overall.replace("holds", "any shape")

    table = Table(
        "Does it look at what it names? Share of attention inside the named shape (%)",
        [
            *("Variant", "Names", "Named shape", "95% interval"),
            *("Uniform", "Another shape", "Ceiling", "Claim"),
        ],
        [
            [
                Cell(variant),
                count_cell(measured["names"]),
                *_with_interval(measured["named"]),
                *(points_cell(measured[key]) for key in ("uniform", "other_shape", "ceiling")),
                Cell(verdict(measured)),
            ]
            for variant, measured in variants.items()
        ],
        [
            "A slot's weight is spread evenly over its cell or box, so even all weight on the "
            "best slot reaches only the ceiling. Shapes that are not in the picture are left out.",
            "The claim holds if the named shape gets more than under uniform attention and more "
            "than another shape of the picture, both beyond the noise. “Any shape” is the first "
            "without the second.",
            NOISE,
        ],
    )
    return Result("grounding", *_csv(variants), [table])


def _relations(relations: dict[str, Any]) -> Result:
    notes = [
        "The share counts relations between two shapes that are in the picture. Chance is that of "
        "a relation picked at random for the same shapes. “No relation” counts captions.",
        "Counts are over all seeds. A share's 95% interval is Wilson's, over images alone; "
        "that of a difference is over images and seeds.",
    ]
    if layout := relations["layout"]:
        change = layout["difference"]
        size = ""
        if change["low"] is not None:
            interval = interval_cell(change["low"], change["high"], signed=True).text
            size = f"{points(change['value'], signed=True)} points ({interval}): "
        claim = f"{layout['variant']} describes layout better than {layout['against']}"
        notes.insert(0, f"The claim “{claim}”: {size}{finding(change)}.")
    table = Table(
        "Are the stated relations true?",
        [
            *("Variant", "True", "False", "Wrong shape", "No relation"),
            *("Share true (%)", "95% interval", "Chance"),
        ],
        [
            [
                Cell(variant),
                *(count_cell(measured[outcome]) for outcome in OUTCOMES),
                *_with_interval(measured["share"]),
                points_cell(measured["chance"]),
            ]
            for variant, measured in relations["variants"].items()
        ],
        notes,
    )
    return Result("relations", *_csv(relations["variants"]), [table])


def renamed(claims: dict[str, Any], shown: Callable[[str], str]) -> dict[str, Any]:
    """The claims, with the variants under the names that people read."""
    claims = deepcopy(claims)
    relations = claims.get("relations", {})
    for holder, key in (claims, "sentinel"), (claims, "grounding"), (relations, "variants"):
        if key in holder:
            holder[key] = {shown(variant): measured for variant, measured in holder[key].items()}
    if layout := relations.get("layout"):
        layout |= {side: shown(layout[side]) for side in ("variant", "against")}
    return claims


def claim_results(claims: dict[str, Any], shown: Callable[[str], str] = str) -> list[Result]:
    both = zip(_results(claims), _results(renamed(claims, shown)), strict=True)
    return [replace(for_programs, tables=for_people.tables) for for_programs, for_people in both]


def _results(claims: dict[str, Any]) -> list[Result]:
    results = []
    if claims["sentinel"]:
        results += [_sentinel(claims["sentinel"]), _sentinel_words(claims["sentinel"])]
    if "grounding" in claims:
        results += [_grounding(claims["grounding"]), _relations(claims["relations"])]
    return results
