import csv
import json
import shutil
from pathlib import Path

import pytest

import repairrl
from tests.compatibility import program, worlds

TANK = program.INPUTS / "tank.spectra"


@pytest.fixture
def copy_of(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: Path(shutil.copytree(release / name, name))


def test_a_shield_file_decides_as_it_did(release, expected):
    shield = repairrl.Shield.load(release / "tank.shield")
    assert worlds.behaviour_of_object("shield", shield) == expected["shield"]


def test_a_wrapper_repairs_a_shield_file(release):
    env = repairrl.ShieldWrapper(worlds.Tank(), release / "tank.shield", **worlds.LABELS)
    assert max(step[0] for step in program.filled(env)) == 16
    assert env.version == 1


def test_a_journal_resumes_and_takes_another_repair(copy_of, expected):
    journal = copy_of("journal")
    env = repairrl.ShieldWrapper(worlds.Tank(inflow=4), TANK, journal=journal, **worlds.LABELS)
    assert worlds.plain(worlds.state_of(env)) == expected["journalled"]["before"]
    program.filled(env)
    env.close()
    again = repairrl.ShieldWrapper(worlds.Tank(), TANK, journal=journal, **worlds.LABELS)
    assert (again.version, len(again.repairs)) == (2, 2)
    again.rollback(1)
    assert worlds.plain(worlds.state_of(again)) == expected["journalled"]["before"]


def test_a_journal_tells_its_story(copy_of):
    code, story = program.run_command(f"history {copy_of('journal')}")
    assert code == 0
    assert "next(level) <= level + 3" in story


def cells(folder):
    with (folder / "results.csv").open() as file:
        return {(row["table"], row["row"], row["column"]): row["mean"] for row in csv.DictReader(file)}


@pytest.mark.parametrize("release", ["release-0.1"], indirect=True)
def test_a_sweep_gives_its_tables_again_and_trains_nothing(copy_of, release):
    pytest.importorskip("stable_baselines3")
    sweep = copy_of("sweep")
    (sweep / "results.csv").unlink()
    records = {path: path.read_bytes() for path in sweep.glob("*/**/*.*")}
    code, output = program.run_command("reproduce minepump --settings sweep/settings.json --out sweep --json")
    assert (code, set(json.loads(output)) >= {"budget", "path", "tables", "failures"}) == (0, True)
    assert cells(release / "sweep").items() <= cells(sweep).items()
    assert records == {path: path.read_bytes() for path in records}


@pytest.mark.parametrize("release", ["release-0.1"], indirect=True)
def test_a_sweeps_model_is_deployed_again(copy_of):
    pytest.importorskip("stable_baselines3")
    folder = copy_of("sweep") / "train" / "adaptive-0"
    model = (folder / "model.zip").read_bytes()
    code, output = program.run_command(f"run minepump --timesteps 300 --episodes 1 --out {folder} --json")
    assert (code, json.loads(output)["eval"]["success"]) == (0, 1)
    assert (folder / "model.zip").read_bytes() == model
