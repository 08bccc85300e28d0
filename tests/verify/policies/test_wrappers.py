"""What stands between a policy and its environment is applied, or refused by its name."""

import collections
import pickle
import random
import socket

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from sb3_contrib import MaskablePPO
from sb3_contrib.common.wrappers import ActionMasker, TimeFeatureWrapper
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common import vec_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import nn

import repairrl
from repairrl.errors import InputError
from tests.verify.networks import export, vnnlib
from tests.verify.worlds import LABELS, SPECIFICATION, THRESHOLDS, VIEWS, Jumps, wrongly_proved

pytestmark = pytest.mark.filterwarnings("ignore")

SHIELD = repairrl.synthesize(SPECIFICATION)
WIDE = spaces.Box(-99, 99, (3,))
NOISE = np.random.default_rng(0)


def certify(policy, observe="x, v, gear", **options):
    return repairrl.certify(policy, SHIELD, observe=observe, workers=1, **options)


def agent(env, algorithm=PPO, policy="MlpPolicy", **options):
    settings = {"net_arch": [5]} | options.pop("policy_kwargs", {})
    model = algorithm(policy, env, seed=3, device="cpu", policy_kwargs=settings, **options)
    for weights in model.policy.parameters():
        weights.data += torch.randn_like(weights)
    return model


def lawful(inputs=3):
    """It reads the last three inputs as x, v and gear, and keeps to the specification."""
    layer = nn.Linear(inputs, 3)
    layer.weight.data[:], layer.bias.data = 0, torch.tensor([-4.0, 0, -4])
    layer.weight.data[:, -1] = torch.tensor([3.0, 0, 2.5])
    return nn.Sequential(layer)


def assert_holds_in_the_loop(found, model):
    venv = model.env
    seen, known = venv.reset(), [len(log) for log in venv.get_attr("log")]
    for _ in range(300):
        seen = venv.step(model.predict(seen, deterministic=True)[0])[0]
    log = [step for log, old in zip(venv.get_attr("log"), known, strict=True) for step in log[old:]]
    assert found.proved.any() and found.unsafe.any() and not wrongly_proved(found, log)


def transformed(function):
    return wrappers.TransformObservation(Jumps(), function, WIDE)


def frozen(env, mean):
    env = wrappers.NormalizeObservation(env)
    env.obs_rms.mean[:], env.update_running_mean = mean, False
    return env


class Counting(gymnasium.ObservationWrapper):
    steps = 0

    def observation(self, observation):
        self.steps += 1
        return observation * (self.steps < 10_000)


class Windy(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation + len(self.unwrapped.log) // 10_000


class Biased(gymnasium.ObservationWrapper):
    bias = 0.0

    def reset(self, **options):
        self.bias = float(self.np_random.random() < 1e-4)
        return super().reset(**options)

    def observation(self, observation):
        return observation + self.bias


class Tweaked(wrappers.NormalizeObservation):
    def observation(self, observation):
        return 2 * super().observation(observation)


class Overruling(gymnasium.Wrapper):
    def step(self, action):
        if self.unwrapped.state["x"] > 2.0999:
            action = 2
        return self.env.step(action)


class Scribbling(gymnasium.Wrapper):
    def step(self, action):
        result = super().step(action)
        self.blur(result[0])
        return result

    def blur(self, observation):
        view = observation[:1]
        if view[0] > 2.0999:
            view *= -1


class Restarting(gymnasium.Wrapper):
    def reset(self, **options):
        _, info = self.env.reset(**options)
        return np.zeros(3, "f"), info


class Lagging(vec_env.VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observations, *rest = self.venv.step_wait()
        return np.roll(observations, 1), *rest


class Rewarding(Lagging):
    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        return observations, rewards + observations[:, 0], dones, infos


class Scoring(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        x, _, _ = observation
        v = observation[1]
        x *= 2
        v -= x
        reward -= self.cost(observation) + abs(x)
        info["x"] = x
        if terminated:
            return observation, 0.0, True, truncated, info
        return observation, reward, False, truncated, info

    def cost(self, observation):
        return float(np.linalg.norm(observation))


class Casting(gymnasium.Wrapper):
    def step(this, action):
        action = int(action)
        seen, reward, *rest = this.env.step(action=np.int64(action))
        return seen, this.doubled(reward, seen), *rest

    def doubled(me, reward, seen):
        return 2 * reward


class Smudging(gymnasium.Wrapper):
    def step(this, action):
        result = this.env.step(action)
        this.smudge(result[0])
        return result

    def smudge(me, seen):
        seen[0] *= seen[0] < 2.0999


class Doubled(wrappers.RescaleObservation):
    def observation(self, observation):
        return (2 * super().observation(observation)).astype(self.observation_space.dtype)


def patched():
    env = wrappers.TimeLimit(Jumps(), 9)
    env.step = lambda action: env.env.step(0)
    return env


def remembering():
    history = []
    return transformed(lambda seen: history.append(seen) or history[-1])


def timed():
    return wrappers.TimeLimit(Jumps(), 9)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: Counting(Jumps()), "Counting: it keeps a state"),
        (lambda: Windy(Jumps()), "Windy: it reads Windy.unwrapped.log"),
        (lambda: Biased(Jumps()), "Biased: it has its own reset"),
        (lambda: Tweaked(Jumps()), "Tweaked: it has its own observation"),
        (lambda: Overruling(Jumps()), "Overruling: it has a step that may change"),
        (lambda: Scribbling(Jumps()), "Scribbling: it has a step that may change"),
        (lambda: Smudging(Jumps()), "Smudging: it has a step that may change"),
        (lambda: Restarting(Jumps()), "Restarting: it has a reset that may change"),
        (lambda: Lagging(vec_env.DummyVecEnv([Jumps])), "Lagging: it has a step_wait that may change"),
        (patched, "TimeLimit: it has had its step replaced"),
        (remembering, "TransformObservation: it keeps a state"),
        (lambda: transformed(lambda s: s + (NOISE.random() < 1e-9)), "it calls NOISE.random"),
        (lambda: transformed(lambda s: s + (np.random.rand() < 1e-9)), "it reads np.random.rand"),
        (lambda: transformed(lambda s: s if s[0] < 2.0999 else -s), "it uses less"),
        (lambda: transformed(np.sin), "it uses sin"),
        (lambda: transformed(lambda s: s.astype(np.float16)), "turns float32 into float16"),
        (
            lambda: wrappers.DtypeObservation(Jumps(), np.int32),
            "DtypeObservation: it turns float32 into int32",
        ),
        (lambda: wrappers.TransformObservation(Jumps("image"), lambda s: s / 255, None), "into uint8"),
        (lambda: wrappers.TransformObservation(Jumps("image"), lambda s: s + 200, None), "computes in uint8"),
        (lambda: wrappers.NormalizeObservation(Jumps()), "NormalizeObservation changes its statistics"),
        (lambda: wrappers.DelayObservation(Jumps(), 1), "DelayObservation"),
        (lambda: wrappers.TimeAwareObservation(timed()), "TimeAwareObservation"),
        (lambda: wrappers.MaxAndSkipObservation(Jumps()), "MaxAndSkipObservation"),
        (lambda: wrappers.StickyAction(Jumps(), 1e-9), "StickyAction"),
        (lambda: TimeFeatureWrapper(Jumps()), "TimeFeatureWrapper"),
        (lambda: wrappers.TransformAction(Jumps(), lambda a: a * (random.random() > 1e-9), None), "random"),
        (lambda: wrappers.FrameStackObservation(wrappers.FrameStackObservation(Jumps(), 2), 2), "stacked"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(env, message):
    with pytest.raises(InputError, match=message):
        certify(agent(env()))


@pytest.mark.parametrize(
    "env",
    [
        lambda: Scoring(wrappers.RecordEpisodeStatistics(wrappers.NormalizeReward(Jumps()))),
        lambda: Rewarding(vec_env.DummyVecEnv([Jumps])),
        lambda: Casting(Jumps()),
        lambda: Doubled(Jumps(), -1, 1),
        lambda: transformed(lambda s: np.array([abs(s[0]), 10 * s[1], np.maximum(s[2], s[0])], np.float32)),
        lambda: transformed(lambda s: np.tanh(np.append(s[1:], s[0]) @ np.eye(3)[::-1])),
        lambda: vec_env.DummyVecEnv([lambda: frozen(Jumps(), 0.3), lambda: frozen(Jumps(), 1)]),
    ],
)
def test_users_own_wrappers_are_applied(env):
    model = agent(env())
    assert_holds_in_the_loop(certify(model), model)


def test_a_cast_changes_a_continuous_action():
    with pytest.raises(InputError, match="Casting: it has a step that may change the action"):
        certify(agent(Casting(Jumps("box", True))), thresholds=THRESHOLDS)


def test_copies_that_differ_are_all_proved():
    copies = [frozen(Jumps(), mean) for mean in (0, 1)]
    first, second = (certify(lawful(), env=env) for env in copies)
    both = certify(lawful(), env=(venv := vec_env.DummyVecEnv([lambda env=env: env for env in copies])))
    assert first.needs_no_shield and not second.needs_no_shield and (both.proved == second.proved).all()
    with pytest.raises(InputError, match=r"copies of the environment differ.*NormalizeObservation"):
        repairrl.verify_network(lawful(), vnnlib([(0, 1)] * 3, 3, "(>= Y_0 9)"), env=venv)


def test_wrappers_in_other_processes_are_read_and_left_running(tmp_path):
    def make():
        env = Monitor(gymnasium.make("MountainCar-v0"), str(tmp_path / "monitor"))
        return gymnasium.wrappers.TransformObservation(env, lambda seen: -3 * seen, None)

    model = agent(venv := vec_env.SubprocVecEnv([make], "spawn"))
    try:
        found = certify(model, "x, v")
        assert "TransformObservation" in found.conditions[-1] and venv.reset()[0, 0] > 1
    finally:
        venv.close()
    assert (found.proved == certify(model.policy, "-3 * x, -3 * v").proved).all()
    with pytest.raises(InputError, match="closed"):
        certify(model, "x, v")


@pytest.mark.parametrize("observe", ["x, v, gear", "x, v, gear, x, v, gear"])
@pytest.mark.parametrize("weight", [0, 1])
def test_an_earlier_frame_is_not_the_present_state(observe, weight):
    policy = lawful(6)
    policy[0].weight.data[0, [2, 5]] += torch.tensor([9.0, -9]) * weight
    found = certify(policy, observe, env=wrappers.FrameStackObservation(Jumps(), 2))
    assert found.needs_no_shield != weight and found.unsafe.any() == weight


def test_an_episode_starts_with_padding():
    """The policy goes wrong only where an earlier frame is outside the variables' ranges."""
    shifted = wrappers.TransformObservation(Jumps(), lambda s: s + np.float32([0, 5, 0]), WIDE)
    policy = nn.Sequential(nn.Linear(6, 3), nn.ReLU(), lawful())
    policy[0].weight.data[:], policy[0].bias.data = 0, torch.tensor([1.0, 0, 0])
    policy[0].weight.data[0, 1], policy[0].weight.data[2, 5], policy[2][0].weight.data[0, 0] = -1, 1, 99
    for padding, is_safe in (("reset", True), ("zero", False)):
        found = certify(policy, env=wrappers.FrameStackObservation(shifted, 2, padding_type=padding))
        assert found.needs_no_shield == is_safe and found.unsafe.any() != is_safe


def test_observe_is_what_the_labels_say_that_it_is():
    def shielded(env, label_state=LABELS["label_state"]):
        return repairrl.ShieldWrapper(env, SPECIFICATION, **LABELS | {"label_state": label_state})

    def read_off(seen, _):
        return {"x": seen[0], "v": min(float(seen[1]), 0.3), "gear": int(seen[2])}

    def swapped():
        return wrappers.TransformObservation(Jumps(), lambda s: np.array([s[0], s[1], 2 - s[2]]), None)

    # The first shield's gear is the policy's. The second one's is that behind the wrapper.
    assert certify(lawful(), env=shielded(swapped(), read_off)).needs_no_shield
    assert certify(lawful(), env=shielded(swapped())).unsafe.any()
    assert certify(lawful(), "x, v, 2 - gear", env=shielded(swapped())).unsafe.any()
    assert certify(lawful(), env=shielded(wrappers.StickyAction(Jumps(), 0.5))).needs_no_shield
    with pytest.raises(InputError, match=r"does not agree.*number 0 of the observation"):
        certify(lawful(), "v, x, gear", env=shielded(Jumps()))
    # A wrapper that cannot be read is harmless only where the labels are read off what it gives.
    assert certify(lawful(), env=shielded(Counting(Jumps()), read_off)).needs_no_shield
    with pytest.raises(InputError, match="Unsupported wrapper Counting"):
        certify(lawful(), env=shielded(Counting(Jumps())))
    with pytest.raises(InputError, match=r"inside the shield.*TransformObservation.*describes none"):
        certify(lawful(), "v, x, gear", env=shielded(swapped()))


@pytest.mark.parametrize("source", ["observations", "infos", "copies"])
def test_a_labelling_for_the_whole_batch_is_read_for_each_copy(source):
    def shielded(wrapper):
        worlds = [Jumps(), Jumps()]

        def label_states(seen, infos):
            if source == "observations":
                return {
                    "x": seen[:, 0],
                    "v": seen[:, 1].clip(0, 0.299),
                    "gear": seen[:, 2].astype(int),
                    "n": 2,
                }
            states = [info["state"] for info in infos] if source == "infos" else [w.state for w in worlds]
            return {name: [state[name] for state in states] for name in states[0]}

        for world in worlds:
            world.reset(seed=0)
        venv = vec_env.DummyVecEnv([lambda world=world: wrapper(world) for world in worlds])
        return repairrl.ShieldVecEnv(
            venv, SPECIFICATION, label_states=label_states, label_action=LABELS["label_action"]
        )

    def swapped(env):
        return wrappers.TransformObservation(env, lambda s: np.array([s[0], s[1], 2 - s[2]]), None)

    assert certify(lawful(), env=shielded(Monitor)).needs_no_shield
    assert certify(lawful(), env=shielded(swapped)).needs_no_shield == (source == "observations")
    with pytest.raises(InputError, match="does not agree"):
        certify(lawful(), "v, x, gear", env=shielded(Monitor))
    if source == "observations":
        assert certify(lawful(), env=shielded(Counting)).needs_no_shield


def test_a_wrappers_labels_say_which_action_is_which():
    labels = LABELS | {"label_action": lambda action: {"push": ("COAST", "LEFT", "RIGHT")[action]}}
    assert not certify(lawful(), env=repairrl.ShieldWrapper(Jumps(), SPECIFICATION, **labels)).proved.all()
    env = repairrl.ShieldWrapper(
        Jumps("box", True), SPECIFICATION, **LABELS, fallback_actions=[[3], [0], [1]]
    )
    with pytest.raises(InputError, match="label_action changes between"):
        certify(agent(env), thresholds=[0.4, 2.5])


class Braking(repairrl.ShieldWrapper):
    def step(self, action):
        return super().step(0 if self.unwrapped.state["x"] > 2.0999 else action)


def test_options_that_would_pass_a_wrapper_by_are_refused():
    turned = wrappers.TransformAction(Jumps(), lambda action: 2 - action, None)
    for policy, options, message in [
        (lawful(), {"env": Braking(Jumps(), SPECIFICATION, **LABELS)}, "Braking: it has a step"),
        (nn.Sequential(nn.Linear(3, 1)), {"env": turned, "thresholds": THRESHOLDS}, "TransformAction takes"),
        (agent(vec_env.VecNormalize(vec_env.DummyVecEnv([Jumps]))), {"bare": True}, "leave out this model's"),
    ]:
        with pytest.raises(InputError, match=message):
            certify(policy, **options)


def test_scaling_that_is_written_out_is_not_applied_twice():
    model, observe = agent(wrappers.RescaleObservation(Jumps(), 0, 1)), "(x + 1.4) / 3.5, v / 0.3, gear / 2"
    with pytest.raises(InputError, match="RescaleObservation, which would be applied twice"):
        certify(model, observe)
    assert (certify(model, observe, bare=True).unsafe == certify(model).unsafe).all()


def test_the_comparison_catches_a_constant_that_changes():
    class Drifting(Jumps):
        def __init__(self):
            super().__init__()
            self.offset, self.drifting = np.zeros(3, "f"), "offset"

        def step(self, action):
            getattr(self, self.drifting)[:] += 0.1  # No reading of the source shows which array this is.
            return super().step(action)

    offset = (env := Drifting()).offset
    with pytest.raises(InputError, match=r"A copy of the environment gave.*TransformObservation"):
        certify(lawful(), env=wrappers.TransformObservation(env, lambda seen: seen + offset, WIDE))


class Loud(Jumps):
    calls = collections.Counter()  # noqa: RUF012

    def step(self, action):
        self.calls["step"] += 1
        _ = random.random(), np.random.rand(), torch.rand(1), NOISE.random()
        return super().step(action)


def test_nothing_of_the_users_is_disturbed(tmp_path):
    env = repairrl.ShieldWrapper(Loud(), SPECIFICATION, **LABELS, journal=tmp_path / "journal")
    venv = vec_env.VecNormalize(vec_env.DummyVecEnv([lambda: Monitor(env, str(tmp_path / "monitor"))]))
    model = agent(stacked := vec_env.VecFrameStack(venv, 2), A2C).learn(10)
    model.save(tmp_path / "model.zip")

    def everything():
        streams = (
            random.getstate(),
            np.random.get_state(),
            torch.get_rng_state().numpy(),
            NOISE,
            env.np_random,
        )
        files = [path.read_bytes() for path in sorted(tmp_path.rglob("*")) if path.is_file()]
        parts = venv, stacked.stacked_obs, env.unwrapped, env.action_space, Loud.calls, model.policy.training
        return pickle.dumps((streams, files, parts)), Loud.step

    before = everything()
    for policy in (model, tmp_path / "model.zip"):
        with pytest.raises(InputError, match="does not agree"):  # So a copy was played.
            certify(policy, "x, v, 0", env=stacked)
        certify(policy, env=stacked)
    assert everything() == before


def test_an_environment_that_reaches_outside_is_not_played(tmp_path):
    class Remote(Jumps):
        def reset(self, **options):
            (tmp_path / socket.__name__).touch()
            return super().reset(**options)

    assert certify(lawful(), env=Remote()).needs_no_shield and not list(tmp_path.iterdir())


@pytest.mark.parametrize("algorithm", [PPO, DQN])
@pytest.mark.parametrize("scaled", [None, False, True])
def test_a_saved_model_is_refused_only_if_it_lacks_statistics(algorithm, scaled, tmp_path):
    env = make_vec_env("MountainCar-v0", seed=0)
    env = env if scaled is None else vec_env.VecNormalize(env, norm_obs=scaled)
    options = {"n_steps": 16, "n_epochs": 1} if algorithm is PPO else {"buffer_size": 50}
    (model := agent(env, algorithm, **options).learn(16)).save(path := tmp_path / "model.zip")
    own = certify(model, "x, v - 0.1")
    if scaled:
        with pytest.raises(InputError, match="trained under VecNormalize"):
            certify(path, "x, v - 0.1")
        env.save(tmp_path / "statistics.pkl")
    found = certify(path, "x, v - 0.1", normalize=tmp_path / "statistics.pkl" if scaled else None)
    assert (found.proved == own.proved).all()


def test_statistics_that_still_change_keep_the_shield(tmp_path):
    venv = vec_env.VecNormalize(vec_env.DummyVecEnv([Jumps]))
    venv.save(path := tmp_path / "statistics.pkl")
    for options in ({"env": venv}, {"normalize": venv}, {"env": venv, "normalize": path}):
        found = certify(lawful(), **options)
        assert (found.proved == found.winning).all() and not found.needs_no_shield
        assert "training = False" in found.reason and "it is training" in found.conditions[-1]
    venv.training = False
    for options in ({"env": venv}, {"normalize": path}):
        found = certify(lawful(), **options)
        assert found.needs_no_shield and "must run with training = False" in found.conditions[-1]


def test_a_policy_without_its_model_is_refused_where_a_wrapper_shows():
    def alone(env):
        policy = agent(env).policy
        return type(policy)(policy.observation_space, policy.action_space, lambda _: 0.0, net_arch=[2])

    scaled = agent(vec_env.VecNormalize(vec_env.DummyVecEnv([Jumps])))
    for policy, message in [
        (scaled.policy, "runs under VecNormalize"),
        (alone(frozen(Jumps(), 1)), "as NormalizeObservation makes them"),
        (
            alone(wrappers.RescaleObservation(Jumps(), -1, 1)),
            "does not fit number . of its observation space",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            certify(policy)
        assert certify(policy, bare=True).winning.any()
    assert (certify(scaled.policy, env=scaled.env).proved == certify(scaled).proved).all()
    (unbounded := Jumps()).observation_space = spaces.Box(-np.inf, np.inf, (3,))
    for model in (agent(unbounded), agent(vec_env.VecNormalize(make_vec_env(Jumps), norm_obs=False))):
        assert (certify(model.policy).proved == certify(model).proved).all()


def test_a_saved_model_with_statistics_for_one_frame(tmp_path):
    scaled = vec_env.VecNormalize(vec_env.DummyVecEnv([Jumps]))
    model = agent(vec_env.VecFrameStack(scaled, 2), A2C).learn(20)
    model.save(tmp_path / "model.zip")
    scaled.save(tmp_path / "statistics.pkl")
    found, own = certify(tmp_path / "model.zip", normalize=tmp_path / "statistics.pkl"), certify(model)
    assert found.counterexamples and found.counterexamples == own.counterexamples


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: frozen(Jumps(), 1), "as NormalizeObservation makes them"),
        (lambda: Jumps("image"), "VecTransposeImage"),
        (lambda: wrappers.RescaleObservation(Jumps(), -1, 1), "does not fit number . of its"),
        (lambda: transformed(lambda seen: seen + 5), "does not fit number 0 of its last observations"),
        (lambda: wrappers.RescaleAction(Jumps("box", True), -1, 1), "a threshold is outside"),
    ],
)
def test_a_saved_model_that_shows_signs_of_wrappers_needs_its_environment(env, message, tmp_path):
    (model := agent(env := env(), A2C).learn(5)).save(path := tmp_path / "model.zip")
    options = {"observe": VIEWS[env.unwrapped.view][1]}
    options |= {"thresholds": THRESHOLDS} if isinstance(env.action_space, spaces.Box) else {}
    with pytest.raises(InputError, match=message):
        certify(path, **options)
    found = certify(path, **options, env=env)
    assert (found.proved == certify(model, **options).proved).all()


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (PPO, {}),
        (PPO, {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
        (SAC, {"buffer_size": 9}),
    ],
)
def test_an_exports_action_is_finished_as_predict_finishes_it(algorithm, options, tmp_path):
    model = agent(env := Jumps("box", True), algorithm, **options)
    (model.policy.action_net if algorithm is PPO else model.actor.mu).bias.data += 40
    path, bad = export(model, tmp_path / "model.onnx"), vnnlib([(0, 1)] * 3, 1, "(<= 2.9 Y_0 3.1)")
    assert model.predict(np.zeros(3), deterministic=True)[0] == 3
    for check in (lambda: certify(path, thresholds=THRESHOLDS), lambda: repairrl.verify_network(path, bad)):
        with pytest.raises(InputError, match="clips or rescales"):
            check()
    assert repairrl.verify_network(path, bad, env=env).result == "sat"
    assert repairrl.verify_network(path, bad, bare=True).result == "unsat"
    found = certify(path, thresholds=THRESHOLDS, env=env)
    assert {example.action for example in found.counterexamples} == {2}


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_an_export_for_images_needs_the_order_of_channels(algorithm, tmp_path):
    model = agent(env := Jumps("image"), algorithm, **({"buffer_size": 9} if algorithm is DQN else {}))
    path, observe = export(model, tmp_path / "model.onnx"), VIEWS["image"][1]
    with pytest.raises(InputError, match="VecTransposeImage"):
        certify(path, observe)
    assert_holds_in_the_loop(certify(path, observe, env=env), model)


class Wider(ActorCriticPolicy):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options | {"net_arch": [7]})


class Contrary(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return 2 - super()._predict(observation, deterministic)


class Timid(PPO):
    def predict(self, *arguments, **options):
        return 1, None


def test_subclasses_are_read_unless_they_change_predict():
    model = agent(Jumps(), policy=Wider)
    assert_holds_in_the_loop(certify(model), model)
    offset = gymnasium.Wrapper(Jumps())
    offset.action_space = spaces.Discrete(3, start=-1)
    masked = agent(ActionMasker(Jumps(), lambda _: [True, False, True]), MaskablePPO)
    for model, message in [
        (agent(Jumps(), policy=Contrary), "Contrary has its own _predict"),
        (agent(Jumps(), Timid), "Timid has its own predict"),
        (agent(offset), "ignores its start"),
        (masked, "ActionMasker.action_masks"),
    ]:
        with pytest.raises(InputError, match=message):
            certify(model)
