"""Explanations in the closed loop: each fault is named, stops the breaches, and leaves the work."""

import pickle
import random

import gymnasium
import numpy as np
import pytest

import repairrl
from repairrl.errors import InputError
from repairrl.runtime import Shield
from repairrl.spec import Specification
from repairrl.supervisor.journal.story import Story
from tests.supervisor.cart import AHEAD, BACK, COAST, LABELS, METHODS, Cart, drive, shield, shielded

EITHER = pytest.mark.parametrize("method", METHODS)
FAULTS = {
    "Commands act two steps late.": {"late": 2},
    "Commands are lost": {"fault": lambda action, rain, luck: luck < 0.2 and (COAST, 0)},
    "where `rain`: `push = BACK` acts as `push = COAST`.": {
        "fault": lambda action, rain, luck: rain and action == BACK and luck < 0.3 and (COAST, 0)
    },
    "`place` ends 1 higher than assumed.": {"fault": lambda action, rain, luck: (action, 1)},
}


def faulty(method, world, **options):
    env = shielded(method, repair_timeout=None, **options)
    vars(env.unwrapped).update(world)
    return env


@EITHER
@pytest.mark.parametrize("cause", FAULTS)
def test_the_fault_is_named_and_planned_for(method, cause):
    static, env = (faulty(method, FAULTS[cause], on_violation=mode) for mode in ("warn", "repair"))
    drive(env, 300)
    breaches, trips = drive(env, 500)
    assert cause in env.repairs[-1].explain().splitlines()[0]
    assert len(env.repairs[-1].faults) == 1 and not env.failures
    unrepaired = drive(static, 500)
    assert 10 * breaches < unrepaired[0] and trips >= max(0.85 * unrepaired[1], 5)


@EITHER
@pytest.mark.parametrize("cause", list(FAULTS)[:2])
def test_the_original_is_back_once_the_fault_has_stopped(method, cause):
    env = faulty(method, FAULTS[cause])
    drive(env, 150)
    assert env.version
    vars(env.unwrapped).update(late=0, fault=None)
    drive(env, 400)
    assert env.version == 0


def test_a_fault_that_has_stopped_is_dropped_while_another_lasts():
    env = faulty("written", {"late": 1, "fault": lambda action, rain, luck: luck < 0.1 and (action, 2)})
    drive(env, 200)
    assert [fault.kind for fault in env.repairs[-1].faults] == ["late", "offset"]
    env.unwrapped.fault = None
    drive(env, 900)
    assert [fault.kind for fault in env.repairs[-1].faults] == ["late"]


@pytest.mark.parametrize("left_over", [COAST, AHEAD])
def test_both_methods_allow_the_same_under_a_delay_from_the_start_of_an_episode(left_over):
    """The written shield is solved on diagrams, and the model's on arrays."""
    envs = [faulty(method, {"late": 2, "left_over": left_over}) for method in METHODS]
    for env in envs:
        env.reset()
        drive(env, 300, episode=30)
        assert env.repairs[-1].faults[0].start == LABELS["label_action"](left_over)
    episodes = [Shield.from_bytes(env.shield.to_bytes()).start() for env in envs]
    cart, rng, restricted = envs[0].unwrapped, random.Random(0), 0
    state = cart.reset()[0]
    for _ in range(1500):
        ours, theirs = (episode.observe(LABELS["label_state"](state, {})) for episode in episodes)
        assert ours == theirs and ours.in_winning_region and not ours.violations
        restricted += not all(ours.mask)
        action = rng.choice(np.flatnonzero(ours.mask))
        assert not any(episode.commit(action) for episode in episodes)
        state = cart.step(action)[0]
    assert restricted > 100


@EITHER
def test_a_delay_survives_a_pickle_and_a_restart_and_a_saved_shield_is_repaired_further(method, tmp_path):
    env = faulty(method, {"late": 3}, journal=tmp_path / "journal")
    drive(env, 200)
    assert "Commands act three steps late." in Story.read(tmp_path / "journal").text()
    twin, resumed = pickle.loads(pickle.dumps(env)), faulty(method, {"late": 3}, journal=tmp_path / "journal")
    assert drive(twin, 100)[0] == drive(resumed, 100)[0] == 0
    assert twin.version == resumed.version == env.version
    anew = repairrl.ShieldWrapper(Cart(), env.shield, **LABELS, fallback=COAST, repair_timeout=None)
    anew.reset()
    vars(anew.unwrapped).update(late=3, fault=lambda action, rain, luck: luck < 0.05 and (action, 1))
    assert drive(anew, 300)[0] <= 5 and anew.version and not anew.failures


@EITHER
@pytest.mark.parametrize("batched", [False, True])
def test_copies_share_one_diagnosis(method, batched):
    labels = {"label_states": lambda states, _: dict(zip(("place", "speed", "rain"), states.T, strict=True))}
    envs = gymnasium.vector.SyncVectorEnv([Cart] * 4)
    given = {"label_action": LABELS["label_action"], **labels} if batched else LABELS
    envs = repairrl.ShieldVectorEnv(
        envs, shield(method), **given, fallback=COAST, repair_timeout=None, seed=0
    )
    envs.reset()
    places = []
    for step in range(300):
        envs.unwrapped.set_attr("late", 2 * (step >= 40))
        places.append(envs.step(np.array([2 * ((step + 6 * copy) // 25 % 2) for copy in range(4)]))[0][:, 0])
    assert [fault.describe() for fault in envs.repairs[-1].faults] == ["Commands act two steps late."]
    assert np.min(places[100:]) >= 3 and 29 <= np.max(places[100:]) <= 37


def test_a_shield_with_a_queue_has_no_picture():
    env = faulty("model", {"late": 2})
    drive(env, 100)
    with pytest.raises(InputError, match="commands that act late"):
        repairrl.plot_shield(env.shield, "place", "speed")


class Drone(gymnasium.Env):
    """One step in five veers clockwise."""

    observation_space, action_space = gymnasium.spaces.MultiDiscrete([7, 7]), gymnasium.spaces.Discrete(4)
    WAYS = {"N": (0, 1), "E": (1, 0), "D": (0, -1), "W": (-1, 0)}  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        self.cell, self.luck = (0, 0), random.Random(seed)
        return self.cell, {}

    def step(self, action):
        way = list(self.WAYS.values())[(action + (self.luck.random() < 0.2)) % 4]
        self.cell = tuple(min(max(at + by, 0), 6) for at, by in zip(self.cell, way, strict=True))
        return self.cell, 0.0, False, False, {}


def drone_text(veers):
    def goes(way):
        moves = zip("xy", Drone.WAYS[way], strict=True)
        ends = {1: "(next({0}) = {0} + 1 | {0} = 6 & next({0}) = 6)", 0: "next({0}) = {0}"}
        ends[-1] = "(next({0}) = {0} - 1 | {0} = 0 & next({0}) = 0)"
        return " & ".join(ends[by].format(name) for name, by in moves)

    laws = (
        f"asm G(go = {a} -> {goes(a)}{f' | {goes(b)}' * veers});" for a, b in zip("NEDW", "EDWN", strict=True)
    )
    return f"""module Drone env Int(0..6) x; env Int(0..6) y; sys {{N, E, D, W}} go; asm x = 0 & y = 0;
    gar G(!(x = 3 & y = 3) & !(x = 5 & y = 1)); {" ".join(laws)}"""


def test_a_one_sided_slip_ends_with_the_masks_of_a_shield_written_for_it():
    labels = {
        "label_state": lambda cell, _: dict(zip("xy", cell, strict=True)),
        "label_action": lambda a: {"go": "NEDW"[a]},
    }
    env = repairrl.ShieldWrapper(Drone(), Specification.parse(drone_text(False)), **labels, fallback=0)
    env.reset(seed=2)
    for action in random.Random(1).choices(range(4), k=600):
        env.step(action)
    written = repairrl.synthesize(Specification.parse(drone_text(True)))
    states = [{"x": x, "y": y, "go": go} for x in range(7) for y in range(7) for go in "NEDW"]
    assert [*map(env.shield.is_winning, states)] == [*map(written.is_winning, states)]
    assert len(env.repairs[-1].faults[0].acts) == 4
