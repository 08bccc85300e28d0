"""Reserves on diagrams and on arrays, against a plain computation on sets."""

import itertools
import random

import numpy as np
import pytest

import repairrl
from repairrl.errors import InputError, UnrealizableError
from repairrl.methods.grid.reserves import ModelReserves
from repairrl.models.transitions import StateSpace, Transitions
from repairrl.spec import Specification

SIZE, ACTIONS = 12, range(2)
MOVES = list(itertools.product(range(SIZE), ACTIONS))
HEAD = f"module M env Int(0..{SIZE - 1}) x; sys Int(0..1) a; gar G(x < {SIZE - 1});\n"


def world(seed):
    rng = random.Random(seed)

    def near(x, steps):
        return {min(max(x + step, 0), SIZE - 1) for step in steps}

    usual = {(x, a): near(x, rng.sample((-2, -1, 0, 1), rng.randint(1, 2))) for x, a in MOVES}
    return usual, {(x, a): usual[x, a] | near(x, [rng.randint(0, 4)]) for x, a in MOVES}


def naive_levels(usual, faulty, most):
    def closed(moves):
        while (kept := {m for m in moves if usual[m] <= {x for x, _ in moves}}) != moves:
            moves = kept
        return moves

    levels = [closed({move for move in MOVES if move[0] < SIZE - 1})]
    for _ in range(most):
        levels.append(closed({move for move in levels[-1] if faulty[move] <= {x for x, _ in levels[-1]}}))
    return levels


def written(usual, faulty, reserve):
    def law(steps):
        cases = (
            f"(x = {x} & a = {a} -> (next(x) in {{{', '.join(map(str, steps[x, a]))}}}))" for x, a in MOVES
        )
        return " & ".join(cases)

    return Specification.parse(
        f"{HEAD}asm x = 0;\nasm G({law(faulty)});\n// @reserve {reserve}\nasm G({law(usual)});"
    )


def listed(space, steps):
    rows = sorted((a * SIZE + x, to) for (x, a), targets in steps.items() for to in targets)
    move, cells = np.array(rows, np.int32).T
    codes = space.codes(cells)
    return Transitions(space, tuple({"a": a} for a in ACTIONS), move, codes, codes, np.zeros(len(rows), bool))


def test_each_level_is_the_naive_one_and_the_shield_keeps_the_highest_that_it_can():
    distinct = refused = 0
    for seed in range(25):
        usual, faulty = world(seed)
        levels, spec = naive_levels(usual, faulty, 3), written(usual, faulty, 3)
        space = StateSpace.of(spec.variables, 2)
        games = ModelReserves(spec.kernel, listed(space, faulty), listed(space, usual), np.ones(SIZE, bool))
        assert [{(x, a) for a, x in np.argwhere(games.level(k)).tolist()} for k in range(4)] == levels
        if not {(0, 0), (0, 1)} & levels[3]:
            refused += 1
            with pytest.raises(UnrealizableError):
                repairrl.synthesize(spec)
            continue
        shield = repairrl.synthesize(spec)
        assert {(x, a) for x, a in MOVES if shield.is_winning({"x": x, "a": a})} == levels[3]
        for x in range(SIZE - 1):
            held = [sum((x, a) in level for level in levels) for a in ACTIONS]
            mask = shield.start().observe({"x": x}).mask
            assert not max(held) or (any(mask) and all(held[a] == max(held) for a in ACTIONS if mask[a]))
        distinct += levels[3] != levels[1]
    assert distinct >= 5 and refused


def test_its_failures_are_no_violations_and_its_text_gives_the_same_shield():
    text = """module M env Int(0..9) x; sys boolean up; asm x = 0; gar G(x < 9);
    asm G(up & x < 8 -> next(x) = x + 1 | next(x) = x + 2); asm G(up & x >= 8 -> next(x) = 9);
    asm G(!up -> next(x) = x);
    // @reserve 1
    asm usually: G(up & x < 8 -> next(x) = x + 1);"""
    shield = repairrl.synthesize(Specification.parse(text))
    episode = shield.start()
    assert not episode.step({"x": 0}, {"up": True}).overridden
    assert not episode.observe({"x": 2}).violations
    assert [shield.is_winning({"x": x, "up": True}) for x in (6, 7)] == [True, False]
    again = repairrl.synthesize(Specification.parse(shield.specification_text))
    assert again.to_bytes() == shield.to_bytes()
    with pytest.raises(InputError, match="memory of its own"):
        repairrl.synthesize(Specification.parse(text.replace("usually: G(up", "usually: G(PREV(up) & up")))
