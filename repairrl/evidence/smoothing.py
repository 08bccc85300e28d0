"""The likeliest true states behind some readings: a beam search for the path that needs the fewest excuses.

An excuse is a reading that is off, a known fault of the plant, or a *jump* that nothing explains. Their
prices only steer the search. What the path is worth is for the score to say.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, pairwise, product
from typing import Any

from repairrl.evidence.faults import Fault
from repairrl.evidence.moves import MOST_LISTED, Move, Moves, Successors
from repairrl.evidence.trail import Outlook
from repairrl.runtime.readings import Axis, Reader
from repairrl.variables import Sensor

_WORK = 400
"""The transitions that are tried on one step."""
_JUMP, _LONE = 6.0, 8.0
_LEAST_CHANCE = 1e-9

NoisyReading = tuple[Axis, int, float]
"""An input, by how many codes its reading is above the truth, and the deviation of its noise."""
_Node = tuple[float, int, Any]
"""A path's price, its last state, and the node before."""


@dataclass(frozen=True)
class Excuses:
    """The inputs in `fields` may be misread, and the plant has these `faults`.

    The `expected` errors are cheap and, if `strict`, the only ones. If `lone`, a wrong reading costs more
    than one jump and less than two.
    """

    fields: int
    expected: Sequence[Sensor] = ()
    faults: Sequence[Fault] = ()
    strict: bool = False
    lone: bool = False

    def error(self, axis: Axis, size: int, *, repeated: bool) -> float:
        if self.lone:
            return _LONE
        if repeated and size > axis.reach and (axis.sensor.sticks or not self.strict):
            return 1 + axis.reach if axis.reach and not axis.sensor.sticks else min(size / 50, 0.03)
        wild = math.log2(axis.top + 1) + 5 if axis.sensor.outliers or not self.strict else math.inf
        return min(1 + size / max(axis.reach / 3, 1), wild) if size <= axis.reach or not self.strict else wild

    def jump(self, distance: int) -> float:
        return _JUMP if self.lone else _JUMP + 3 * math.log2(1 + distance)


class Smoother:
    """For consecutive `states` as they were read, packed as the original does."""

    def __init__(self, outlook: Outlook, moves: Moves, excuses: Excuses, states: Sequence[int]) -> None:
        self._checker, self._layout, self._excuses = outlook.checker, outlook.layout, excuses
        self._moves, self._ways, self._states = moves, moves.along(states, excuses.faults), states
        self._reader = Reader(outlook.layout, excuses.expected)
        self._axes = [axis for axis in self._reader.axes if axis.field & excuses.fields]
        self._inputs = self._layout.everything & ~self._layout.inputs.free
        self._hidden = self._layout.everything & ~self._layout.mask(outlook.keys.variables)

    def failures(self, *, is_start: bool) -> list[bool]:
        """Whether the step to each state needs a jump, if the readings are true."""
        steps = zip(pairwise(self._states), self._ways, strict=False)
        later = (self._inputs & new not in self._following(old, new, 0, ways) for (old, new), ways in steps)
        return [
            is_start and bool(self._checker.on_inputs(self._layout.first | self._states[0] & self._inputs)),
            *later,
        ]

    def path(self, failure: int, *, is_start: bool) -> list[int]:
        """The true states, given the number of the first that failed."""
        states, fields, start = self._states, self._excuses.fields, self._first_doubt(failure)
        beam = self._first(start, is_start and not start)
        for (last, state), ways in zip(pairwise(states[start:]), self._ways[start:], strict=False):
            price, found, edges = self._pricing(state, last), dict[int, _Node](), 1
            rest = state & ~self._inputs & ~self._hidden
            for node in beam:
                edges += len(following := self._following(node[1], state, fields, ways))
                for inputs, bits in following.items():
                    cost, after = node[0] + bits + price(inputs), self._completed(node[1], inputs | rest)
                    if (known := found.get(after)) is None or cost < known[0]:
                        found[after] = cost, after, node
            best, jumps = beam[0], []
            is_astray = min(map(_price, found.values()), default=math.inf) > best[0] + _JUMP
            for distance, inputs in self._jumps(best[1], state, ways, many=is_astray):
                cost = best[0] + self._excuses.jump(distance) + price(inputs)
                jumps.append(after := self._completed(best[1], inputs | rest))
                found[after] = min(found.get(after, (math.inf, 0, None)), (cost, after, best), key=_price)
            beam = _pruned(found, found[jumps[0]], _WORK * len(beam) // edges)
        node, path = beam[0], []
        while node is not None:
            path.append(node[1])
            node = node[2]
        return [*states[:start], *reversed(path)]

    def noise_bits(self, path: Sequence[int], errors: Sequence[Sequence[NoisyReading]]) -> float:
        """The bits for the readings by the forward algorithm, less those for this path's own steps."""
        total, weights = 0.0, dict[int, float]()
        for at, (state, noisy) in enumerate(zip(path, errors, strict=True)):
            fields, rest = sum(axis.field for axis, _, _ in noisy), state & ~self._inputs & ~self._hidden
            own = self._following(path[at - 1], state, fields, self._ways[at - 1]) if at else {}
            found: dict[int, float] = defaultdict(float)
            if (paid := own.get(state & self._inputs)) is not None:
                for before, weight in weights.items():
                    following = self._following(before, state, fields, self._ways[at - 1])
                    share = weight * _mass(own) / (_mass(following) or 1)
                    for inputs, bits in following.items():
                        found[self._completed(before, inputs | rest)] += share * 2 ** (paid - bits)
            found = {
                each: weight * _chance(each, state, noisy) for each, weight in (found or {state: 1.0}).items()
            }
            chance = max(sum(found.values()), _LEAST_CHANCE)
            kept = heapq.nlargest(_WORK // (len(own) or 1), found, key=found.__getitem__)
            weights = {each: max(found.get(each, 0) / chance, _LEAST_CHANCE) for each in (*kept, state)}
            total -= math.log2(chance)
        return total

    def choices(self, path: Sequence[int], at: int, axis: Axis) -> float:
        """The bits to say which value of one input the path took on a step, had no fault struck."""
        plain = (self._ways[at - 1][0]._replace(shifts=()),)
        return math.log2(len(self._following(path[at - 1], path[at], axis.field, plain)) or 1) if at else 0

    def _following(self, before: int, state: int, fields: int, ways: tuple[Move, ...]) -> Successors:
        return self._moves.successors(before << self._layout.width | state & self._inputs, fields, ways)

    def _completed(self, before: int, state: int) -> int:
        if not self._hidden:
            return state
        return (
            self._checker.complete(before << self._layout.width | state, self._hidden)
            & self._layout.everything
        )

    def _first_doubt(self, failure: int) -> int:
        """With no noise expected, it is just before the first failure, or the repeats that end in it."""
        start, states = max(failure - 2, 0), self._states
        while start and not all((states[start] ^ states[start - 1]) & axis.field for axis in self._axes):
            start -= 1
        return 0 if any(sensor.noise for sensor in self._excuses.expected) else start

    def _first(self, start: int, is_start: bool) -> list[_Node]:
        """The first reading is doubted too, if errors are expected or the step from it fails."""
        first, *others = self._states[start : start + 2]
        sticking = [axis for axis in self._axes if axis.sensor.sticks and not start]
        last = (others or [first])[0] & (fields := sum(axis.field for axis in sticking)) | ~first & ~fields
        read, price = first & self._inputs, self._pricing(first, last)
        options = {read, *islice(self._reader.admitted(read, 0), 4 * MOST_LISTED)}
        options.update(each for axis in sticking for each in _around(read, [axis], MOST_LISTED // 2))
        if others and others[0] & self._inputs not in self._following(first, others[0], 0, self._ways[start]):
            options.update(each for axis in self._axes for each in _around(read, [axis], MOST_LISTED // 2))
            options.update(islice(_around(read, self._axes, 2), MOST_LISTED))
        nodes: list[_Node] = []
        for each in sorted(options):
            is_refused = is_start and self._checker.on_inputs(self._layout.first | each)
            nodes.append((price(each) + 2 * _JUMP * bool(is_refused), first & ~self._inputs | each, None))
        return sorted((node for node in nodes if node[0] < math.inf), key=_price)

    def _pricing(self, state: int, last: int) -> Callable[[int], float]:
        known = dict[int, float]()

        def price(inputs: int) -> float:
            if (total := known.get(inputs)) is None:
                total = 0.0
                for axis in self._axes:
                    if size := abs((inputs & axis.field) - (state & axis.field)) >> axis.offset:
                        total += self._excuses.error(axis, size, repeated=not (state ^ last) & axis.field)
                known[inputs] = total
            return total

        return price

    def _jumps(self, before: int, state: int, ways: tuple[Move, ...], *, many: bool) -> list[tuple[int, int]]:
        """How far it is from the successors to the nearest input that the reading admits, or to each."""
        reader, read = self._reader, state & self._inputs
        lawful = self._following(before, state, self._excuses.fields, ways) or [before & self._inputs]
        distance, nearest = min(
            (reader.distance(each, reader.nearest(each, read, 0)), each) for each in lawful
        )
        others = islice(reader.admitted(read, 0), _WORK) if many and not self._excuses.strict else ()
        return [
            (distance, reader.nearest(nearest, read, 0)),
            *((reader.distance(nearest, each), each) for each in others),
        ]


def _mass(successors: Successors) -> float:
    return sum(2**-bits for bits in successors.values())


def _chance(state: int, truth: int, noisy: Sequence[NoisyReading]) -> float:
    """That of the readings, had this state been the true one."""
    chance = 1.0
    for axis, error, deviation in noisy:
        chance *= _gaussian(error + ((truth & axis.field) - (state & axis.field) >> axis.offset), deviation)
    return chance


@lru_cache(1024)
def _gaussian(error: int, deviation: float) -> float:
    scale = max(deviation, 1 / 4) * math.sqrt(2)
    return (math.erfc((abs(error) - 0.5) / scale) - math.erfc((abs(error) + 0.5) / scale)) / 2


def _price(node: _Node) -> float:
    return node[0]


def _pruned(found: dict[int, _Node], kept: _Node, width: int) -> list[_Node]:
    """The cheapest paths, all that tie with the best, and the one that follows the readings."""
    nodes = sorted(found.values(), key=_price)[:_WORK]
    beam = [n for at, n in enumerate(nodes) if n[0] < nodes[0][0] + (3 * _JUMP if at < width else 1)]
    return beam if any(node is kept for node in beam) else [*beam, kept]


def _around(inputs: int, axes: Sequence[Axis], reach: int) -> Iterator[int]:
    codes = (((inputs & axis.field) >> axis.offset, axis) for axis in axes)
    values = (
        [c << a.offset for c in range(max(code - reach, 0), min(code + reach, a.top) + 1)]
        for code, a in codes
    )
    rest = inputs & ~sum(axis.field for axis in axes)
    return (rest | sum(each) for each in product(*values))
