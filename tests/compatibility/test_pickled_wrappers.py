import json
import pickle
import shutil
import sys
from pathlib import Path

import pytest

from tests.compatibility import worlds


@pytest.fixture
def load(release, tmp_path, monkeypatch):
    shutil.copytree(release / "journal", tmp_path / "journal")
    monkeypatch.chdir(tmp_path)

    def load(name):
        if name == "vec_env":
            pytest.importorskip("stable_baselines3")
        if name in ("lambdas", "vec_env") and sys.version_info[:2] != (3, 11):
            pytest.skip("this pickle holds bytecode of Python 3.11")
        return pickle.loads((release / f"{name}.pickle").read_bytes())

    return load


@pytest.mark.parametrize("name", ["single", "unrepaired", "lambdas", "journalled", "vector", "vec_env"])
def test_a_wrapper_goes_on_as_it_would_have(name, load, expected):
    assert worlds.behaviour_of_wrapper(load(name)) == expected[name]


@pytest.mark.parametrize("name", ["single", "vector"])
def test_it_can_be_pickled_again(name, load, expected):
    assert worlds.behaviour_of_wrapper(pickle.loads(pickle.dumps(load(name)))) == expected[name]


@pytest.mark.parametrize("name", ["single", "journalled"])
def test_it_repairs_again_and_rolls_back(name, load, expected):
    env = load(name)
    env.unwrapped.inflow = 4
    env.step(1)
    assert (env.version, len(env.repairs)) == (2, 2)
    env.rollback(1)
    assert worlds.plain(worlds.state_of(env)) == expected[name]["before"]


def test_it_goes_on_writing_its_journal(load):
    import repairrl

    env = load("journalled")
    original = repairrl.Shield.load("journal/v000/shield.shield")
    env.unwrapped.inflow = 4
    env.step(1)
    env.close()
    assert repairrl.ShieldWrapper(worlds.Tank(), original, journal="journal", **worlds.LABELS).version == 2


def test_a_refusal_is_remembered(load, expected):
    env = load("refused")
    assert worlds.plain(worlds.state_of(env)) == expected["refused"]["before"]
    assert env.action_masks().tolist() == expected["refused"]["steps"][0][0]
    assert env.step(1)[4]["shield"]["repair_failed"]
    assert env.version == 0


def test_a_weakened_guarantee_stays_weakened(load, expected):
    """Such a shield now prefers the actions that the original allows, so its mask may be narrower."""
    env = load("minepump")
    assert worlds.plain(worlds.state_of(env)) == expected["minepump"]["before"]
    allowed = env.action_masks()
    assert allowed.any() and (allowed <= expected["minepump"]["mask"]).all()
    truncated = False
    while not truncated:
        *_, truncated, info = env.step(0)
    assert info["is_success"] and env.version == 1


@pytest.mark.parametrize("name", ["symbolic", "grid", "risk", "batch"])
def test_a_repaired_wrapper_of_format_3_goes_on_as_it_would_have(name):
    folder = Path(__file__).parent / "wrappers-3"
    env = pickle.loads((folder / f"{name}.pickle").read_bytes())
    again = pickle.loads(pickle.dumps(env))
    expected = json.loads((folder / "expected.json").read_text())[name]
    assert expected["before"]["version"] > 0 and expected["before"]["repairs"]
    assert worlds.behaviour_of_wrapper(env) == expected
    assert worlds.behaviour_of_wrapper(again) == expected
