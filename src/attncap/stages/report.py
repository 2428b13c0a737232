"""Tables, plots, pictures and the HTML report. `attncap.report.outputs` names their files."""

import logging
from pathlib import Path

from attncap.config.report import ReportSettings
from attncap.data.dataset import Dataset
from attncap.report import ablation, comparison
from attncap.report.claim_tables import claim_results
from attncap.report.claims import load_claims, measure
from attncap.report.control import control_warning
from attncap.report.gallery import choose_exhibits
from attncap.report.outputs import by_variant
from attncap.report.study import Study
from attncap.report.table import Result
from attncap.util.files import write_json, write_text


def _score_results(study: Study, dataset_name: str, notes: list[str] | None) -> list[Result]:
    notes = list(dict.fromkeys([*study.settings.notes, *(notes or [])]))
    return [
        comparison.comparison(study, dataset_name, notes),
        comparison.interval_table(study),
        *([ablation.ablation(study, dataset_name, notes)] if study.ablation else []),
        *([ablation.leader(study, dataset_name)] if study.leader else []),
        *([ablation.pairs(study, dataset_name)] if study.pairs else []),
    ]


def tables(
    scores: list[Path],
    output: Path,
    dataset_name: str,
    settings: ReportSettings,
    notes: list[str] | None = None,
) -> None:
    """Write the score tables into the folder `output`, from score files alone."""
    study = Study(scores, settings)
    for text in control_warning(study):
        logging.getLogger(__name__).warning(text)
    for result in _score_results(study, dataset_name, notes):
        result.write(output)
    write_text(output / "runs.csv", study.runs.to_csv(index=False, lineterminator="\n"))


def plots(scores: list[Path], output: Path, settings: ReportSettings) -> None:
    """Write the score plots into the folder `output`, from score files alone."""
    from attncap.report.plots import plot_scores

    plot_scores(Study(scores, settings), output)


def measure_claims(
    attention: list[Path],
    captions: list[Path],
    output: Path,
    settings: ReportSettings,
    truth: Path | None = None,
) -> None:
    """Measure the papers' claims into one JSON file. `truth` is the scenes generator's."""
    write_json(output, measure(attention, captions, truth, settings), indent=1)


def claims(measured: Path, tables: Path, plots: Path) -> None:
    """Write the claims' tables and plots into those folders, from the measured file alone."""
    stored = load_claims(measured)
    if results := claim_results(stored):
        from attncap.report.claim_plots import plot_claims

        for result in results:
            result.write(tables)
        plot_claims(stored, plots)


def pictures(
    dataset: Path,
    captions: list[Path],
    attention: list[Path],
    output: Path,
    settings: ReportSettings,
) -> None:
    """Write each variant's attention word by word, and the sheet of captions, into `output`."""
    from attncap.report.pictures import draw_sheet, draw_variant

    count = max(settings.pictures, settings.gallery)
    exhibits = choose_exhibits(Dataset.load(dataset), captions, attention, count)
    draw_sheet(exhibits[: settings.gallery], output / "captions.png")
    for outdated in (output / "attention").glob("*.png"):
        outdated.unlink()
    for variant in by_variant(attention):
        path = output / "attention" / f"{variant}.png"
        draw_variant(variant, exhibits[: settings.pictures], path)


def html(
    dataset: Path,
    scores: list[Path],
    captions: list[Path],
    attention: list[Path],
    plots: list[Path],
    output: Path,
    settings: ReportSettings,
    measured: Path | None = None,
    notes: list[str] | None = None,
) -> None:
    """Write the whole report as one HTML file that needs no network."""
    from attncap.report.page import render_page

    data, study = Dataset.load(dataset), Study(scores, settings)
    results = _score_results(study, data.name, notes)
    claimed = claim_results(load_claims(measured)) if measured else []
    exhibits = choose_exhibits(data, captions, attention, settings.gallery)
    write_text(output, render_page(data.name, study, results, claimed, plots, exhibits))
