import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from repairrl.envs.flight import CONFLICT, MARGIN, FlightEnv, FlightState
from repairrl.errors import InputError


def test_follows_the_gymnasium_interface():
    check_env(FlightEnv(), skip_render_check=True)


def test_collisions_agree_with_dense_sampling():
    random = np.random.default_rng(0)
    z, v, t1, a = random.uniform([-400, -100, -5, -10], [400, 100, 8, 10], (2000, 4)).T
    times = np.linspace(np.maximum(t1, 0), t1 + CONFLICT, 2001)
    sampled = np.abs(z + v * times + a * times**2 / 2).min(axis=0) <= MARGIN
    assert (FlightState(z, v, t1).collides(a) == sampled).all()
    one_by_one = [FlightState(*row[:3]).collides(row[3]) for row in np.column_stack([z, v, t1, a]).tolist()]
    assert one_by_one == sampled.tolist()


def test_collision_between_two_steps_is_seen_and_actions_are_clipped():
    env = FlightEnv()
    env.reset(options={"state": (101, -5, 0)})
    _, _, over, _, info = env.step(np.array([7.0]))
    assert env.state == (101, 5, -1) and over is True and info["collision"] is True


def test_encounters_start_avoidable():
    env = FlightEnv()
    for seed in range(300):
        env.reset(seed=seed)
        assert not (env.state.collides(10) and env.state.collides(-10))


@pytest.mark.parametrize("state", [(1, 2), (0, np.nan, 1), None])
def test_bad_state_is_refused(state):
    with pytest.raises(InputError, match="three finite numbers"):
        FlightEnv().reset(options={"state": state})
