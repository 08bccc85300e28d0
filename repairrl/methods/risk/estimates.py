"""New odds for a world that has drifted.

There is seldom time to count each move anew. So slips are estimated in groups: the slips of one group have
all become likelier, or rarer, by one ratio. That also predicts the moves not yet tried. A move's likeliest
outcome takes whatever chance its slips leave.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from repairrl.methods.risk.drift import (
    FEATURES,
    Counts,
    SlipPattern,
    Slips,
    action_name,
    change_words,
    members_of,
    pattern_numbers,
    percent,
)
from repairrl.methods.risk.intervals import expected_counts
from repairrl.methods.risk.odds import LIKELIEST, Odds, change_between, changed, totals
from repairrl.models.transitions import Floats, Integers
from repairrl.runtime.labels import described

_MOST_PATTERNS = 3
# A pattern gets a ratio of its own if that makes the steps e^4 times as likely, for each pattern of its kind.
_PRICE = 4.0
_LEAST = 1e-12


def after_alarm(original: Odds, current: Odds, counts: Counts, error: float) -> tuple[Odds, list[str]]:
    """Find which patterns have drifted, and estimate all slips anew. Also gives the patterns in words."""
    odds = _editable(current)
    slips = Slips.of(odds, counts)
    patterns, drift = _drifted(slips), np.zeros(len(odds.move), dtype=np.int64)
    if len(patterns) > _MOST_PATTERNS:  # No few ratios fit, so each change by each action gets its own.
        groups = drift = _numbered(pattern_numbers(odds)[FEATURES.index(("action", "change"))])
    else:
        for pattern in patterns:
            drift = 2 * drift + members_of(odds, pattern)
        groups = _numbered(odds.groups.astype(np.int64) << _MOST_PATTERNS | drift)
    low, guess, high = _ratios(slips, drift, error)
    # Where little was seen, the drift is taken to be no larger than where it showed.
    shown = (low > 1) | (high < 1)
    if shown.any():
        low, high = np.maximum(low, low[shown].min(initial=1)), np.minimum(high, high[shown].max(initial=1))
        guess = np.clip(guess, low, high)
    assert odds.limits is not None
    scaled = (odds.groups != LIKELIEST) & (odds.cell >= 0)
    low, guess, high = (np.where(scaled, ratio[drift], 1) for ratio in (low, guess, high))
    limits = odds.limits[0] * low, odds.limits[1] * high
    odds = replace(
        odds, weight=odds.weight * guess, limits=limits, group=np.where(scaled, groups, odds.groups)
    )
    words = [slips.describe(pattern) for pattern in patterns[:_MOST_PATTERNS]]
    return narrowed(original, _balanced(odds), counts, error), words


def _numbered(labels: Integers) -> Integers:
    return np.asarray(np.unique(labels, return_inverse=True)[1] + 1)


def narrowed(original: Odds, current: Odds, counts: Counts, error: float) -> Odds:
    """Estimate each group that is in doubt from these steps alone, if they pin it down better than it is."""
    odds = _editable(current)
    assert odds.limits is not None
    group = np.maximum(odds.groups, 0)
    low, guess, high = (ratio[group] * odds.weight for ratio in _ratios(Slips.of(odds, counts), group, error))
    below, above = _uncertainty(original, odds)
    low, high = np.clip(low - below, 0, 1), np.minimum(high + above, 1)
    widths = (totals(group, width) for width in (high - low, odds.limits[1] - odds.limits[0]))
    better = np.less(*widths)[group] & (group > 0)
    limits = np.where(better, low, odds.limits[0]), np.where(better, high, odds.limits[1])
    odds = replace(odds, weight=np.where(better, guess, odds.weight), limits=limits)
    return _balanced(_with_choice(original, odds) if odds.chosen else odds)


def _with_choice(original: Odds, odds: Odds) -> Odds:
    """Leave the agent the choice that it had: the steps seen show only which odds it happened to pick."""
    assert original.limits is not None and odds.limits is not None
    keys, own = (each.keys() * 2 + each.ends for each in (original, odds))
    at = np.minimum(np.searchsorted(keys, own), len(keys) - 1)
    low, high = (limit[at] * (keys[at] == own) for limit in original.limits)
    least = np.minimum(np.minimum(odds.limits[0], low), np.maximum(odds.weight - (high - low), 0))
    most = np.maximum(np.maximum(odds.limits[1], high), odds.weight + (high - low))
    return replace(odds, limits=(least, np.minimum(most, 1)))


def with_outcome(
    _: Odds, current: Odds, move: int, cell: int, counts: Counts, error: float
) -> tuple[Odds, str]:
    """Admit a step that the odds do not list, and the same change by the same action from any other cell."""
    odds, size = _editable(current), current.space.size
    action, source = divmod(move, size)
    change = change_between(odds.space, np.array([source]), np.array([cell]))
    if not odds.known[action, source]:  # One step says nothing of the odds, so all else may follow too.
        cells, groups = np.array([-1, cell]), np.array([0, LIKELIEST])
        ends = np.isin(cells, odds.cell[odds.ends])
        odds = odds.joined(np.full(2, move), cells, ends=ends, weight=-groups, limits=(0, 1), group=groups)
        return odds, f"{action_name(odds, action)} can be taken in {described(odds.space.state(source))}"
    sources = np.flatnonzero(odds.known[action])
    moves, cells = action * size + sources, changed(odds.space, sources, change)
    entered = np.isin(cells, np.append(odds.cell[odds.cell != odds.move % size], cell)) | (cells == sources)
    new = (cells >= 0) & entered & ~np.isin(moves.astype(np.int64) * (size + 1) + cells + 1, odds.keys())
    moves, cells = moves[new], cells[new]
    trials = counts.times[np.isin(counts.keys // (size + 1), moves)].sum() + 1
    seen = counts.times[np.isin(counts.keys, moves.astype(np.int64) * (size + 1) + cells + 1)].sum() + 1
    low, high = (min(1.0, due[0] / trials) for due in expected_counts(np.array([seen]), error))
    ends = np.isin(cells, np.setdiff1d(odds.cell[odds.ends], odds.cell[~odds.ends]))
    group = max(0, odds.groups.max()) + 1
    odds = odds.joined(moves, cells, ends=ends, weight=seen / (trials + 1), limits=(low, high), group=group)
    words = (
        f"{action_name(odds, action)} {change_words(odds, int(change[0]))} up to {percent(high)} of the time"
    )
    return _balanced(odds), words


def summary(original: Odds, odds: Odds) -> str:
    """How often each action now slips, and did: the mean over the cells from which it can slip at all."""

    def means(some: Odds, chances: Floats) -> Floats:
        slips = (some.groups != LIKELIEST) & (some.cell >= 0)
        by_move = totals(some.move[slips], chances[slips], some.moves).reshape(slipping.shape)
        return np.asarray(
            (np.minimum(by_move, 1) * slipping).sum(axis=1) / np.maximum(slipping.sum(axis=1), 1)
        )

    assert odds.limits is not None
    slipping = totals(odds.move, odds.groups > 0, odds.moves).reshape(len(odds.actions), -1) > 0
    low, high, was = (
        means(odds, odds.limits[0]),
        means(odds, odds.limits[1]),
        means(original, original.chances()),
    )
    parts = [
        f"{action_name(odds, a)} slips {percent(low[a])} to {percent(high[a])} of the time, "
        f"not {percent(was[a])}"
        for a in np.flatnonzero(slipping.any(axis=1)).tolist()
    ]
    return "; ".join(parts) or "it has more moves"


def _editable(odds: Odds) -> Odds:
    chances = odds.chances()
    return replace(
        odds, weight=chances, limits=odds.limits or (chances, chances), group=odds.groups.astype(np.int32)
    )


def _drifted(slips: Slips) -> list[SlipPattern]:
    """The patterns that explain the steps best, one after another, each with a price for being chosen."""
    kinds, numbers, place = slips.patterns
    seen, due = slips.summed(slips.seen), slips.trials * slips.odds.weight
    price = _PRICE + np.log(np.bincount(kinds))[kinds]
    patterns: list[SlipPattern] = []
    labels, fitted = np.zeros(len(due), dtype=np.int64), due
    while len(patterns) <= _MOST_PATTERNS:
        expected = np.maximum(slips.summed(fitted), _LEAST)
        gains = seen * np.log(np.maximum(seen, _LEAST) / expected) - seen + expected - price
        best = int(gains.argmax())
        if patterns and gains[best] <= 0:
            break
        patterns.append(SlipPattern(int(kinds[best]), int(numbers[best])))
        labels = 2 * labels + (place[kinds[best]] == best)
        ratios = totals(labels, slips.seen) / np.maximum(totals(labels, due), _LEAST)
        fitted = due * np.where(labels > 0, ratios[labels], 1)
    return patterns


def _ratios(slips: Slips, labels: Integers, error: float) -> tuple[Floats, Floats, Floats]:
    """For each label, by what ratio its slips' chances are off: at least, at a guess, and at most."""
    own, count = labels[slips.entries], int(labels.max()) + 1
    seen = totals(own, slips.seen, count)
    due = np.maximum(totals(own, slips.trials * slips.odds.weight, count), _LEAST)
    low, high = expected_counts(seen, error / max(1, len(np.unique(own))))
    return low / due, np.clip((seen + 0.5) / (due + 0.5), low / due, high / due), high / due


def _uncertainty(original: Odds, odds: Odds) -> tuple[Floats | float, Floats | float]:
    """How far below and above its guess the original put each entry. A group's ratio does not narrow that."""
    if original.limits is None:
        return 0.0, 0.0
    keys, chances = original.keys(), original.chances()
    at = np.minimum(np.searchsorted(keys, odds.keys()), len(keys) - 1)
    below, above = (abs(limit - chances)[at] * (keys[at] == odds.keys()) for limit in original.limits)
    return below, above


def _balanced(odds: Odds) -> Odds:
    """Where slips are in doubt, give the likeliest outcome what they leave."""
    assert odds.limits is not None
    move, likeliest = odds.move, odds.groups == LIKELIEST
    doubted = totals(move, odds.groups > 0)[move] > 0

    def of_slips(amounts: Floats) -> Floats:
        return totals(move, np.where(likeliest, 0, amounts))[move]

    low, high, weight = odds.limits[0], np.minimum(odds.limits[1], 1), odds.weight
    low, weight = (each / np.maximum(of_slips(each), 1) for each in (low, weight))
    rest = likeliest & doubted
    limits = (
        np.where(rest, np.maximum(1 - of_slips(high), 0), low),
        np.where(rest, np.maximum(1 - of_slips(low), 0), high),
    )
    return replace(
        odds, weight=np.where(rest, np.maximum(1 - of_slips(weight), _LEAST), weight), limits=limits
    )
