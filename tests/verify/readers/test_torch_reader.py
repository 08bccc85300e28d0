import gymnasium
import numpy as np
import pytest
import torch
from sb3_contrib import ARS, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from repairrl.errors import InputError
from repairrl.verify import verify_network
from repairrl.verify.readers.onnx_reader import read_onnx
from repairrl.verify.readers.torch_reader import read_torch
from tests.verify.networks import vnnlib

RELU = {"activation_fn": nn.ReLU, "net_arch": [8, 8]}


def build(algorithm, env, **settings):
    extra = {"buffer_size": 10} if algorithm is DQN else {}
    return algorithm("MlpPolicy", env, policy_kwargs=RELU | settings, seed=0, device="cpu", **extra)


def images():
    env = gymnasium.Wrapper(gymnasium.make("CartPole-v1"))
    env.observation_space = gymnasium.spaces.Box(0, 255, (1, 4, 5), np.uint8)
    return env


@pytest.mark.parametrize("algorithm", [PPO, A2C, DQN, MaskablePPO])
@pytest.mark.parametrize("env", [lambda: gymnasium.make("CartPole-v1"), images])
def test_largest_output_is_the_predicted_action(algorithm, env):
    model = build(algorithm, env())
    read, shape = read_torch(model), model.observation_space.shape
    for point in np.random.default_rng(0).integers(0, 255, (30, read.network.inputs)).astype(float):
        read.cross_check(point)
        assert read.network(point).argmax() == model.predict(point.reshape(shape), deterministic=True)[0]


def test_continuous_actions_are_clipped_as_predict_clips_them():
    model = build(PPO, "Pendulum-v1")
    model.policy.action_net.weight.data *= 1000
    points = np.random.default_rng(0).normal(size=(200, 3))
    actions = model.predict(points, deterministic=True)[0]
    assert (abs(actions) == 2).any() and (abs(actions) < 2).any()
    np.testing.assert_allclose(read_torch(model).network(points), actions, atol=1e-4)
    results = [
        verify_network(
            model, vnnlib([(-3, 3)] * 3, 1, f"(or ({over} Y_0 2) ({over} -2 Y_0))"), timeout=100
        ).result
        for over in (">=", ">")
    ]
    assert results == ["sat", "unsat"]


def test_sequential_witness_runs_on_the_original():
    torch.manual_seed(0)
    hidden = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Dropout())
    module = nn.Sequential(nn.Flatten(), hidden, nn.Linear(8, 8, bias=False), nn.Linear(8, 1)).eval()
    limit = module(torch.tensor([[0.5, 0.5]])).item()
    found = verify_network(module, vnnlib([(0, 1)] * 2, 1, f"(> Y_0 {limit})"))
    assert module(torch.tensor([found.witness])).item() > limit


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


class Shifted(nn.Linear):
    def forward(self, values):
        return super().forward(values) + 1


def hooked():
    layer = nn.Linear(1, 1)
    layer.register_forward_hook(lambda *arguments: None)
    return nn.Sequential(layer)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: ARS("MlpPolicy", "Pendulum-v1"), "Unsupported policy ARSPolicy"),
        (lambda: nn.Sequential(nn.Linear(1, 1)).half(), "computes in torch.float16"),
        (lambda: "missing.zip", "missing.zip: cannot read it"),
        (lambda: __file__, "not a model that stable-baselines3 saved"),
        (lambda: build(PPO, "Pendulum-v1", features_extractor_class=Doubling), "extractor Doubling"),
        (lambda: RecurrentPPO("MlpLstmPolicy", "CartPole-v1"), "RecurrentActorCriticPolicy"),
        (lambda: nn.Sequential(nn.Linear(1, 1), nn.GELU()), "Unsupported layer GELU"),
        (lambda: nn.Sequential(Shifted(1, 1)), "Unsupported layer Shifted"),
        (lambda: nn.Sequential(nn.Linear(1, 1), nn.Dropout()), "eval"),
        (lambda: nn.Sequential(nn.Linear(1, 2), nn.Linear(3, 1)), "after a layer with 2 outputs"),
        (nn.Sequential, "no Linear layer"),
        (hooked, "forward hook"),
        (dict, "Cannot verify a dict"),
    ],
)
def test_unsupported_model_is_refused_by_name(model, message):
    with pytest.raises(InputError, match=message):
        read_torch(model())


@pytest.mark.filterwarnings("ignore")
def test_exported_q_network_is_the_model(tmp_path):
    model = build(DQN, "CartPole-v1")
    path = tmp_path / "q.onnx"
    torch.onnx.export(model.q_net, torch.zeros(1, 4), path, opset_version=17, dynamo=False)
    points = np.random.default_rng(0).normal(size=(20, 4))
    np.testing.assert_array_equal(read_onnx(path).network(points), read_torch(model).network(points))


def test_every_kind_of_layer():
    torch.manual_seed(0)
    layers = [
        nn.Tanh(),
        nn.Sigmoid(),
        nn.LeakyReLU(0.2),
        nn.Hardtanh(-0.1, 0.2),
        nn.ReLU6(),
        nn.BatchNorm1d(3),
    ]
    module = nn.Sequential(*(part for layer in layers for part in (nn.Linear(3, 3), layer)))
    module(torch.randn(9, 3))  # moves the running statistics
    read = read_torch(module.eval())
    for point in np.random.default_rng(0).normal(size=(20, 3)) * 3:
        np.testing.assert_allclose(read.network(point), read.run(point), atol=1e-6)
