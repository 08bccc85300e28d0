"""A play of a game, as a list of states."""

from __future__ import annotations

from dataclasses import dataclass

from repairrl.variables import State


@dataclass(frozen=True, slots=True)
class Play:
    """A play that the environment wins. Its states include auxiliary variables.

    Either the last state goes back to `states[loop]`, and some justice guarantee never holds on that cycle,
    or the environment next plays `stuck_on`, which the system cannot answer.
    """

    states: tuple[State, ...]
    loop: int | None = None
    stuck_on: State | None = None
