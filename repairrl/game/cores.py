"""Minimal sets of formulas that explain a verdict."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from repairrl.game.arena import Arena
from repairrl.game.game import Game, spectra_game
from repairrl.game.solver import solve
from repairrl.spec.kernel import Kernel

T = TypeVar("T")
Reading = Callable[[Arena, Kernel], Game]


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


def unrealizable_core(arena: Arena, kernel: Kernel, reading: Reading = spectra_game) -> tuple[str, ...]:
    """Guarantees of an unrealizable specification that cannot be kept together, though any fewer can."""
    names = [formula.name for formula in kernel.guarantees]

    def unrealizable(kept: list[str]) -> bool:
        return not solve(reading(arena, kernel.without(set(names) - set(kept)))).realizable

    return tuple(minimal_subset(names, unrealizable))
