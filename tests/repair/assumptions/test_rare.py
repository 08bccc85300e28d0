"""Faults that are rare need not cost a guarantee."""

import pickle

from repairrl import check
from repairrl.repair.search import find_repair
from repairrl.spec import Specification
from repairrl.variables import Window
from tests.repair.worlds import after, repaired

TANK = """module Tank env Int(0..15) level; sys boolean fill;
asm start: level = 8;
asm fills: G(fill & level < 15 -> next(level) = level + 1);
asm sinks: G(!fill & level > 0 -> next(level) = level - 1);
gar in_range: G(level >= 2 & level <= 13);
gar topped_up: GF(level >= 12);
"""


def run(*changes):
    """The valve is open wherever the level did not fall, and where it fell by -1.0."""
    levels = [8 + int(sum(changes[:count])) for count in range(len(changes) + 1)]
    fills = [change >= 0 or isinstance(change, float) for change in (*changes, 0)]
    return [{"level": level, "fill": fill} for level, fill in zip(levels, fills, strict=True)]


CALM = (1, -1) * 10


def test_a_liveness_assumption_saves_a_goal():
    repair = repaired(TANK, run(*CALM, 0, *CALM), protect=["topped_up"])
    assert after(repair) == {
        "fills": "G(fill & level < 15 -> next(level) = level + 1 | next(level) = level)",
        "again_fills": "GF(fill & level < 15 -> next(level) = level + 1)",
    }
    spec = pickle.loads(pickle.dumps(repair.specification))
    assert spec.portable and check(Specification.parse(spec.text))
    assert "@protected" not in spec.text


def test_a_fault_that_never_passes_is_not_assumed_to():
    changed = after(repaired(TANK, run(*[0] * 20)))
    assert "again_fills" not in changed
    assert changed["topped_up"] == "GF(level >= 8)"


def test_a_bound_on_bursts_saves_safety_and_is_called_a_margin():
    repair = repaired(TANK, run(*CALM, -1.0, -1.0, 1, 1, *CALM))
    assert not [change for change in repair.changes if change.side == "guarantee"]
    assert after(repair)["rare_faults"] == "G(recent_faults >= 4 -> as_assumed)"
    assert "at most 4 in a row" in repair.explain().replace("\n ", "")
    assert "margin" in repair.changes[-1].reason
    text = repair.specification.text
    assert Specification.parse(text).portable and check(Specification.parse(text))
    assert repaired(text, run(*[-1.0] * 4)).changes == ()
    assert repaired(text, run(*[-1.0] * 5)).violations[0].name == "rare_faults"


def test_a_worse_burst_loosens_the_bound():
    spec, states = Specification.parse(TANK), run(1, 1, -1.0)
    windows = [Window(3, tuple(states[-3:]))]
    first = find_repair(spec, windows, timeout=None)
    assert after(first)["rare_faults"] == "G(recent_faults >= 3 -> as_assumed)"
    burst = [{**state, "recent_faults": count} for count, state in enumerate(run(-1.0, -1.0), 2)]
    windows.append(Window(9, (*burst[:2], {"level": 6})))
    second = find_repair(spec, windows, current=first.specification, timeout=None)
    assert after(second)["rare_faults"] > after(first)["rare_faults"]


def test_a_fault_at_every_step_is_no_burst():
    assert "rare_faults" not in after(repaired(TANK, run(*[-1.0] * 5)))
