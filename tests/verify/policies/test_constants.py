"""What a wrapper reads is a constant only if no step or reset can change it, however late."""

import types

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from stable_baselines3.common import vec_env

from repairrl.errors import InputError
from repairrl.verify.readers.wrappers.cloning import packed, unpacked
from tests.verify.policies.test_wrappers import WIDE, certify, frozen, lawful
from tests.verify.worlds import Jumps

pytestmark = pytest.mark.filterwarnings("ignore")

LEVEL = 0.0


class Offset(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.offset = np.zeros(3, "f")

    def observation(self, observation):
        return observation + self.offset

    def shift(self):
        self.offset = np.ones(3, "f")


class Late(gymnasium.Wrapper):
    """It makes its change long after any copy has been played."""

    episodes = 0

    def __init__(self, env, change):
        super().__init__(env)
        self.change = change

    def reset(self, **options):
        self.episodes += 1
        if self.episodes > 10_000:
            self.change(self.env)
        return self.env.reset(**options)


def assigns(env):
    env.offset = 1


def sets(env):
    setattr(env, "offset", 1)  # noqa: B010


def sets_any(env):
    for name, value in env.unwrapped.state.items():
        env.set_wrapper_attr(name, value)


def updates(env):
    vars(env).update(offset=1)


def asks(env):
    env.shift()


def fills(env):
    env.get_wrapper_attr("offset").fill(1)


def aliases(env):
    first = env.offset[:1]
    first += 1


def overwrites(env):
    np.add(1, 2, env.offset)


def raises_level(_):
    global LEVEL
    LEVEL += 1


def thaws(env):
    env.update_running_mean = True


def reads(env):
    env.unwrapped.distance = np.linalg.norm(env.offset) + env.offset[0] * 2
    setattr(env.unwrapped, env.unwrapped.view, 1)


@pytest.mark.parametrize("change", [assigns, sets, sets_any, updates, asks, fills, aliases, overwrites])
def test_what_another_wrapper_may_change_is_refused(change):
    culprit = "Offset.shift" if change is asks else change.__name__
    with pytest.raises(InputError, match=f"reads Offset.offset, which {culprit} may"):
        certify(lawful(), env=Late(Offset(Jumps()), change))


def test_globals_statistics_and_vector_wrappers_count_too():
    class Harder(vec_env.VecEnvWrapper):
        def reset(self):
            self.venv.env_method("shift")
            return self.venv.reset()

        def step_wait(self):
            return self.venv.step_wait()

    for env, message in [
        (Late(wrappers.TransformObservation(Jumps(), lambda s: s + LEVEL, WIDE), raises_level), "LEVEL"),
        (Late(frozen(Jumps(), 0), thaws), "update_running_mean, which thaws"),
        (Harder(vec_env.DummyVecEnv([lambda: Offset(Jumps())])), "Offset.shift"),
    ]:
        with pytest.raises(InputError, match=message):
            certify(lawful(), env=env)


class Targets(Jumps):
    def __init__(self):
        super().__init__()
        self.targets, self.origin, self.offset = np.zeros((2, 3), "f"), np.zeros(3, "f"), np.zeros(3, "f")
        self.settings = types.SimpleNamespace(wind=0.0, gain=1.0)

    def step(self, action):
        self.offset += 1
        if len(self.log) > 10_000:
            self.targets[1] = self.origin + 1
            self.settings.wind = self.settings.gain
        return super().step(action)


def sharing(part):
    env = Offset(Targets())
    env.offset = part(env.unwrapped)
    return env


def with_settings(function):
    settings = (env := Targets()).settings
    return wrappers.TransformObservation(env, lambda seen: function(seen, settings), WIDE)


def test_what_the_environment_shares_and_changes_is_refused():
    with pytest.raises(InputError, match=r"Offset.offset, which Targets.step may change in place"):
        certify(lawful(), env=sharing(lambda env: env.targets[1]))
    with pytest.raises(InputError, match=r"settings.wind, which Targets.step may assign"):
        certify(lawful(), env=with_settings(lambda seen, settings: seen + settings.wind))


def test_a_view_is_still_shared_in_the_clone_that_another_process_sends():
    clone = unpacked(packed(sharing(lambda env: env.targets[1]), to_play=True))
    with pytest.raises(InputError, match="may change in place"):
        certify(lawful(), env=clone)


@pytest.mark.parametrize(
    ("env", "read"),
    [
        (lambda: Late(Offset(Targets()), reads), "Offset.offset"),
        (lambda: sharing(lambda env: env.origin), "Offset.offset"),
        (lambda: sharing(lambda env: env.targets[1].copy()), "Offset.offset"),
        (lambda: with_settings(lambda seen, settings: seen * settings.gain), "settings.gain"),
    ],
)
def test_what_is_only_read_is_a_constant_and_a_condition(env, read):
    found = certify(lawful(), env=env())
    assert found.needs_no_shield and found.conditions[-1].endswith(f"the value that it has now: {read}.")
