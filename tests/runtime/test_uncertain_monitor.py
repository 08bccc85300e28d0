"""A monitor of readings that err or are missing, against exact monitors of every truth behind them."""

import copy
import itertools
import math
import pickle
import random

import pytest

import repairrl
from repairrl import Specification
from repairrl.runtime.monitor import Gap
from repairrl.runtime.tables import Preferences
from repairrl.synthesis.monitors import build_monitor, scan
from repairrl.variables import Sensor
from tests.generators import random_spec

TANK = """module Tank
{}
env Int(0..{}) level;
sys boolean fill;
asm start: level = 10;
asm up: G(fill -> next(level) = level + 1 | next(level) = level);
asm down: G(!fill -> next(level) = level - 1 | next(level) = level);
gar low: G(level <= 12);
"""


def tank(sensor="", more="", top=20):
    return Specification.parse(TANK.format(sensor, top) + more)


def rising(*levels):
    return [level if isinstance(level, Gap) else {"level": level, "fill": True} for level in levels]


def found(spec, episode):
    return [(v.name, v.step) for v in scan(spec, [episode]) if not v.echo]


def watched(monitor, states):
    return [(v.name, v.step) for state in states for v in monitor.step(state) if not v.echo]


def names(violations, side):
    return {violation.name for violation in violations if violation.side == side}


def lawful_log(spec, chance, length):
    """True states that break no assumption, without some outputs."""
    monitor, states = build_monitor(spec), []
    seen = [v for v in spec.variables if v.owner == "env" or (v.owner == "sys" and chance.random() < 0.8)]
    for _ in range(20 * length):
        state, trial = {v.name: chance.choice(v.values) for v in seen}, copy.copy(monitor)
        if len(states) < length and not names(trial.step(state), "assumption"):
            monitor = trial
            states.append(state)
    return states


def misread(spec, chance, state):
    labels, reach = dict(state), {sensor.name: sensor.noise for sensor in spec.sensors}
    for name in (variable.name for variable in spec.variables if variable.owner == "env"):
        if chance.random() < 0.2:
            labels[name] = chance.choice([None, math.nan])
        elif name in reach:
            labels[name] += chance.randint(-1, 1)
    return labels


def noisy_spec(seed):
    exact = random_spec(seed, max_states=200)
    numbers = [v.name for v in exact.variables if v.owner == "env" and v.kind == "integer"]
    return exact, exact.with_sensors([Sensor(name, 1) for name in numbers[: seed % 2] if "[" not in name])


def truths(spec, labels):
    noisy, options = {sensor.name for sensor in spec.sensors}, {}
    for v in (v for v in spec.variables if v.name in labels):
        label = labels[v.name]
        if label is None or label != label:
            options[v.name] = v.values
        else:
            near = v.name in noisy
            options[v.name] = [x for x in v.values if abs(x - v.clipped(label)) <= 1] if near else [label]
    return [dict(zip(options, values, strict=True)) for values in itertools.product(*options.values())]


@pytest.mark.parametrize("seed", range(60))
def test_it_reports_what_every_truth_breaks(seed):
    (exact, spec), chance = noisy_spec(seed), random.Random(seed)
    blank, monitor = build_monitor(exact), build_monitor(spec)
    for _ in range(4):
        log = lawful_log(exact, chance, 6)
        log += [{v.name: chance.choice(v.values) for v in exact.variables if v.name in s} for s in log[:2]]
        monitor.reset()
        possible = [blank]
        for labels in (misread(spec, chance, state) for state in log):
            outcomes = [
                (each := copy.copy(before), each.step(truth))
                for before in possible
                for truth in truths(spec, labels)
            ]
            lawful = [(each, broken) for each, broken in outcomes if not names(broken, "assumption")]
            if chance.random() < 0.5:
                reported = monitor.step(labels)
            else:
                reported = monitor.observe(labels)
                monitor = copy.copy(monitor)
                reported += monitor.commit(labels)
            assert bool(names(reported, "assumption")) == (not lawful)
            if not lawful:
                break
            assert names(reported, "guarantee") == set.intersection(
                *(names(b, "guarantee") for _, b in lawful)
            )
            possible = [*{each.states[-1]: each for each, _ in lawful}.values()]


@pytest.mark.parametrize("seed", range(40))
def test_gaps_and_sets_too_large_to_list_raise_no_false_alarm(seed, monkeypatch):
    (exact, spec), chance = noisy_spec(seed), random.Random(seed)
    monkeypatch.setattr("repairrl.runtime.estimator.MOST_STATES", chance.choice([2, 1000]))
    episodes = []
    for log in (lawful_log(exact, chance, 9) for _ in range(8)):
        read = [misread(spec, chance, state) for state in log]
        episodes.append([Gap(at + 1) if chance.random() < 0.1 else each for at, each in enumerate(read)])
    assert not names(scan(spec, episodes), "assumption")


@pytest.mark.parametrize(
    ("sensor", "levels", "expected"),
    [
        ("", [10, None, None, 12], []),
        ("", [10, None, None, 14], [("up", 3), ("low", 3)]),
        ("", [10, 11, 12, 13, None], [("low", 3), ("low", 4)]),
        ("// @noise 2", [8.4, 13, 9, 14], []),
        ("// @noise 2", [10, 14], [("up", 1)]),
        ("// @noise 2", [10, 13, 14, 15], [("low", 3)]),
        ("// @noise 2", [10, Gap(5), 3, 1, 5, 9], [("up", 8)]),
        ("// @outliers", [10, 0, 11, 20, 20, 20], [("up", 5), ("low", 5)]),
        ("// @sticks", [10, 10, 10, 12], []),
    ],
)
def test_a_tank(sensor, levels, expected):
    assert found(tank(sensor), rising(*levels)) == expected


def test_a_scan_loses_nothing_where_the_states_are_too_many_to_list():
    spec = tank(more="env Int(0..99999) count; asm once: G(level = 12 -> ONCE(level = 0));")
    rows = [{**state, "count": None} for state in rising(10, 11, 12, 5)]
    rows[0]["count"] = 0
    assert found(spec, rows) == [("once", 2), ("up", 3)]
    wide = tank("// @noise 20000", top=99999)
    assert found(wide, rising(10, Gap(3), 50000, 30000, 90000)) == [("low", n) for n in (3, 4)] + [
        ("up", 5),
        ("low", 5),
    ]


def test_a_final_observation_is_judged_on_what_is_possible():
    spec = tank("// @noise 1")
    assert found(spec, [*rising(10, 12, 13), {"level": 13}]) == []
    assert found(spec, [*rising(10, 12, 13), {"level": 14}]) == [("low", 3)]
    assert found(tank(), [*rising(10, 11, 12, 13), {"level": None}]) == [("low", 3), ("low", 4)]


def test_a_violation_shows_no_guess():
    monitor = build_monitor(tank())
    (violation,) = [v for state in rising(10, None, 3) for v in monitor.step(state)]
    assert violation.values == {"fill": True, "next(level)": 3}
    assert ["?level" in state for state in violation.window.states] == [False, True, False]


def test_a_failure_that_only_some_states_foresaw_is_no_echo():
    spec = Specification.parse("module M env Int(0..3) n; asm G next(n) = n; gar g: G(n = 2 -> next(n) = 9);")
    assert found(spec, [{"n": None}, {"n": 2}])[:1] == [("g", 1)]


@pytest.mark.parametrize("sensor", ["", "// @noise 1"])
def test_it_goes_on_from_a_window_or_a_pickle(sensor):
    shield = repairrl.synthesize(tank(sensor))
    monitor = shield.monitor()
    assert watched(monitor, rising(10, 10, 10, 10, None, None)) == []
    for level, broken in ((12, []), (16, ["up", "low"])):
        for other in (shield.monitor(monitor.window()), pickle.loads(pickle.dumps(monitor))):
            assert watched(other, rising(level)) == [(name, 6) for name in broken]


def test_a_repaired_monitor_judges_the_original_guarantees_by_the_new_assumptions():
    original = repairrl.synthesize(tank(more="gar calm: G(ONCE(level = 12) -> !fill);"))
    faster = TANK.format("{}", 20).replace("level + 1 | next(level) = level", "level + 2").partition("gar")[0]

    def monitor(sensor):
        text = faster.format(sensor).replace("G(fill ->", "G(fill & level < 19 ->")
        tables = repairrl.synthesize(Specification.parse(text)).tables
        return repairrl.Shield(tables, Preferences(original.tables, ("low", "calm"), {})).monitor()

    expected = [("calm", 1), ("low", 2), ("calm", 2), ("low", 3), ("calm", 3)]
    assert sorted(watched(monitor(""), rising(10, None, None, 16))) == sorted(expected)
    assert sorted(watched(monitor("// @noise 3"), rising(13, 9, 11, 19))) == sorted(expected)
    drained = [{"level": level, "fill": False} for level in (10, None, 9, 8, 7, 6)]
    assert watched(monitor(""), [*drained, *rising(6, 8, 10, 12)]) == [("calm", 9)]
    assert watched(monitor("// @noise 3"), [{"level": 13, "fill": False}]) == []
