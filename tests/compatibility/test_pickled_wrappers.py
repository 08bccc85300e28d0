import json
import pickle
import shutil
import sys
from pathlib import Path

import pytest

from tests.compatibility import worlds

RELEASE = Path(__file__).parent / "release-0.1"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())


@pytest.fixture(autouse=True)
def beside_the_journal(tmp_path, monkeypatch):
    shutil.copytree(RELEASE / "journal", tmp_path / "journal")
    monkeypatch.chdir(tmp_path)


def load(name):
    if name == "vec_env":
        pytest.importorskip("stable_baselines3")
    if name in ("lambdas", "vec_env") and sys.version_info[:2] != (3, 11):
        pytest.skip("this pickle holds bytecode of Python 3.11")
    return pickle.loads((RELEASE / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", ["single", "unrepaired", "lambdas", "journalled", "vector", "vec_env"])
def test_a_wrapper_goes_on_as_it_would_have(name):
    assert worlds.behaviour_of_wrapper(load(name)) == EXPECTED[name]


@pytest.mark.parametrize("name", ["single", "vector"])
def test_it_can_be_pickled_again(name):
    assert worlds.behaviour_of_wrapper(pickle.loads(pickle.dumps(load(name)))) == EXPECTED[name]


@pytest.mark.parametrize("name", ["single", "journalled"])
def test_it_repairs_again_and_rolls_back(name):
    env = load(name)
    env.unwrapped.inflow = 4
    env.step(1)
    assert (env.version, len(env.repairs)) == (2, 2)
    env.rollback(1)
    assert worlds.plain(worlds.state_of(env)) == EXPECTED[name]["before"]


def test_it_goes_on_writing_its_journal():
    import repairrl

    env = load("journalled")
    original = repairrl.Shield.load("journal/v000/shield.shield")
    env.unwrapped.inflow = 4
    env.step(1)
    env.close()
    assert repairrl.ShieldWrapper(worlds.Tank(), original, journal="journal", **worlds.LABELS).version == 2


def test_a_refusal_is_remembered():
    env = load("refused")
    assert worlds.plain(worlds.state_of(env)) == EXPECTED["refused"]["before"]
    assert env.action_masks().tolist() == EXPECTED["refused"]["steps"][0][0]
    assert env.step(1)[4]["shield"]["repair_failed"]
    assert env.version == 0


def test_a_weakened_guarantee_stays_weakened():
    """Such a shield now prefers the actions that the original allows, so its mask may be narrower."""
    env = load("minepump")
    assert worlds.plain(worlds.state_of(env)) == EXPECTED["minepump"]["before"]
    allowed = env.action_masks()
    assert allowed.any() and (allowed <= EXPECTED["minepump"]["mask"]).all()
    truncated = False
    while not truncated:
        *_, truncated, info = env.step(0)
    assert info["is_success"] and env.version == 1
