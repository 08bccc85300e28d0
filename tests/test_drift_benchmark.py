from dataclasses import replace
from itertools import count

import pytest

from benchmarks.drift.faults import STEPS, Gain, Late, Lost, Offset, Slip
from benchmarks.drift.naming import names_fault
from benchmarks.drift.plants import Comparison
from benchmarks.drift.play import Case, play
from benchmarks.drift.shields import specification


@pytest.mark.parametrize("seed", [1, 2, 8, 10, 16, 20, 28])
def test_generated_plants_are_sound(seed):
    case = Case.of(seed)
    healthy, informed = play(case, "healthy"), play(case, "informed")
    for run in (healthy, informed):
        assert (run["error"], run["violations"], run["breaches"]) == (None, 0, 0)
    assert healthy["work_last"] >= 10
    assert play(replace(case, faults=()), "none")["breaches"] > 0
    assert play(case, "static")["violations"] > 0


EAST, NORTH, STAY = ({"move": name} for name in ("EAST", "NORTH", "STAY"))
VEERS = Slip(acts=[(EAST, NORTH)], rate=0.2, condition=Comparison("storm", "=", True))
LOST = [[{"move": name}, STAY] for name in ("EAST", "NORTH", "WEST", "SOUTH")]
PUSHED = {"kind": "offset", "variable": "x", "low": 1, "high": 1, "rate": 1}


@pytest.mark.parametrize(
    ("fault", "claim", "right"),
    [
        (Late(lag=2), {"kind": "late", "steps": 2}, True),
        (Late(lag=2), {"kind": "late", "steps": 3}, False),
        (Late(lag=2), {"kind": "other"}, False),
        (Lost(rate=0.1), {"kind": "lost", "acts": LOST, "rate": 0.12}, True),
        (Lost(rate=0.1), {"kind": "lost", "acts": LOST[:3], "rate": 0.12}, False),
        (VEERS, {"kind": "slip", "acts": [[EAST, NORTH]], "condition": "storm = true"}, True),
        (VEERS, {"kind": "slip", "acts": [[EAST, NORTH]], "condition": "storm & x > 1"}, False),
        (VEERS, {"kind": "slip", "acts": [[EAST, NORTH]], "condition": None}, False),
        (Gain(gain=2, action=EAST), {"kind": "gain", "gain": 1.9, "action": EAST}, True),
        (Gain(gain=2, action=EAST), {"kind": "gain", "gain": 1.8, "action": EAST}, False),
        (Gain(gain=2, action=EAST), {"kind": "gain", "gain": 2, "action": None}, False),
        (Gain(gain=2, action=EAST), PUSHED | {"action": EAST}, True),
        (Gain(gain=2, action=EAST), PUSHED | {"action": EAST, "rate": 0.5}, False),
        (Offset(variable="x", amount=2), PUSHED, True),
        (Offset(variable="x", amount=3), PUSHED, False),
        (Offset(variable="y", amount=1), PUSHED, False),
    ],
)
def test_only_a_right_explanation_names_the_fault(fault, claim, right):
    case = next(c for c in map(Case.of, count()) if EAST in c.plant.actions and "x" in c.plant.push(EAST))
    plant = replace(case.plant, bystander={"storm": (False, True)})
    record = {"error": None, "version": 1, "faults": [claim], "specification": specification(plant)}
    assert names_fault(replace(case, plant=plant, faults=(fault,), end=STEPS), record) is right
