"""An error points to the place where the mistake was written."""

import pytest
import toy
from click.testing import CliRunner
from running import FEW_SCENES, TINY, snakemake

from attncap.cli import main
from attncap.config.files import as_typed
from attncap.errors import ConfigError


def mine(**entry):
    return {"variants": {"mine": {"extends": "soft", **entry}}, "run": ["mine"]}


def refusal(*overlays):
    with pytest.raises(ConfigError) as caught:
        toy.experiment(*overlays)
    return str(caught.value)


@pytest.mark.parametrize(
    ("section", "values", "key"),
    [
        ("training", {"epocs": 1}, "epocs"),
        ("training", {"epochs": 0}, "epochs"),
        ("training", {"validation": {"beam": 0}}, "validation.beam"),
        ("model", {"dropout": 2}, "dropout"),
        ("vocabulary", {"sise": 2}, "sise"),
        ("decoding", {"beams": 2}, "beams"),
    ],
)
def test_a_bad_setting_is_blamed_on_the_place_that_set_it(section, values, key):
    assert refusal({"defaults": {section: values}}).startswith(f"defaults.{section}.{key}: ")
    inherited = {"variants": {"base": {"extends": "hard", section: values}}}
    assert refusal(mine(extends="base"), inherited).startswith(f"variants.base.{section}.{key}: ")


@pytest.mark.parametrize(
    ("overlay", "close"),
    [
        (mine(training={"epocs": 1}), "epochs"),
        (mine(decoding={"epocs": 1}), None),
        (mine(training={"beams": 1}), None),
        (mine(training={"validation": {"beams": 1}}), "beam"),
        (mine(model={"sentinal": True}), None),
        (mine(extends="updown", model={"sentinal": True}), "sentinel"),
        (mine(folows="soft"), "follows"),
        ({"seed": 1}, "seeds"),
        ({"compute": {"seed": 1}}, None),
        ({"features": {"grid": {"netwrok": "x"}}}, "network"),
        ({"report": {"pairs": [{"variant": "soft", "against": "hard", "agianst": 1}]}}, "against"),
        ({"metrics": {"clipscore": {"netwrok": "x"}}}, "network"),
    ],
)
def test_suggestions_come_from_the_same_section(overlay, close):
    message = refusal(overlay)
    assert f"(did you mean '{close}'?)" in message if close else "The settings here are" in message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--varients", "soft"], "option --varients (did you mean '--variants'?)"),
        (["--dry-rnu"], "(did you mean '--dry-run'?)"),
        (["--retries", "many"], "invalid int value: 'many'"),
    ],
)
def test_a_bad_option_takes_a_few_lines(arguments, message):
    done = CliRunner().invoke(main, ["run", *arguments])
    assert done.exit_code == 2 and message in done.output and len(done.output.splitlines()) < 6


def test_a_name_that_looks_like_a_number_stays_as_typed(tmp_path):
    (tmp_path / "a.yaml").write_text("experiment: 2024_01\ndataset: {name: 010}\nwork_dir: 1.10")
    read = {"experiment": 202401, "dataset": {"name": 8}, "work_dir": 7, "tables_only": True}
    typed = {"experiment": "2024_01", "dataset": {"name": "010"}, "work_dir": "007"}
    assert as_typed(read, [tmp_path / "a.yaml"], ["work_dir=007"]) == read | typed


@pytest.mark.workflow
def test_snakemake_itself_keeps_such_a_name(tmp_path):
    settings = TINY | FEW_SCENES | {"run": ["soft"]}
    planned = snakemake(tmp_path, settings, "-n", "--config", "experiment=2024_01")
    assert "results/2024_01/" in planned and "202401" not in planned
