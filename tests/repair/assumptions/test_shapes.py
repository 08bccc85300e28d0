"""Slips, delays and lost commands. Each is judged by the steps that the result admits, seen or not."""

import itertools
import random
from pathlib import Path

import pytest

from repairrl.spec.evaluate import evaluate
from repairrl.spec.syntax.tree import conjunction
from tests.repair.worlds import repaired

LAKE = (Path(__file__).parents[3] / "examples" / "lake.spectra").read_text().partition("// What the agent")[0]
MOVES = {"LEFT": (0, -1), "DOWN": (1, 0), "RIGHT": (0, 1), "UP": (-1, 0)}
SIDES = {"LEFT": ("UP", "DOWN"), "RIGHT": ("UP", "DOWN"), "UP": ("LEFT", "RIGHT"), "DOWN": ("LEFT", "RIGHT")}

# What may be done, given the move before and the move now.
FAULTS = {
    "opposite": lambda before, move: [move, *SIDES[move]],
    "late": lambda before, move: [move, before],
    "lost": lambda before, move: [move, None],
    "`move = LEFT` may act as `move = DOWN`": lambda before, move: [move, "DOWN" if move == "LEFT" else move],
}


def moved(cell, move):
    return tuple(min(3, max(0, at + by)) for at, by in zip(cell, MOVES.get(move, (0, 0)), strict=True))


def state(cell, move):
    return {"row": cell[0], "col": cell[1], "move": move}


@pytest.mark.parametrize("words", FAULTS)
def test_a_short_walk_gives_the_fault_in_every_state(words):
    rng, cell, states = random.Random(1), (0, 0), []
    for _ in range(60):
        states.append(state(cell, move := rng.choice(list(MOVES))))
        cell = moved(cell, rng.choice(FAULTS[words](states[-2:][0]["move"], move)))
    repair = repaired(LAKE, states)
    assert words in repair.changes[0].reason
    spec = repair.specification
    motion = conjunction(spec.expand(a.body) for a in spec.assumptions if a.name != "start")
    cells = list(itertools.product(range(4), repeat=2))
    for cell, before, move in itertools.product(cells, MOVES, MOVES):
        steps = {to: [state(cell, before), state(cell, move), state(to, move)] for to in cells}
        admitted = {to for to in cells if evaluate(motion, steps[to], 1)}
        assert admitted == {moved(cell, done) for done in FAULTS[words](before, move)}


def test_a_delay_is_found_when_the_action_is_a_number():
    text = """module M env Int(0..80) x; sys Int(0..2) push;
    define inside := x > 0 & x < 80; asm moves: G(inside -> next(x) = x + push - 1);"""
    rng, x, pushes, states = random.Random(0), 40, [1], []
    for _ in range(39):
        pushes.append(rng.choice(range(3)) if len(pushes) > 1 else 1)
        states.append({"x": x, "push": pushes[-1]})
        x += pushes[-2] - 1
    repair = repaired(text, states)
    assert "late" in repair.changes[0].reason
    assert "PREV(push = 0) & (inside -> next(x) = x - 1)" in repair.changes[0].after
