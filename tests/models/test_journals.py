"""A journal resumes with its own model and no other.

Commit 4f11b11 wrote `journals/` with `run(shielded(journal, **OPTIONS[name]))`. Never write it again.
"""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import repairrl
from repairrl import Model, Shield, Specification
from repairrl.errors import InputError

RAFT = Specification.parse(
    "module Raft env Real(0..1, 0.025) x; sys boolean row; asm x < 0.3; gar G(x < 0.9);"
)
ACTIONS = [{"row": False}, {"row": True}]
OPTIONS = {"sure": {}, "risk": {"risk": 0.5, "horizon": 4}}


def rowed(x, row, rng, waves):
    swell = rng.uniform(0, waves, len(x)) * np.cos(rng.uniform(1, 8, len(x)))
    return np.clip(x + (0.15 if row else -0.3) + swell, 0, 1)


class Raft(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,), float), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.array([0.2])
        return self.x, {}

    def step(self, action):
        self.x = rowed(self.x, action, self.np_random, 0.11) + 0.1 * action
        return self.x, 0.0, False, False, {}


def shielded(journal, waves=0.11, **options):
    def step(state, action, rng):
        return {"x": rowed(state["x"], action["row"], rng, waves)}

    model = Model.from_simulator(RAFT, step, ACTIONS, samples=1000 if options else None)
    labels = {"label_state": lambda x, _: {"x": x[0]}, "label_action": ACTIONS.__getitem__}
    return repairrl.ShieldWrapper(Raft(), RAFT, model=model, journal=journal, **labels, **options)


def run(env):
    """Until the first repair."""
    version = env.version
    for seed in range(200):
        env.reset(seed=seed)
        env.step(1)
        if env.version > version:
            return


@pytest.mark.parametrize("name", OPTIONS)
def test_a_journal_of_the_last_release_resumes_with_its_own_simulator(name, tmp_path):
    journal = shutil.copytree(Path(__file__).parent / "journals" / name, tmp_path / name)
    with pytest.raises(InputError, match="this journal was started with"):
        shielded(journal, waves=0.2, **OPTIONS[name])
    env = shielded(journal, **OPTIONS[name])
    assert env.version == len(env.repairs) == 1
    assert ("worst place" if name == "risk" else "repaired") in env.shield.model_basis
    run(env)
    again = shielded(journal, **OPTIONS[name])
    assert again.version == 2 and again.shield.tables.solution == env.shield.tables.solution


def test_a_stored_bound_that_was_averaged_over_cells_opens_and_is_not_claimed(caplog):
    shield = Shield.load(Path(__file__).parent / "journals/risk/v000/shield.shield")
    assert shield.start().observe({"x": 0.2}).mask == (True, True)
    for each in (shield, Shield.from_bytes(shield.to_bytes())):
        assert "not promised" in each.model_basis and "confidence" not in each.model_basis
    assert "not promised" in caplog.text


LANE = Specification.parse("module Lane env Int(0..3) x; sys boolean go; asm x = 0; gar G(x != 3);")
LABELS = {"label_state": lambda s, _: {"x": s}, "label_action": lambda a: {"go": bool(a)}}


def lane(journal, options, ends=False, chance=0.1, slip=3, twin=None):
    stay, row = [(1.0, 0, 0, False)], [(1 - chance, 1, 0, ends), (chance, slip, 0, False)]
    table = {0: [stay, row, twin or row], 1: [stay] * 3, 2: [stay] * 3, 3: []}
    env = gymnasium.Env()
    env.observation_space, env.action_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(2)
    model = Model.from_table(table, **LABELS)
    return repairrl.ShieldWrapper(env, LANE, model=model, journal=journal, **LABELS, **options)


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({}, {"ends": True}),
        ({}, {"slip": 2}),
        ({"risk": 0.3}, {"ends": True}),
        ({"risk": 0.3}, {"slip": 2}),
        ({"risk": 0.3}, {"chance": 0.1001}),
        ({"risk": 0.3}, {"chance": 0.05, "twin": [(0.85, 1, 0, False), (0.15, 3, 0, False)]}),
    ],
)
def test_any_change_to_what_the_shield_depends_on_is_refused(options, change, tmp_path):
    lane(tmp_path, options)
    with pytest.raises(InputError, match="this journal was started with"):
        lane(tmp_path, options, **change)
    assert lane(tmp_path, options).version == 0
