"""What the rest of the code may ask of a shield with a queue of commands."""

from __future__ import annotations

from repairrl.errors import InputError
from repairrl.methods.grid.method import GridMethod
from repairrl.methods.interfaces import Tabulated
from repairrl.runtime import Shield


class LateMethod(GridMethod):
    def tabulated(self, shield: Shield) -> Tabulated:
        raise InputError(
            "This shield was repaired for commands that act late, so what it allows in a cell depends on the "
            "commands that are on their way. A cell has no one mask to plot or to prove a policy against."
        )


METHOD = LateMethod()
