import numpy as np
import pytest
from gymnasium import spaces

import repairrl
from repairrl.errors import InputError
from repairrl.spec import Specification
from tests.wrappers.worlds import Script

# With the alarm on, the heater and the fan must not both run.
TEXT = """module Oven
env boolean alarm;
sys boolean heat;
sys boolean fan;
gar careful: G(alarm -> !(heat & fan));
"""


def oven(space, label_action, **options):
    env = repairrl.ShieldWrapper(
        Script([1] * 50, action_space=space),
        Specification.parse(TEXT),
        label_state=lambda obs, info: {"alarm": obs},
        label_action=label_action,
        **options,
    )
    env.reset(seed=0)
    return env


def executed(env, action):
    report = env.step(action)[4]["shield"]
    assert np.array_equal(env.unwrapped.taken[-1], report["executed"])
    assert env.action_space.contains(report["executed"])
    return np.asarray(report["executed"]).tolist()


def pair(action):
    return {"heat": action[0] > 0, "fan": action[1] > 0}


def test_discrete_actions_may_start_anywhere_and_share_outputs():
    env = oven(spaces.Discrete(4, start=-1), lambda a: {"heat": a != 0, "fan": a > 0}, replace="nearest")
    assert env.action_masks().tolist() == [True, True, False, False]
    assert executed(env, np.array(2)) == -1


def test_nearest_changes_the_fewest_outputs_and_keeps_unlabelled_components():
    env = oven(spaces.MultiDiscrete([3, 2, 5]), pair, replace="nearest")
    assert executed(env, [2, 1, 3]) == [2, 0, 3]


def test_a_factored_mask_keeps_every_value_that_some_safe_action_has():
    env = oven(spaces.MultiDiscrete([3, 2]), lambda a: {"heat": a[0] == 1, "fan": a[0] == 1 or a[1] == 1})
    assert env.action_masks().tolist() == [True, False, True, True, True]


@pytest.mark.parametrize("space", [spaces.MultiDiscrete([2, 2]), spaces.MultiBinary(2)])
def test_an_unsafe_combination_of_unmasked_values_is_still_replaced(space):
    env = oven(space, pair)
    assert env.action_masks().all()
    assert {tuple(executed(env, [1, 1])) for _ in range(30)} == {(0, 0), (0, 1), (1, 0)}


def test_factored_scores_are_summed_logits():
    env = oven(spaces.MultiDiscrete([2, 2]), pair, scores=lambda obs: [0, 1, 0, 3])
    assert executed(env, [1, 1]) == [0, 1]


BOX = spaces.Box(-1, 1, (2,))
CORNERS = [[-1, -1], [-1, 1], [1, -1], [1, 1]]


def test_a_safe_box_action_passes_and_an_unsafe_one_becomes_a_fallback_action():
    env = oven(BOX, pair, fallback_actions=CORNERS, replace="nearest")
    assert executed(env, [0.5, -0.25]) == [0.5, -0.25]
    assert executed(env, [0.25, 0.75]) == [-1, 1]
    with pytest.raises(InputError, match="no action mask"):
        env.action_masks()
    with pytest.raises(InputError, match="not in the action space"):
        env.step([np.nan, 0.5])


def test_a_box_action_with_an_unlisted_label_is_never_let_through(caplog):
    assert executed(oven(BOX, pair, fallback_actions=CORNERS[:1]), [0.5, 0.5]) == [-1, -1]
    assert "none of fallback_actions" in caplog.text


def test_monitor_only_follows_an_unlisted_label():
    env = oven(BOX, pair, fallback_actions=CORNERS[:1], monitor_only=True)
    assert env.step([0.5, 0.5])[4]["shield"]["broken_guarantees"] == ["careful"]


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        (spaces.Box(-1, 1, (11,)), {}, "too many entries"),
        (BOX, {"fallback_actions": [[2, 0]]}, "not in the action space"),
        (spaces.MultiDiscrete([10] * 30), {}, "at most 65,536"),
        (spaces.Tuple([BOX]), {}, "Cannot shield"),
    ],
)
def test_spaces_that_cannot_be_shielded_are_refused(space, options, message):
    with pytest.raises(InputError, match=message):
        oven(space, pair, **options)


@pytest.mark.parametrize("seed", range(5))
def test_without_fallback_actions_a_box_action_becomes_the_nearest_allowed_point(seed):
    text = (
        "module M env boolean on; sys Real(-2..2, 0.25)[2] u; gar G(u[0] < 0.25 & u[1] < 0.25 & u[1] >= -1);"
    )
    labels = {"label_state": lambda *_: {"on": True}, "label_action": lambda action: {"u": action}}
    world = Script([1] * 50, action_space=spaces.Box(-2, 2, (2,)))
    env = repairrl.ShieldWrapper(world, Specification.parse(text), **labels)
    env.reset()
    for action in np.random.default_rng(seed).uniform(-2, 2, (20, 2)):
        report = env.step(action)[4]["shield"]
        assert report["executed"] == pytest.approx(action.clip((-2, -1), 0.25), abs=1e-3)
        assert not report["broken_guarantees"]
