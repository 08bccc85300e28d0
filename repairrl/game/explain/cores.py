"""Minimal sets of formulas that explain a verdict."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from repairrl.game.game import Game, spectra_game
from repairrl.game.solver import solve
from repairrl.spec.kernel import Formula, Kernel
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd

T = TypeVar("T")
Reading = Callable[[Arena, Kernel], Game]

logger = logging.getLogger(__name__)


def minimal_subset(items: Sequence[T], holds: Callable[[list[T]], bool]) -> list[T]:
    """A subset that `holds` and has no such subset of its own, by Junker's QuickXplain.

    `holds` must be true of all the items, and of every superset of a set that it is true of. Earlier items
    are preferred, and the order is kept.
    """

    def search(kept: list[int], candidates: list[int], grew: bool) -> list[int]:
        if grew and holds([items[i] for i in sorted(kept)]):
            return []
        if len(candidates) <= 1:
            return candidates
        half = len(candidates) // 2
        late = search(kept + candidates[:half], candidates[half:], True)
        return search(kept + late, candidates[:half], bool(late)) + late

    return [items[i] for i in search([], list(range(len(items))), True)]


def minimal_formulas(
    kernel: Kernel, candidates: Sequence[Formula], holds: Callable[[Kernel], bool]
) -> tuple[str, ...]:
    """The names, in the kernel's order, of a minimal subset of `candidates` with which the kernel `holds`."""
    names = [formula.name for formula in candidates]

    def holds_with(kept: list[str]) -> bool:
        logger.debug("trying %d of %d %ss", len(kept), len(names), candidates[0].side)
        return holds(kernel.without(set(names).difference(kept)))

    found = set(minimal_subset(names, holds_with)) if names else set()
    return tuple(formula.name for formula in kernel.formulas if formula.name in found)


def unrealizable_core(
    arena: Arena, kernel: Kernel, reading: Reading = spectra_game, *, suspects: Collection[str] = ()
) -> tuple[str, ...]:
    """Guarantees of an unrealizable specification that cannot be kept together, though any fewer can.

    Of several such sets it prefers one with `suspects`, then one without justice, which is cheap to find.
    """
    regions: list[tuple[frozenset[Formula], Bdd]] = []

    def unrealizable(part: Kernel) -> bool:
        # More guarantees can only shrink the region, so each subset solved before gives a warm start.
        kept = frozenset(part.guarantees)
        regions[:] = [(fewer, region) for fewer, region in regions if fewer <= kept]
        solution = solve(reading(arena, part), within=regions[-1][1] if regions else None)
        if solution.realizable:
            regions.append((kept, solution.region))
        return not solution.realizable

    candidates = sorted(kernel.guarantees, key=lambda f: (f.name not in suspects, has_justice(f)))
    return minimal_formulas(kernel, candidates, unrealizable)


def needed_assumptions(arena: Arena, kernel: Kernel) -> tuple[str, ...]:
    """Assumptions of a realizable specification that keep it realizable, though any fewer do not."""
    candidates = sorted(kernel.assumptions, key=has_justice)
    return minimal_formulas(kernel, candidates, lambda part: solve(spectra_game(arena, part)).realizable)


def has_justice(formula: Formula) -> bool:
    return any(rule.kind == "justice" for rule in formula.rules)
