"""The replay buffer, the log and `evaluate`, under stable-baselines3's own algorithms."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import RescaleAction, TimeLimit, TransformObservation, TransformReward

import repairrl
from repairrl.errors import InputError
from tests.wrappers.ledge import LABELS, WALK, Ledge, shield

sb3 = pytest.importorskip("stable_baselines3")
contrib = pytest.importorskip("sb3_contrib")

from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize  # noqa: E402

SMALL = {"buffer_size": 64, "learning_starts": 50, "batch_size": 4, "device": "cpu", "seed": 0}


class Recorded(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.steps = []

    def step(self, action):
        result = self.env.step(action)
        self.steps.append((action, result[1]))
        return result


def gentle_pendulum():
    """Only torques of up to 0.5 are allowed."""
    world = Recorded(gymnasium.make("Pendulum-v1"))
    specification = repairrl.Specification.parse("module M env boolean on; sys boolean hard; gar G(!hard);")
    labels = {"label_state": lambda *_: {"on": True}, "label_action": lambda a: {"hard": bool(a[0] > 0.5)}}
    return world, repairrl.ShieldWrapper(world, specification, penalty=2.0, **labels)


def test_a_box_action_is_stored_as_executed_and_without_its_penalty():
    world, env = gentle_pendulum()
    agent = sb3.SAC("MlpPolicy", env, replay_buffer_class=repairrl.ExecutedActions, **SMALL).learn(52)
    actions, rewards = (np.ravel(each) for each in zip(*world.steps, strict=True))
    assert np.allclose(
        agent.policy.unscale_action(agent.replay_buffer.actions[:52]).ravel(), actions, atol=1e-6
    )
    assert np.allclose(agent.replay_buffer.rewards[:52, 0], rewards, atol=1e-5)
    assert (actions > 0.49).sum() > 5 and actions.max() <= 0.5


def test_dictionary_observations_are_stored_too_and_the_buffer_can_be_saved(tmp_path):
    shielded = repairrl.ShieldWrapper(world := Recorded(Ledge()), shield(), **LABELS)
    env = TransformObservation(shielded, lambda o: {"cell": o}, spaces.Dict(cell=world.observation_space))
    agent = sb3.DQN("MultiInputPolicy", env, replay_buffer_class=repairrl.ExecutedActions, **SMALL).learn(52)
    agent.save_replay_buffer(tmp_path / "buffer.pkl")
    agent.load_replay_buffer(tmp_path / "buffer.pkl")
    assert agent.replay_buffer.actions[:52].ravel().tolist() == [action for action, _ in world.steps]


def test_actions_in_other_terms_than_the_shields_are_refused():
    env = RescaleAction(gentle_pendulum()[1], np.float32([0]), np.float32([1]))
    with pytest.raises(InputError, match="outside the shield changes the agent's actions"):
        sb3.SAC("MlpPolicy", env, replay_buffer_class=repairrl.ExecutedActions, **SMALL).learn(5)


def test_a_penalty_that_was_scaled_on_its_way_is_not_handed_back():
    env = TransformReward(gentle_pendulum()[1], lambda reward: reward / 10)
    with pytest.raises(InputError, match="changes the rewards"):
        sb3.SAC("MlpPolicy", env, replay_buffer_class=repairrl.ExecutedActions, **SMALL).learn(5)


@pytest.mark.parametrize("scales", [False, True])
def test_a_buffer_gets_the_penalty_though_vec_normalize_is_inside_the_shield(scales):
    world = Recorded(Ledge())
    inner = VecNormalize(DummyVecEnv([lambda: world]), training=False, norm_obs=False, norm_reward=scales)
    inner.ret_rms.var = 9.0
    env = repairrl.ShieldVecEnv(inner, shield(), **LABELS, penalty=2.0)
    buffer = sb3.DQN("MlpPolicy", env, **SMALL).learn(48).replay_buffer
    taken, earned = np.transpose(world.steps)
    overridden = buffer.actions[:48].ravel() != taken
    learnt = inner.normalize_reward(buffer.rewards[:48, 0])
    assert overridden.any() and np.allclose(learnt, inner.normalize_reward(earned) - 2 * overridden)


def test_it_mixes_with_returns_over_several_steps():
    class Mine(repairrl.ExecutedActions, sb3.common.buffers.NStepReplayBuffer):
        pass

    world, env = gentle_pendulum()
    given = {"replay_buffer_kwargs": {"n_steps": 3, "gamma": 0.9}, **SMALL}
    buffer = sb3.SAC("MlpPolicy", env, replay_buffer_class=Mine, **given).learn(52).replay_buffer
    first = buffer._get_samples(np.array([0])).rewards.item()
    assert first == pytest.approx(sum(0.9**at * reward for at, (_, reward) in enumerate(world.steps[:3])))
    assert buffer.actions.max() <= 0.25
    with pytest.raises(InputError, match="class Mine"):
        sb3.SAC("MlpPolicy", env, replay_buffer_class=repairrl.ExecutedActions, **given)


def test_it_mixes_with_hindsight():
    class Mine(repairrl.ExecutedActions, sb3.HerReplayBuffer):
        pass

    class Aiming(TransformObservation):
        def compute_reward(self, achieved, desired, _):
            return -1.0 * (achieved != desired).any(axis=-1)

    keys, box = ("observation", "achieved_goal", "desired_goal"), spaces.Box(0, 99, (1,))
    shielded = repairrl.ShieldWrapper(world := Recorded(TimeLimit(Ledge(), 8)), shield(), **LABELS)
    env = Aiming(shielded, lambda o: dict.fromkeys(keys, np.ravel(o)), spaces.Dict(dict.fromkeys(keys, box)))
    agent = sb3.DQN("MultiInputPolicy", env, replay_buffer_class=Mine, **SMALL).learn(56)
    assert agent.replay_buffer.actions[:56].ravel().tolist() == [action for action, _ in world.steps]


def test_the_log_has_every_breach_also_those_of_ends_that_the_shield_is_not_told_of():
    watched = repairrl.ShieldWrapper(Ledge(), shield(), **LABELS, monitor_only=True, on_violation="warn")
    env = gymnasium.wrappers.TransformAction(TimeLimit(watched, 3), lambda _: WALK, None)
    agent = sb3.A2C("MlpPolicy", env, n_steps=12, device="cpu").learn(12, callback=repairrl.ShieldCallback())
    log = agent.logger.name_to_value
    assert (log["shield/breaches"], log["shield/breach_rate"]) == (4, 1 / 3)


@pytest.mark.parametrize("watches", [True, False])
def test_the_log_counts_the_steps_that_a_frame_skip_hides(watches):
    shielded = repairrl.ShieldWrapper(Ledge(), shield(), **LABELS, monitor_only=watches, on_violation="warn")
    reports = []

    class Listening(gymnasium.Wrapper):
        def step(self, action):
            reports.append((outcome := self.env.step(action))[4]["shield"])
            return outcome

    env, callback = (
        gymnasium.wrappers.MaxAndSkipObservation(Listening(shielded), 3),
        repairrl.ShieldCallback(),
    )
    agent = sb3.DQN("MlpPolicy", env, **SMALL)
    for _ in range(2):
        log = agent.learn(20, callback=callback, log_interval=None).logger.name_to_value
    counted = [sum(report[key] for report in reports) for key in ("cost", "overridden")]
    assert [log["shield/breaches"], log["shield/overrides"]] == counted and max(counted) > 10


def test_a_model_gets_its_masks_and_its_normalisation_wherever_it_is_played():
    def make():
        return repairrl.ShieldWrapper(TimeLimit(Ledge(), 8), shield(), **LABELS)

    trained = VecNormalize(DummyVecEnv([make]))
    agent = contrib.MaskablePPO("MlpPolicy", trained, n_steps=16, batch_size=16, seed=0, device="cpu").learn(
        16
    )
    seen, mean = [], trained.obs_rms.mean.copy()
    agent.policy.predict = lambda observation, *more, original=agent.policy.predict, **named: (
        seen.append(np.ravel(observation)[0]) or original(observation, *more, **named)
    )
    for env in (trained, make()):
        found = repairrl.evaluate(agent, env, 6, deterministic=False)
        assert found.shielded.overrides.mean == 0 < found.alone.overrides.mean
        assert seen[0] == trained.normalize_obs(np.zeros(1))[0] < 0
        seen.clear()
    assert trained.training and trained.obs_rms.mean == mean
