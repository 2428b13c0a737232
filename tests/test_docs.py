"""The docs, and the results that they quote, stay true."""

import re
import shutil

import pytest
import update_docs
from findings import beside_published, findings
from running import planned, snakemake
from shared_data import ROOT

PAGES = update_docs.pages()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_quoted_tables_are_the_committed_ones(page):
    text = page.read_text("utf-8")
    assert update_docs.with_current_tables(text) == text, "run `make tables`"


def test_a_changed_figure_in_the_readme_would_be_noticed():
    text = (ROOT / "README.md").read_text("utf-8")
    changed = re.sub(r"(Replication \| )\d", r"\g<1>0", text)
    assert changed != text == update_docs.with_current_tables(changed)


def test_an_excerpt_has_the_rows_and_columns_asked_for_in_that_order():
    table = (
        "Title\n\n| V | A | B |\n| --- | ---: | ---: |\n| x | 1 | 2 |\n| y | 3 | 4 ±1 |\n\n- Note"
    )
    assert (
        update_docs.excerpt(table, "y,x", "B")
        == "| V | B |\n| --- | ---: |\n| y | 4 ±1 |\n| x | 2 |"
    )


def test_our_scores_stand_beside_the_published_row_of_the_same_model(tmp_path):
    (tmp_path / "comparison.csv").write_text("variant,Bleu_2,CIDEr\nupdown_sentinel,0.5,1.0049\n")
    table = beside_published(tmp_path, ["Bleu_2", "CIDEr"])
    assert "Adaptive attention | 50.0 (59.9) | 100.5 (112.0) |" in table
    assert "CIDEr optimisation | not run (-) | not run (120.1) |" in table


def test_each_study_has_its_own_column_of_verdicts(tmp_path):
    (tmp_path / "pairs.csv").write_text(
        "variant,against,CIDEr_verdict,CIDEr_difference,CIDEr_low,CIDEr_high,confounds,"
        "unused_mechanisms,borrowed_spread\nhard,soft,worse,-0.03,-0.05,-0.01,,,1\n"
    )
    table = findings("CIDEr", {"A": tmp_path / "absent", "B": tmp_path})
    assert "`hard` against `soft` | not run | **worse**: -3.0 (-5.0 to -1.0); one seed |" in table


def test_the_readme_lists_every_page():
    text = (ROOT / "README.md").read_text("utf-8").partition("## Manual")[2]
    assert {ROOT / path for path in re.findall(r"\((docs/\S+\.md)\)", text)} == set(PAGES[1:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        file, _, anchor = target.partition("#")
        path = page.parent / file if file else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


@pytest.mark.workflow
@pytest.mark.parametrize("study", ["coco50k", "flickr8k", "scenes_study"])
def test_committed_tables_follow_from_the_committed_scores(study, tmp_path):
    committed, copy = ROOT / "results" / study, tmp_path / "results" / study
    shutil.copytree(committed, copy, ignore=shutil.ignore_patterns("tables", "plots", "pictures"))
    snakemake(tmp_path, {"tables_only": True}, experiment=study)

    def contents(folder):
        return {path.name: path.read_text("utf-8") for path in folder.iterdir()}

    assert contents(copy / "tables") == contents(committed / "tables")
    plots = [{path.name for path in (folder / "plots").iterdir()} for folder in (copy, committed)]
    assert plots[0] == plots[1]


@pytest.mark.workflow
def test_committed_results_do_not_keep_a_clone_from_training(tmp_path):
    shutil.copytree(ROOT / "results" / "flickr8k", tmp_path / "results" / "flickr8k")
    jobs = planned(snakemake(tmp_path, {}, "-n", experiment="flickr8k"))
    for path in (tmp_path / "results" / "flickr8k" / "scores").iterdir():
        variant, seed = path.stem.split(".seed")
        assert ("score", f"variant={variant}, seed={seed}") in jobs
    assert ("train", "variant=soft, seed=1") in jobs


def test_the_manual_quotes_the_example_as_it_is():
    page = (ROOT / "docs" / "your-own-code.md").read_text("utf-8")
    quoted = re.findall(r"<!-- code: (\S+) -->", page)
    assert {ROOT / path for path in quoted} == set((ROOT / "examples" / "own_family").glob("*.*"))
