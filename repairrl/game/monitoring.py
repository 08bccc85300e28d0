"""Monitors, built without solving: they work for unrealizable specifications too."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise
from typing import TYPE_CHECKING

from repairrl.game.arena import Arena
from repairrl.game.monitoring_tables import Lookahead
from repairrl.runtime import Monitor, Violation
from repairrl.runtime.judge import Judge
from repairrl.variables import State

if TYPE_CHECKING:
    from repairrl.spec import Specification


def build_monitor(spec: Specification, *, arena: Arena | None = None) -> Monitor:
    """A monitor of the assumptions and guarantees, at the start of an episode."""
    tables, _ = Lookahead(arena or Arena(spec.kernel), spec.kernel).export()
    return Monitor(Judge(tables))


def scan(
    spec: Specification, episodes: Iterable[Iterable[State]], *, arena: Arena | None = None
) -> Iterator[Violation]:
    """Every violation in these episodes, in order, in constant memory.

    An episode's last state may hold inputs alone, if no action was taken on it.
    """
    monitor = build_monitor(spec, arena=arena)
    outputs = {variable.name for variable in spec.variables if variable.owner == "sys"}
    for number, episode in enumerate(episodes):
        monitor.reset()
        for state, following in pairwise(chain(episode, [None])):
            assert state is not None
            unanswered = following is None and outputs and outputs.isdisjoint(state)
            for violation in monitor.observe(state) if unanswered else monitor.step(state):
                yield replace(violation, episode=number) if number else violation
