import copy
import enum
import logging
import pickle
import random
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import repairrl
from repairrl.errors import InputError, NoSafeActionError
from repairrl.runtime import Shield
from repairrl.variables import Window

CALM = {"highwater": False, "methane": False}
WATER = {"highwater": True, "methane": False}
BOTH = {"highwater": True, "methane": True}


def after(shield, *steps):
    episode = shield.start()
    for inputs, action in steps:
        episode.observe(inputs)
        episode.commit(action)
    return episode


def test_the_mask_follows_the_guarantees(minepump):
    assert minepump.start().observe(CALM).mask == (True, False)
    assert after(minepump, (CALM, 0)).observe(WATER).mask == (True, True)
    assert after(minepump, (CALM, 0), (WATER, 0)).observe(CALM).mask == (False, True)


def test_an_assumption_is_reported_on_the_inputs_that_break_it(minepump):
    episode = after(minepump, (CALM, 0), (CALM, 1))
    decision = episode.observe(BOTH)
    (violation,) = decision.violations
    assert (violation.side, violation.name, violation.step) == ("assumption", "assumption2", 2)
    assert violation.values == BOTH
    assert violation.window.states[-1] == BOTH
    assert violation.window.states[-2] == {**CALM, "pump": True, "PREV(pump)": False}
    assert not decision.in_winning_region
    assert episode.observe(BOTH) == decision
    assert episode.commit(0) == ()


def test_a_forbidden_action_can_be_committed_and_is_reported(minepump):
    episode = after(minepump, (CALM, 0), (WATER, 0))
    episode.observe(CALM)
    (violation,) = episode.commit({"pump": False})
    assert (
        violation.describe()
        == "guarantee guarantee1 is violated at step 2: highwater = true, next(pump) = false"
    )


def test_step_overrides_only_when_it_must(minepump):
    episode = minepump.start()
    steps = [episode.step(inputs, {"pump": False}) for inputs in (CALM, WATER, CALM, CALM)]
    assert [step.outputs["pump"] for step in steps] == [False, False, True, False]
    assert [step.overridden for step in steps] == [False, False, True, False]


def test_with_no_safe_action_it_raises_or_takes_the_fallback(shield_of, caplog):
    shield = shield_of("env boolean x; sys boolean y; asm quiet: G !x;\n// @protected\ngar calm: G !x;")
    episode = shield.start()
    with pytest.raises(NoSafeActionError, match="assumption quiet is violated at step 0"):
        episode.step({"x": True}, 0)
    assert episode.steps == 0
    with caplog.at_level(logging.WARNING):
        step = episode.step({"x": True}, 0, fallback=1)
    assert step.outputs == {"y": True} and step.decision.stuck and "fallback" in caplog.text
    assert [v.name for v in step.violations] == ["quiet", "calm"]


def test_too_many_outputs_to_list_are_still_corrected(shield_of):
    shield = shield_of("env boolean hot; sys Int(0..9)[6] valve; gar G(hot -> valve[2] > 6 & valve[4] != 3);")
    assert shield.actions == ()
    episode = shield.start()
    assert not episode.step({"hot": False}, {"valve": [3] * 6}).overridden
    outputs = episode.step({"hot": True}, {"valve": np.full(6, 3)}).outputs
    assert [value == 3 for value in outputs.values()] == [True, True, False, True, False, True]
    assert outputs["valve[2]"] > 6
    episode.observe({"hot": True})
    assert episode.allows(outputs) and not episode.allows({"valve": [3] * 6})
    with pytest.raises(InputError, match="dictionary of outputs"):
        episode.commit(0)


def test_more_outputs_than_the_recursion_limit(shield_of):
    limit = sys.getrecursionlimit()
    shield = shield_of("env boolean x; sys boolean[250] y; gar G(x -> y.all);")
    sys.setrecursionlimit(200)
    try:
        assert all(shield.start().step({"x": True}, {"y": [False] * 250}).outputs.values())
    finally:
        sys.setrecursionlimit(limit)


class Mode(enum.Enum):
    LOW = 0
    HIGH = 1


TYPED = "env boolean b; env Int(2..5) n; env {LOW, HIGH} mode; sys boolean y;"


@pytest.mark.parametrize(
    "labels",
    [
        {"b": np.True_, "n": np.int64(3), "mode": np.str_("HIGH")},
        {"b": 1, "n": 3.0, "mode": Mode.HIGH, "speed": 7.5},
        {"b": np.array(True), "n": np.array([3.0], np.float32), "mode": "HIGH"},
    ],
)
def test_labels_as_environments_give_them(shield_of, labels):
    episode = after(shield_of(TYPED), (labels, np.int64(1)), (labels, 1))
    assert repr(episode.window().states[-1]) == repr({"b": True, "n": 3, "mode": "HIGH", "y": True})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"b": 2}, "b = 2 is not a Boolean"),
        ({"b": "false"}, "b = 'false' is not a Boolean"),
        ({"n": 6}, "n = 6 is not an integer from 2 to 5"),
        ({"n": 2.5}, "n = 2.5"),
        ({"n": [2, 3]}, r"n = \[2, 3\]"),
    ],
)
def test_a_bad_label_names_the_variable_and_the_value(shield_of, change, message):
    episode = shield_of(TYPED).start()
    good = {"b": True, "n": 2, "mode": "LOW"}
    episode.observe(good)
    with pytest.raises(InputError, match=message):
        episode.observe(good | change)
    with pytest.raises(InputError, match="observe"):
        episode.commit(0)


def test_missing_labels_and_unknown_actions(minepump):
    episode = minepump.start()
    with pytest.raises(InputError, match="Is 'Methan' meant to be 'methane'"):
        episode.observe({"highwater": False, "Methan": False})
    with pytest.raises(InputError, match="dictionary"):
        episode.observe((False, False))
    episode.observe(CALM)
    for action in (-1, 2, 0.5, "on"):
        with pytest.raises(InputError, match="a number from 0 to 1"):
            episode.commit(action)
    with pytest.raises(InputError, match="lack the variable pump"):
        episode.commit({})


def test_other_actions_are_refused_and_another_order_is_not(minepump, shield_of):
    assert minepump.with_actions([{"pump": 1}, {"pump": 0}, {"pump": 1}]).start().observe(CALM).mask == (
        False,
        True,
        False,
    )
    for shield in (minepump, shield_of("env boolean x; sys boolean pump;")):
        with pytest.raises(InputError, match="other actions"):
            shield.with_actions([{"pump": True}])
    with pytest.raises(InputError, match="Did you mean pump"):
        minepump.with_actions([{"pmup": True}])


def test_resuming_derives_the_auxiliary_variables_that_the_window_lacks(minepump):
    window = Window(40, ({**CALM, "pump": True}, {**CALM, "pump": True}))
    (violation,) = minepump.resume(window).observe(WATER).violations
    assert (violation.name, violation.step) == ("assumption1", 41)
    assert minepump.monitor(window).observe(WATER) == (violation,)
    assert minepump.resume(minepump.start().window()).observe(CALM).mask == (True, False)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
def test_copies_carry_on_by_themselves(minepump, clone):
    episode, monitor = after(minepump, (CALM, 0)), minepump.monitor()
    episode.observe(WATER)
    twin = clone(episode)
    twin.commit(0)
    assert twin.observe(CALM).mask == (False, True) and episode.steps == 1
    monitor.step({**CALM, "pump": False})
    assert [v.step for v in clone(monitor).step({**BOTH, "pump": False})] == [1]


def test_memory_stops_growing_though_no_step_repeats(shield_of):
    shield = shield_of("env Int(0..1000000) x; sys boolean y; gar G(y <-> x > 500000);")
    episode, rng = shield.start(), random.Random(0)
    peaks = []
    tracemalloc.start()
    for _ in range(2):
        tracemalloc.reset_peak()
        for _ in range(40_000):
            x = rng.randrange(1_000_001)
            assert episode.observe({"x": x}).mask == (x <= 500_000, x > 500_000)
            episode.commit(int(x > 500_000))
        peaks.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_deciding_needs_only_the_standard_library(minepump, tmp_path):
    minepump.save(tmp_path / "m.shield")
    program = (
        f"import sys; sys.path.insert(0, {sys.modules['repairrl'].__path__[0]!r} + '/..');"
        "from repairrl.runtime import Shield;"
        f"outputs = Shield.load(sys.argv[1]).start().step({CALM}, 1).outputs;"
        "print(outputs, [name for name in sys.modules if '.game' in name or '.spec' in name])"
    )
    done = subprocess.run(
        [sys.executable, "-S", "-c", program, tmp_path / "m.shield"], capture_output=True, text=True
    )
    assert done.stdout == "{'pump': False} []\n", done.stderr
    assert Shield.load(tmp_path / "m.shield").actions == minepump.actions


def test_among_fewer_actions_it_stops_pursuing_but_stays_safe():
    moves = [{"move": move} for move in ("LEFT", "DOWN", "RIGHT", "UP")]
    episode = repairrl.synthesize("examples/lake.spectra", actions=moves).start(
        liveness="enforce", patience=0
    )
    episode.step({"row": 0, "col": 0}, 2)
    assert episode.observe({"row": 0, "col": 1}).mask == (False, False, True, False)
    assert episode.mask_among((True, True, False, False)) == (True, False, False, False)
    assert episode.mask_among((False, True, False, False)) == (False,) * 4
    assert episode.commit(0) == ()
