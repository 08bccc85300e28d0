"""Several assumptions break, and only some pairings of their edits can be won."""

from pathlib import Path

import pytest

from repairrl.repair.result import Report
from tests.repair.worlds import TANK, after, repaired, trace

LAKE = (Path(__file__).parents[3] / "examples" / "lake.spectra").read_text()
# Each episode ends with a slip. On the top row, UP never leads down: that is the one safe move.
SLIPS = [
    [(0, 0, "UP"), (0, 1, "UP")],
    [(0, 0, "RIGHT"), (0, 1, "LEFT"), (0, 1, "UP")],
    [(0, 0, "RIGHT"), (0, 0, "UP")],
    [(0, 0, "RIGHT"), (0, 1, "UP"), (0, 0, "UP")],
    [(0, 0, "LEFT"), (1, 0, "UP")],
    [(0, 0, "DOWN"), (0, 1, "UP")],
    [(0, 0, "RIGHT"), (1, 0, "UP")],
]


def on_ice(episodes):
    return repaired(LAKE, *(trace("row col move", *rows) for rows in episodes))


def test_slippery_ice_leaves_the_one_safe_move():
    repair = on_ice(SLIPS)
    assert repair.best
    assert after(repair)["arrive"] is None
    moves = ["LEFT", "DOWN", "RIGHT", "UP"]
    assert [move for move in moves if repair.shield.is_winning({"row": 0, "col": 1, "move": move})] == ["UP"]


def test_an_edit_that_was_passed_over_for_a_protected_guarantee_is_shown():
    text = """module M env Int(0..9) x; sys boolean y; asm start: x = 0; asm a: G(next(x) = x);
    // @protected
    gar low: G(x <= 2);"""
    repair = repaired(text, trace("x y", (0, False), (1, False)), trace("x y", (0, True), (1, True)))
    (rival,) = repair.passed_over
    assert rival.after == "G(next(x) = x | next(x) = x + 1)"
    assert f"they can fail:\n  a: {rival.after}\n" in repair.explain()
    assert Report.from_json(repair.to_json()).passed_over == (rival,)


@pytest.mark.parametrize("keep", [False, True])
def test_keeping_guarantees_says_what_it_passed_over(keep):
    repair = repaired(TANK, trace("level drain", (2, False), (4, False)), keep_guarantees=keep)
    assert [change.name for change in repair.passed_over] == (["fills"] if keep else [])
