"""The ablation table and the table of further pairs: which differences are beyond the noise."""

from dataclasses import replace

from attncap.metrics.statistics import columns
from attncap.report.comparison import column_notes, scale_note, signature_notes
from attncap.report.layout import chosen_columns, chosen_scores, score_rows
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
SIGNS = {"none": "", "images": "†", "images and seeds": "‡"}


def verdicts(contrast: Contrast) -> tuple[str, str]:
    """For the CSV, in words: against the noise of images, then against that of images and seeds."""
    if contrast.noise == "none":
        return "too few images", "too few images"
    direction = "better" if contrast.differences[VERDICT_METRIC].value > 0 else "worse"
    exceeded = contrast.exceeds(VERDICT_METRIC)
    over_images = "within noise" if exceeded == "none" else direction
    if contrast.noise == "images":
        return over_images, "one seed each"
    return over_images, direction if exceeded == "images and seeds" else "within noise"


def _test_notes(contrasts: list[Contrast], study: Study) -> list[str]:
    tests, resamples, margins = len(contrasts), study.settings.resamples, study.settings.margins
    notes = [
        "Differences are on the scale of the scores. ‡ Beyond the noise of images and seeds. "
        "† Beyond that of images alone: these models differ, but training again might not agree.",
        f"Better and worse mean p < {ALPHA} in a paired bootstrap test over images and seeds, "
        f"after Holm's correction for the {counted(tests, 'comparison')} in that column. "
        f"Equivalent means shown, in the same way, to lie within {margins.cider_points:g} CIDEr "
        f"points or {margins.perplexity_percent:g}% of perplexity. Intervals are not corrected.",
    ]
    if any(contrast.noise == "images" for contrast in contrasts):
        notes.append(
            "No variant has a second seed, so the intervals count images alone and nothing is "
            "decided. Set seeds: [1, 2, 3]."
        )
    else:
        notes.append("The spread between seeds is pooled over all the variants.")
    if paired := [study.settings.shown(c.pair.variant) for c in contrasts if c.is_paired]:
        notes.append(
            f"Each run of {', '.join(paired)} is set against the run that it went on from."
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


def _difference_table(title: str, contrasts: list[Contrast], study: Study, against: bool) -> Table:
    def cells(contrast: Contrast, metric: str) -> list[Cell]:
        if not (found := contrast.differences.get(metric)):
            return [Cell(MISSING), Cell(MISSING), Cell("")] if metric in JUDGED else [Cell(MISSING)]
        scale = study.columns[metric].scale
        plain = points_cell(found.value, True, scale)
        signed = replace(plain, text=plain.text + SIGNS[contrast.exceeds(metric)])
        if metric not in JUDGED:
            return [signed]
        interval = interval_cell(found.low, found.high, True, scale)
        verdict, unused = contrast.verdicts[metric], unused_in(contrast, study)
        return [signed, interval, Cell(f"{verdict} ({unused})" if unused else verdict)]

    chosen, shown = dict.fromkeys([VERDICT_METRIC, *chosen_scores(study)]), study.settings.shown
    tested = [metric for metric in chosen if any(metric in c.differences for c in contrasts)]
    metrics = sorted(tested, key=lambda metric: metric not in JUDGED)
    header = ["Variant", "Against"] if against else ["Variant"]
    for metric in metrics:
        header.append(study.columns[metric].label)
        if metric in JUDGED:
            header += ["95% interval", "Verdict"]
    return Table(
        title,
        header,
        [
            [
                Cell(shown(contrast.pair.variant)),
                *([Cell(shown(contrast.pair.against))] if against else []),
                *(cell for metric in metrics for cell in cells(contrast, metric)),
            ]
            for contrast in contrasts
        ],
        _test_notes(contrasts, study),
    )


def _test_row(contrast: Contrast, study: Study) -> Row:
    row: Row = dict(zip(VERDICT_COLUMNS, verdicts(contrast), strict=True))
    row |= {f"{metric}_verdict": word for metric, word in contrast.verdicts.items()}
    for metric, found in contrast.differences.items():
        corrected = contrast.corrected[metric], contrast.corrected_images[metric]
        values = found.value, found.low, found.high, found.p_value, *corrected
        row |= {f"{metric}_{name}": value for name, value in zip(TEST_COLUMNS, values, strict=True)}
    return row | {"unused_mechanisms": unused_in(contrast, study)}


def _test_columns() -> list[str]:
    return [*VERDICT_COLUMNS, *(f"{m}_{name}" for m in columns() for name in TEST_COLUMNS)]


def ablation(study: Study, dataset_name: str, notes: list[str]) -> Result:
    baseline = study.settings.ablation.baseline
    tested = {c.pair.variant: _test_row(c, study) for c in study.ablation}
    variants = [study.variants[name] for name in (baseline, *tested)]
    shown = chosen_columns(study, [*study.columns, "parameters", "training_seconds"])
    timed = variants if "training_seconds" in shown else []
    devices = sorted({run.training.get("device", "") for v in timed for run in v.runs} - {""})
    scores = Table(
        f"Ablations of {study.settings.shown(baseline)} on {dataset_name}",
        ["Variant", *(column.label for column in shown.values())],
        score_rows(study, variants, shown, second=True),
        [
            scale_note(study, variants),
            "The best figure is bold and the second best underlined, whatever the noise.",
            *column_notes(study, variants),
            *([f"Training time is for one seed, on: {'; '.join(devices)}."] if devices else []),
            *signature_notes(variants, study.settings.shown),
            *notes,
        ],
    )
    title = f"Differences from {study.settings.shown(baseline)}"
    differences = _difference_table(title, study.ablation, study, against=False)
    rows: list[Row] = []
    for variant in variants:
        parameters = variant.score("parameters")
        rows.append(
            {
                "variant": variant.name,
                **{metric: variant.score(metric) for metric in study.columns},
                "seeds": len(variant.runs),
                "parameters": None if parameters is None else round(parameters),
                "training_seconds": variant.score("seconds"),
                **tested.get(variant.name, {}),
            }
        )
    header = ["variant", *columns(), "seeds", "parameters", "training_seconds", *_test_columns()]
    return Result("ablation", header, rows, [scores, differences])


def _pairs(name: str, title: str, contrasts: list[Contrast], study: Study) -> Result:
    table = _difference_table(title, contrasts, study, against=True)
    rows = [c.pair.model_dump() | _test_row(c, study) for c in contrasts]
    return Result(name, ["variant", "against", *_test_columns()], rows, [table])


def pairs(study: Study, dataset_name: str) -> Result:
    return _pairs("pairs", f"Differences between pairs on {dataset_name}", study.pairs, study)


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
        "images and seeds": "beyond the noise of images and seeds",
    }[contrast.exceeds(VERDICT_METRIC)]
    interval = interval_cell(found.low, found.high).text
    return f"{lead} (95% interval {interval}). That is {verdict}."


def leader(study: Study, dataset_name: str) -> Result:
    title = f"The leader against the runner-up on {dataset_name}"
    return _pairs("leader", title, study.leader, study)
