import itertools

import pytest

from repairrl.errors import NoRepairError
from repairrl.repair.result import Report
from repairrl.repair.search import find_repair
from repairrl.spec import Specification
from repairrl.variables import Window
from tests.repair.worlds import MINEPUMP, after, mine, repaired

PAPERS = {"assumption2": None, "guarantee1": "G(highwater & !methane -> next(pump))"}
CALM = ["000", "001", "010", "011", "100", "101"]
TRACES = [
    ("000", *middle, last)
    for length in range(3)
    for middle in itertools.product(CALM, repeat=length)
    for last in ("110", "111")
    if not (length == 2 and middle[0][2] == middle[1][2] == "1")
]


@pytest.mark.parametrize("rows", TRACES, ids="-".join)
def test_whatever_the_trace_the_repair_is_the_papers(rows):
    assert after(repaired(MINEPUMP, mine(*rows))) == PAPERS


def test_a_live_window_ends_with_inputs_alone():
    window = Window(1, (*mine("000"), {"highwater": True, "methane": True}))
    repair = find_repair(Specification.parse(MINEPUMP), [window], actions=[{"pump": False}, {"pump": True}])
    assert after(repair) == PAPERS
    assert repair.best
    assert repair.shield.is_winning({"highwater": True, "methane": True})
    assert [(v.name, v.step, v.values) for v in repair.violations] == [
        ("assumption2", 1, {"highwater": True, "methane": True})
    ]


@pytest.mark.parametrize("mark", ["// @protected", "// @priority 10"])
def test_the_other_guarantee_gives_way_when_guarantee1_matters_more(mark):
    text = MINEPUMP.replace("// @protected\n", "").replace("gar guarantee1", f"{mark}\ngar guarantee1")
    assert after(repaired(text, mine("000", "110"))) == {
        "assumption2": None,
        "guarantee2": "G(methane & !highwater -> next(!pump))",
    }


@pytest.mark.parametrize("keep", [False, True])
def test_protected_guarantees_that_conflict_are_named(keep):
    with pytest.raises(NoRepairError, match="guarantee1, guarantee2 together") as caught:
        repaired(MINEPUMP, mine("000", "100", "111"), protect=["guarantee1"], keep_guarantees=keep)
    assert caught.value.conflict == ("guarantee1", "guarantee2")


def test_only_the_changed_formulas_are_rewritten():
    text = repaired(MINEPUMP, mine("000", "110"), protect=["initial_guarantee"]).specification.text
    expected = MINEPUMP.replace("asm assumption2: G(!highwater | !methane);\n", "")
    assert text == expected.replace("G(highwater -> next(pump))", PAPERS["guarantee1"])


def test_a_trace_that_breaks_no_assumption_changes_nothing():
    repair = repaired(MINEPUMP, mine("000", "100", "000"))
    assert (repair.changes, repair.specification.text) == ((), MINEPUMP)
    assert "nothing changes" in repair.explain()


def test_the_explanation_has_the_play_and_the_region():
    repair = repaired(MINEPUMP, mine("000", "110"))
    change = repair.changes[1]
    assert change.conflict == ("guarantee2",)
    assert change.play.states[-1]["highwater"] and change.play.states[-1]["methane"]
    assert (repair.region.before, repair.region.after, repair.region.lost) == (6, 8, 0)
    assert "assumption2 failed at step 1: highwater = true, methane = true" in repair.explain()


def test_a_report_survives_json():
    repair = repaired(MINEPUMP, mine("000", "110"), alternatives=2)
    assert len(repair.alternatives) == 2
    assert len({repr(changes) for changes in (repair.changes, *repair.alternatives)}) == 3
    assert Report.from_json(repair.to_json()) == repair.report
