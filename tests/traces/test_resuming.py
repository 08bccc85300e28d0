"""After a gap, the monitor and a repair know nothing of what came before."""

import random

import pytest

import repairrl
from repairrl import Specification
from repairrl.runtime.monitor import Gap
from repairrl.synthesis.monitors import scan, summarize
from tests.generators import random_spec


def parse(text):
    return Specification.parse(f"module M env Int(0..3) n; sys boolean y; {text}")


def found(spec, *items):
    episode = [Gap(10 * at) if n is None else {"n": n, "y": False} for at, n in enumerate(items, start=1)]
    return [(v.name, v.step) for v in scan(spec, [episode]) if not v.echo]


COUNTER = "counter c(0..3) { c = 0; inc: true; overflow: modulo; }"


@pytest.mark.parametrize(
    ("text", "items", "expected"),
    [
        ("asm s: n = 0; asm a: G next(n) = n;", [0, None, 2, 2, 3], [("a", 22)]),
        ("asm a: G n < 3; gar g: G n < 2;", [None, 3], [("a", 10), ("g", 10)]),
        ("asm a: G(n = 2 -> PREV(n = 1));", [0, None, 2, 2], [("a", 21)]),
        ("asm a: G(n = 2 -> ONCE(n = 1));", [0, None, 0, 0, 0, 0, 2], []),
        ("asm a: G(n = 2 -> !(ONCE(n = 1)));", [0, None, 2, 0, 1, 0, 2], [("a", 24)]),
        (COUNTER + "asm a: G(n = 1 <-> c = 0);", [1, None, 0, 0, 1, 0, 0, 0, 0], [("a", 26)]),
        ("gar g: G(PREV(n = 1) -> y); asm a: G(n = 2 -> PREV(n = 1));", [0, None, 2], []),
        ("gar g: G(ONCE(n = 1) -> y); asm a: G(n = 2 -> ONCE(n = 1));", [0, None, 0, 0, 2], []),
    ],
)
def test_only_what_fails_under_every_memory_is_reported(text, items, expected):
    assert found(parse(text), *items) == expected


@pytest.mark.parametrize("seed", range(40))
def test_a_gap_in_a_lawful_episode_raises_no_alarm(seed):
    spec, chance = random_spec(seed, max_states=200), random.Random(seed)
    visible = [variable for variable in spec.variables if variable.owner != "aux"]
    episodes = [[{v.name: chance.choice(v.values) for v in visible} for _ in range(8)] for _ in range(300)]
    for violation in scan(spec, episodes[:]):
        if violation.side == "assumption":
            episodes[violation.episode] = episodes[violation.episode][: violation.step]
    cut = [[*states[: at - 1], Gap(at), *states[at:]] for states in episodes for at in range(1, len(states))]
    summary = summarize(spec, cut, most=1)
    assert summary.total("assumption") == 0
    assert summary.steps == sum(len(states) - 1 for states in cut)


@pytest.mark.parametrize(
    ("text", "lawful", "broken"),
    [
        ("asm s: n = 0; asm a: G(next(n) <= n + 1);", [3, 3, 2], [0, 2]),
        ("asm a: G(n < 3);", [2, 1], [3]),
        ("asm a: G(n = 2 -> PREV(n = 1));", [2, 0], [0, 2]),
        (COUNTER + "asm a: G(n = 1 -> c = 2);", [1, 0, 0, 0, 1], [1, 0, 1]),
    ],
)
def test_a_repair_answers_a_fault_after_a_gap_and_not_the_gap(text, lawful, broken):
    def repaired(numbers):
        rows = enumerate([0, 0, None, *numbers])
        trace = [{"step": step, "n": n, "y": False} for step, n in rows]
        return repairrl.repair_specification(parse(text), [trace], timeout=None)

    repair = repaired(lawful)
    assert not repair.changes and "1 gap" in repair.explain()
    repair = repaired(broken)
    assert repair.changes[0].name == "a" and found(repair.specification, 0, 0, None, *broken) == []


def test_a_final_observation_after_a_gap_is_judged_as_a_state():
    spec = parse("gar g: G n < 2; gar h: G(n = 2 -> y); gar i: G !y; asm a: G next(n) = n;")
    episode = [{"n": 0, "y": False}, Gap(4), {"n": 2}]
    assert [(v.name, v.step) for v in scan(spec, [episode])] == [("g", 4)]


@pytest.mark.parametrize("memory", ["", "asm never_settled: G(n = 3 -> ONCE(n = 2));"])
def test_gaps_do_not_widen_the_repair_of_a_fault_whose_cause_they_hide(memory):
    """The lamp follows the switch a step late, so a failure just after a gap seems to have no cause."""
    spec = parse("asm a: G(y -> next(n) = 1); asm b: G(!y -> next(n) = 0);" + memory)
    chance = random.Random(0)
    switch = [False, False, *(chance.random() < 0.5 for _ in range(400))]
    rows = [{"step": step, "n": int(switch[step]), "y": y} for step, y in enumerate(switch[2:])]
    whole, cut = (
        [change.after for change in repairrl.repair_specification(spec, [trace], timeout=None).changes]
        for trace in (rows, [row for row in rows if row["step"] % 13 != 12])
    )
    assert cut == whole and all("PREV" in formula for formula in whole)
