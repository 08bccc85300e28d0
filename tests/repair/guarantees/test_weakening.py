import pytest

from repairrl import repair_specification
from tests.repair.worlds import TANK, after, repaired, trace

CART = """module Cart
env Int(0..8) gap;
sys boolean brake;
asm start: gap = 8;
asm closes: alw !brake -> next(gap) <= gap & next(gap) >= gap - 1;
asm slows: alw brake -> next(gap) >= gap;
gar keep_distance: alw gap >= 3;
// @protected
gar drive: alw gap > 3 -> !brake;
"""


def test_a_guarantees_bound_is_widened_no_further_than_needed():
    assert after(repaired(CART, trace("gap brake", (8, False), (5, False)))) == {
        "closes": "alw(!brake -> next(gap) <= gap & next(gap) >= gap - 3)",
        "keep_distance": "alw(gap >= 1)",
    }


def test_a_goal_becomes_conditional():
    text = """module M env boolean blocked; sys boolean near; sys boolean home;
    asm clear: alw !blocked;
    // @protected
    gar physics: G(next(home) -> near & !blocked & next(!blocked));
    gar arrive: alwEv home;"""
    assert after(repaired(text, trace("blocked near home", (True, False, False)))) == {
        "clear": None,
        "arrive": "GF(home | blocked)",
    }


def test_only_the_lost_instances_of_a_goal_go():
    text = TANK.replace("gar high: alwEv level >= 9;", "gar high{Int(7..9) i}: alwEv level >= i;")
    assert (
        after(repaired(text, trace("level drain", (2, False), (4, False))))["high"]
        == "GF(level >= i | i = 9)"
    )


PRIORITIES = """module M env boolean p; env boolean q; sys boolean y;
asm a: alw !(p & q);
// @priority {}
gar on: G(p -> next(y));
gar off1: G(q -> next(!y));
gar off2: G(next(y) -> !q);
"""


@pytest.mark.parametrize(("priority", "touched"), [(0, {"on"}), (1, {"off1", "off2"})])
def test_one_important_guarantee_outweighs_two_others(priority, touched):
    repair = repaired(PRIORITIES.format(priority), trace("p q y", (False, False, False), (True, True, False)))
    assert {change.name for change in repair.changes if change.side == "guarantee"} == touched


def test_keep_guarantees_prefers_a_longer_exception():
    text = """module M env boolean p; env boolean q; env boolean r; sys boolean y;
    asm a: G(!p);
    gar g1: alw p & !q -> y; gar g2: alw p & !r -> y; gar g3: G(p & !(q & r) -> !y);"""
    steps = trace("p q r y", (True, True, True, False))
    assert any(change.side == "guarantee" for change in repaired(text, steps).changes)
    assert after(repaired(text, steps, keep_guarantees=True)) == {"a": "G(!p | q & r)"}


def dive(fall):
    rows = [(oxygen, 0, False, oxygen == 64) for oxygen in range(65)]
    rows += [(65 - depth, depth, False, True) for depth in range(1, 18)] + [(48 - fall, 18, True, False)]
    divers = {f"diver{lane}": False for lane in range(1, 5)}
    return [{**state, **divers} for state in trace("oxygen depth up down", *rows)]


@pytest.mark.parametrize("fall", [2, 3])
def test_seaquest_loses_only_the_lanes_out_of_reach(shared, fall):
    repair = repair_specification(shared / "spectra/seaquest/seaquest.spectra", [dive(fall)], timeout=None)
    falls = f"next(oxygen) = oxygen - 1 | next(oxygen) = oxygen - {fall}"
    falls += " | oxygen < 3 & next(oxygen) = 0" * (fall == 3)
    assert after(repair) == {
        "depletion": f"alw(depth > 0 & oxygen > 0 -> {falls})",
        "rescue3": None,
        "rescue4": None,
    }
    assert all(change.conflict == ("breathe",) for change in repair.changes[1:])
    assert repair.best


def test_a_safety_guarantee_outranks_any_number_of_goals():
    text = TANK.replace("// @protected\n", "") + "gar higher: alwEv level > 8;"
    repair = repaired(text, trace("level drain", (2, False), (4, False)))
    assert set(after(repair)) == {"fills", "high", "higher"}


def test_a_guarantee_whose_exception_always_holds_is_given_up():
    text = """module M env Int(0..9) level; sys boolean fill;
    asm start: level = 5;
    asm moves: G(level < 9 -> next(level) <= level + 1 & (level > 0 -> next(level) <= level | fill));
    asm stays: G(next(level) >= level);
    // @protected
    gar no_overflow: G(level <= 7);
    gar not_dry: G(level >= 3);"""
    steps = [{"level": level, "fill": fill} for fill in (False, True) for level in (5, 4, 3, 2, 1, 0)]
    assert after(repaired(text, steps[:6], steps[6:]))["not_dry"] is None
