"""What 4f11b11 stored for each method."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

import repairrl
from tests.compatibility import program, worlds
from tests.wrappers.test_portable import named_in

RELEASE = Path(__file__).parent / "release-4f11b11"
ON_MODELS = ["grid", "risk"]


@pytest.fixture
def expected(method, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE / method, tmp_path / method))
    return json.loads(Path("expected.json").read_text())


def load(name):
    return pickle.loads(Path(f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("method", ON_MODELS)
@pytest.mark.parametrize("name", worlds.NEXT)
def test_a_pickle_goes_on_as_it_would_have(name, expected):
    assert worlds.NEXT[name](load(name)) == expected[name]
    assert worlds.NEXT[name](pickle.loads(pickle.dumps(load(name)))) == expected[name]


@pytest.mark.parametrize("method", ["symbolic"])
def test_a_wrapper_ends_the_trial_that_it_had_begun(expected):
    assert any("restored" in step[2] for step in expected["on_trial"])
    assert worlds.events_of(load("on_trial"), 60) == expected["on_trial"]


@pytest.mark.parametrize("method", ["symbolic"])
def test_a_wrapper_withdraws_the_repair_of_a_reading_that_it_had_just_taken(expected):
    events = worlds.events_of(env := load("suspicious"), 60)
    assert any("withdrawn" in step[2] for step in events[:12])
    assert env.version == expected["suspicious"][-1][3] == 0


@pytest.mark.parametrize("method", ON_MODELS)
def test_a_wrapper_is_stored_again_without_its_model(expected):
    assert named_in(pickle.dumps(load("repaired"))) == {"repairrl.wrappers.single"}


@pytest.mark.parametrize("method", ON_MODELS)
def test_a_shield_file_decides_as_it_did(expected):
    assert worlds.NEXT["shield"](repairrl.Shield.load("level.shield")) == expected["shield"]


@pytest.mark.parametrize("method", ON_MODELS)
def test_a_journal_resumes_for_the_program_that_began_it(method, expected):
    spec = program.INPUTS / "level.spectra"
    options = {"model": repairrl.Model.from_simulator(spec, worlds.flow, worlds.FILLS)}
    if method == "risk":
        table = repairrl.Model.from_table(worlds.STICKY_TABLE, **worlds.LABELS)
        options = {"model": table, "risk": 0.3, "horizon": 30}
    env = repairrl.ShieldWrapper(worlds.Tank(5), spec, journal="journal", **options, **worlds.LABELS)
    assert worlds.plain(worlds.state_of(env)) == expected["repaired"][0]
    program.filled(env)
    assert env.version > expected["repaired"][0]["version"] > 0
    assert program.run_command("history journal")[0] == 0
