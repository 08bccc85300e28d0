"""How much to plan for, once the faults are known: a fault that strikes for ever, or a burst of it.

A shield with a *reserve* of k counts on the usual steps, but keeps the guarantees through any k faults, and
then builds its reserve up again. One with no reserve at all is *sure*: it keeps them whatever the faults do.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from repairrl.evidence.faults import BURSTS, PLAUSIBLE, TOLERABLE, Fault, burst
from repairrl.game.explain.cores import has_justice
from repairrl.repair.result import Change
from repairrl.spec import Specification

RESERVE = "reserve"
"""What the assumption that faults are rare is called."""

_ENOUGH = 0.8
"""More safety than is needed must leave this share of the moves, or it may be bought by standing still."""


class Games(Protocol):
    """The games under some faults. A `reserve` of None asks for the sure one."""

    def wins(self, reserve: int | None, guarantees: Collection[str]) -> bool:
        """Whether these guarantees can be kept from the start."""

    def size(self, reserve: int | None) -> int:
        """How many moves have this reserve, or win the sure game."""


@dataclass(frozen=True)
class Plan:
    """With this `reserve`, all but the `unkept` are promised. Those get a reserve of `effort`."""

    reserve: int | None
    unkept: tuple[str, ...] = ()
    effort: int | None = None


def rare(faults: Sequence[Fault]) -> list[Fault]:
    """Those that pause often enough for a reserve. If none does, a best effort counts on all of them to."""
    passing = [fault for fault in faults if not fault.always]
    return [fault for fault in passing if burst(fault) is not None] or passing


def plan(specification: Specification, games: Games, faults: Sequence[Fault]) -> Plan:
    """Sure if that costs little. Else a reserve for the longest plausible burst, less what work needs."""
    ranked = sorted(
        specification.kernel.guarantees, key=lambda g: (not g.protected, -g.priority, has_justice(g))
    )
    everything, safety = [g.name for g in ranked], [g.name for g in ranked if not has_justice(g)]
    aim, least = (
        max((burst(fault, p) or 0 for fault in rare(faults)), default=0) for p in (PLAUSIBLE, TOLERABLE)
    )

    def unkept(reserve: int | None) -> tuple[str, ...]:
        kept = [] if reserve is None else [*safety]
        for name in everything:
            kept += [name] * (name not in kept and games.wins(reserve, [*kept, name]))
        return tuple(name for name in everything if name not in kept)

    if games.wins(None, everything) and (
        not aim or safety != everything or games.size(None) >= _ENOUGH * games.size(aim)
    ):
        return Plan(None)
    if aim and (safe := _deepest(least, aim, lambda k: games.wins(k, safety))) is not None:
        safe = _deepest(least, safe, lambda k: games.size(k) >= _ENOUGH * games.size(least)) or least
        working = _deepest(least, safe, lambda k: games.wins(k, everything))
        return Plan(safe, unkept(safe)) if working is None else Plan(working)
    if set(lost := unkept(None)).isdisjoint(safety):
        return Plan(None, lost)
    return Plan(None, lost, _deepest(0, aim or BURSTS[-1], lambda k: games.size(k) > 0) or 0)


def _deepest(first: int, last: int, holds: Callable[[int], bool]) -> int | None:
    """The greatest reserve in this range at which something holds that holds at every lesser one too."""
    if holds(last):
        return last
    found = first + bisect_left(range(first, last), True, key=lambda reserve: not holds(reserve)) - 1
    return found if found >= first else None


def reserve_changes(before: int | None, after: int | None) -> list[Change]:
    old, new = (
        None
        if count is None
        else f"at most {count} fault{'s' * (count != 1)} before the shield has made up for them"
        for count in (before, after)
    )
    reason = (
        "To plan for a fault that strikes for ever would cost a guarantee, or most of the agent's freedom. "
        "This is a margin and not a law: a longer burst may break a guarantee."
    )
    return [
        Change("assumption", RESERVE, old, new, reason if new else "The shield no longer counts on it.")
    ] * (old != new)
