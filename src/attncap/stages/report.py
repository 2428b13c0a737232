"""Tables, plots, pictures and the HTML report. `attncap.report.outputs` names their files."""

import logging
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from attncap.config.report import ReportSettings
from attncap.data.dataset import Dataset, Split
from attncap.report.ablation import ablation
from attncap.report.claim_tables import claim_results, renamed
from attncap.report.claims import load_claims, measure
from attncap.report.comparison import comparison, control_warning, interval_table
from attncap.report.differences import pair_result
from attncap.report.gallery import choose_exhibits, named_exhibits
from attncap.report.layout import titled
from attncap.report.mechanisms import mechanisms_csv
from attncap.report.outputs import by_variant
from attncap.report.study import Study
from attncap.report.sweeps import Outcome, sweep_note, sweep_table
from attncap.report.table import Result, compile_tables
from attncap.report.transfer import transfer
from attncap.util.files import write_json, write_text


def _score_results(
    study: Study,
    dataset_name: str,
    notes: list[str] | None,
    experiment: str,
    sweeps: list[Outcome],
    transfer_scores: list[Path] | None,
) -> list[Result]:
    by_set: dict[str, list[Path]] = {}
    for path in transfer_scores or []:
        by_set.setdefault(path.parent.parent.name, []).append(path)
    others = {name: Study(paths, study.settings) for name, paths in by_set.items()}
    name, shown = experiment or dataset_name, study.settings.shown
    tuned = [sweep_note(sweep, shown, study.split) for sweep in sweeps]
    notes = list(dict.fromkeys([*tuned, *study.settings.notes, *(notes or [])]))
    tested = [
        ("leader", f"The leader against the runner-up on {dataset_name}", study.leader),
        ("pairs", f"Differences between pairs on {dataset_name}", study.pairs),
    ]
    results = [
        comparison(study, dataset_name, notes),
        interval_table(study),
        *([ablation(study, dataset_name, notes)] if study.ablation else []),
        *(pair_result(key, title, found, study) for key, title, found in tested if found),
        *([transfer(dataset_name, study, others)] if others else []),
    ]
    return [
        *(titled(result, name, study.split) for result in results),
        *(titled(sweep_table(sweep, shown), name, "val") for sweep in sweeps),
    ]


def _outcomes(paths: list[Path] | None) -> list[Outcome]:
    return [Outcome.load(path) for path in paths or []]


def _remove_sweeps(folder: Path) -> None:
    """That of a sweep which the experiment no longer has would pass for current."""
    for path in folder.glob("sweep_*.*"):
        path.unlink()


def tables(
    scores: list[Path],
    output: Path,
    dataset_name: str,
    settings: ReportSettings,
    notes: list[str] | None = None,
    experiment: str = "",
    sweeps: list[Path] | None = None,
    outdated: list[Path] | None = None,
    transfer_scores: list[Path] | None = None,
) -> None:
    """Write the score tables into the folder `output`, from score files alone.

    `outdated` are tables and plots that this experiment no longer has. Each of
    `transfer_scores` lies in SET/scores.
    """
    study = Study(scores, settings)
    for path in outdated or []:
        path.unlink(missing_ok=True)
    for text in control_warning(study):
        logging.getLogger(__name__).warning(text)
    _remove_sweeps(output)
    outcomes = _outcomes(sweeps)
    for result in _score_results(study, dataset_name, notes, experiment, outcomes, transfer_scores):
        result.write(output)
    write_text(output / "runs.csv", study.runs.to_csv(index=False, lineterminator="\n"))
    write_text(output / "mechanisms.csv", mechanisms_csv(study))


def pdf(tables: list[Path], output: Path) -> None:
    """Compile these LaTeX tables into one file."""
    compile_tables(tables, output)


def _fill_in(plots: list[Path] | None) -> None:
    """A rule declares its plots before the figures tell whether each has anything to show."""
    from attncap.report.plot_style import nothing_to_show

    for path in plots or []:
        if path.suffix == ".png" and not path.exists():
            nothing_to_show(path)


def plots(
    scores: list[Path],
    output: Path,
    settings: ReportSettings,
    sweeps: list[Path] | None = None,
    files: list[Path] | None = None,
) -> None:
    """Write the score plots into the folder `output`, from score files alone."""
    from attncap.report.plots import plot_scores, plot_sweeps

    plot_scores(Study(scores, settings), output)
    _remove_sweeps(output)
    plot_sweeps(_outcomes(sweeps), settings.shown, output)
    _fill_in(files)


def measure_claims(
    attention: list[Path],
    captions: list[Path],
    output: Path,
    settings: ReportSettings,
    truth: Path | None = None,
) -> None:
    """Measure the papers' claims into one JSON file. `truth` is the scenes generator's."""
    write_json(output, measure(attention, captions, truth, settings), indent=1)


def claims(
    measured: Path,
    tables: Path,
    plots: Path,
    settings: ReportSettings | None = None,
    experiment: str = "",
    split: Split = "test",
    files: list[Path] | None = None,
) -> None:
    """Write the claims' tables and plots into those folders, from the measured file alone."""
    stored, shown = load_claims(measured), (settings or ReportSettings()).shown
    if results := claim_results(stored, shown):
        from attncap.report.claim_plots import plot_claims

        for result in results:
            titled(result, experiment, split).write(tables)
        plot_claims(renamed(stored, shown), plots)
    _fill_in(files)


def pictures(
    dataset: Path,
    captions: list[Path],
    attention: list[Path],
    output: Path,
    settings: ReportSettings,
    examples: bool = False,
) -> None:
    """Write each variant's attention, the sheet of captions and the `examples` into `output`."""
    from attncap.report.pictures import draw_sheet, draw_variant

    data, count = Dataset.load(dataset), max(settings.pictures, settings.gallery)
    for outdated in output.glob("examples.*"):
        outdated.unlink()
    if examples:
        from attncap.report.examples import draw_examples

        chosen = named_exhibits(data, captions, settings.examples)
        draw_examples(chosen, settings.shown, output / "examples.png")
    exhibits = choose_exhibits(data, captions, attention, count)
    named = [
        replace(exhibit, captions={settings.shown(v): text for v, text in exhibit.captions.items()})
        for exhibit in exhibits[: settings.gallery]
    ]
    draw_sheet(named, output / "captions.png")
    for outdated in (output / "attention").glob("*.png"):
        outdated.unlink()
    for variant in by_variant(attention):
        path = output / "attention" / f"{variant}.png"
        draw_variant(variant, exhibits[: settings.pictures], path, settings.shown(variant))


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
    experiment: str = "",
    sweeps: list[Path] | None = None,
    transfer_scores: list[Path] | None = None,
) -> None:
    """Write the whole report as one HTML file that needs no network."""
    from attncap.report.claim_plots import plot_claims
    from attncap.report.page import render_page
    from attncap.report.plots import plot_scores, plot_sweeps
    from attncap.report.ranking import rank_images

    data, study = Dataset.load(dataset), Study(scores, settings)
    experiment = experiment or data.name
    outcomes = _outcomes(sweeps)
    results = _score_results(study, data.name, notes, experiment, outcomes, transfer_scores)
    stored = load_claims(measured) if measured else {"sentinel": {}}
    claimed = [
        titled(result, experiment, study.split) for result in claim_results(stored, settings.shown)
    ]
    exhibits = choose_exhibits(data, captions, attention, settings.gallery)
    ranking = rank_images(data, study, captions)
    with TemporaryDirectory() as folder:
        plot_scores(study, Path(folder), narrow=True)
        plot_claims(renamed(stored, settings.shown), Path(folder), narrow=True)
        plot_sweeps(outcomes, settings.shown, Path(folder), narrow=True)
        narrow = sorted(Path(folder).iterdir())
        # Neither PDFs nor plots with nothing to show have a narrow copy.
        plots = [path for path in plots if Path(folder, path.name) in narrow]
        page = render_page(
            data.name, study, results, claimed, plots, exhibits, ranking, narrow, experiment
        )
    write_text(output, page)
