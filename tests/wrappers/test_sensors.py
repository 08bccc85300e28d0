"""Noisy and missing readings, through everything that a wrapper does with labels."""

import copy
import math
import pickle
from functools import cache, partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import repairrl
from repairrl import InputError, Specification
from repairrl.errors import NoSafeActionError

TANK = """module Tank
{}
env Int(0..20) level;
sys boolean fill;
asm start: level = 10;
asm up: G(fill -> next(level) = level + 1 | next(level) = level);
asm down: G(!fill -> next(level) = level - 1 | next(level) = level);
gar within: G(level >= 5 & level <= 15);
"""
ACTIONS = [{"fill": False}, {"fill": True}]
ONE = {"label_state": lambda obs, info: {"level": obs[0]}, "label_action": ACTIONS.__getitem__}
MANY = {"label_states": lambda obs, infos: {"level": obs[:, 0]}, "label_action": ACTIONS.__getitem__}


@cache
def shield(noise=0):
    text = TANK.format(f"// @noise {noise}" if noise else "")
    return repairrl.synthesize(Specification.parse(text), actions=ACTIONS)


class Tank(gymnasium.Env):
    """Its sensor is off by up to `noise`, and gives NaN on the `blind` steps. Past an end it `resets`."""

    observation_space, action_space = spaces.Box(-9, 29, (1,)), spaces.Discrete(2)

    def __init__(self, noise=0, blind=(), length=math.inf, resets=0.0):
        self.noise, self.blind, self.length, self.resets = noise, blind, length, resets

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.steps = 10, 0
        return self._read(), {}

    def step(self, action):
        if self.steps >= self.length and self.np_random.random() < self.resets:
            return self.reset()[0], 0.0, False, False, {}
        self.level += (2 * int(action) - 1) * int(self.np_random.random() < 0.8)
        self.steps += 1
        assert 5 <= self.level <= 15
        return self._read(), 0.0, self.steps == self.length, False, {}

    def _read(self):
        error = math.nan if self.steps in self.blind else self.np_random.uniform(-self.noise, self.noise)
        return np.array([self.level + error], np.float32)


def wrapped(tank, **options):
    env = repairrl.ShieldWrapper(tank, shield(tank.noise), **{"on_violation": "raise", **ONE, **options})
    env.reset(seed=0)
    return env


def test_a_report_says_what_is_missing_and_what_is_possible():
    env = wrapped(Tank(blind=[2]))
    first, second, third = (env.step(1)[4]["shield"] for _ in range(3))
    assert first.keys() == second.keys()
    assert (first["missing"], first["bounds"]) == (third["missing"], third["bounds"]) == ([], {})
    assert (second["missing"], second["bounds"]) == (["level"], {"level": (11, 12)})


def test_a_report_is_the_users_to_change():
    env = wrapped(Tank(noise=2))
    env.reset(seed=0)[1]["shield"]["bounds"].clear()
    assert env.reset(seed=0)[1]["shield"]["bounds"] == {"level": (10, 10)}


def test_bounds_that_copies_share_cannot_be_changed():
    envs = wrappers.vector.DictInfoToList(SyncVectorEnv([Tank] * 2))
    report = repairrl.ShieldVectorEnv(envs, shield(), **MANY).reset(seed=0)[1][0]["shield"]
    with pytest.raises(TypeError, match="share this dict"):
        report["bounds"]["level"] = (0, 1)
    assert type(copy.deepcopy(report)["bounds"]) is dict


def test_flat_bounds_are_one_string():
    env = wrapped(Tank(blind=[2]), info="flat")
    reports = [env.step(1)[4]["shield"] for _ in range(2)]
    assert [(each["missing"], each["bounds"]) for each in reports] == [("", ""), ("level", "level=11..12")]


def vector(where):
    tanks = [Tank, partial(Tank, blind=[1])]
    if where == "inside":
        return SyncVectorEnv([lambda make=make: wrapped(make()) for make in tanks])
    return repairrl.ShieldVectorEnv(SyncVectorEnv(tanks), shield(), **(ONE if where == "guards" else MANY))


@pytest.mark.parametrize("where", ["inside", "guards", "lane"])
def test_each_copy_has_its_own_bounds(where):
    envs = wrappers.vector.DictInfoToList(vector(where))
    assert [info["shield"]["bounds"] for info in envs.reset(seed=0)[1]] == [{}, {}]
    reports = [info["shield"] for info in envs.step([1, 1])[4]]
    assert [(r["missing"], r["bounds"]) for r in reports] == [([], {}), (["level"], {"level": (10, 11)})]


def test_bounds_come_through_a_conversion_to_tensors():
    pytest.importorskip("array_api_compat")
    torch = pytest.importorskip("torch")
    envs = wrappers.vector.NumpyToTorch(vector("lane"))
    envs.reset(seed=0)
    assert envs.step(torch.tensor([1, 1]))[4]["shield"]["bounds"].tolist() == [{}, {"level": (10, 11)}]
    spec = Specification.parse("module M env {DRY, WET} soil; sys boolean fill;")
    env = repairrl.ShieldWrapper(Tank(), spec, **ONE | {"label_state": lambda obs, info: {"soil": None}})
    assert wrappers.NumpyToTorch(env).reset()[1]["shield"]["bounds"] == {"soil": ("DRY", "WET")}


def test_a_blind_shield_says_why_it_has_no_action():
    env = wrapped(Tank(blind=range(1, 99)))
    with pytest.raises(NoSafeActionError, match="The reading of level is missing"):
        for _ in range(20):
            env.step(1)
    env = wrapped(Tank(blind=range(1, 99)), monitor_only=True)
    assert not all(env.step(step % 2)[4]["shield"]["allowed"] for step in range(14))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("noise", [0, 2])
def test_a_duplicate_goes_on_from_the_same_possible_states(duplicate, noise):
    env = wrapped(Tank(noise, blind=range(4, 8)), replace="nearest")
    for _ in range(5):
        env.step(1)
    ours, theirs = ([each.step(1)[4]["shield"] for _ in range(9)] for each in (duplicate(env), env))
    assert ours == theirs and ours[0]["missing"] and any(report["overridden"] for report in ours)


@pytest.mark.parametrize("resets", [0.0, 1.0])
@pytest.mark.parametrize("blind", [(), (0, 3)])
def test_the_truth_stays_in_bounds_where_a_step_may_have_been_a_reset(resets, blind):
    env = wrapped(tank := Tank(2, blind, length=2, resets=resets))
    for seed in range(30):
        env.reset(seed=seed)
        for _ in range(6):
            low, high = env.step(1)[4]["shield"]["bounds"]["level"]
            assert low <= tank.level <= high


def test_a_life_that_begins_elsewhere_is_not_placed_at_the_start():
    class Lives(Tank):
        was_real_done = False

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.level = 12
            return np.array([11], np.float32), {}

    assert wrapped(Lives(2)).reset()[1]["shield"]["bounds"] == {"level": (9, 13)}


@pytest.mark.parametrize("labels", [ONE, MANY])
def test_a_final_observation_may_be_missing(labels):
    envs = SyncVectorEnv([partial(Tank, blind=[3], length=3)] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    envs = repairrl.ShieldVectorEnv(envs, shield(), on_violation="raise", **labels)
    envs.reset(seed=0)
    for _ in range(7):
        report = envs.step([1, 0])[4]["shield"]
        assert report["bounds"].tolist() == [{}, {}] and report["broken_guarantees"].tolist() == [[], []]


def test_only_a_reading_that_noise_cannot_explain_is_out_of_range():
    spec = Specification.parse("module M\n// @noise 2\nenv Int(0..9) x; env boolean b; sys boolean fill;")

    def report(x, **options):
        labels = {**ONE, "label_state": lambda obs, info: {"x": x, "b": None}}
        return repairrl.ShieldWrapper(Tank(), spec, **labels, **options).reset()[1]["shield"]

    assert report(10.6)["bounds"] == {"x": (7, 9), "b": (False, True)}
    assert [report(x, out_of_range="clip")["clipped"] for x in (10.6, 12)] == [[], ["x"]]
    with pytest.raises(InputError, match="x = 12"):
        report(12)


def test_check_labels_takes_noise_and_notes_a_missing_reading():
    report = repairrl.check_labels(Tank(2, blind=[3]), shield(2), steps=50, **ONE)
    assert report.ok and [(note.kind, note.name) for note in report.notes] == [("unread", "level")]
    report = repairrl.check_labels(Tank(blind=range(9), length=3), shield(), steps=20, **ONE)
    assert [problem.kind for problem in report.problems] == ["missing"]


def test_maskable_ppo_trains_on_noisy_readings_with_dropouts():
    contrib = pytest.importorskip("sb3_contrib")
    from stable_baselines3.common.vec_env import DummyVecEnv

    def make():
        tank = Tank(2, blind=[4, 9], length=30)
        return wrappers.TransformObservation(tank, lambda obs: np.nan_to_num(obs, nan=-9), None)

    labels = MANY | {"label_states": lambda obs, _: {"level": np.where(obs[:, 0] < 0, np.nan, obs[:, 0])}}
    envs = repairrl.ShieldVecEnv(DummyVecEnv([make] * 2), shield(2), on_violation="raise", **labels)
    reports = []
    contrib.MaskablePPO("MlpPolicy", envs, n_steps=32, n_epochs=1, seed=0).learn(
        64, lambda names, _: reports.extend(info["shield"] for info in names["infos"]) or True
    )
    assert any(report["missing"] for report in reports)
    assert all(report["bounds"] and not report["overridden"] for report in reports)
