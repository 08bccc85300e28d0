"""What `info["shield"]` says about breaches, and the forms in which other libraries need it."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import repairrl
from repairrl.spec import Specification
from tests.supervisor.plant import DOWN, KINDS, STAY, SURGE, UP, Plant
from tests.wrappers.worlds import DOWN as SOUTH
from tests.wrappers.worlds import RIGHT, bare_lake, lake, lake_labels, lake_shield

HOLES = (5, 7, 11, 12)


class Counted(gymnasium.Wrapper):
    falls = 0

    def step(self, action):
        result = super().step(action)
        self.falls += result[0] in HOLES
        return result


@pytest.mark.parametrize(
    "stack", ["single", "inner", "outer", "sb3", AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP]
)
def test_each_fall_that_ends_an_episode_is_reported_once_on_its_step(stack):
    world, options = Counted(bare_lake()), {"monitor_only": True, **lake_labels(4)}
    if stack == "sb3":
        vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
        env = repairrl.ShieldVecEnv(vec_env.DummyVecEnv([lambda: world]), lake_shield(), **options)
    elif isinstance(stack, AutoresetMode):
        env = repairrl.ShieldVectorEnv(
            SyncVectorEnv([lambda: world], autoreset_mode=stack), lake_shield(), **options
        )
    else:
        inside = gymnasium.wrappers.Autoreset(world) if stack == "inner" else world
        env = repairrl.ShieldWrapper(inside, lake_shield(), **options)
        env = gymnasium.wrappers.Autoreset(env) if stack == "outer" else env
    env.reset()
    for action in np.random.default_rng(0).integers(4, size=400):
        before = world.falls
        if stack == "sb3":
            broken = env.step([action])[3][0]["shield"]["broken_guarantees"]
        elif isinstance(stack, AutoresetMode):
            broken = env.step([action])[4]["shield"]["broken_guarantees"][0]
        else:
            *_, terminated, truncated, info = env.step(action)
            broken = info["shield"]["broken_guarantees"]
            if stack == "single" and (terminated or truncated):
                assert env.reset()[1]["shield"]["broken_guarantees"] == []
        assert broken == ["stay_dry"] * (world.falls - before)
    assert world.falls > 20


def test_a_breach_that_an_outer_wrapper_cuts_off_is_reported_by_the_reset():
    plant = Plant(on_violation="warn")
    assert plant.step(DOWN, flows=(-9, 0, 1))["broken_guarantees"] == []
    assert plant.env.reset()[1]["shield"]["broken_guarantees"] == ["wet"]
    assert plant.env.reset()[1]["shield"]["broken_guarantees"] == []


@KINDS
def test_a_guarantee_that_was_given_up_still_counts(kind):
    plant, dry = Plant(kind), 0
    for action in (STAY, UP, DOWN) * 6:
        before = plant.vat.level
        report = plant.step(action, flows=(-3, -2, -1))
        assert report["broken_guarantees"] == ["wet"] * (before < 3)
        dry += before < 3
    assert report["best_effort"] == ["wet"] and dry > 10


@pytest.mark.parametrize("options", [{}, {"monitor_only": True}, {"info": "flat"}])
def test_a_reset_gives_the_keys_and_types_of_a_step(options):
    env = lake(**options)
    first = env.reset(seed=0)[1]["shield"]
    for action in (RIGHT, SOUTH):
        later = env.step(action)[4]["shield"]
        assert [(k, type(v)) for k, v in first.items()] == [(k, type(v)) for k, v in later.items()]


@KINDS
def test_flat_reports_keep_one_shape_and_lose_nothing(kind):
    plain, flat = Plant(kind), Plant(kind, info="flat")
    for action, flows in [(STAY, SURGE), (UP, SURGE), (DOWN, (-11, 0, 1)), (UP, (-1, 0, 1))]:
        expected, report = (plant.step(action, flows=flows) for plant in (plain, flat))
        assert all(np.shape(value) == () and value is not None for value in report.values())
        for key in ("violations", "broken_guarantees", "best_effort"):
            assert report[key].split() == expected[key]
    assert expected["broken_guarantees"] == ["wet"]


def test_clipping_covers_the_labels_of_actions():
    def pendulum(**options):
        text = "module Swing env boolean high; sys Real(-1..1, 1) push; gar gentle: G(push < 0);"
        env = repairrl.ShieldWrapper(
            gymnasium.make("Pendulum-v1"),
            Specification.parse(text),
            label_state=lambda obs, info: {"high": obs[0] > 0},
            label_action=lambda action: {"push": action[0]},
            fallback_actions=[[-0.5], [0.5]],
            **options,
        )
        env.reset(seed=0)
        return env

    low, high = (pendulum(out_of_range="clip").step([push])[4]["shield"] for push in (-1.5, 1.5))
    assert (low["clipped"], low["executed"].tolist(), low["overridden"]) == (["push"], [-1.5], False)
    assert (high["clipped"], high["executed"].tolist(), high["overridden"]) == (["push"], [-0.5], True)
    chosen = pendulum(out_of_range="clip", replace=lambda *_: [-1.25]).step([0.5])[4]["shield"]
    assert chosen["executed"].tolist() == [-1.25]
    with pytest.raises(repairrl.InputError, match="push"):
        pendulum().step([1.5])
