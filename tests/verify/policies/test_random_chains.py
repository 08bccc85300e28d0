"""Random chains of wrappers around each kind of policy. The oracle is the real chain, run as a user runs it.

For more seeds than the suite's: `python -m tests.verify.policies.test_random_chains FIRST COUNT`.
"""

import collections
import functools
import sys
import warnings

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from sb3_contrib import QRDQN, TQC, MaskablePPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common import vec_env

import repairrl
from repairrl.errors import InputError
from tests.verify import worlds

pytestmark = pytest.mark.filterwarnings("ignore")

SHIELD = repairrl.synthesize(worlds.SPECIFICATION)
ON, OFF = {"n_steps": 8}, {"learning_starts": 12, "batch_size": 4, "buffer_size": 50, "train_freq": 4}
# The algorithm, whether its action is continuous, its settings and those of its policy.
KINDS = [
    (PPO, False, ON | {"batch_size": 8, "n_epochs": 1}, {}),
    (SAC, True, OFF, {}),
    (DQN, False, OFF, {}),
    (PPO, True, ON | {"batch_size": 8, "n_epochs": 1}, {"share_features_extractor": False}),
    (A2C, False, ON, {}),
    (TD3, True, OFF, {}),
    (MaskablePPO, False, ON | {"batch_size": 8, "n_epochs": 1}, {}),
    (A2C, True, ON | {"use_sde": True}, {"squash_output": True}),
    (QRDQN, False, OFF, {"n_quantiles": 3}),
    (DDPG, True, OFF, {}),
    (SAC, True, OFF | {"use_sde": True}, {}),
    (TQC, True, OFF, {}),
]


class Mirrored(gymnasium.ObservationWrapper):
    def __init__(self, env, gain):
        super().__init__(env)
        self.gain, self.observation_space = gain, spaces.Box(-99, 99, env.observation_space.shape)

    def observation(self, observation):
        observation = np.array(observation[::-1], dtype=np.float32)
        observation[:1] *= self.gain
        return np.clip(observation, -1.5, 1.5)


class Renumbered(gymnasium.ActionWrapper):
    def __init__(self, env, table):
        super().__init__(env)
        self.table, self.action_space = table, spaces.Discrete(len(table))

    def action(self, action):
        return self.table[action]


class Shaped(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward - 0.1, *rest


class Glitching(gymnasium.Wrapper):
    """Too seldom for a few samples to show."""

    def step(self, action):
        observation, *rest = self.env.step(action)
        return (-observation if self.np_random.random() < 0.02 else observation), *rest


def observation_wrappers(env, random):
    space, choices = (
        env.observation_space,
        [Shaped, functools.partial(wrappers.TimeLimit, max_episode_steps=9)],
    )
    choices += [wrappers.FlattenObservation]
    if "Stack" not in str(env) and not isinstance(space, spaces.Dict):
        padding = str(random.choice(["reset", "zero"]))
        choices += [lambda env: wrappers.FrameStackObservation(env, 2, padding_type=padding)]
    if isinstance(space, spaces.Dict):
        choices += [lambda env: wrappers.FilterObservation(env, ["gear", "x"])]
    if isinstance(space, spaces.Box) and space.dtype.kind != "f":
        choices += [lambda env: wrappers.DtypeObservation(env, np.float32)]
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        shift, wide = random.normal(size=space.shape).astype("f"), spaces.Box(-999, 999, space.shape)
        choices += [wrappers.NormalizeObservation] * 3
        choices += [
            lambda env: wrappers.TransformObservation(env, lambda seen: 2 * seen - shift, wide),
            lambda env: wrappers.DtypeObservation(env, np.float64),
            lambda env: wrappers.ReshapeObservation(env, (1, shift.size)),
            lambda env: Mirrored(env, random.normal()),
        ]
        choices += [lambda env: wrappers.RescaleObservation(env, -1, 1)] * 2 * space.is_bounded()
        choices += [Glitching] * (random.random() < 0.5)
    return random.choice(choices)(env)


def action_wrappers(env, random, continuous):
    if not isinstance(env.action_space, spaces.Box):
        return Renumbered(env, [*random.permutation(env.action_space.n).tolist(), 1])
    if not continuous:
        return wrappers.DiscretizeAction(env, 5)
    narrow = spaces.Box(-2, 2, (1,))
    choices = [
        lambda env: wrappers.RescaleAction(env, -1, 1),
        lambda env: wrappers.TransformAction(wrappers.ClipAction(env), lambda action: 1 - 2 * action, narrow),
    ]
    return random.choice(choices)(env)


def vector_wrappers(venv, random, stacked):
    space, choices = venv.observation_space, [vec_env.VecMonitor]
    parts = space.values() if isinstance(space, spaces.Dict) else [space]
    if isinstance(space, spaces.Dict):
        keys = [key for key in space if isinstance(space[key], spaces.Box)][:2]
        choices += [lambda venv: vec_env.VecNormalize(venv, norm_obs_keys=keys)] * 2
        choices += [lambda venv: vec_env.VecExtractDictObs(venv, "x")]
    elif isinstance(space, spaces.Box) and space.shape:
        choices += [lambda venv: vec_env.VecNormalize(venv, clip_obs=random.choice([1.0, 10.0]))] * 3
    if all(part.dtype.kind == "f" and part.shape for part in parts):  # Replay buffers fail on the others.
        choices += [lambda venv: vec_env.VecNormalize(venv, norm_obs=False)]
    if not stacked and all(isinstance(part, spaces.Box) and part.shape for part in parts):
        choices += [lambda venv: vec_env.VecFrameStack(venv, 2, random.choice([None, "first"]))] * 3
    return random.choice(choices)(venv)


def random_chain(seed):
    """A trained model in its environment, with all statistics frozen."""
    random = np.random.default_rng(seed)
    algorithm, continuous, settings, policy_settings = KINDS[seed % len(KINDS)]
    view = str(random.choice([*worlds.VIEWS, "box", "box"]))
    place = random.choice(["none", "none", "inside", "between", "vector"])
    is_box = continuous or (
        hasattr(wrappers, "DiscretizeAction") and place != "vector" and random.random() < 0.2
    )
    labels = worlds.LABELS | {"monitor_only": True}
    labels |= {"fallback_actions": [[3.0], [0.0], [1.0]]} if is_box else {}

    def make():
        draws, env = np.random.default_rng([seed, 1]), worlds.Jumps(view, is_box)
        for step in range(count := draws.integers(4) + 1):
            if (place, step) in (("inside", 0), ("between", count - 1)):
                env = repairrl.ShieldWrapper(env, worlds.SPECIFICATION, **labels)
            env = observation_wrappers(env, draws)
        if place != "vector" and (is_box != continuous or draws.random() < 0.5):
            env = action_wrappers(env, draws, continuous)
        return env

    venv = vec_env.DummyVecEnv([make] * int(random.integers(1, 3)))
    copies, stacked = venv.envs, "Stack" in str(venv.envs[0])
    if place == "vector":
        if seed % 2:
            del labels["label_state"]
            labels["label_states"] = lambda _, infos: {
                name: [info["state"][name] for info in infos] for name in infos[0]["state"]
            }
        venv = repairrl.ShieldVecEnv(venv, worlds.SPECIFICATION, **labels)
    normalizers = []
    for _ in range(random.integers(3)):
        venv = vector_wrappers(venv, random, stacked)
        stacked |= isinstance(venv, vec_env.VecFrameStack)
        normalizers += [venv] * isinstance(venv, vec_env.VecNormalize)
        if normalizers and "learning_starts" in settings:
            break  # A replay buffer takes its observations from VecNormalize, so nothing may reshape them.
    name = "MultiInputPolicy" if isinstance(venv.observation_space, spaces.Dict) else "MlpPolicy"
    activation = random.choice([torch.nn.Tanh, torch.nn.ReLU])
    policy_settings = policy_settings | {"net_arch": [6], "activation_fn": activation}
    model = algorithm(name, venv, seed=seed, device="cpu", policy_kwargs=policy_settings, **settings)
    model.learn(16, **({"use_masking": False} if algorithm is MaskablePPO else {}))
    for weights in model.policy.parameters():  # So few steps leave the action nearly constant.
        weights.data += 0.5 * torch.randn_like(weights)
    for normalizer in normalizers:
        normalizer.training = False
    for env in copies:
        while isinstance(env, gymnasium.Wrapper):
            if isinstance(env, wrappers.NormalizeObservation):
                env.update_running_mean = False
            env = env.env
    return (
        model,
        copies,
        {"observe": worlds.VIEWS[view][1], "thresholds": worlds.THRESHOLDS if is_box else None},
    )


def counts_of(seed, steps):
    model, copies, options = random_chain(seed)
    try:
        found = repairrl.certify(model, SHIELD, **options, workers=1)
    except InputError as error:
        return collections.Counter({"refused": 1, f"refused: {str(error)[:90]}": 1})
    for env in copies:
        env.unwrapped.log.clear()
    seen = model.env.reset()
    for _ in range(steps):
        seen = model.env.step(model.predict(seen, deterministic=True)[0])[0]
    log = [step for env in copies for step in env.unwrapped.log]
    assert not worlds.wrongly_proved(found, log), f"seed {seed}: {copies[0]}"
    assert all(worlds.is_forbidden(c.state, worlds.PUSHES[c.action]) for c in found.counterexamples)
    return collections.Counter(
        accepted=1,
        cells=int(found.winning.sum()),
        proved=int(found.proved.sum()),
        refuted=int(found.unsafe.sum()),
        steps=len(log),
        steps_in_proved_cells=sum(found.status(state) == "proved" for state, _ in log),
        forbidden_steps=sum(worlds.is_forbidden(*step) for step in log),
    )


def test_no_proved_cell_gives_a_forbidden_action_through_the_real_chain():
    counts = sum((counts_of(seed, 300) for seed in range(20)), collections.Counter())
    assert counts["accepted"] >= 16, counts
    assert counts["proved"] > 0.3 * counts["cells"] and counts["refuted"] > 0.2 * counts["cells"], counts
    assert min(counts["steps_in_proved_cells"], counts["forbidden_steps"]) > 0.2 * counts["steps"], counts


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    first, count = map(int, sys.argv[1:])
    total = sum((counts_of(seed, 600) for seed in range(first, first + count)), collections.Counter())
    print(*(f"{number:>9,} {name}" for name, number in sorted(total.items())), sep="\n")
