"""The faults that could explain some steps, each with its length in bits and the chance it gives them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from repairrl.evidence.faults import LONGEST_DELAY, Fault, Shift, cell_width
from repairrl.evidence.trail import BEFORE_START, UNKNOWN, Outlook, Steps
from repairrl.models.transitions import Flags, Floats, Integers
from repairrl.variables import Value, Variable, format_value

KIND = 4.0
"""The bits to name a kind. It is also the surcharge on what narrows the truth, which costs safety."""

_ROUNDING = 1 / 16


@dataclass(frozen=True)
class Candidate:
    """A fault that can strike in its `scope`, and what a strike does.

    One of the commands has `weights`: for each step, the chance of each action to act. One of the process has
    `chance`, which gives each step's chance if certain actions act.
    """

    fault: Fault
    bits: float
    scope: Flags
    weights: Floats | None = None
    chance: Callable[[Integers], Floats] | None = None


class Kinds:
    """Lists the candidates for some steps. Unless it may `rewire`, each command acts as itself, on time."""

    def __init__(self, outlook: Outlook, steps: Steps, sample: Steps, *, rewire: bool) -> None:
        self.steps, self._axes, self.actions = steps, outlook.axes, outlook.actions
        self._count = len(outlook.actions)
        self._rows, self._everywhere = np.arange(len(steps)), np.ones(len(steps), bool)
        self._tops = np.array([len(axis.values) - 1 for axis in self._axes])
        self._ordered = np.array([axis.kind in ("integer", "real") for axis in self._axes])
        self._real = np.array([axis.kind == "real" for axis in self._axes])
        self._moved = ((sample.low != sample.low[:, :1]) | (sample.high != sample.high[:, :1])).any(
            axis=(0, 1)
        )
        # An action of which nothing is assumed would excuse any step.
        vague = ((sample.low == 0) & (sample.high == self._tops))[:, :, self._moved].all(axis=(0, 2))
        self._rewire = rewire and not vague.any()
        self._effects = ((sample.low + sample.high) / 2 - sample.source[:, None]).mean(axis=0) * self._moved
        self._idle = _idle(self._effects)
        inside = (steps.low[:, 0] <= steps.target) & (steps.target <= steps.high[:, 0])
        still = np.where(self._moved, steps.source == steps.target, inside).all(axis=1) & self._moved.any()
        widths = np.maximum(steps.high - steps.low + 1, 1)[:, 0, ~self._moved].prod(axis=1, dtype=float)
        # A fault earns nothing by predicting more exactly what the original admits anyway.
        self._most = np.where(steps.failed, 1, steps.chance[self._rows, steps.commands[:, 0]])
        self.chances = np.minimum(np.column_stack([steps.chance, still / widths]), self._most[:, None])

    @property
    def anything(self) -> float:
        """The bits to write down a step of which nothing is known."""
        return float(np.log2(self._tops + 1).sum())

    @cached_property
    def usual_bits(self) -> float:
        """Those to write down a step that keeps the original."""
        return float(np.log2(np.maximum(self.steps.high - self.steps.low + 1, 1)).sum(axis=2).mean())

    def certain(self, acting: Integers) -> Floats:
        """The weights if these actions act. One column past the actions is for a standstill."""
        weights = np.eye(self._count + 1)[np.append(np.arange(self._count + 1), 0)]
        weights[UNKNOWN] = [1 / self._count] * self._count + [0]
        return np.asarray(weights[acting])

    def scatter(self, acting: Integers, part: Flags) -> float:
        """How much some steps' distances from the middle of these actions' successors vary."""
        steps, rows = self.steps, np.flatnonzero(part)
        known = np.where(acting < 0, steps.commands[:, 0], acting)[rows]
        off = (2 * steps.target[rows] - steps.low[rows, known] - steps.high[rows, known])[:, self._moved]
        return float(abs(off - off.mean(axis=0)).sum())

    def delays(self) -> Iterator[tuple[Candidate, Integers]]:
        """Each with the commands that then arrive. Until an episode's first does, one action acts, or any."""
        for steps in range(1, LONGEST_DELAY + 1) if self._rewire else ():
            sent, usual = self.steps.commands[:, steps], UNKNOWN if self._idle is None else self._idle
            for start in range(UNKNOWN, self._count) if (sent == BEFORE_START).any() else [usual]:
                arriving = np.where(sent == BEFORE_START, start, sent)
                fault = Fault("late", steps=steps, start=None if start == UNKNOWN else self.actions[start])
                bits = KIND + 2 * math.log2(steps + 1) + (start != usual) * math.log2(self._count + 1)
                yield Candidate(fault, bits, self._everywhere, self.certain(arriving)), arriving

    def faults(self, arriving: Integers, chances: Floats, failed: Flags) -> Iterator[Candidate]:
        """What else could have happened on the `failed` steps, where each action has these `chances`."""
        if self._rewire:
            yield from self._slips(arriving, chances, failed)
        yield from self._shifts(arriving, failed & (arriving >= 0))

    def _slips(self, acting: Integers, chances: Floats, failed: Flags) -> Iterator[Candidate]:
        count, actions = self._count, range(self._count)
        for target in range(count + 1) if self._idle is None else [self._idle]:
            bits = math.log2(count + 1) * (target < count and self._idle is None)
            yield self._slip(acting, [(a, target) for a in actions if a != target], bits, lost=True)
        every = list(itertools.permutations(actions, 2))
        one = math.log2(len(every))
        yield self._slip(acting, every, 1)
        for target in actions:
            yield self._slip(acting, [(a, target) for a in actions if a != target], 1 + math.log2(count))
        for pairs in self._turns():
            yield self._slip(acting, pairs, 2)
        for name in self.actions[0] if len(self.actions[0]) > 1 else ():
            for pairs in self._of_one_output(name, every):
                yield self._slip(acting, pairs, one - 1)
        pairs, left = [], failed & (acting >= 0)
        while left.any() and (counts := self.certain(acting[left]).T @ (chances[left] > 0))[:-1, :-1].any():
            a, b = divmod(int(counts[:-1, :-1].argmax()), count)
            pairs, left = [*pairs, (a, b)], left & ~((acting == a) & (chances[:, b] > 0))
            yield self._slip(acting, sorted(pairs), one * len(pairs))

    def _turns(self) -> Iterator[list[tuple[int, int]]]:
        """On a plane: each action acts as the one to its left, as the one to its right, or as either."""
        if self._moved.sum() == 2:
            ways = self._effects[:, self._moved]
            cross = np.outer(ways[:, 0], ways[:, 1]) - np.outer(ways[:, 1], ways[:, 0])
            for sides in (cross, -cross, abs(cross)):
                if pairs := [(a, b) for a, b in np.argwhere(sides > 2 * abs(ways @ ways.T)).tolist()]:
                    yield pairs

    def _of_one_output(
        self, name: str, every: Collection[tuple[int, int]]
    ) -> Iterator[list[tuple[int, int]]]:
        """One output takes a certain value in place of one other, or of all, and the rest act as given."""
        actions, groups = self.actions, dict[tuple[object, object], list[tuple[int, int]]]()
        for a, b in every:
            if {**actions[a], name: actions[b][name]} == actions[b]:
                for given in (actions[a][name], None):
                    groups.setdefault((given, actions[b][name]), []).append((a, b))
        yield from groups.values()

    def _slip(
        self, acting: Integers, pairs: Collection[tuple[int, int]], bits: float, *, lost: bool = False
    ) -> Candidate:
        weights = np.zeros((self._count + 2, self._count + 1))
        weights[tuple(zip(*pairs, strict=True))] = 1
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
        actions = [*self.actions, None]
        fault = Fault("lost" if lost else "slip", acts=tuple((self.actions[a], actions[b]) for a, b in pairs))
        return Candidate(fault, KIND + bits, weights[acting].sum(axis=1) > 0, weights[acting])

    def _shifts(self, acting: Integers, failed: Flags) -> Iterator[Candidate]:
        """The step ends beside the successors: by a share of what the action does, or by some cells."""
        steps, rows = self.steps, self._rows
        low, high = steps.low[rows, acting], steps.high[rows, acting]
        missed = steps.target - np.clip(steps.target, low, high)
        off = np.asarray(steps.target - (low + high) / 2, float)
        at_ends = (np.minimum(low, steps.target) <= 0) | (np.maximum(high, steps.target) >= self._tops)
        clear = ~(at_ends & self._moved).any(axis=1)
        for outputs, concerned, effects in self._scopes():
            scope = concerned[acting] & (acting >= 0)
            bits = KIND + 1 + math.log2(self._count) * (outputs is not None)
            if not (failed & scope).any():
                continue
            # A gain shows only clear of a range's ends. It is of all actions once two have shown it.
            telling = scope & clear & (outputs is not None or len(np.unique(acting[failed & scope])) > 1)
            effect = effects[:, rows, acting].mean(axis=0)
            gains = _gains(effect[telling], off[telling], missed[telling], failed[telling])
            for gain in gains if self._real.any() else gains[::-1]:
                shifts = np.rint((gain - 1) * effects).astype(int)
                fault = Fault("gain", action=outputs, gain=gain, shifts=(*self._amounts(shifts, concerned),))
                chance = partial(self._moved_by, concerned, shifts[0], shifts[1])
                yield Candidate(
                    fault, bits + 2 + 2 * math.log2(max(gain - 1, 1)), self._everywhere, None, chance
                )
            if outputs is not None and (failed & scope).sum() < 2:  # One strike says nothing of where.
                continue
            for axis in np.flatnonzero(self._ordered & missed[failed & scope].any(axis=0)):
                unit = np.broadcast_to(np.arange(len(self._axes)) == axis, steps.low.shape)
                variable, seen = self._axes[axis], missed[failed & scope, axis]
                for least, most in _ranges(seen[seen != 0], off[scope, axis]):
                    lowest, highest = (float(end * cell_width(variable)) for end in (least, most))
                    fault = Fault("offset", action=outputs, variable=variable.name, low=lowest, high=highest)
                    size = math.log2(self._ordered.sum()) + sum(
                        1 + math.log2(abs(e) + 1) for e in {least, most}
                    )
                    size += KIND * (outputs is not None)
                    chance = partial(self._moved_by, concerned, unit * least, unit * most)
                    yield Candidate(fault, bits + size, self._everywhere, None, chance)

    def _scopes(self) -> Iterator[tuple[dict[str, Value] | None, Flags, Floats]]:
        """All actions, or those with one value of an output, and what that adds to the successors' bounds."""
        bounds, actions = np.array([self.steps.low, self.steps.high], float) * self._ordered, self.actions
        rest = bounds.mean(axis=2, keepdims=True) if self._idle is None else bounds[:, :, [self._idle]]
        yield None, np.ones(self._count, bool), bounds - rest
        for name, value in dict.fromkeys(item for action in actions for item in action.items()):
            if self._idle is not None:
                plain = [action | {name: actions[self._idle][name]} for action in actions]
                rest = bounds[
                    :, :, [actions.index(each) if each in actions else self._idle for each in plain]
                ]
            yield {name: value}, np.array([action[name] == value for action in actions]), bounds - rest

    def _amounts(self, shifts: Integers, concerned: Flags) -> Iterator[Shift]:
        """What these shifts add to each variable in most states. Near a range's end it is another amount."""
        moves = shifts.any(axis=0) & concerned[:, None]
        for action, axis in np.argwhere(moves.any(axis=0)).tolist():
            rows = moves[:, action, axis] & self._is_clear[:, action, axis]
            if 4 * rows.sum() >= self._is_clear[:, action, axis].sum() > 0:
                cells = np.sort(shifts[:, rows, action, axis])[:, rows.sum() // 2].tolist()
                low, high = sorted(float(each * cell_width(self._axes[axis])) for each in cells)
                yield self.actions[action], self._axes[axis].name, low, high

    @cached_property
    def _is_clear(self) -> Flags:
        """Where an action's successors touch no end of a range."""
        return np.asarray((self.steps.low > 0) & (self.steps.high < self._tops))

    def _moved_by(self, concerned: Flags, least: Integers, most: Integers, acting: Integers) -> Floats:
        """Each step's chance if the `concerned` actions' successors move. A real may be a cell off."""
        rows = np.flatnonzero(concerned[acting] & (least | most)[self._rows, acting].any(axis=1))
        chances, place, target = (
            self.chances[self._rows, acting],
            (rows, acting[rows]),
            self.steps.target[rows],
        )
        low, high = self.steps.low[place], self.steps.high[place]
        # What broke an assumption inside the bounds has another cause.
        lawful = (chances[rows] > 0) | ((target < low) | (target > high)).any(axis=1)

        def within(slack: Any) -> Floats:
            """A box that touches an end of a range may have been cut there, and then stays on it."""
            first = np.clip(low + least[place] - slack, 0, self._tops) * (low > 0)
            last = np.where(high < self._tops, np.clip(high + most[place] + slack, 0, self._tops), self._tops)
            inside = ((first <= target) & (target <= last)).all(axis=1) & lawful
            return np.asarray(inside / np.maximum(last - first + 1, 1).prod(axis=1, dtype=float))

        chances[rows] = within(0)
        if self._real.any():
            chances[rows] += _ROUNDING * (within(self._real) - chances[rows])
        return np.asarray(np.minimum(chances, self._most))

    def narrowed(self, candidate: Candidate, struck: Flags) -> Iterator[Candidate]:
        """The candidate under each condition on one input that holds wherever it has `struck`."""
        for variable, codes in zip(self._axes, self.steps.source.T, strict=True) if struck.sum() > 1 else ():
            for text, (first, last, inside), bits in _conditions(variable, set(codes[struck].tolist())):
                scope = candidate.scope & (((first <= codes) & (codes <= last)) == inside)
                fault = replace(candidate.fault, condition=text, where=(variable.name, first, last, inside))
                bits += candidate.bits + KIND + math.log2(len(self._axes))
                yield replace(candidate, fault=fault, bits=bits, scope=scope)


def _idle(effects: Floats) -> int | None:
    """The action that does far less than any other: it is nearest to no change, or to their middle."""
    spread = np.ptp(effects, axis=0)
    effects = effects[:, 2 * spread >= spread.max()]
    for origin in (0, effects.mean(axis=0)) if len(effects) > 1 else ():
        sizes = abs(effects - origin).sum(axis=1)
        if 2 * sizes.min() < np.sort(sizes)[1]:
            return int(sizes.argmin())
    return None


def _gains(effect: Floats, off: Floats, missed: Integers, failed: Flags) -> list[float]:
    """The factors that fit all the steps best, the one that missed by most, and the failed ones."""
    size = (effect**2).sum(axis=1)
    if not (shown := failed & (size > 0)).any():
        return []
    along = (off * effect).sum(axis=1)
    misses = (missed * effect).sum(axis=1)[shown] / size[shown]
    changes = along.sum() / size.sum(), misses[abs(misses).argmax()], np.median(along[shown] / size[shown])
    return [g for g in dict.fromkeys(round(1 + float(change), 2) for change in changes) if 0 < g != 1]


def _ranges(missed: Integers, off: Floats) -> set[tuple[int, int]]:
    """The offsets worth trying: all that were seen, those on one side, and single ones."""
    sides = [side for side in (missed, missed[missed < 0], missed[missed > 0]) if len(side)]
    single = (missed.min(), missed.max(), np.quantile(missed, 0.5, method="lower"), round(off.mean()))
    return {(int(side.min()), int(side.max())) for side in sides} | {(int(n), int(n)) for n in single if n}


def _conditions(variable: Variable, seen: set[int]) -> Iterator[tuple[str, tuple[int, int, bool], float]]:
    """Each with its text, its codes and its bits. A bound is a number taken from the data, which is dear."""
    name, values, least, most = variable.name, variable.values, min(seen), max(seen)
    bits, last = math.log2(len(values)), len(values) - 1
    if variable.kind in ("integer", "real"):
        if least > 0:
            yield f"{name} >= {format_value(values[least])}", (least, last, True), bits + 2 * KIND
        if most < last:
            yield f"{name} < {format_value(values[most + 1])}", (0, most, True), bits + 2 * KIND
    elif least == most:
        text = f"{name} = {values[least]}" if variable.kind == "enum" else f"{'!' * (not least)}{name}"
        yield text, (least, least, True), bits
    for code in {*range(len(values))} - seen if variable.kind == "enum" else ():
        yield f"{name} != {values[code]}", (code, code, False), bits + 1
