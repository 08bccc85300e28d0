"""Columns such as `next_level`, with which each row holds a whole step."""

from __future__ import annotations

import math

from repairrl.traces.order import Survey
from repairrl.variables import State


def leads_to(inputs: State | None, state: State) -> bool:
    """Whether a row's next inputs, if it has any, are those of this state. One may have been a float32."""
    if inputs is None or inputs.items() <= state.items():
        return True
    pairs = [(value, state.get(name, value)) for name, value in inputs.items()]
    return all(
        a == b or (type(a) is float and type(b) is float and math.isclose(a, b, rel_tol=1e-6))
        for a, b in pairs
    )


def use_of_next(survey: Survey, *, timed: bool) -> tuple[bool, bool, bool]:
    """Whether the next inputs are used, whether the rows are shuffled, and whether those inputs hide ends.

    Where a count or a clock orders the rows and those columns disagree, they mean something else, such as
    a forecast. A vector environment, or a shift of the columns, puts the next episode's start in a last row,
    and some programs repeat that row's own inputs.
    """
    head = survey.head
    if not any(head.following):
        return False, False, False
    rows = enumerate(zip(head.following, head.states[1:], strict=False))
    chained = {at: leads_to(inputs, state) for at, (inputs, state) in rows if inputs is not None}
    inner = [fits for at, fits in chained.items() if not survey.apart[at]]
    if 5 * inner.count(False) > len(inner):
        strides = [stride == 1 for _, stride in survey.strides]
        ordered = 2 * sum(strides) > len(strides) or bool(
            timed and survey.clock and survey.clock.kind != "counter"
        )
        return not ordered, not ordered, False
    ends = [
        fits or leads_to(head.following[at], head.states[at])
        for at, fits in chained.items()
        if survey.lasts[at]
    ]
    return True, False, bool(ends) and all(ends)
