import itertools
import pickle
import random
import re

import gymnasium
import numpy as np
import pytest

import repairrl
from benchmarks.common import ROOT
from benchmarks.learn.masks import compare
from benchmarks.learn.systems import systems
from repairrl import Specification, learn
from repairrl.envs import minepump
from repairrl.errors import InputError, LimitError
from repairrl.synthesis.monitors import build_monitor

SYSTEMS = {system.name: system for system in systems()}
TANK = SYSTEMS["tank"]
FLOW = {"DRAIN": -1, "HOLD": 0, "FILL": 1}


def learnt_from(system, log, **options):
    return learn(system.bare, log, timeout=None, **options)


def formulas(learnt):
    return {assumption.name: assumption.formula for assumption in learnt.assumptions}


def mask(learnt, *states):
    episode = repairrl.synthesize(learnt.specification).start()
    for state in states[:-1]:
        episode.step(state, state)
    return episode.observe(states[-1]).mask


def broken(spec, log):
    monitor, found = build_monitor(spec), []
    outputs = [variable.name for variable in spec.variables if variable.owner == "sys"]
    for states in log:
        monitor.reset()
        for state in states:
            found += monitor.observe(state)
            if all(name in state for name in outputs):
                found += monitor.commit({name: state[name] for name in outputs})
    return [violation.name for violation in found if violation.side == "assumption"]


def tank_log(choose, steps=3000):
    chance, level, states = random.Random(0), 15, []
    for _ in range(steps):
        states.append({"level": level, "valve": choose(level, chance)})
        level += FLOW[states[-1]["valve"]]
    return [states]


@pytest.mark.parametrize(
    "name",
    [
        *("tank", "lake", "Minepump", "drift: Battery", "tank, delayed", "tank, 5% lost commands"),
        *("tank, 2% surges", "crossing", "belt (array)", "car (inertia)", "storms", "heater (real)"),
    ],
)
def test_the_masks_are_those_of_a_persons_assumptions(name):
    system = SYSTEMS[name]
    log = system.log(5000, seed=0)
    learnt = learnt_from(system, log)
    assert learnt.realizable and repairrl.check(learnt.specification)
    assert len(learnt.assumptions) <= 2 * len(system.written.assumptions)
    shields = (repairrl.synthesize(s, actions=system.actions) for s in (learnt.specification, system.written))
    assert set(compare(*shields, log)) == {"same"}
    assert broken(learnt.specification, log) == []


def test_the_tank_reads_as_a_person_would_write_it():
    log = TANK.log(5000, seed=0)
    learnt = learnt_from(TANK, log)
    assert formulas(learnt) == {
        "start": "level = 15",
        "level_rises": "G(valve = FILL -> next(level) = level + 1 | level = 30 & next(level) = 30)",
        "level_stays": "G(valve = HOLD -> next(level) = level)",
        "level_falls": "G(valve = DRAIN -> next(level) = level - 1 | level = 0 & next(level) = 0)",
    }
    support = {assumption.name: assumption.support for assumption in learnt.assumptions}
    assert support["start"] == len(log)
    assert support["level_stays"] == sum(state.get("valve") == "HOLD" for state in itertools.chain(*log))
    assert learnt.specification.text.startswith(TANK.bare.text.rstrip())
    assert pickle.loads(pickle.dumps(learnt)).to_json() == learnt.to_json()


def test_a_linear_law_is_found_in_the_users_units_and_holds_on_fresh_steps():
    cart = SYSTEMS["cart (two reals)"]
    learnt = learnt_from(cart, cart.log(5000, seed=0))
    assert "next(x) >= x + 0.2 * v - 0.001 & next(x) <= x + 0.2 * v + 0.001" in learnt.specification.text
    assert "next(v) >= 0.9 * v + 0.279 & next(v) <= 0.9 * v + 0.321" in learnt.specification.text
    assert broken(learnt.specification, cart.log(2000, seed=1)) == []


def test_an_action_that_was_never_logged_is_never_allowed():
    log = tank_log(lambda n, r: "FILL" if n < 2 else "DRAIN" if n > 28 else r.choice(["DRAIN", "FILL"]))
    learnt = learnt_from(TANK, log)
    assert "valve = HOLD" in learnt.unseen
    assert mask(learnt, {"level": 15}) == (True, False, True)


def test_a_cautious_operators_log_does_not_show_that_a_risk_is_harmless():
    """Nothing ever exploded, but then nobody pumped in methane."""
    spec = Specification.parse("spec M env boolean gas; env boolean blast; sys boolean pump; gar G(!blast);")
    chance = random.Random(0)
    gases = [False, *(chance.random() < 0.3 for _ in range(500))]
    log = [[{"gas": gas, "blast": False, "pump": not gas and chance.random() < 0.5} for gas in gases]]
    learnt = learn(spec, log, timeout=None)
    assert set(learnt.unseen) == {"blast", "pump & gas"}
    assert mask(learnt, log[0][0], {"gas": True, "blast": False}) == (True, False)


def test_too_narrow_a_log_is_named_as_the_reason():
    log = tank_log(lambda n, r: r.choice([v for v in FLOW if 12 <= n + FLOW[v] <= 18]))
    learnt = learnt_from(TANK, log)
    assert learnt.realizable is False
    assert "level <= 11 | level >= 19" in learnt.unseen and "never showed" in learnt.reason
    trusting = learnt_from(TANK, log, extrapolate=True)
    assert trusting.realizable and trusting.unseen == learnt.unseen
    assert mask(trusting, *({"level": n, "valve": "FILL"} for n in range(15, 26))) == (True, True, False)


def test_a_world_that_can_force_a_breach_is_not_assumed_away():
    spec = Specification.parse("spec M env Int(0..9) x; sys boolean b; gar low: G(x < 9);")
    chance = random.Random(0)
    walk = itertools.accumulate(
        range(2000), lambda x, _: min(9, max(0, x + chance.randint(-1, 1))), initial=0
    )
    learnt = learn(spec, [[{"x": x, "b": chance.random() < 0.5} for x in walk]], timeout=None)
    assert learnt.realizable is False and "No shield can keep low against" in learnt.reason


@pytest.mark.parametrize("seed", range(5))
def test_rare_events_are_not_explained_by_chance_conditions(seed):
    spec = Specification.parse("spec M env boolean rare; env Int(0..50) n; env {A, B, C} e; sys Int(0..3) a;")
    r = random.Random(seed)
    states = [
        {"rare": r.random() < 0.01, "n": r.randint(0, 50), "e": r.choice("ABC"), "a": r.randint(0, 3)}
        for _ in range(3000)
    ]
    assert list(formulas(learn(spec, [states], timeout=None))) == ["start"]


def test_two_switches_on_one_lamp():
    spec = Specification.parse("spec M env boolean lit; sys boolean a; sys boolean b; gar dark: G(!lit);")
    chance, states = random.Random(0), [{"lit": False}]
    for _ in range(300):
        states[-1] |= {"a": chance.random() < 0.5, "b": chance.random() < 0.5}
        states.append({"lit": states[-1]["a"] != states[-1]["b"]})
    assert mask(learn(spec, [states], timeout=None), {"lit": False}) == (True, False, False, True)


def test_the_manuals_example_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/learning.md").read_text(), re.DOTALL)
    exec(example, {})
    assert "is realizable" in capsys.readouterr().out


def test_a_tentative_assumption_is_added_only_where_a_shield_needs_it():
    crossing = SYSTEMS["crossing"]
    log = crossing.log(2000, seed=0)
    assert [a.formula for a in learnt_from(crossing, log).assumptions if a.tentative] == ["GF(light = GREEN)"]
    safety_only = learn(Specification.parse(crossing.bare.edited({"crosses": None}).text), log, timeout=None)
    assert not any(assumption.tentative for assumption in safety_only.assumptions)


def test_what_is_already_assumed_is_not_added_again_and_what_is_broken_is_named():
    log = TANK.log(5000, seed=0)
    once = learnt_from(TANK, log).specification
    assert learn(once, log, timeout=None).specification.text == once.text
    wrong = Specification.parse(TANK.bare.text + "asm still: G(valve = FILL -> next(level) = level);")
    assert any("break your assumption still" in note for note in learn(wrong, log, timeout=None).notes)


def test_a_wrong_reading_is_admitted_and_pointed_out():
    log = TANK.log(5000, seed=0)
    log[3][7] = {**log[3][7], "level": 0}
    learnt = learnt_from(TANK, log)
    assert broken(learnt.specification, log) == []
    assert any("Trace 3, step 7" in note for note in learnt.notes)


def test_playing_an_environment_finds_minepumps_assumptions():
    labels = {"label_state": minepump.label_state, "label_action": minepump.label_action}
    learnt = learn(SYSTEMS["Minepump"].bare, minepump.MinepumpEnv(), **labels, timeout=None)
    assert learnt.realizable and learnt.transitions == 5000
    assert not any(assumption.tentative for assumption in learnt.assumptions)
    again = learn(SYSTEMS["Minepump"].bare, minepump.MinepumpEnv(), **labels, timeout=None)
    assert again.specification.text == learnt.specification.text


def test_a_time_limit_loses_nothing_that_was_learnt():
    learnt = learn(TANK.bare, TANK.log(2000, seed=0), timeout=0)
    assert learnt.realizable is None and "level_stays" in formulas(learnt)


LAKE = {
    "label_state": lambda cell, info: {"row": cell // 4, "col": cell % 4},
    "label_action": lambda action: {"move": "UP"},
}


@pytest.mark.parametrize(
    ("traces", "options", "message"),
    [
        ([], {}, "no transition"),
        ([[{"row": 0, "col": 0, "move": "UP"}]], {}, "no transition"),
        ([{"row": 0, "col": 0, "move": "UP"}], {}, "list of traces"),
        ([[{"row": 0, "cols": 0, "move": "UP"}]], {}, "step 0: .* Is 'cols' meant to be col"),
        ([[{"row": 0, "col": 0}, {"row": 0, "col": 0}]], {}, "move has no value"),
        ([[{"row": 9, "col": 0, "move": "UP"}]], {}, "row is '9'"),
        ([], LAKE, "for an environment"),
        (None, {}, "label_state and label_action"),
        (None, {**LAKE, "steps": 0}, "at least 1"),
        (None, {**LAKE, "label_action": lambda action: {"mvoe": "UP"}}, "mvoe"),
        (None, {**LAKE, "steps": 10**7}, "1,000,000"),
    ],
)
def test_a_wrong_argument_is_named(traces, options, message):
    with pytest.raises(LimitError if "000" in message else InputError, match=message):
        learn(SYSTEMS["lake"].bare, gymnasium.make("FrozenLake-v1") if traces is None else traces, **options)


def test_a_played_float32_counts_as_the_decimal_that_it_prints_as():
    """As a double, the float32 0.6 is past the range, and 0.7 is in the cell below its own."""
    spec = Specification.parse("spec M env Real(0..0.6, 0.1) a; env Real(0..1, 0.1) b; sys boolean go;")
    labels = {
        "label_state": lambda cell, info: {"a": np.float32(0.6), "b": np.array([0.7], np.float32)},
        "label_action": lambda action: {"go": action > 1},
    }
    learnt = learn(spec, gymnasium.make("FrozenLake-v1"), steps=50, timeout=None, **labels)
    assert formulas(learnt)["start"] == "a >= 0.5 & b >= 0.7 & b < 0.8"
