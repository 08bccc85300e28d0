"""The steps that traces give to learn from, each counted once, with those whose result they hide."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from repairrl.errors import LimitError
from repairrl.traces.blocks import Block
from repairrl.traces.columns import located
from repairrl.traces.gaps import Run
from repairrl.traces.reading import Trace, Traces, traces_of
from repairrl.traces.repeats import steps_of, without_repeats
from repairrl.traces.resets import copying, unmarked_resets
from repairrl.variables import Sensor, Variable

MOST_STEPS = 1_000_000

LOG_THE_END = (
    "Log each episode's final observation, as a row without outputs or in columns such as `next_{name}`, "
    "or set a column `truncated` where only a time limit ended it."
)

FEW_LOSSES, CROWDING_CHANCE = 16, 0.01
"""Fewer lost steps cannot show that they fall evenly. They do not, if they crowd beyond this chance."""

_LONGEST_ALIKE = 100


def given_runs(
    traces: Traces,
    variables: Sequence[Variable],
    optional: Collection[str] = (),
    *,
    sensors: Sequence[Sensor] = (),
    learning: bool = False,
) -> tuple[list[Run], list[str]]:
    """The runs of the traces, and sentences on what else they showed.

    For `learning` there is a limit on the steps, and short repeats are kept: a rule needs no independent
    steps to be true, and a periodic plant repeats itself by nature.
    """
    read: list[list[Run]] = []
    earlier: dict[object, tuple[Trace, list[Run]]] = {}
    doubtful: list[tuple[list[Block], list[Run]]] = []
    notes: list[str] = []
    steps = copies = 0
    for trace in traces_of(traces, variables, optional, sensors):
        rows: list[Block] = []
        runs = list(trace.runs(MOST_STEPS - steps if learning else None, partial(copying, rows)))
        steps += sum(len(run.states) for run in runs)
        if learning and steps > MOST_STEPS:
            raise too_long(trace.name)
        key = _identity(trace, runs)
        if key in earlier and [r.states for r in earlier[key][1]] == [r.states for r in runs]:
            copies += sum(map(steps_of, runs))
            continue
        earlier[key] = trace, runs  # Holding the source keeps its identity from being used again.
        read.append(runs)
        notes += trace.notes
        # A log that shows how its episodes end has said where they do.
        if runs and sum(run.end == "final" for run in runs) < 2:
            doubtful.append((rows, runs))
    notes += unmarked_resets(doubtful, variables)
    runs = [run for some in read for run in some]
    for some in (*read, runs):
        _mark_time_limits(some)
    for some in read:
        _mark_lost_finals(some)
    open_ends = [run for run in runs if run.end in ("stopped", "unmarked")]
    if len(open_ends) == 1 and any(some and some[-1] is open_ends[0] for some in read):
        open_ends[0].end = "cut"  # A log has to stop somewhere.
    kept = without_repeats(runs, variables, 512 if learning else 0)
    if copies := copies + sum(map(steps_of, runs)) - sum(map(steps_of, kept)):
        notes.append(
            f"{copies:,} steps repeat others of the traces. They are no new evidence, and were left out."
        )
    return kept, notes


def too_long(source: str) -> LimitError:
    return LimitError(f"{source}: there are more than {MOST_STEPS:,} steps, which is the limit for learning.")


def last_place(run: Run) -> str:
    return located(run.source, run.places[-1])


def _identity(trace: Trace, runs: Sequence[Run]) -> object:
    """What a trace shares with its copies. Two short episodes may be alike by chance."""
    size = sum(len(run.states) for run in runs)
    if not trace.is_list and (len(runs) > 1 or size > _LONGEST_ALIKE):
        return hash(tuple(tuple(state.values()) for run in runs for state in run.states)), size
    return Path(trace.source).resolve() if trace.is_file else id(trace.source)


def _mark_time_limits(runs: Iterable[Run]) -> None:
    """Where several episodes are the longest, a time limit ended them, whatever their last steps did."""
    lasts = []
    for _, group in groupby(runs, attrgetter("source", "episode")):
        first, *others = group
        last = others[-1] if others else first
        lasts.append((last.step - first.step + len(last.states) - (last.end == "final"), last))
    limit = max((length for length, _ in lasts), default=0)
    longest = [run for length, run in lasts if length == limit]
    for run in longest if len(longest) > 1 else ():
        run.end = "cut" if run.end in ("done", "unmarked", "stopped") else run.end


def _mark_lost_finals(runs: Sequence[Run]) -> None:
    """A log that has gaps, and most of its final observations, lost the others as it lost any row."""
    ends = Counter(run.end for run in runs)
    for run in runs if ends["gap"] and ends["final"] > ends["unmarked"] else ():
        run.end = "gap" if run.end == "unmarked" else run.end
