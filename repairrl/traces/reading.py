"""Recorded traces and lists of actions, as CSV, JSON Lines or `holds_at` facts."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path

from repairrl._support.files import StrPath, read_text
from repairrl.errors import InputError
from repairrl.traces.columns import Columns, Row
from repairrl.traces.formats import parse
from repairrl.variables import State, Variable


def read_traces(
    path: StrPath, variables: Sequence[Variable], *, optional: Collection[str] = ()
) -> Iterator[Iterator[State]]:
    """Each episode in the file, as a stream of states. Read each one before asking for the next.

    A state has every input and every output, except that the file may lack the outputs named in `optional`,
    and that an episode's last state may have inputs alone. Errors name the line and the cause.
    """
    visible = [variable for variable in variables if variable.owner != "aux"]
    rows = read_rows(path, Columns(str(path), visible, optional))
    first = next(rows, None)
    if first is None:
        raise InputError(f"{path}: the trace has no steps.")
    outputs = {variable.name for variable in visible if variable.owner == "sys"}
    required = not outputs <= set(optional)
    return (
        _episode(path, episode, outputs, required)
        for _, episode in groupby(chain([first], rows), itemgetter(1))
    )


def _episode(path: StrPath, rows: Iterator[Row], outputs: set[str], answered: bool) -> Iterator[State]:
    """The states. Once outputs are expected, as `answered` says they are, only the last may lack them."""
    previous = None
    probe = min(outputs, default="")
    for place, _, state in rows:
        unanswered = probe not in state and outputs.isdisjoint(state)
        if previous is not None and (answered or not unanswered):
            raise InputError(
                f"{path}:{previous}: this step has no outputs, but only an episode's last step may lack them."
            )
        answered = answered or not unanswered
        previous = place if unanswered else None
        yield state


def read_actions(path: StrPath, variables: Sequence[Variable]) -> list[State]:
    """The outputs of each action, one a row. The shield chooses the system variables that it lacks."""
    outputs = [variable for variable in variables if variable.owner == "sys"]
    columns = Columns(str(path), outputs, [variable.name for variable in outputs], steps=False)
    actions: list[State] = [state for _, _, state in read_rows(path, columns)]
    if not actions:
        raise InputError(f"{path}: the file lists no actions.")
    return actions


def read_rows(path: StrPath, columns: Columns) -> Iterator[Row]:
    try:
        with Path(path).open(encoding="utf-8-sig", newline="") as lines:
            yield from parse(lines, columns)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    except UnicodeDecodeError as error:
        if Path(path).is_file():
            read_text(path)  # It names the line, which a stream that is decoded in blocks cannot.
        raise InputError(f"{path}: the file is not UTF-8. Save it as UTF-8.") from error
