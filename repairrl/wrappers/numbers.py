"""One copy's labels as a row of exact numbers, which is how a planner takes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from repairrl.errors import InputError
from repairrl.models.running.simulation import labels_in_order, number_of, ranges_of
from repairrl.models.transitions import Floats
from repairrl.runtime.labels import checked
from repairrl.runtime.readings import is_missing
from repairrl.variables import Variable


class NumberReader:
    def __init__(self, inputs: Sequence[Variable]) -> None:
        self._inputs, self.names = inputs, [each.name for each in inputs]
        self.low, self.high = ranges_of(inputs)
        self._is_real = all(each.kind == "real" for each in inputs)

    def read(self, labels: Mapping[str, Any]) -> tuple[Floats, dict[str, InputError]]:
        """The numbers, with NaN for a missing reading. And what is wrong with each that is out of range."""
        given = labels_in_order(labels, self.names)
        if self._is_real and all(isinstance(each, float | np.floating) for each in given):
            numbers = np.array(given, dtype=np.float64)
            if ((self.low < numbers) & (numbers < self.high)).all():
                return numbers, {}
        pairs, errors = [*zip(self._inputs, given, strict=True)], {}
        for variable, label in pairs:
            try:
                if variable.clipped(label) is not label:
                    checked(variable, label)
            except InputError as error:
                errors[variable.name] = error
        return np.array([np.nan if is_missing(label) else number_of(v, label) for v, label in pairs]), errors

    def details(self, numbers: Floats, possible: Floats) -> dict[str, Any]:
        """What a decision says of missing readings. Each row of `possible` is one way to fill them in."""
        low = np.where(np.isnan(possible[0]), self.low, possible.min(axis=0)).tolist()
        high = np.where(np.isnan(possible[0]), self.high, possible.max(axis=0)).tolist()
        bounds = {self.names[at]: (low[at], high[at]) for at in np.flatnonzero(np.isnan(numbers))}
        return {"missing": [*bounds], "bounds": bounds}
