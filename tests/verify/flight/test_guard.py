import gymnasium
import numpy as np
import pytest

from repairrl.envs.flight import FlightEnv, FlightState
from repairrl.errors import InputError, NoSafeActionError
from repairrl.verify.flight import FlightGuard
from repairrl.verify.flight.geometry import sample_critical


def fly(env, act, **reset):
    observation, _ = env.reset(**reset)
    infos, over = [], False
    while not over:
        observation, _, over, _, info = env.step(act(observation))
        infos.append(info)
    return infos


def test_verified_policy_never_collides_and_is_left_alone_in_proved_cells(proof):
    act, env = lambda observation: proof.policy(observation.astype(float)), FlightGuard(FlightEnv(), proof)
    starts = [{"state": state} for state in sample_critical(400, np.random.default_rng(0))]
    assert any(fly(FlightEnv(), act, options=start)[-1]["collision"] for start in starts)
    infos = [info for start in starts for info in fly(env, act, options=start)]
    assert not any(info["collision"] for info in infos)
    seen = {(info["shield"]["proved"], info["shield"]["overridden"]) for info in infos}
    assert seen == {(True, False), (False, True), (False, False)}


def test_a_policy_that_aims_at_the_intruder_cannot_hit_it(proof, caplog):
    env = FlightGuard(FlightEnv(), proof)

    def ram(_):
        z, v, t1 = env.unwrapped.state
        time = max(t1, 0.5)
        return np.array([-(z + v * time) / time**2 / 5])

    assert not any(fly(env, ram, seed=seed)[-1]["collision"] for seed in range(100))
    assert caplog.text.count("not the policy that was verified") == 1


def test_acceleration_into_a_collision_is_replaced_outside_the_critical_set(proof):
    env = FlightGuard(FlightEnv(), proof)
    env.reset(options={"state": (326, 0, 10)})
    shield = env.step(np.array([-0.25]))[-1]["shield"]
    assert shield["overridden"] and shield["in_winning_region"] and shield["proposed"] == -0.25
    assert shield["executed"] == pytest.approx(-0.2) and shield["executed"] in env.action_space


@pytest.mark.parametrize("spare", [1e-9, 1e-3, 0.5])
def test_barely_avoidable_encounter(proof, spare):
    state = FlightState(100 - 5 * 4.5**2 + spare, 0, 4.5)
    infos = fly(FlightGuard(FlightEnv(), proof), lambda _: np.zeros(1), options={"state": state})
    assert not infos[-1]["collision"]


def test_guard_never_fails_open(proof):
    hopeless, coast = {"state": (0, 0, 1)}, lambda _: np.zeros(1)
    with pytest.raises(NoSafeActionError):
        fly(FlightGuard(FlightEnv(), proof), coast, options=hopeless)
    shield = fly(FlightGuard(FlightEnv(), proof, fallback=[1]), coast, options=hopeless)[0]["shield"]
    assert shield["executed"] == 1 and not shield["in_winning_region"]
    with pytest.raises(InputError, match="one number"):
        fly(FlightGuard(FlightEnv(), proof), lambda _: np.array([np.nan]))
    with pytest.raises(InputError, match="RescaleAction"):
        FlightGuard(gymnasium.wrappers.RescaleAction(FlightEnv(), np.float32(0), np.float32(1)), proof)
    with pytest.raises(InputError, match="wraps a FlightEnv"):
        FlightGuard(gymnasium.make("Pendulum-v1"), proof)
