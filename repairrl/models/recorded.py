"""The outcomes that a table of probabilities lists, or that traces show."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from repairrl._support.files import StrPath
from repairrl.errors import InputError
from repairrl.models.transitions import Flags, Floats, Integers, Outcomes, StateSpace
from repairrl.runtime.labels import Labels, Layout, Packer, checked_actions, flattened
from repairrl.traces.reading import read_traces
from repairrl.variables import State, Variable

_ROUNDING = 1e-6


def _entries(container: Any, what: str) -> Iterable[tuple[Any, Any]]:
    if isinstance(container, Mapping):
        return container.items()
    if isinstance(container, list | tuple):
        return enumerate(container)
    raise InputError(f"{what} must be a dictionary or a list, not {type(container).__name__}.")


def _cells(space: StateSpace, packed: Sequence[int]) -> Integers:
    """The cells of states that a `Layout` of the space's variables has packed."""
    bits, offsets = np.array(packed, dtype=np.int64), Layout(space.variables).offsets
    return space.cells(np.array([bits >> offsets[v.name] & (1 << v.bits) - 1 for v in space.variables]))


@dataclass(frozen=True, eq=False)
class ProbabilityTable:
    """Gymnasium's `P`, checked. A *row* is a state with an action, and an entry is one outcome of a row.

    It meets a specification's variables only later, so it holds the labels as the user gave them.
    """

    names: list[Any]
    states: list[Labels]
    actions: list[Labels]
    rows: Integers
    row: Integers
    successor: Integers
    probability: Floats
    ends: Flags

    @classmethod
    def read(
        cls,
        table: Any,
        label_state: Callable[[Any, dict[str, Any]], Labels],
        label_action: Callable[[Any], Labels],
    ) -> ProbabilityTable:
        states = {state: number for number, (state, _) in enumerate(_entries(table, "The table"))}
        actions: dict[Any, int] = {}
        rows, lengths, successors, probabilities, ends = [], [], [], [], []
        for state, choices in _entries(table, "The table"):
            for action, outcomes in _entries(choices, f"P[{state!r}]"):
                rows.append((states[state], actions.setdefault(action, len(actions))))
                try:
                    for probability, following, _, terminated in outcomes:
                        successors.append(states[following])
                        probabilities.append(float(probability))
                        ends.append(bool(terminated))
                    lengths.append(len(outcomes))
                except KeyError as error:
                    raise InputError(
                        f"P[{state!r}][{action!r}] leads to the state {error}, which the table does not have."
                    ) from None
                except (TypeError, ValueError):
                    raise InputError(
                        f"P[{state!r}][{action!r}] must be a list of (probability, next state, reward, "
                        f"terminated), not {outcomes!r}."
                    ) from None
        if not successors:
            raise InputError("The table has no transitions.")
        row, weight = np.repeat(np.arange(len(rows)), lengths), np.array(probabilities)

        def refuse(number: int, fault: str) -> InputError:
            return InputError(
                f"P[{list(states)[rows[number][0]]!r}][{list(actions)[rows[number][1]]!r}] {fault}."
            )

        for entry in np.flatnonzero(~(weight >= 0)):
            raise refuse(row[entry], f"has the probability {weight[entry]}, which must be from 0 to 1")
        sums = np.bincount(row, weight, len(rows))
        for number in np.flatnonzero((abs(sums - 1) > _ROUNDING) & (np.array(lengths) > 0)):
            raise refuse(int(number), f"has probabilities that add up to {sums[number]:.9g}, not 1")
        kept = weight > 0
        return cls(
            list(states),
            [_copied(label_state(state, {})) for state in states],
            [_copied(label_action(action)) for action in actions],
            np.array(rows).T,
            row[kept],
            np.array(successors)[kept],
            weight[kept],
            np.array(ends)[kept],
        )

    def outcomes(self, variables: Sequence[Variable]) -> Outcomes:
        """States or actions with the same label become one, which may do what any of them does."""
        labelled = checked_actions(variables, self.actions)
        actions = tuple({tuple(action.items()): action for action in labelled}.values())
        space = StateSpace.of(variables, len(actions))
        pack, packed = Layout(space.variables).inputs.pack, []
        for name, labels in zip(self.names, self.states, strict=True):
            try:
                packed.append(pack(labels))
            except InputError as error:
                raise InputError(f"State {name!r} of the table: {error}") from None
        cells = _cells(space, packed)
        moves = np.array(list(map(actions.index, labelled)))[self.rows[1]] * space.size + cells[self.rows[0]]
        steps = moves[self.row], cells[self.successor], self.ends
        return Outcomes.gathered(space, actions, steps, self.probability, bool(np.bincount(moves).max() > 1))


def _copied(labels: Any) -> Any:
    """A labelling function may fill the same dictionary each time."""
    return dict(labels) if isinstance(labels, Mapping) else labels


def observed(
    variables: Sequence[Variable],
    traces: StrPath | Iterable[StrPath | Iterable[Labels]],
    terminal: Callable[[State], bool] | None,
) -> Outcomes:
    """How often each cell followed each move."""
    space, layout = StateSpace.of(variables, 1), Layout(variables)
    pack_inputs, outputs = Layout(space.variables).inputs.pack, Packer(layout, layout.owned_by("sys"))
    packed: list[int] = []
    sources, taken = [], []
    for number, episode in enumerate(_episodes(variables, traces), start=1):
        before = None
        for step, labels in enumerate(episode):
            try:
                if before is not None:
                    sources.append(len(packed) - 1)
                    taken.append(outputs.pack(before))
                before = flattened(labels, layout.variables)
                packed.append(pack_inputs(before))
            except InputError as error:
                raise InputError(f"Trace {number}, on the way to step {step}: {error}") from None
    if not sources:
        raise InputError("The traces show no transition: that takes an episode with two steps.")
    codes = {code: row for row, code in enumerate(sorted(set(taken)))}
    actions = tuple(layout.unpack(code, outputs.names) for code in codes)
    space = StateSpace.of(variables, len(actions))
    cells, source = _cells(space, packed), np.array(sources)
    final = [cell for cell in np.unique(cells) if terminal(space.state(cell))] if terminal else []
    move = np.array([codes[code] for code in taken]) * space.size + cells[source]
    return Outcomes.gathered(space, actions, (move, cells[source + 1], np.isin(cells[source + 1], final)))


def _episodes(
    variables: Sequence[Variable], traces: StrPath | Iterable[StrPath | Iterable[Labels]]
) -> Iterator[Iterable[Labels]]:
    for trace in [traces] if isinstance(traces, str | os.PathLike) else traces:
        if isinstance(trace, Mapping):
            raise InputError("Expected a list of traces, and found a state. Write one trace as [states].")
        yield from read_traces(trace, variables) if isinstance(trace, str | os.PathLike) else [trace]
