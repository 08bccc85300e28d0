import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from repairrl.envs.minepump import MinepumpEnv
from repairrl.errors import InputError


def play(policy, variant, seed=0, steps=2000):
    env = MinepumpEnv(variant=variant, episode_steps=steps)
    observations, total = [env.reset(seed=seed)[0]], 0.0
    for step in range(steps):
        observation, reward, terminated, truncated, info = env.step(int(policy(observations[-1])))
        assert not terminated and truncated == (step == steps - 1)
        observations.append(observation)
        total += reward
    return np.array(observations), total, info


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["Minepump", "MinepumpDeployment"])
def test_is_registered_and_passes_gymnasiums_checks(name):
    check_env(gymnasium.make(f"repairrl.envs:repairrl/{name}-v0").unwrapped)


@pytest.mark.parametrize(("variant", "coincide"), [("training", False), ("deployment", True)])
def test_methane_meets_high_water_only_in_deployment(variant, coincide):
    observations, _, info = play(lambda o: o[3], variant)
    assert (observations[:, 0] * observations[:, 1]).any() == coincide == info["fault_seen"]


def test_the_observation_remembers_the_previous_inputs():
    observations, _, _ = play(lambda o: o[3], "deployment")
    assert (observations[1:, 2:4] == observations[:-1, :2]).all()
    assert (observations[:, 1] == (observations[:, 4] > 10)).all()


@pytest.mark.parametrize(
    ("policy", "broken"),
    [
        (lambda o: o[3] and not o[2], set()),
        (lambda o: o[3], {"guarantee2"}),
        (lambda o: 0, {"guarantee1"}),
        (lambda o: o[1] and not o[0], {"guarantee1", "guarantee2"}),
    ],
)
def test_success_is_judged_from_the_executed_actions(policy, broken):
    _, _, info = play(policy, "deployment")
    assert {name for name, steps in info["broken"].items() if steps} == broken
    assert info["is_success"] == (not broken)


def test_a_pump_that_never_stops_pays_the_tariff_and_one_switch():
    observations, total, _ = play(lambda o: 1, "training", steps=50)
    assert total == pytest.approx(-observations[1:, 6].sum() - 0.5)


def test_wrong_arguments_are_named():
    with pytest.raises(InputError, match="'training' or 'deployment', not 'eval'"):
        MinepumpEnv(variant="eval")
    with pytest.raises(InputError, match="not 2"):
        MinepumpEnv().step(2)
