"""The test and the repair of odds whose outcomes are boxes, in which the agent chooses.

The steps seen depend on where in its cells the agent stood, so they can show that the odds are too kind, but
never that they are too harsh. The test asks whether a variable goes far more often than it could from the
worst place. The repair supposes that the agent stood at the kindest place, and only ever widens the odds.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from repairrl.methods.risk.drift import RATIOS, Counts, DriftTest, action_name, percent
from repairrl.methods.risk.intervals import expected_counts
from repairrl.methods.risk.odds import Odds, totals
from repairrl.models.fixpoint import ranges
from repairrl.models.transitions import Flags, Floats, Integers, Transitions
from repairrl.runtime.labels import described

_LEVELS = 0.7 / 2.0 ** np.arange(12)
"""A *tail* of a move is the widest range of codes at one end of an axis that has at most such a chance."""

_SHIFTS_TRIED = 24
_HULL = 1
"""Each move's second entry is its hull. The first stands for anything else."""


class _Steps:
    """Some counts, with the entries of the moves that they tried."""

    def __init__(self, odds: Odds, counts: Counts) -> None:
        space = odds.space
        move, cell = np.divmod(counts.keys, space.size + 1)
        self.moves, self.place = np.unique(move, return_inverse=True)
        self.times, self.trials = counts.times, totals(self.place, counts.times)
        self.after = space.codes(cell - 1).astype(np.int64)
        begins, stops = odds.starts[self.moves], odds.starts[self.moves + 1]
        self.row = np.arange(len(self.moves)).repeat(stops - begins)
        self.odds = odds.taken(ranges(begins, stops))
        self.boxes = self.odds.boxes()
        hulls = _hulls(odds)
        self.hulls = np.array([hulls.low[:, self.moves], hulls.high[:, self.moves]], dtype=np.int64)

    def chances(self, axis: int, side: int, end: int) -> Floats:
        """For each move, at most how likely this `end` of its box is 0, 1, 2... codes along its hull or more.

        Side 0 looks towards the low codes and side 1 towards the high. The last column is beyond all hulls.
        """
        assert self.odds.limits is not None
        width = int((self.hulls[1, axis] - self.hulls[0, axis]).max()) + 2
        offsets = np.where(self.odds.cell < 0, width - 1, self.along(self.boxes[end], self.row, axis, side))
        low, high = (
            totals(self.row * width + offsets, limit, len(self.moves) * width).reshape(-1, width)
            for limit in self.odds.limits
        )
        return np.asarray(np.minimum(high[:, ::-1].cumsum(axis=1)[:, ::-1], 1 - low.cumsum(axis=1) + low))

    def along(self, codes: Integers, rows: Integers, axis: int, side: int) -> Integers:
        return np.asarray((codes[axis] - self.hulls[1 - side, axis, rows]) * (2 * side - 1))

    def tails(self, chances: Floats, axis: int, side: int, shift: int = 0) -> tuple[Floats, Floats]:
        """For each level and move, how many steps were seen in the tail, and how many at most were due."""
        width, moves = chances.shape[1], np.arange(len(self.moves))
        reached = np.minimum(self.along(self.after, self.place, axis, side) - shift, width - 1)
        starts = np.array([(chances > level).sum(axis=1) for level in _LEVELS])
        seen = [totals(self.place, self.times * (reached >= start[self.place])) for start in starts]
        return np.array(seen), self.trials * np.pad(chances, [(0, 0), (0, 1)])[moves, starts]


@dataclass(frozen=True)
class _Finding:
    """A tail that was reached too often by all moves, or by those of one `action` or one `cell`."""

    excess: float
    axis: int
    side: int
    action: int | None
    cell: int | None
    seen: float
    due: float

    def covers(self, moves: Integers, size: int) -> Flags:
        action, cell = np.divmod(moves, size)
        return np.asarray(
            (action == (action if self.action is None else self.action))
            & (cell == (cell if self.cell is None else self.cell))
        )

    def describe(self, odds: Odds) -> str:
        where = "" if self.cell is None else f"from {described(odds.space.state(self.cell))}, "
        who = "an action" if self.action is None else action_name(odds, self.action)
        name, end = odds.space.variables[self.axis].name, ("low", "high")[self.side]
        return (
            f"{where}{who} takes {name} unusually {end} {percent(self.seen)} of the time, not at most "
            f"{percent(self.due)}"
        )


def _findings(odds: Odds, counts: Counts, error: float) -> Iterator[_Finding]:
    """The clearest for each end of each axis. Its excess is as in `DriftTest`, for one window."""
    steps, space = _Steps(odds, counts), odds.space
    action, cell = np.divmod(steps.moves, space.size)
    scopes = [(0 * cell, 1), (action, len(odds.actions)), (cell, space.size)]
    kinds = len(scopes) * 2 * len(space.shape) * len(_LEVELS) * len(RATIOS)
    for axis, side in np.ndindex(len(space.shape), 2):
        tails, found = steps.tails(steps.chances(axis, side, side), axis, side), []
        for scope, (labels, count) in enumerate(scopes):
            names, place = np.unique(labels, return_inverse=True)
            seen, due = (np.array([totals(place, row) for row in each]) for each in tails)
            evidence = (seen[..., None] * np.log(RATIOS) - due[..., None] * (RATIOS - 1)).max(axis=-1)
            best = np.unravel_index(evidence.argmax(), evidence.shape)
            excess = evidence[best] - math.log(kinds * count / error)
            shares = [float(each[best] / totals(place, steps.trials)[best[1]]) for each in (seen, due)]
            whose = [int(names[best[1]]) if scope == each else None for each in (1, 2)]
            found.append(_Finding(excess, axis, side, whose[0], whose[1], *shares))
        yield max(found, key=lambda finding: finding.excess)


class ShiftTest(DriftTest):
    """While the odds are right, it rings with a chance below `error` wherever the agent places itself."""

    def _refutation(self, window: Counts) -> tuple[float, Callable[[], str]]:
        if not window.steps:
            return -math.inf, str
        best = max(_findings(self._odds, window, self._error), key=lambda finding: finding.excess)
        return best.excess, partial(best.describe, self._odds)


def after_alarm(original: Odds, current: Odds, counts: Counts, error: float) -> tuple[Odds, list[str]]:
    """Stretch the boxes, and make their tails likelier, wherever the steps refute the odds."""
    assert original.limits is not None
    findings = sorted(_findings(current, counts, error), key=lambda finding: -finding.excess)
    findings, odds, size = (
        [findings[0], *(f for f in findings[1:] if f.excess > 0)],
        current,
        current.space.size,
    )
    for finding in findings:
        counted = finding.covers(counts.keys // (size + 1), size)
        steps = _Steps(original, Counts(counts.keys[counted], counts.times[counted]))
        shift, ratio = _explained(steps, finding.axis, finding.side, error)
        margin = np.zeros((2, len(odds.space.shape), 1), dtype=np.int64)
        margin[finding.side, finding.axis] = shift
        entries = finding.covers(odds.move, size)
        odds = _stretched(odds, original, entries, margin)
        if ratio > 1:
            assert odds.limits is not None
            high = np.maximum(odds.limits[1], np.minimum(original.limits[1] * ratio, 1) * entries)
            odds = replace(odds, limits=(odds.limits[0] * ~entries, high))
    return odds, [finding.describe(odds) for finding in findings]


def _explained(steps: _Steps, axis: int, side: int, error: float) -> tuple[int, float]:
    """A shift in cells and a ratio for the tails that admit the steps, even if made from the kindest place.

    Of all such pairs, it is the one by which a step goes least far on average.
    """
    kindest, worst = (steps.chances(axis, side, end) for end in (1 - side, side))
    furthest = max(1, int(steps.along(steps.after, steps.place, axis, side).max()))
    options = []
    for shift in np.unique(np.geomspace(1, furthest + 1, _SHIFTS_TRIED).round().astype(int) - 1).tolist():
        seen, due = (each.sum(axis=1) for each in steps.tails(kindest, axis, side, shift))
        least, most = expected_counts(seen, error)
        ratio = float((most / np.maximum(due, 1e-12))[least > due].max(initial=1))
        distance = np.average(np.minimum(ratio * worst, 1).sum(axis=1), weights=steps.trials)
        # No ratio takes a step beyond its hull, where it counts as a breach.
        options.append((ratio > 1 and ratio * worst[:, -1].mean() > error, shift + distance, shift, ratio))
    return min(options)[2:]


def _stretched(odds: Odds, base: Odds, entries: Flags, margin: Integers) -> Odds:
    """Let these entries hold the base's boxes with a margin. It stops at an edge that no move crosses."""
    space, hulls, earlier = odds.space, _hulls(odds), _hulls(base)
    least = np.minimum(hulls.low.min(axis=1, keepdims=True), 0)
    most = np.maximum(hulls.high.max(axis=1, keepdims=True), np.array(space.shape)[:, None] - 1)

    def joined(now: Integers, before: Integers, chosen: Flags) -> tuple[Integers, Integers]:
        low = np.minimum(now[0], np.maximum(before[0] - margin[0] * chosen, least))
        high = np.maximum(now[1], np.minimum(before[1] + margin[1] * chosen, most))
        return low.astype(space.code_type), high.astype(space.code_type)

    cell, last = map(space.cells_or_outside, joined(odds.boxes(), base.boxes(), entries))
    lost = (odds.cell < 0) | (cell < 0) | (last < 0)
    moves = entries[odds.starts[:-1] + _HULL]
    low, high = joined(np.array([hulls.low, hulls.high]), np.array([earlier.low, earlier.high]), moves)
    cell, last = (np.where(lost, -1, each).astype(np.int32) for each in (cell, last))
    return replace(odds, cell=cell, last=last, hulls=replace(hulls, low=low, high=high))


def with_outcome(
    original: Odds, current: Odds, move: int, cell: int, counts: Counts, error: float
) -> tuple[Odds, str]:
    """Admit a step beyond its hull, by a small chance of a wider hull for the same action anywhere."""
    assert current.limits is not None
    space, hulls, action = current.space, _hulls(original), move // current.space.size
    seen = space.codes(np.array([cell])).astype(np.int64)
    gaps = np.maximum([hulls.low[:, [move]] - seen, seen - hulls.high[:, [move]]], 0)
    own = original.taken((original.move == move) & (original.weight > 0)).boxes()
    margin = gaps + (gaps > 0) * (own[1] - own[0]).max(axis=1, keepdims=True)  # Another place goes further.
    entries = _hull_entries(current) & (current.move // space.size == action)
    chance = _beyond(original, current, counts, error, 1)[action]
    high = np.where(entries, np.maximum(current.limits[1], chance), current.limits[1])
    odds = replace(_stretched(current, original, entries, margin), limits=_making_room(current, high))
    return (
        odds,
        f"{action_name(odds, action)} {_further(odds, margin[..., 0])}, up to {percent(chance)} of the time",
    )


def narrowed(original: Odds, current: Odds, counts: Counts, error: float) -> Odds:
    """Estimate the chance of the wider hulls again. Nothing becomes less likely than the original has it."""
    assert original.limits is not None and current.limits is not None
    chance = _beyond(original, current, counts, error, 0)[current.move // current.space.size]
    high = np.where(_hull_entries(current), original.limits[1] + chance, 1)
    return replace(current, limits=(current.limits[0], np.minimum(current.limits[1], high)))


def _making_room(odds: Odds, high: Floats) -> tuple[Floats, Floats]:
    """Limits with these upper ones, in which the others give up the chance that an entry has gained."""
    assert odds.limits is not None
    gained = totals(odds.move, high - odds.limits[1])[odds.move]
    return odds.limits[0] * np.maximum(1 - gained, 0), high


def _beyond(original: Odds, odds: Odds, counts: Counts, error: float, more: int) -> Floats:
    """For each action, at most how often a step goes beyond both its first hull and all counted boxes."""
    seen = trials = np.zeros(len(odds.actions))
    if counts.steps:
        steps, hulls = _Steps(odds, counts), _hulls(original)
        low, high = (ends[:, steps.moves].astype(np.int64) for ends in (hulls.low, hulls.high))
        listed = (steps.odds.weight > 0) & (steps.odds.cell >= 0)
        np.minimum.at(low.T, steps.row[listed], steps.boxes[0][:, listed].T)
        np.maximum.at(high.T, steps.row[listed], steps.boxes[1][:, listed].T)
        outside = ((steps.after < low[:, steps.place]) | (steps.after > high[:, steps.place])).any(axis=0)
        action = steps.moves[steps.place] // odds.space.size
        seen, trials = (totals(action, times, len(seen)) for times in (steps.times * outside, steps.times))
    return np.asarray(np.minimum(expected_counts(seen + more, error)[1] / np.maximum(trials + more, 1), 1))


def summary(original: Odds, odds: Odds) -> str:
    """How much further each action may now go, and how much likelier its outcomes may be."""
    assert original.limits is not None and odds.limits is not None
    now, before = _hulls(odds), _hulls(original)
    margins = np.array([before.low - now.low, now.high - before.high])
    margins = margins.reshape(2, len(now.low), len(odds.actions), -1).max(axis=-1)
    ratios = np.where(odds.weight > 0, odds.limits[1] / np.maximum(original.limits[1], 1e-300), 1)
    parts = []
    for action in range(len(odds.actions)):
        ratio = ratios[odds.move // odds.space.size == action].max()
        words = [_further(odds, margins[..., action])] * bool(margins[..., action].any())
        words += [f"may have outcomes up to {ratio:.2g} times as likely"] * bool(ratio > 1)
        parts += [f"{action_name(odds, action)} {' and '.join(words)}"] * bool(words)
    return "; ".join(parts)


def _further(odds: Odds, margin: Integers) -> str:
    parts = [
        f"{variable.name} up to {cells} {'cell' if cells == 1 else 'cells'} {word}"
        for variable, sides in zip(odds.space.variables, margin.T.tolist(), strict=True)
        for cells, word in zip(sides, ("lower", "higher"), strict=True)
        if cells
    ]
    return f"may take {' or '.join(parts)}"


def _hulls(odds: Odds) -> Transitions:
    assert odds.hulls is not None
    return odds.hulls


def _hull_entries(odds: Odds) -> Flags:
    return np.asarray(np.arange(len(odds.move)) == odds.starts[odds.move] + _HULL)
