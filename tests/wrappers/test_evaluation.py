"""Playing a policy behind its shield and alone."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, TimeLimit, TransformReward

import repairrl
from repairrl.errors import InputError
from tests.methods.lookahead import worlds as carts
from tests.wrappers.ledge import BACK, JUMP, LABELS, WALK, Ledge, shield

OPTIONS = {**LABELS, "penalty": 5.0, "replace": lambda *_: JUMP}
BATCHED = {"label_states": lambda cells, _: {"cell": cells[:, 0].astype(int)}, "label_state": None}


def single(**options):
    return repairrl.ShieldWrapper(Ledge(), shield(), **OPTIONS | options)


def vec(makers):
    return pytest.importorskip("stable_baselines3.common.vec_env").DummyVecEnv(makers)


def walk(observation):
    return WALK if observation.ndim == 1 else np.full(len(observation), WALK)


def stacks(make, shielded):
    """Each way to have shields in many copies. `shielded` makes a copy with a shield of its own."""
    yield shielded
    yield lambda: vec([shielded] * 3)
    for mode in AutoresetMode:
        yield lambda mode=mode: SyncVectorEnv([shielded] * 3, autoreset_mode=mode)
    for labels in ({}, BATCHED) if make else ():
        yield lambda labels=labels: repairrl.ShieldVecEnv(vec([make] * 3), shield(), **OPTIONS | labels)
        for mode in AutoresetMode:
            yield lambda labels=labels, mode=mode: repairrl.ShieldVectorEnv(
                SyncVectorEnv([make] * 3, autoreset_mode=mode), shield(), **OPTIONS | labels
            )


@pytest.mark.parametrize(
    "make", [*stacks(Ledge, lambda: TransformReward(single(), lambda reward: 7 * reward))]
)
def test_an_agent_that_leans_on_its_shield_is_found_out(make):
    found = repairrl.evaluate(walk, make(), 10)
    assert (found.shielded.returns.mean, found.alone.returns.mean) == (5, 6)
    assert (found.shielded.breaches.mean, found.alone.breaches.mean) == (0, 1)
    assert found.shielded.overrides.mean == 1 / 5 and found.alone.overrides.mean >= 1 / 6
    assert found.shielded.breaches.high == pytest.approx(1 - 0.025 ** (1 / 10))
    assert str(found).splitlines()[2].split()[:6] == ["Alone", "6", "(6", "to", "6)", "100.0%"]


@pytest.mark.parametrize("make", [*stacks(None, lambda: TimeLimit(single(), 3))])
def test_a_breach_counts_for_its_episode_though_the_shield_is_not_told_of_the_end(make):
    found = repairrl.evaluate(walk, make(), 4)
    assert (found.shielded.breaches.mean, found.alone.breaches.mean, found.alone.returns.mean) == (0, 1, 3)


def test_the_intervals_hold_the_truth_as_often_as_they_say():
    def agent(observation):  # It walks into the pit with a chance of 0.3, and then needs one step more.
        return JUMP if observation[0] == 2 and rng.random() > 0.3 else WALK

    env, rng = single(), np.random.default_rng(0)
    found = [repairrl.evaluate(agent, env, 25) for _ in range(25)]
    for truth, estimates in [
        (0.3, [each.alone.breaches for each in found]),
        (5.3, [each.alone.returns for each in found]),
        (0.3 / 5, [each.shielded.overrides for each in found]),
    ]:
        assert np.mean([each.low <= truth <= each.high for each in estimates]) > 0.8
        assert np.mean([each.high - each.low for each in estimates]) < 1.4 * min(truth, 0.3)


def test_it_leaves_no_trace_in_the_shield_its_journal_or_a_normalisation(tmp_path):
    shielded = repairrl.ShieldWrapper(Ledge(slip=True), shield(), **OPTIONS, journal=tmp_path)
    env = NormalizeObservation(shielded)
    env.reset(seed=0)
    files, count = {path: path.read_bytes() for path in tmp_path.rglob("*.json")}, env.obs_rms.count
    repairrl.evaluate(walk, env, 2)
    assert env.unwrapped.slips == 4 and shielded.version == 0
    assert files and files == {path: path.read_bytes() for path in tmp_path.rglob("*.json")}
    assert env.obs_rms.count == count and env.update_running_mean
    assert [env.step(WALK)[1] for _ in range(4)] == [1, 1, -4, 1] and shielded.version == 1


@pytest.mark.parametrize("make", [single, lambda: vec([single] * 2)])
def test_training_meets_other_episodes_after_each_evaluation_and_a_seeded_run_repeats(make):
    def draws():
        env = make()
        env.reset(seed=3) if isinstance(env, gymnasium.Env) else (env.seed(3), env.reset())
        for _ in range(3):
            repairrl.evaluate(walk, env, 1)
            yield getattr(env, "envs", [env])[0].np_random.random()

    assert len({*draws()}) == 3 and [*draws()] == [*draws()]


@pytest.mark.parametrize("annotation", ["", "// @noise 2", "// @outliers"])
def test_the_interval_holds_the_breaches_that_the_readings_may_hide(annotation):
    text = f"""module Tank
    {annotation}
    env Int(0..30) level;
    sys boolean fill;
    asm level >= 8 & level <= 12;
    asm G(fill & level < 29 -> next(level) > level & next(level) <= level + 2);
    asm G(!fill -> next(level) = level);
    gar G(level <= 20);"""

    class Tank(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Discrete(31), gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.level, self.age = 10, 0
            return self.level, {}

        def step(self, action):
            self.level, self.age = self.level + int(action) * (15 if bursts else 1), self.age + 1
            return self.level, 0, self.level > 20, self.age == 15, {}

    labels = {"label_state": lambda level, _: {"level": level}, "label_action": lambda a: {"fill": a == 1}}
    env, bursts = repairrl.ShieldWrapper(Tank(), repairrl.Specification.parse(text), **labels), False
    careful = repairrl.evaluate(lambda level: int(level < 14), env, 10).alone
    assert careful.breaches.high < 0.31 and not careful.doubtful
    bursts = "outliers" in annotation
    found = repairrl.evaluate(lambda _: 1, env, 10)
    assert found.alone.breaches.high == 1 and found.alone.doubtful == 10 * bool(annotation)
    assert ("Alone, the readings may have hidden a breach in 10 episodes." in str(found)) == bool(annotation)
    assert bursts or not found.shielded.doubtful


def test_a_policy_that_raises_leaves_the_shield_in_force():
    env, calls = single(), itertools.count()
    with pytest.raises(ZeroDivisionError):
        repairrl.evaluate(lambda _: WALK if next(calls) < 7 else 1 / 0, env, 1)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(WALK)
    env.reset()
    assert [env.step(WALK)[4]["shield"]["overridden"] for _ in range(3)] == [False, False, True]


def test_an_endless_episode_is_stopped_and_said_to_be():
    found = repairrl.evaluate(lambda _: BACK, single(), 2, max_steps=9)
    assert (found.alone.returns.mean, found.alone.cut_short) == (9, 2)
    assert "4 episodes were stopped by max_steps." in str(found)


def test_a_shield_that_looks_ahead_is_played_too():
    found = repairrl.evaluate(lambda _: np.float32([1]), carts.shielded(), 2)
    assert (found.shielded.breaches.mean, found.alone.breaches.mean) == (0, 1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda: (walk, Ledge()), "needs an environment in a ShieldWrapper"),
        (lambda: (walk, SyncVectorEnv([Ledge])), "needs an environment in a ShieldWrapper"),
        (lambda: (walk, vec([Ledge])), "needs an environment in a ShieldWrapper"),
        (lambda: (walk, repairrl.ShieldWrapper(single(), shield(), **LABELS)), "another inside it"),
        (lambda: (walk, repairrl.ShieldVecEnv(vec([single]), shield(), **LABELS)), "another inside it"),
        (lambda: (walk, "Ledge-v0"), "needs an environment in a ShieldWrapper"),
        (lambda: (single(), walk), "must have predict"),
        (lambda: (walk, single(), 0), "episodes must be a whole number of at least 1, not 0"),
    ],
)
def test_what_it_cannot_play_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        repairrl.evaluate(*given())
