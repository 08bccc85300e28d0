"""A monitor alone: it watches inputs and outputs, and decides nothing."""

from __future__ import annotations

from repairrl.errors import InputError
from repairrl.runtime.diagrams import NONE, Choices, Conjunction, least
from repairrl.runtime.history import History
from repairrl.runtime.judge import Judge
from repairrl.runtime.labels import Labels, Packer, flattened
from repairrl.runtime.memo import remember
from repairrl.runtime.violation import Violation
from repairrl.variables import Window


class _Reader:
    """Reads labels that have the same keys as some that it has seen."""

    def __init__(self, judge: Judge, labels: Labels, *, inputs: bool) -> None:
        layout = judge.layout
        given = flattened(labels, layout.variables)
        names = [n for n, v in layout.variables.items() if (inputs if v.owner == "env" else n in given)]
        self.keys = dict.fromkeys(labels).keys()
        self.packer = Packer(layout, names)
        self.free = self.packer.free & layout.inputs.free
        self.spotless: Conjunction = judge.spotless(self.free)
        self.chosen: dict[Choices, int] = {}


class Monitor(History):
    """Follows one episode at a time, and reports each formula at the first step that rules it out.

    Call `step` with each whole state, or `observe` and then `commit`. The monitor works out auxiliary
    variables, and any system variables that it is not shown, so as to keep the guarantees.
    """

    def __init__(self, judge: Judge, window: Window | None = None) -> None:
        super().__init__(judge, window)
        self._observed: int | None = None
        self._state_reader: _Reader | None = None
        self._output_reader: _Reader | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_state_reader": None, "_output_reader": None}

    def reset(self) -> None:
        """Begin a new episode."""
        self._restart()
        self._observed = None

    def observe(self, inputs: Labels) -> tuple[Violation, ...]:
        """The assumptions that these inputs break, whatever the outputs. The episode does not advance."""
        self._observed = step = self._before | self._judge.layout.inputs.pack(inputs)
        findings = self._judge.on_inputs(step)
        return self._on_inputs(findings, step) if findings else ()

    def commit(self, outputs: Labels) -> tuple[Violation, ...]:
        """Complete the observed step. Returns what it broke, beyond what `observe` reported."""
        observed, reader = self._observed, self._output_reader
        if observed is None:
            raise InputError("Call observe() with the step's inputs before commit().")
        if reader is None or not _same_keys(outputs, reader):
            reader = self._output_reader = _Reader(self._judge, outputs, inputs=False)
        faulty = self._complete(observed | reader.packer.pack(outputs), reader)
        return () if faulty is None else self._on_last_state(faulty, self._judge.on_inputs(observed))

    def step(self, state: Labels) -> tuple[Violation, ...]:
        """Take one whole state. Returns the assumptions and guarantees that it broke."""
        reader = self._state_reader
        if reader is None or not _same_keys(state, reader):
            reader = self._state_reader = _Reader(self._judge, state, inputs=True)
        faulty = self._complete(self._before | reader.packer.pack(state), reader)
        return () if faulty is None else self._on_last_state(faulty)

    def _complete(self, step: int, reader: _Reader) -> int | None:
        """Fill in the unseen variables and advance. Returns the whole step if it is not spotless."""
        choices = reader.spotless.at(step)
        if choices is NONE:
            step = self._judge.complete(step, reader.free)
        else:
            chosen = reader.chosen.get(choices)
            step |= remember(reader.chosen, choices, least(choices)) if chosen is None else chosen
        self._observed = None
        self._advance(step & self._judge.layout.everything)
        return step if choices is NONE else None


def _same_keys(labels: Labels, reader: _Reader) -> bool:
    try:
        return labels.keys() == reader.keys
    except AttributeError:
        return False
