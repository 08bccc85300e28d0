"""What stands behind a plan: the backup's home, the draws that it bears, and detours where it fails."""

import numpy as np
import pytest

from repairrl import Model
from repairrl.methods.lookahead.outlook import Home
from tests.methods.lookahead.worlds import BOX, THREE, Cart, brake, hostile, shielded


def is_saved(states, rng):
    """By the brake, for a long time, under both extremes and under draws that switch between them."""
    saved = np.ones(len(states), bool)
    for noise in (np.ones(300), -np.ones(300), rng.choice([-1, 1], 30).repeat(10)):
        place, speed = states.T
        for push in 0.1 * noise:
            drive = 3 * brake({"place": place, "speed": speed})[:, 0].clip(-1, 1)
            place, speed = place + 0.1 * speed, speed + 0.1 * (drive + push)
            saved &= abs(place) <= 2
    return saved


@pytest.mark.parametrize(("is_copy", "share"), [(False, 0.7), (True, 0.2)])
def test_a_home_has_much_of_what_the_backup_saves_and_nothing_else(is_copy, share):
    accessors = {"get_state": lambda env: env.state, "set_state": lambda env, s: setattr(env, "state", s)}
    copied = {"model": Model.from_env(Cart(), **accessors), "backup": lambda o: [-2 * o[0] - 3 * o[1]]}
    env, rng = shielded(lookahead=12, **copied if is_copy else {}), np.random.default_rng(0)
    states = rng.uniform((-2, -5), (2, 5), (4000, 2))
    inside = Home(*map(np.array, env.shield.tables.solution["home"])).distance(states.T) <= 1
    saved = is_saved(states, rng)
    assert saved[inside].all()
    assert inside[saved].mean() > share


@pytest.mark.parametrize("space", [BOX, THREE])
def test_where_the_backup_cannot_save_it_a_detour_of_several_steps_does(space):
    def timid(state):
        actions = np.where(abs(state["speed"]) < 1.2, brake(state)[:, 0].clip(-1, 1), 0)
        return actions[:, None] if space is BOX else actions.round()

    env = shielded(Cart(space), backup=timid, on_violation="warn")
    env.reset(seed=0)
    env.unwrapped.state[:] = 0, 2.4
    push = np.float32([1]) if space is BOX else 1
    reports = [env.step(push)[4]["shield"] for _ in range(20)]
    assert not any(each["recovering"] for each in reports)
    assert env.unwrapped.breaches == 0 and env.unwrapped.state[0] > 1


def test_draws_fade_if_their_extremes_can_be_borne_for_one_look_ahead_and_not_for_long():
    def gusty(state, action, rng):
        push = action[:, 0] + rng.uniform(-1.2, 1.2, len(action))
        return {"place": state["place"] + 0.1 * state["speed"], "speed": state["speed"] + 0.1 * push}

    env = shielded(Cart(drive=1.0), step=gusty)
    assert "disturbances that fade" in env.shield.model_basis
    reports, furthest = hostile(env, 100)
    assert furthest > 0.3 and not any(each["recovering"] for each in reports)


def test_an_agent_cannot_creep_past_the_lean_from_which_a_weak_motor_gets_back():
    """Just past it, the fall is too slow for any look ahead to show."""

    def lean(state, action, rng):
        speed = state["speed"] + 0.05 * (9 * np.sin(state["place"] / 2) + 4 * action[:, 0])
        return {"place": state["place"] + 0.1 * speed, "speed": speed}

    class Pole(Cart):
        def step(self, action):
            after = lean({"place": self.state[:1], "speed": self.state[1:]}, action[None], None)
            self.state = np.concatenate([*after.values()])
            return self.state.astype(np.float32), 0.0, False, False, {}

    env = shielded(Pole(), step=lean)
    reports, furthest = hostile(env, 150)
    assert "for ever" in env.shield.model_basis and "not for ever" not in env.shield.model_basis
    assert 0.8 < furthest < 2 * np.arcsin(4 / 9) and not any(each["recovering"] for each in reports)
