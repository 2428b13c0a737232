"""Tables of differences between variants: which are beyond the noise, and what else differs."""

from attncap.metrics.statistics import columns
from attncap.report.layout import chosen_scores
from attncap.report.mechanisms import unused_in
from attncap.report.study import ALPHA, JUDGED, VERDICT_METRIC, Contrast, Study
from attncap.report.table import (
    MISSING,
    Cell,
    Result,
    Row,
    Table,
    counted,
    interval_cell,
    points_cell,
)

TEST_COLUMNS = ("difference", "low", "high", "p", "p_holm", "p_holm_images")
VERDICT_COLUMNS = ("verdict_images", "verdict_images_and_seeds")
BORROWED = "borrowed spread"


def confounds(contrast: Contrast, study: Study) -> list[str]:
    """What else than their designs may set the two apart."""
    sides = [study.variants[name] for name in (contrast.pair.variant, contrast.pair.against)]
    unit = "epoch" if sides[0].epochs == "1" else "epochs"
    facts: dict[str, list[object]] = {
        "{} against {}": [variant.recorded("precision") for variant in sides],
        f"{{}} {unit} against {{}}": [variant.epochs for variant in sides],
        "another backbone": [variant.regime.backbones for variant in sides],
    }
    return [text.format(a, b) for text, (a, b) in facts.items() if a and b and a != b]


def caveats(contrast: Contrast, study: Study) -> str:
    borrowed = BORROWED if contrast.differences[VERDICT_METRIC].borrowed_spread else ""
    return "; ".join(
        filter(None, [*confounds(contrast, study), unused_in(contrast, study), borrowed])
    )


def judged(contrasts: list[Contrast], study: Study) -> list[str]:
    """The metrics whose verdicts are shown."""
    wanted = [key for key in JUDGED if key == VERDICT_METRIC or key in chosen_scores(study)]
    return [key for key in wanted if any(key in contrast.differences for contrast in contrasts)]


def _notes(contrasts: list[Contrast], study: Study) -> list[str]:
    tests, resamples, margins = len(contrasts), study.settings.resamples, study.settings.margins
    found = [contrast.differences[VERDICT_METRIC] for contrast in contrasts]
    notes = [
        f"Better and worse mean p < {ALPHA} in a paired bootstrap test over images and seeds, "
        f"after Holm's correction for the {counted(tests, 'comparison')} in that column.",
        f"Negligible is a real difference that is estimated at under {margins.cider_points:g} "
        f"CIDEr points or {margins.perplexity_percent:g}% of perplexity. Equivalent is shown to "
        "lie within those margins. Intervals are not corrected. The CSV has the other scores.",
    ]
    if any(each.noise == "images" for each in found):
        notes.append(
            "No variant has a second seed, so the intervals count images alone and nothing is "
            "decided. Set seeds: [1, 2, 3]."
        )
    else:
        paired = "Variants with the same seeds are paired by seed. "
        notes.append(
            f"{paired if any(each.is_paired for each in found) else ''}The spread between seeds "
            "is pooled over the variants."
        )
    if any(each.borrowed_spread for each in found):
        notes.append(
            f"{BORROWED.capitalize()}: one side has a single seed, and is taken to vary as the "
            "other variants do."
        )
    if any(unused_in(contrast, study) for contrast in contrasts):
        notes.append(
            "Where a mechanism is unused, the model has switched it off, so the verdict does not "
            "say whether using it would help. mechanisms.csv has its size."
        )
    if tests / (resamples + 1) >= ALPHA:
        notes.append(
            f"{resamples:,} resamples are too few for any to pass. Raise report.resamples."
        )
    return notes


def difference_table(title: str, contrasts: list[Contrast], study: Study, against: bool) -> Table:
    def cells(contrast: Contrast, metric: str) -> list[Cell]:
        if not (found := contrast.differences.get(metric)):
            return [Cell(MISSING), Cell(MISSING), Cell("")]
        scale = study.columns[metric].scale
        interval = interval_cell(found.low, found.high, True, scale)
        return [points_cell(found.value, True, scale), interval, Cell(contrast.verdicts[metric])]

    shown = study.settings.shown
    header, rows = ["Variant"], [[Cell(shown(c.pair.variant))] for c in contrasts]

    def add(headings: list[str], parts: list[list[Cell]]) -> None:
        header.extend(headings)
        for row, part in zip(rows, parts, strict=True):
            row.extend(part)

    if against:
        add(["Against"], [[Cell(shown(c.pair.against))] for c in contrasts])
    for metric in judged(contrasts, study):
        headings = [study.columns[metric].label, "95% interval", "Verdict"]
        add(headings, [cells(contrast, metric) for contrast in contrasts])
    if any(texts := [caveats(contrast, study) for contrast in contrasts]):
        add(["Caveats"], [[Cell(text)] for text in texts])
    return Table(title, header, rows, _notes(contrasts, study))


def _noise_verdicts(contrast: Contrast) -> tuple[str, str]:
    """Whatever the margin: against the noise of images, then against that of images and seeds."""
    if contrast.noise == "none":
        return "too few images", "too few images"
    direction = "better" if contrast.differences[VERDICT_METRIC].value > 0 else "worse"
    exceeded = contrast.exceeds(VERDICT_METRIC)
    over_images = "within noise" if exceeded == "none" else direction
    if contrast.noise == "images":
        return over_images, "one seed each"
    return over_images, direction if exceeded == "images and seeds" else "within noise"


def difference_fields(contrast: Contrast, study: Study) -> Row:
    row: Row = dict(zip(VERDICT_COLUMNS, _noise_verdicts(contrast), strict=True))
    row |= {f"{metric}_verdict": word for metric, word in contrast.verdicts.items()}
    for metric, found in contrast.differences.items():
        corrected = contrast.corrected[metric], contrast.corrected_images[metric]
        values = found.value, found.low, found.high, found.p_value, *corrected
        row |= {f"{metric}_{name}": value for name, value in zip(TEST_COLUMNS, values, strict=True)}
    return row | {
        "unused_mechanisms": unused_in(contrast, study),
        "confounds": "; ".join(confounds(contrast, study)),
        "paired_by_seed": int(contrast.differences[VERDICT_METRIC].is_paired),
        "borrowed_spread": int(contrast.differences[VERDICT_METRIC].borrowed_spread),
    }


def difference_columns() -> list[str]:
    return [*VERDICT_COLUMNS, *(f"{m}_{name}" for m in columns() for name in TEST_COLUMNS)]


def pair_result(name: str, title: str, contrasts: list[Contrast], study: Study) -> Result:
    table = difference_table(title, contrasts, study, against=True)
    rows = [c.pair.model_dump() | difference_fields(c, study) for c in contrasts]
    return Result(name, ["variant", "against", *difference_columns()], rows, [table])


def lead_in_words(study: Study) -> str:
    """Whether the best CIDEr is ahead of the next by more than the noise."""
    if not study.leader:
        return ""
    (contrast,) = study.leader
    first, second = map(study.settings.shown, (contrast.pair.variant, contrast.pair.against))
    found = contrast.differences[VERDICT_METRIC]
    lead = f"{first} leads {second} by {points_cell(found.value).text} CIDEr points"
    if contrast.noise == "none":
        return f"{lead}. One image cannot say whether that is beyond the noise."
    verdict = {
        "none": "within the noise",
        "images": "beyond the noise of images, but "
        + (
            "one seed each cannot show that it would hold on training again"
            if contrast.noise == "images"
            else "not beyond that of seeds"
        ),
        "images and seeds": "beyond the noise of images and seeds"
        + (", but negligible" if found.is_within_margin else ""),
    }[contrast.exceeds(VERDICT_METRIC)]
    interval, noted = interval_cell(found.low, found.high).text, caveats(contrast, study)
    caveat = f" Caveats: {noted}." if noted else ""
    return f"{lead} (95% interval {interval}). That is {verdict}.{caveat}"
