"""Default stable-baselines3 policies, in each form in which users hold them."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from repairrl.errors import InputError
from repairrl.verify import verify_network
from repairrl.verify.engine.bounds import Boxes, Relaxation, Rows, lower_planes
from repairrl.verify.readers.models import read_model
from repairrl.verify.readers.wrappers.chains import with_wrappers
from tests.verify.networks import export, vnnlib

BOX = spaces.Box(-3, 3, (3,))
pytestmark = pytest.mark.filterwarnings("ignore")


def build(algorithm, observations=BOX, actions=None):
    env = gymnasium.Wrapper(gymnasium.make("CartPole-v1"))
    env.observation_space, env.action_space = observations, actions or spaces.Discrete(3)
    return algorithm(
        "MlpPolicy", env, seed=0, device="cpu", **({"buffer_size": 9} if algorithm is DQN else {})
    )


def wrapped(model, normalize=None, env=None):
    return with_wrappers(read_model(model), env, normalize, bare=False)


def actions_of(read, points):
    """By the network and the rule that were read, and not by the original."""
    outputs = read.network(points)
    if read.head and read.head.rule == "largest":
        groups = np.split(outputs, np.cumsum(read.head.groups)[:-1], axis=1)
        return np.column_stack([group.argmax(axis=1) for group in groups])
    return outputs > 0 if read.head and read.head.rule == "positive" else outputs


def assert_float32_run_is_enclosed(read, points):
    relaxation = Relaxation(read.network, Boxes.around(read.network, points, points), float32=True)
    rows = Rows.on_outputs(read.network, np.eye(read.network.outputs))
    low, high = lower_planes(relaxation, rows).least.T, -lower_planes(relaxation, -rows).least.T
    outputs = np.array([read.run(point) for point in points])
    assert (low <= outputs).all() and (outputs <= high).all() and (high - low < 0.01).all()


@pytest.mark.parametrize(
    ("algorithm", "observations", "actions"),
    [
        *((algorithm, BOX, None) for algorithm in (PPO, A2C, DQN, MaskablePPO)),
        (PPO, spaces.Box(-1, 1, (2, 2)), BOX),
        (DQN, spaces.Discrete(7), None),
        (PPO, spaces.MultiDiscrete([2, 5]), spaces.MultiDiscrete([3, 2])),
        (A2C, spaces.MultiBinary(3), spaces.MultiBinary(2)),
        (MaskablePPO, BOX, spaces.MultiBinary(2)),
    ],
)
def test_model_zip_and_export_all_act_as_predict(algorithm, observations, actions, tmp_path):
    model = build(algorithm, observations, actions)
    model.save(tmp_path / "model.zip")
    observations.seed(0)
    samples = np.array([observations.sample() for _ in range(30)])
    points, expected = samples.reshape(30, -1).astype(float), model.predict(samples, deterministic=True)[0]
    for form in (model, tmp_path / "model.zip", export(model, tmp_path / "model.onnx")):
        read = wrapped(form, env=model.env)
        np.testing.assert_allclose(actions_of(read, points), expected.reshape(30, -1), atol=1e-6)
        np.testing.assert_allclose(read.head.act(points), expected.reshape(30, -1), atol=1e-6)
        assert_float32_run_is_enclosed(read, points)


def test_vec_normalize_is_included_or_missed(tmp_path):
    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make("CartPole-v1")]), clip_obs=2)
    model = A2C("MlpPolicy", env, seed=0, device="cpu").learn(20)
    model.save(saved := tmp_path / "model.zip")
    env.save(statistics := tmp_path / "statistics.pkl")
    points = np.random.default_rng(0).normal(size=(100, 4)).astype("f") / 4
    expected = model.predict(env.normalize_obs(points), deterministic=True)[0]
    assert (expected != model.predict(points, deterministic=True)[0]).any()
    for form in ((model,), (saved, statistics), (export(model, tmp_path / "model.onnx"), env)):
        read = wrapped(*form)
        assert (actions_of(read, points)[:, 0] == expected).all()
        assert (read.head.act(points)[:, 0] == expected).all()
        assert_float32_run_is_enclosed(read, points.astype(float))
    for form in (saved, A2C.load(saved), A2C.load(saved, gymnasium.make("CartPole-v1"))):
        with pytest.raises(InputError, match="trained under VecNormalize"):
            verify_network(form, vnnlib([(0, 1)] * 4, 2, "(>= Y_0 99)"))
    assert verify_network(saved, vnnlib([(0, 1)] * 4, 2, "(>= Y_0 99)"), bare=True).result == "unsat"
    with pytest.raises(InputError, match="other observations"):
        wrapped(build(PPO), env)
    with pytest.raises(InputError, match="not a file that VecNormalize"):
        wrapped(model, saved)


def test_discrete_observations_are_whole_numbers():
    model = build(DQN, spaces.Discrete(5))
    values = model.q_net(torch.arange(5)).detach()[:, 0]
    found = verify_network(model, vnnlib([(-0.5, 4)], 3, f"(>= Y_0 {values.max() - 1e-6})"))
    assert found.witness == (values.argmax().item(),)
    assert verify_network(model, vnnlib([(0, 4)], 3, f"(>= Y_0 {values.max() + 1e-6})")).result == "unsat"
    with pytest.raises(InputError, match="whole number from 0 to 4"):
        verify_network(model, vnnlib([(0, 5)], 3, "(>= Y_0 0)"))
