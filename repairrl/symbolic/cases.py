"""Splits states into cases, in each of which some rules read the next step alone.

A rule such as `alarm & !muted & level > 3 -> next(open)` asks one question of the current state, however many
variables that reads. Within a case the answer is known, so a diagram need not carry those variables along.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from repairrl.symbolic.arena import Arena
from repairrl.symbolic.engine import Bdd

MOST_CASES = 32


def cases(arena: Arena, rules: Sequence[Bdd], states: Bdd) -> list[tuple[Bdd, list[Bdd]]]:
    """A few sets that cover `states`, each with what the rules come to there.

    A rule that would make too many cases stays as it is.
    """
    found: list[tuple[Bdd, list[Bdd]]] = [(arena.true, [])]
    for rule in rules:
        finer = (
            (case & part, [*settled, residue])
            for case, settled in found
            for part, residue in _residues(arena, rule, states & case)
        )
        few = list(islice(finer, MOST_CASES + 1))
        found = few if len(few) <= MOST_CASES else [(case, [*settled, rule]) for case, settled in found]
    return found


def _residues(arena: Arena, rule: Bdd, states: Bdd) -> Iterator[tuple[Bdd, Bdd]]:
    """Each demand on the next step that the rule makes in one of `states`, after all states that make it."""
    engine = arena.engine
    now, later = ([bit for bit in sorted(engine.support(rule)) if bit % 2 == step] for step in (0, 1))
    while states != arena.false:
        state = arena.true
        for bit in map(engine.bit, now):
            state &= bit if states & state & bit != arena.false else ~bit
        residue = engine.and_exists(rule, state, engine.bit_set(now))
        others = engine.and_exists(~rule.equiv(residue), arena.true, engine.bit_set(later))
        yield ~others, residue
        states &= others
