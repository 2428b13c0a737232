"""The plan and its jobs, with no Snakemake."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from attncap.config.checking import merge
from attncap.errors import ConfigError
from attncap.workflow import jobs as jobs_module
from attncap.workflow.job import changes, recording
from attncap.workflow.jobs import Jobs
from attncap.workflow.layout import Run
from attncap.workflow.plan import Plan

SETTINGS = {
    "run": ["soft", "updown_scst", "pair"],
    "variants": {"pair": {"ensemble": ["soft", "updown"]}},
    "scorer": "fast",
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def all_jobs(*overlays):
    """Each job's file, whose name says what shapes its result."""
    jobs = Jobs(plan := Plan(merge(SETTINGS, *overlays)))
    found = [jobs.prepare(), jobs.tables(), jobs.plots()]
    found += [jobs.extract(SimpleNamespace(features=n, shard=0)) for n in ("grid", "regions")]
    found += [jobs.train(Run(variant, 1)) for variant in ("soft", "updown", "updown_scst")]
    found += [make(run) for run in plan.runs for make in (jobs.package, jobs.decode, jobs.score)]
    return {" ".join([job.rule, *job.wildcards.values()][:2]): job for job in found}


@pytest.mark.parametrize(
    ("overlay", "changed"),
    [
        ({"variants": {"soft": {"training": {"epochs": 3}}}}, {"train soft"}),
        (
            {"variants": {"updown": {"model": {"dropout": 0.4}}}},
            {"train updown", "train updown_scst"},
        ),
        ({"variants": {"pair": {"decoding": {"beam": 5}}}}, {"package pair"}),
        ({"variants": {"pair": {"ensemble": ["updown", "soft"]}}}, {"package pair", "decode pair"}),
        ({"run": ["pair", "soft", "updown_scst"]}, {"tables", "plots"}),
        ({"features": {"regions": {"count": 5}}}, {"pool regions"}),
        ({"report": {"resamples": 99}}, {"tables", "plots"}),
        ({"dataset": {"scenes": {"train": 9}}}, {"prepare"}),
        ({"compute": {"threads": 2, "device": "cpu", "checkpoint_minutes": 9}}, set()),
        ({"keep_models": True}, set()),
    ],
)
def test_a_setting_reaches_just_the_jobs_that_it_shapes(overlay, changed):
    before, after = all_jobs(), all_jobs(overlay)
    assert {name for name in before if before[name].path != after[name].path} == changed


def test_planning_writes_nothing():
    all_jobs()
    assert not list(Path().iterdir())


def test_tuning_on_validation_shares_the_models_and_no_result():
    test, val = all_jobs(), all_jobs({"evaluate_on": "val"})
    for name, job in val.items():
        if job.rule in ("decode", "score", "tables", "plots"):
            assert all("validation" in path.parts for path in [*job.writes, job.record_path])
        else:
            assert job == test[name]


def test_variants_that_differ_only_in_decoding_share_a_training():
    plan = Plan(
        merge(SETTINGS, {"variants": {"wide": {"extends": "soft", "decoding": {"beam": 9}}}})
    )
    assert plan.members_of(Run("wide", 2)) == [Path("work/scenes/training/soft.seed2.safetensors")]


def test_a_sweeps_points_see_only_validation_and_its_winner_decides_the_variant():
    swept = {"variants": {"soft": {"sweep": {"training": {"epochs": [2, 7]}}}}}
    jobs = Jobs(plan := Plan(merge(SETTINGS, swept)))
    point = jobs.score(Run("soft-point2", 1))
    assert point.settings["split"] == "val" and point.writes[0].parts[0] == "work"
    plan.paths.sweeps.mkdir(parents=True)
    plan.paths.sweep("soft").write_text(json.dumps({"winner": "soft-point2"}))
    assert jobs.train(Run("soft", 1)).settings["recipe"]["training"]["epochs"] == 7


@pytest.mark.parametrize(
    ("overlay", "setting"),
    [
        ({"entities": "absent"}, "entities"),
        ({"variants": {"updown": {"word_vectors": {"source": "absent.txt"}}}}, "word_vectors"),
        ({"features": {"regions": {"source": "imported", "files": ["absent"]}}}, "regions"),
    ],
)
def test_a_missing_file_is_named_before_any_job(overlay, setting):
    with pytest.raises(ConfigError, match=rf"{setting}\S*: absent\S*: no such file"):
        Plan(merge(SETTINGS, overlay))


def test_javas_arrival_scores_again_and_its_absence_does_not(monkeypatch):
    def score(java):
        monkeypatch.setattr(jobs_module, "find_java", lambda: java)
        return Jobs(Plan(merge(SETTINGS, {"scorer": "auto"}))).score(Run("soft", 1))

    with recording(score(None)):
        pass
    assert not changes(score(None)) and changes(score("java"))
    with recording(score("java")):
        pass
    assert not changes(score(None))


def test_a_download_is_made_again_only_for_another_checksum():
    def jobs(**source):
        return Jobs(Plan({"dataset": {"name": "coco"}, "sources": {"karpathy": source}}))

    assert "karpathy" in jobs().missing_downloads()
    with recording(job := jobs().download(SimpleNamespace(source="karpathy"))):
        (job.writes[0] / "unpacked").mkdir(parents=True)
    assert "karpathy" not in jobs(url="http://127.0.0.1/mirror.zip").missing_downloads()
    assert "karpathy" in jobs(md5="a" * 32).missing_downloads()


@pytest.mark.parametrize(("cores", "threads"), [(2, 1), (12, 4), (64, 8), (None, 8)])
def test_the_models_share_the_cores(cores, threads):
    assert Plan(SETTINGS, cores=lambda: cores).model_threads() == threads
