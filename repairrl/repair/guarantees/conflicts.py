"""Which guarantees must give way: the cheapest sets that meet every unrealizable core."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence

from repairrl.game.explain.cores import minimal_subset
from repairrl.repair.problem import Budget, Loss, RepairProblem
from repairrl.spec import Specification

logger = logging.getLogger(__name__)


def corrections(
    problem: RepairProblem, spec: Specification, at_most: Loss | None = None, *, thorough: bool
) -> Iterator[tuple[str, ...]]:
    """The sets of least loss without which the game is won. It is won without all unprotected guarantees."""

    def wins_without(aside: Collection[str]) -> bool:
        return problem.wins(spec, aside, thorough=thorough)

    names, budget = problem.unprotected, Budget(problem)
    losses = {name: problem.loss([name]) for name in names}
    cores: list[list[str]] = []
    found: list[tuple[str, ...]] = []
    while (chosen := _cheapest_hitting_set(cores, losses, found)) is not None:
        if at_most is not None and problem.loss(chosen) > at_most:
            return
        if wins_without(chosen):
            found.append(chosen)
            at_most = problem.loss(chosen)
            yield chosen
        elif not budget.exhausted():
            # A core names few guarantees of high priority if they come last, and so settles more.
            rest = sorted(
                (name for name in names if name not in chosen), key=losses.__getitem__, reverse=True
            )
            cores.append(minimal_subset(rest, lambda kept: not wins_without(set(names) - set(kept))))
            logger.info("cannot keep %s", ", ".join(cores[-1]))
        else:
            if not found:
                yield tuple(minimal_subset(sorted(names, key=losses.__getitem__), wins_without))
            return


def _cheapest_hitting_set(
    cores: Sequence[Sequence[str]], losses: Mapping[str, Loss], excluded: Sequence[Collection[str]]
) -> tuple[str, ...] | None:
    """Branch and bound. Of equally cheap sets, the one whose guarantees come first in the file."""
    position = {name: index for index, name in enumerate(losses)}
    best: tuple[Loss, tuple[str, ...]] | None = None

    def search(chosen: tuple[str, ...], barred: frozenset[str]) -> None:
        nonlocal best
        loss = tuple(map(sum, zip(*(losses[name] for name in chosen), strict=True)))
        if (best is not None and loss >= best[0]) or any(set(other) <= set(chosen) for other in excluded):
            return
        core = min((core for core in cores if not set(core) & set(chosen)), key=len, default=None)
        if core is None:
            best = loss, tuple(sorted(chosen, key=position.__getitem__))
            return
        for name in sorted(set(core) - barred, key=lambda name: (losses[name], position[name])):
            search((*chosen, name), barred)
            barred |= {name}

    search((), frozenset())
    return None if best is None else best[1]
