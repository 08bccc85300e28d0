"""Steps as a monitor is shown them, completed with the variables that their labels lack."""

from __future__ import annotations

from repairrl.runtime.checker import Checker, Finding
from repairrl.runtime.diagrams import NONE, Choices, least
from repairrl.runtime.labels import Labels, Packer, flattened
from repairrl.runtime.memo import remember

Outcome = tuple[int, tuple[Finding, ...]]
"""A completed state, and what the step to it broke."""


class Completer:
    """Reads labels that have the same keys as these, and works out the variables that they lack."""

    def __init__(self, checker: Checker, labels: Labels, *, inputs: bool) -> None:
        layout = checker.layout
        given = flattened(labels, layout.variables)
        names = [n for n, v in layout.variables.items() if (inputs if v.owner == "env" else n in given)]
        packer = Packer(layout, names)
        self.keys = dict.fromkeys(labels).keys()
        self.pack, self.recall = packer.pack, packer.recall
        self.outcomes: dict[int, Outcome] = {}
        self._checker = checker
        self.free = packer.free & layout.inputs.free
        self._compliant = checker.compliant(self.free)
        self._least: dict[Choices, int] = {}

    def fits(self, labels: Labels) -> bool:
        try:
            return labels.keys() == self.keys
        except AttributeError:
            return False

    def complete(self, step: int) -> Outcome:
        """Work out an outcome that `outcomes` lacks."""
        choices = self._compliant.at(step)
        if choices is NONE:
            whole = self._checker.complete(step, self.free)
            findings = tuple(self._checker.on_state(whole))
        else:
            chosen = self._least.get(choices)
            whole = step | (remember(self._least, choices, least(choices)) if chosen is None else chosen)
            findings = self._checker.of_dynamics(step)
        return remember(self.outcomes, step, (whole & self._checker.layout.everything, findings))
