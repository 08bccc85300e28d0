"""The outcomes that a table of probabilities lists, or that traces show."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from repairrl.errors import InputError
from repairrl.models.transitions import Flags, Floats, Integers, Outcomes, StateSpace
from repairrl.runtime.labels import Labels, Layout, Packer, checked_actions
from repairrl.traces.gaps import Run
from repairrl.traces.reading import Traces
from repairrl.traces.runs import CROWDING_CHANCE, FEW_LOSSES, LOG_THE_END, given_runs, last_place
from repairrl.variables import State, Variable

logger = logging.getLogger(__name__)

_ROUNDING = 1e-6
_MOST_NOTES = 4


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
        kept = self._offered_by_all(moves, cells, space.size)
        steps = moves[self.row[kept]], cells[self.successor[kept]], self.ends[kept]
        return Outcomes.gathered(space, actions, steps, self.probability[kept], self.row[kept])

    def _offered_by_all(self, moves: Integers, cells: Integers, size: int) -> Flags:
        """The entries of the moves that each state of their cell has, if an episode can go on in it."""
        move, state = moves[self.row], self.rows[0][self.row]
        states_in = np.bincount(cells[np.union1d(state, self.successor[~self.ends])], minlength=size)
        offering = np.bincount(np.unique(move.astype(np.int64) * len(cells) + state) // len(cells))
        if not (kept := offering[move] == states_in[move % size]).any():
            raise InputError("The labels merge states of the table that have no action in common.")
        return np.asarray(kept)


def _copied(labels: Any) -> Any:
    """A labelling function may fill the same dictionary each time."""
    return dict(labels) if isinstance(labels, Mapping) else labels


def observed(
    variables: Sequence[Variable], traces: Traces, terminal: Callable[[State], bool] | None
) -> tuple[Outcomes, str]:
    """How often each cell followed each move, and a few sentences on what that rests on.

    A step whose result the traces hide may have been a failure, so it counts as leaving the grid. But
    missing readings that fall evenly are the sensor's doing, and the steps into them count for nothing.
    """
    space, layout = StateSpace.of(variables, 1), Layout(variables)
    pack_inputs, outputs = Layout(space.variables).inputs.pack, Packer(layout, layout.owned_by("sys"))
    runs, notes = given_runs(traces, variables)
    states = [state for run in runs for state in run.states]
    lasts = np.cumsum([len(run.states) for run in runs], dtype=np.int64) - 1
    source = np.delete(np.arange(len(states)), lasts)
    if not len(source):
        raise InputError("The traces show no transition: that takes two steps with no gap between them.")
    taken = [outputs.pack(states[at]) for at in source.tolist()]
    codes = {code: row for row, code in enumerate(sorted(set(taken)))}
    actions = tuple(layout.unpack(code, outputs.names) for code in codes)
    space = StateSpace.of(variables, len(actions))
    cells = _cells(space, list(map(pack_inputs, states)))
    final = {int(cell) for cell in np.unique(cells) if terminal(space.state(cell))} if terminal else set()
    move, following = (
        np.array([codes[code] for code in taken]) * space.size + cells[source],
        cells[source + 1],
    )
    lost = [
        (run, cell)
        for run, cell in zip(runs, cells[lasts].tolist(), strict=True)
        if run.is_lost and cell not in final
    ]
    dropouts = [(run, cell) for run, cell in lost if run.meets_dropout and run.end == "gap"]
    unread = [
        codes.get(outputs.pack(run.states[-1]), len(codes)) * space.size + cell
        for run, cell in dropouts
        if run.states[-1].keys() >= set(outputs.names)
    ]
    if _fall_evenly(np.array(unread), move, space.size):
        lost = [(run, cell) for run, cell in lost if not (run.meets_dropout and run.end == "gap")]
        notes.append(
            f"{len(dropouts):,} steps lead to a missing reading, and were left out since these fall evenly. "
            "Check that no failure makes a sensor drop out."
        )
    hidden = []
    for run, cell in lost:
        # Where the action is blank too, it may have been any.
        possible = [outputs.pack(run.states[-1])] if run.states[-1].keys() >= set(outputs.names) else codes
        hidden += [codes[code] * space.size + cell for code in possible if code in codes]
    if lost:
        notes.append(_on_lost_steps([run for run, _ in lost], space.variables[0].name))
    for note in notes:
        logger.warning("%s", note)
    move = np.concatenate([move, np.array(hidden, dtype=move.dtype)])
    following = np.concatenate([following, np.full(len(hidden), -1)])
    outcomes = Outcomes.gathered(space, actions, (move, following, np.isin(following, list(final))))
    basis = f"The model holds {len(source):,} recorded steps: it is evidence, not proof."
    return outcomes, " ".join([basis, *notes[-_MOST_NOTES:]])


def _fall_evenly(lost: Integers, logged: Integers, size: int) -> bool:
    """Whether these moves are enough to tell, and no move, cell or action has clearly more than its share."""
    from scipy.special import betainc

    if len(lost) < FEW_LOSSES:
        return False
    moves = np.concatenate([lost, logged])
    for keys in (moves, moves % size, moves // size):
        groups = np.unique(keys, return_inverse=True)[1]
        hits = np.bincount(groups[: len(lost)])
        trials = np.bincount(groups)[: len(hits)]
        chance = betainc(np.maximum(hits, 1), trials - hits + 1, len(lost) / len(moves))
        if chance[hits > 0].min() * 3 * (groups.max() + 1) < CROWDING_CHANCE:
            return False
    return True


def _on_lost_steps(runs: Sequence[Run], name: str) -> str:
    count = f"{len(runs):,} step{'s' * (len(runs) > 1)}"
    note = f"The result of {count} is not logged, as after {last_place(runs[0])}, and counts as a failure."
    if any(run.end != "gap" for run in runs):
        note += " " + LOG_THE_END.format(name=name)
    if any(run.end == "gap" for run in runs):
        note += " If a gap had nothing to do with the step before it, leave that step's outputs blank."
    return note
