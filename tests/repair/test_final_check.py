"""The last check refuses a wrong repair of each kind, whatever the search has done."""

from dataclasses import replace

import pytest

from repairrl.errors import ToolError
from repairrl.repair.algorithm import Search
from repairrl.repair.properties import same_assumptions
from repairrl.spec import Specification
from tests.repair.worlds import repaired

PARTS = {
    "a": "asm a: G(next(x) <= x + 1);",
    "b": "asm b: GF(x = 0);",
    "kept": "\n// @protected\ngar kept: G(x > 3 -> y);",
    "free": "gar free: GF(!y);",
}
WIDER = {"a": "asm a: G(next(x) <= x + 2);"}
STEPS = [{"x": 0, "y": False}, {"x": 2, "y": False}]


def text(**changes):
    return "module M env Int(0..5) x; sys boolean y; " + " ".join({**PARTS, **changes}.values())


def offer(monkeypatch, changes):
    ranked, spec = Search.ranked, Specification.parse(text(**changes))
    monkeypatch.setattr(Search, "ranked", lambda self: (replace(o, spec=spec) for o in ranked(self)))
    return repaired(text(), STEPS)


def test_a_right_repair_passes(monkeypatch):
    changes = {**WIDER, "again": "asm again: GF(next(x) <= x + 1);"}
    assert [change.name for change in offer(monkeypatch, changes).changes] == ["a", "again"]


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({}, "does not admit step 1"),
        ({"a": "asm a: G(next(x) = x + 2 | next(x) = 0);"}, "its a is not implied"),
        ({**WIDER, "b": "asm b: G(x = 0 | x = 2);"}, "its b is not implied"),
        ({**WIDER, "free": "gar free: GF(!y & x = 0);"}, "its free is not implied"),
        (
            {**WIDER, "kept": "\n// @protected\ngar kept: G(x > 4 -> y);"},
            "changes the protected guarantee kept",
        ),
        ({**WIDER, "kept": ""}, "changes the protected guarantee kept"),
        ({**WIDER, "b": ""}, "cannot be won"),
        ({**WIDER, "new": "asm new: G(x < 5);"}, "do not imply its new assumption new"),
        ({**WIDER, "new": "asm new: GF(x = 1);"}, "do not imply its new assumption new"),
        ({**WIDER, "new": "gar new: GF(y);"}, "new guarantee new"),
        ({**WIDER, "free": "asm free: GF(!y);"}, "its free changes sides"),
    ],
)
def test_a_wrong_repair_is_refused(monkeypatch, changes, fault):
    with pytest.raises(ToolError, match=fault):
        offer(monkeypatch, changes)


def test_assumptions_are_compared_by_their_traces():
    first = Specification.parse(text())
    assert same_assumptions(first, Specification.parse(text(b="asm b: G(x > 0 -> F(x < 1));", free="")))
    assert not same_assumptions(first, Specification.parse(text(**WIDER)))
    assert not same_assumptions(Specification.parse(text(b="")), first)
