"""What a training run needs besides safety: costs, a price for overrides, and a view of the budget."""

import itertools
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit, TransformObservation, TransformReward

import repairrl
from benchmarks.risk.worlds import lake
from repairrl.errors import InputError
from tests.wrappers.ledge import BACK, JUMP, LABELS, STAY, WALK, Ledge, shield

BATCHED = {"label_states": lambda cells, _: {"cell": cells[:, 0].astype(int)}, "label_state": None}


def back(observation, proposed, allowed):
    return BACK


def paying(scale=1.0):
    return TimeLimit(TransformReward(Ledge(), lambda reward: reward * scale), 50)


def prices(env, actions):
    """What each step took off, by the reward and by the report."""
    found = []
    for action in actions:
        _, reward, terminated, truncated, info = env.step(action)
        found.append((reward, info["shield"]["penalty"]))
        if terminated or truncated:
            assert env.reset()[1]["shield"]["penalty"] == 0
    return np.array(found)


@pytest.mark.parametrize("labels", [{}, BATCHED])
def test_the_cost_is_one_exactly_on_the_steps_with_a_breach(labels):
    options = {**LABELS, **labels, "monitor_only": True, "on_violation": "warn"}
    envs = repairrl.ShieldVectorEnv(SyncVectorEnv([Ledge] * 2), shield(), **options)
    assert envs.reset(seed=0)[1]["shield"]["cost"].tolist() == [0, 0]
    costs = [envs.step([WALK, action])[4]["shield"]["cost"].tolist() for action in (JUMP, JUMP, WALK, STAY)]
    assert costs == [[0, 0], [0, 1], [0, 0], [1, 0]]


def test_the_price_is_in_proportion_to_the_rewards():
    found = []
    for scale in (0.01, 1, -100):
        env = repairrl.ShieldWrapper(paying(scale), shield(), **LABELS, penalty="auto")
        env.reset(seed=0)
        rewards, paid = prices(env, np.random.default_rng(0).integers(4, size=2000).tolist()).T
        assert np.allclose(rewards + paid, scale) and 0.1 < (paid > 0).mean() < 0.5
        found.append(paid / abs(scale))
    assert np.allclose(found[0], found[1]) and np.allclose(found[1], found[2])


def test_the_price_rises_while_the_agent_leans_and_falls_once_it_has_stopped():
    env = repairrl.ShieldWrapper(paying(), shield(), **LABELS, penalty="auto", replace=back)
    env.reset(seed=0)
    exploring, leaning = [STAY] + [BACK] * 49, [JUMP, JUMP, BACK, BACK, BACK] + [BACK] * 5
    early, late = (prices(env, exploring * episodes)[-50, 1] for episodes in (20, 60))
    assert 2 < early < 4 and late == pytest.approx(early, rel=0.1)
    assert prices(env, leaning * 200)[-10:, 1].max() > 1.7 * late
    copy = pickle.loads(pickle.dumps(env))
    assert prices(copy, exploring)[0, 1] == prices(env, exploring)[0, 1]
    assert prices(env, exploring * 150)[-50, 1] == pytest.approx(late, rel=0.1)


def test_the_price_does_not_rise_where_it_takes_all_of_a_sparse_reward():
    steps = itertools.count(1)
    sparse = TransformReward(paying(), lambda _: float(next(steps) % 50 == 0))
    env = repairrl.ShieldWrapper(sparse, shield(), **LABELS, penalty="auto")
    env.reset(seed=0)
    paid = prices(env, np.random.default_rng(0).integers(4, size=2000).tolist())[1000:, 1]
    assert (paid > 0).mean() > 0.15 and paid[paid > 0].mean() == pytest.approx(50**-0.5, rel=0.1)


@pytest.mark.parametrize("labels", [{}, BATCHED])
def test_all_copies_of_a_vector_wrapper_pay_one_price(labels):
    envs = repairrl.ShieldVectorEnv(SyncVectorEnv([paying] * 3), shield(), **LABELS | labels, penalty="auto")
    assert envs.reset(seed=0)[1]["shield"]["penalty"].tolist() == [0, 0, 0]
    _, rewards, _, _, infos = envs.step([STAY, WALK, STAY])
    first, second, third = infos["shield"]["penalty"]
    assert first == third > second == 0
    assert np.allclose(rewards, 1 - infos["shield"]["penalty"])


def test_another_word_is_no_penalty():
    with pytest.raises(InputError, match="penalty must be 'auto' or a number, not 'Auto'"):
        repairrl.ShieldWrapper(Ledge(), shield(), **LABELS, penalty="Auto")


@pytest.mark.parametrize(
    ("change", "space"),
    [
        (lambda cell: cell, spaces.Discrete(16)),
        (lambda cell: {"cell": cell}, spaces.Dict({"cell": spaces.Discrete(16)})),
        (lambda cell: np.full((4, 4), cell, np.uint8), spaces.Box(0, 255, (4, 4), np.uint8)),
    ],
)
def test_the_agent_sees_what_it_may_still_spend_and_the_time(change, space):
    shielded = lake().shielded(gymnasium.make("FrozenLake-v1"), risk=0.25)
    env, seen = repairrl.WithBudget(TransformObservation(shielded, change, space)), []
    observation, info = env.reset(seed=3)
    for step in range(6):
        assert observation in env.observation_space
        spare, time = observation["budget"] if isinstance(observation, dict) else observation[-2:]
        assert 0.25 * spare == pytest.approx(info["shield"]["risk_left"] - info["shield"]["least_risk"])
        assert time == pytest.approx(step / 100)
        seen.append(spare)
        observation, *_, info = env.step(2)
    assert seen[0] == pytest.approx(1) and min(seen) < 0.95
    assert env.get_wrapper_attr("action_masks")().shape == (4,)


def test_a_sure_shield_has_no_budget_to_show():
    with pytest.raises(InputError, match="needs a ShieldWrapper with risk="):
        repairrl.WithBudget(repairrl.ShieldWrapper(Ledge(), shield(), **LABELS))
