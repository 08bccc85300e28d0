"""The environment's own masks, and masks for `Space.sample`."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import repairrl
from repairrl.errors import InputError, NoSafeActionError
from repairrl.spec import Specification
from tests.wrappers.worlds import Script

DIAL = Specification.parse("module Dial env boolean hot; sys Int(0..3) level; gar G(hot -> level != 3);")
LABELS = {"label_state": lambda obs, info: {"hot": True}, "label_action": lambda action: {"level": action}}
CONVENTIONS = ["method", "info", "info, plural", "observation"]


class Dial(gymnasium.Env):
    """Gives the masks in turn, one for each step."""

    def __init__(self, convention, *masks, action_space=None):
        self.convention, self.masks, self.turn = convention, masks, 0
        self.action_space = action_space or spaces.Discrete(4)
        self.observation_space = spaces.Discrete(1)
        if convention == "observation":
            self.observation_space = spaces.Dict(action_mask=spaces.MultiBinary(4))
        if convention == "method":
            self.action_masks = self.mask

    def mask(self):
        mask = self.masks[self.turn % len(self.masks)]
        return np.array(mask, dtype=np.int8) if isinstance(mask, list) else mask

    def sight(self):
        if self.convention == "observation":
            return {"action_mask": self.mask()}, {}
        key = {"info": "action_mask", "info, plural": "action_masks"}.get(self.convention)
        return 0, {key: self.mask()} if key else {}

    def reset(self, *, seed=None, options=None):
        return self.sight()

    def step(self, action):
        self.turn += 1
        observation, info = self.sight()
        return observation, 0.0, False, False, info


def dial(*masks, convention="method", **options):
    env = repairrl.ShieldWrapper(Dial(convention, *masks), DIAL, **LABELS, **options)
    env.reset(seed=0)
    return env


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("kind", ["single", "sync", "async", "dummy", "subprocesses"])
def test_the_mask_is_the_intersection_and_nothing_else_is_executed(kind, convention):
    def make():
        return gymnasium.Wrapper(Dial(convention, [1, 0, 1, 1], [0, 1, 1, 1]))

    if kind == "single":
        env = repairrl.ShieldWrapper(make(), DIAL, seed=0, **LABELS)
    elif kind in ("sync", "async"):
        inner = SyncVectorEnv([make]) if kind == "sync" else AsyncVectorEnv([make], context="fork")
        env = repairrl.ShieldVectorEnv(inner, DIAL, seed=0, **LABELS)
    else:
        vec = pytest.importorskip("stable_baselines3.common.vec_env")
        inner = vec.DummyVecEnv([make]) if kind == "dummy" else vec.SubprocVecEnv([make], "fork")
        env = repairrl.ShieldVecEnv(inner, DIAL, seed=0, **LABELS)
    env.reset()
    executed = [set(), set()]
    for step in range(40):
        expected = [[1, 0, 1, 0], [0, 1, 1, 0]][step % 2]
        assert env.action_masks().ravel().tolist() == expected
        action = step // 2 % 4
        info = env.step(action if kind == "single" else np.array([action]))[-1]
        info = info[0] if isinstance(info, list) else info
        executed[step % 2].add(int(np.ravel(info["shield"]["executed"])[0]))
        assert np.ravel(info["shield"]["allowed"])[0] == expected[action]
        if convention == "info":
            assert info["action_mask"].ravel().tolist() == [[0, 1, 1, 0], [1, 0, 1, 0]][step % 2]
    env.close()
    assert executed == [{0, 2}, {1, 2}]


def test_a_natively_batched_environment_gives_one_mask_for_all_copies():
    inner = SyncVectorEnv([lambda: Dial(None)] * 2)
    inner.action_masks = lambda: np.array([[1, 0, 0, 1], [0, 1, 0, 1]], dtype=bool)
    envs = repairrl.ShieldVectorEnv(inner, DIAL, **LABELS)
    envs.reset()
    assert envs.action_space.sample(envs.sample_mask()).tolist() == [0, 1]
    assert envs.step([3, 3])[4]["shield"]["executed"].tolist() == [0, 1]


@pytest.mark.parametrize(
    "options",
    [
        {"replace": "nearest"},
        {"scores": lambda obs: [0, 1, 2, 3]},
        {"replace": lambda obs, proposed, allowed: 2},
    ],
)
def test_no_way_of_replacing_picks_what_the_environment_forbids(options):
    env = dial([1, 1, 1, 1], [1, 1, 0, 1], **options)
    assert [env.step(3)[4]["shield"]["executed"] for _ in range(4)] == [2, 1, 2, 1]


def test_actions_with_the_same_outputs_are_masked_one_by_one():
    labels = {**LABELS, "label_action": lambda action: {"level": 3 if action == 3 else 0}}
    env = repairrl.ShieldWrapper(Dial("info", [0, 1, 0, 1]), DIAL, **labels)
    env.reset()
    assert {env.step(action)[4]["shield"]["executed"] for action in range(4)} == {1}


@pytest.mark.parametrize("convention", ["method", "info"])
def test_an_empty_intersection_is_a_state_with_no_safe_action(convention):
    for options in ({}, {"fallback": 0}, {"fallback": lambda proposed: 1}):
        env = dial([0, 0, 0, 1], convention=convention, **options)
        with pytest.raises(NoSafeActionError, match="own mask"):
            env.step(3)
        assert env.unwrapped.turn == 0
    with pytest.raises(NoSafeActionError, match="own mask"):
        dial([0, 0, 0, 1], convention=convention).action_masks()
    env = dial([0, 0, 0, 1], convention=convention, fallback=3)
    assert env.action_masks().tolist() == [0, 0, 0, 1]
    report = env.step(0)[4]["shield"]
    assert (report["executed"], report["allowed"], len(report["broken_guarantees"])) == (3, False, 1)


def test_a_preference_gives_way_to_the_environments_mask():
    text = """module Dial env boolean hot; sys Int(0..3) level; asm !hot; asm G(level = 0 -> next(!hot));
    gar cool: G(!hot);
    // @protected
    gar never_full: G(level != 3);"""
    labels = {**LABELS, "label_state": lambda obs, info: {"hot": obs}}
    inner, own = Script([0, 1, 1, 1, 0, 0, 0], action_space=spaces.Discrete(4)), np.ones(4, dtype=bool)
    inner.action_masks = lambda: own
    env = repairrl.ShieldWrapper(inner, Specification.parse(text), **labels)
    env.reset()
    for _ in range(4):
        report = env.step(0)[4]["shield"]
    assert (report["best_effort"], env.action_masks().tolist()) == (["cool"], [1, 0, 0, 0])
    own[0] = False
    assert env.action_masks().tolist() == [0, 1, 1, 0]
    report = env.step(3)[4]["shield"]
    assert report["executed"] in (1, 2) and not report["broken_guarantees"]


def test_an_enforced_goal_gives_way_to_the_environments_mask():
    goal = Specification.parse("module Dial env boolean hot; sys Int(0..3) level; gar GF(level = 2);")
    env = repairrl.ShieldWrapper(Dial("info", [1, 1, 0, 0]), goal, liveness="enforce", patience=1, **LABELS)
    env.reset()
    assert [env.step(1)[4]["shield"]["overridden"] for _ in range(4)] == [False] * 4


def test_monitor_only_leaves_the_environments_mask_as_it_is():
    env = dial([1, 0, 0, 1], convention="info", monitor_only=True)
    assert env.action_masks().tolist() == [1, 0, 0, 1]
    info = env.step(3)[4]
    assert (info["action_mask"].tolist(), info["shield"]["would_execute"]) == ([1, 0, 0, 1], 0)


def test_a_mask_of_other_actions_is_ignored_with_one_warning(caplog):
    env = dial([1, 0, 0], [0, 0, 1], convention="info")
    env.step(0)
    assert env.action_masks().tolist() == [1, 1, 1, 0]
    assert caplog.text.count("does not fit") == 1


def test_taxi_samples_from_its_info_and_is_never_overridden():
    name = max(name for name in gymnasium.registry if name.startswith("Taxi-"))
    env = repairrl.ShieldWrapper(
        gymnasium.make(name),
        Specification.parse("module Taxi env Int(0..4) row; sys boolean north; gar G(row <= 2 -> !north);"),
        label_state=lambda obs, info: {"row": obs // 100},
        label_action=lambda action: {"north": action == 1},
    )
    info = env.reset(seed=0)[1]
    env.action_space.seed(0)
    for _ in range(150):
        assert info["action_mask"].tolist() == env.sample_mask().tolist()
        info = env.step(env.action_space.sample(info["action_mask"]))[4]
        assert info["shield"]["allowed"]


def int8(*values):
    return np.array(values, dtype=np.int8)


@pytest.mark.parametrize(
    ("space", "own", "left"),
    [
        (spaces.Discrete(4, start=-1), int8(1, 0, 1, 1), {(-1,), (2,)}),
        (spaces.MultiDiscrete([2, 3]), int8(1, 1, 0, 1, 1), {(0, 1), (0, 2)}),
        (spaces.MultiDiscrete([2, 3]), (int8(1, 1), int8(0, 1, 1)), {(0, 1), (0, 2)}),
        (spaces.MultiDiscrete([[2, 3]]), ((int8(1, 1), int8(1, 0, 1)),), {(0, 0), (0, 2)}),
        (spaces.MultiBinary(3), int8(2, 1, 2), {(0, 1, 0), (0, 1, 1)}),
        (spaces.MultiBinary(3), int8(1, 1, 1, 0, 1, 1), {(0, 0, 0), (0, 0, 1)}),
    ],
)
def test_each_space_samples_from_the_intersection(space, own, left):
    labels = {**LABELS, "label_action": lambda action: {"level": 3 * int(np.ravel(action)[0] == 1)}}
    env = repairrl.ShieldWrapper(Dial("info", own, action_space=space), DIAL, seed=0, **labels)
    narrowed = env.reset()[1]["action_mask"]
    space.seed(0)
    assert {tuple(np.ravel(space.sample(env.sample_mask()))) for _ in range(30)} == left
    assert {tuple(np.ravel(env.step(space.sample())[4]["shield"]["executed"])) for _ in range(30)} == left
    assert repr(narrowed) in (repr(env.sample_mask()), repr(env.action_masks().astype(np.int8)))
    assert type(narrowed) is type(own) and len(narrowed) == len(own)


def test_a_box_has_no_mask_to_sample_from():
    labels = {**LABELS, "label_action": lambda action: {"level": 0}}
    env = repairrl.ShieldWrapper(
        Dial("method", [1], action_space=spaces.Box(0, 1, (1,))), DIAL, fallback_actions=[[0.0]], **labels
    )
    env.reset()
    assert env.step([0.5])[4]["shield"]["allowed"]
    with pytest.raises(InputError, match="no action mask"):
        env.sample_mask()


@pytest.mark.parametrize("convention", ["method", "info", "observation"])
def test_the_check_of_labels_plays_nothing_that_the_environment_forbids(convention):
    played = []
    env = gymnasium.wrappers.TransformAction(
        Dial(convention, [1, 0, 1, 1]), lambda action: played.append(action) or action, None
    )
    assert repairrl.check_labels(env, DIAL, steps=40, **LABELS)
    assert set(played) == {0, 2}
