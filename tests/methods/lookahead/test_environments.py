"""Looking ahead in a private copy of an environment."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest

import repairrl
from repairrl import Model, Specification
from repairrl.errors import InputError
from tests.methods.lookahead.worlds import CART, Cart, hostile, label

SLOW = Specification.parse("module Pendulum env Real(-8..8) speed; gar slow: G(abs(speed) <= 6.5);")
UP = Specification.parse(
    "module M env Real(-2..2) x; env Real(-2..2) angle; gar G(abs(angle) < 0.2 & abs(x) < 0.9);"
)
DAMPED = {"lookahead": 15, "backup": lambda o: -9 * o[2:], "label_state": lambda o, _: {"speed": o[2]}}
ACCESSORS = {"get_state": lambda env: env.state, "set_state": lambda env, state: setattr(env, "state", state)}


def cart(world, model, **more):
    more = {"label_state": label, "backup": lambda o: [-2 * o[0] - 3 * o[1]], "repair_timeout": None, **more}
    return repairrl.ShieldWrapper(world, CART, model=model, lookahead=12, **more)


@pytest.mark.parametrize("accessors", [{}, ACCESSORS])
def test_the_live_environment_and_its_random_stream_are_neither_disturbed_nor_read(accessors):
    env, bare = cart(world := Cart(), Model.from_env(world, **accessors)), Cart()
    assert np.array_equal(env.reset(seed=3)[0], bare.reset(seed=3)[0])
    twin = copy.deepcopy(env)
    for step in range(30):
        twin.unwrapped.np_random = np.random.default_rng(step)
        expected = twin.step(np.float32([1]))[4]["shield"]["executed"]
        observation, *_, info = env.step(np.float32([1]))
        assert info["shield"]["executed"] == expected
        assert np.array_equal(observation, bare.step(expected)[0])
        twin = copy.deepcopy(env)
    assert (world.breaches, env.version) == (0, 0) and observation[0] > 1.8


def test_the_copy_keeps_its_own_physics_and_a_repair_names_what_has_changed():
    model = Model.from_env(gymnasium.make("Pendulum-v1"))
    env = repairrl.ShieldWrapper(gymnasium.make("Pendulum-v1", g=8.0), SLOW, model=model, **DAMPED)
    observation, _ = env.reset(seed=0)
    speeds = [abs((observation := env.step(2 * np.sign(observation[2:]))[0])[2]) for _ in range(100)]
    assert 6.3 < max(speeds) <= 6.5
    assert env.repairs[-1].explain().startswith("`g` is 8, not 10.")


@pytest.mark.parametrize(
    ("table", "cause"),
    [("actuator_gear", "Every command is 40% weaker."), ("body_mass", "`mass of pole` is 3.01")],
)
def test_a_mujoco_task_needs_one_guarantee(table, cause):
    pytest.importorskip("mujoco")
    world = gymnasium.make("InvertedPendulum-v5")
    labels = {"label_state": lambda o, _: {"x": o[0], "angle": o[1]}}
    backup = lambda o: [o @ (1.5, 25, 4, 4)]  # noqa: E731
    env = repairrl.ShieldWrapper(
        world, UP, model=Model.from_env(world), lookahead=20, backup=backup, **labels
    )
    for changes in (False, True):
        getattr(world.unwrapped.model, table)[-1] *= 0.6 if changes else 1
        reports, furthest = hostile(env, 80)
        assert 0.7 < furthest < 0.9 and not any(each["broken_guarantees"] for each in reports)
        assert bool(env.repairs) == changes
    assert env.repairs[-1].explain().startswith(cause)


def test_a_model_keeps_edits_to_mujoco_through_a_pickle():
    pytest.importorskip("mujoco")
    world = gymnasium.make("InvertedPendulum-v5")
    world.unwrapped.model.actuator_gear[0] *= 0.8
    model, labels = pickle.loads(pickle.dumps(Model.from_env(world))), lambda o, _: {"x": o[0], "angle": o[1]}
    env = repairrl.ShieldWrapper(
        world, UP, model=model, lookahead=15, label_state=labels, on_violation="raise"
    )
    assert not any(each["broken_guarantees"] for each in hostile(env, 60)[0])


def test_labels_that_read_the_live_environment_are_refused():
    world = Cart()
    world.reset(seed=0)
    env = cart(world, Model.from_env(world), label_state=lambda *_: label(world.state, {}))
    with pytest.raises(InputError, match="must read its arguments alone"):
        hostile(env, 2)


def test_a_state_that_leaves_something_out_is_refused():
    with pytest.raises(InputError, match="two results for the same state"):
        cart(Cart(late=3), Model.from_env(Cart(late=3), **ACCESSORS))


def test_an_environment_that_cannot_be_copied_asks_for_its_state():
    world = Cart()
    world.engine = (each for each in ())
    with pytest.raises(InputError, match=r"cannot be copied.*get_state="):
        Model.from_env(world)


def test_the_model_needs_the_wrappers_that_are_inside_the_shield():
    def timed(env):
        return gymnasium.wrappers.TransformObservation(
            env, lambda o: np.append(o, 0), gymnasium.spaces.Box(-9, 9, (3,))
        )

    with pytest.raises(InputError, match="the same wrappers"):
        cart(timed(Cart()), Model.from_env(Cart())).reset()
    env = cart(timed(Cart()), Model.from_env(timed(Cart())))
    assert 1.8 < hostile(env, 30)[1] <= 2 and not env.repairs


@pytest.mark.parametrize("kind", ["sync", "async", "same-step", "dummy"])
def test_the_copies_of_a_vector_environment_are_each_looked_at(kind):
    def make():
        return gymnasium.make("Pendulum-v1", max_episode_steps=25)

    given = {"model": Model.from_env(make()), "on_violation": "raise", **DAMPED}
    if kind == "dummy":
        inner = pytest.importorskip("stable_baselines3.common.vec_env").DummyVecEnv([make] * 2)
        inner.seed(0)
        observations = (envs := repairrl.ShieldVecEnv(inner, SLOW, **given)).reset()
    else:
        vector = gymnasium.vector.AsyncVectorEnv if kind == "async" else gymnasium.vector.SyncVectorEnv
        inner = vector([make] * 2, autoreset_mode="SameStep" if kind == "same-step" else "NextStep")
        observations, _ = (envs := repairrl.ShieldVectorEnv(inner, SLOW, **given)).reset(seed=0)
    speeds = [np.abs(observations := envs.step(2 * np.sign(observations[:, 2:]))[0])[:, 2] for _ in range(80)]
    envs.close()
    assert np.max(speeds) <= 6.5 and np.max(speeds, axis=0).min() > 6.2
