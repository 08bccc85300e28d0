"""Where a simulator's randomness comes from, which decides what its samples are evidence of.

One call steps many states. Their results are independent samples only if each depends on its own state and
its own draws from `rng` alone. That is checked by recording the draws, and handing them out again in another
order. Separate calls are independent as long as all the randomness comes from `rng`.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from repairrl.errors import InputError
from repairrl.models.simulator import Simulator
from repairrl.models.transitions import Floats, Integers

Noise = Literal["separate", "shared", "foreign"]
"""Each state has draws of its own; the states of one call may share some; or not all come from `rng`."""

FOREIGN = (
    "the simulator does not draw from rng alone: it uses np.random, random or a generator of its own, or it "
    "keeps state between calls"
)

# Primes, so that no other axis of a draw is taken for that of the states.
_STATES, _FEWER_STATES, _MANY_ACTIONS = 4099, 521, 16
_TWINS, _TWIN_CALLS, _FALSE_REFUSAL = 256, 128, 1e-9
# Sums in single precision depend on where in an array they are made, by less than this share of a cell.
_ROUNDING = 1e-3
_DEPENDENT_METHODS = ("spawn", "shuffle", "permutation", "permuted")


class _Recorder(np.random.Generator):
    """Notes each draw, or gives the states of an `earlier` call their draws again in another `order`."""

    def __init__(
        self, seed: list[int], states: int, earlier: _Recorder | None = None, order: Integers | None = None
    ) -> None:
        super().__init__(np.random.PCG64(seed))
        self._source, self._states = np.random.default_rng(seed), states
        self._earlier, self._order = earlier, order
        self.draws: list[tuple[str, Any]] = []
        self.one_for_each = True

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.random.Generator, name):
            return super().__getattribute__(name)
        if name == "bit_generator" or name in _DEPENDENT_METHODS:
            self.one_for_each = False
            return getattr(self._source, name)
        return lambda *arguments, **options: self._drawn(
            name, getattr(self._source, name)(*arguments, **options)
        )

    def _drawn(self, name: str, value: Any) -> Any:
        self.one_for_each &= np.shape(value).count(self._states) == 1
        if not self.one_for_each:
            return value
        axis, number = value.shape.index(self._states), len(self.draws)
        self.draws.append((name, value.copy()))
        if self._earlier is not None:
            before = self._earlier.draws[number : number + 1]
            shape = (*value.shape[:axis], self._earlier._states, *value.shape[axis + 1 :])
            self.one_for_each = [(method, drawn.shape) for method, drawn in before] == [(name, shape)]
            if self.one_for_each:
                value[...] = before[0][1].take(self._order, axis=axis)
        return value


def noise_of(simulator: Simulator, action: int, seed: int) -> Noise:
    """Raises `InputError` if the noise is the same in every call, since no sample would ever be fresh."""
    space, rng = simulator.space, np.random.default_rng([seed, action])
    count = _STATES if len(simulator.actions) <= _MANY_ACTIONS else _FEWER_STATES
    codes = space.codes(np.resize(rng.choice(space.size, min(space.size, count), replace=False), count))
    positions, tolerance = rng.random(codes.shape), simulator.widths[:, None] * _ROUNDING

    def stepped(order: Integers, generator: np.random.Generator) -> Floats:
        return simulator.stepped(codes[:, order], positions[:, order], action, generator)

    def differ(some: Floats, others: Floats) -> bool:
        return bool((abs(some - others) > tolerance).any())

    everyone, recorder = np.arange(count), _Recorder([seed, action, 1], count)
    results, used_globals = _watching_globals(lambda: stepped(everyone, recorder))
    if differ(results, stepped(everyone, np.random.default_rng([seed, action, 1]))):
        return "foreign"
    separate = recorder.one_for_each
    if separate:
        order = rng.permutation(count)[: count // 2].repeat(2)
        replayer = _Recorder([seed, action, 2], len(order), recorder, order)
        again = stepped(order, replayer)
        separate = replayer.one_for_each and len(replayer.draws) == len(recorder.draws)
        if separate and differ(again[:, ::2], again[:, 1::2]):
            raise _stale()
        separate = separate and not differ(again, results[:, order])
    if not separate:
        # Of two equal states, neither should end above the other more often than chance allows.
        twins = everyone[:_TWINS].repeat(2)
        runs = np.array([stepped(twins, rng) for _ in range(_TWIN_CALLS)])
        gaps = runs[..., ::2] - runs[..., 1::2]
        signs = np.sign(gaps) * (abs(gaps) > tolerance)
        level = 2 * math.log(2 * signs[0].size / _FALSE_REFUSAL)
        if (signs.sum(axis=0) ** 2 > level * abs(signs).sum(axis=0)).any():
            raise _stale()
    return "foreign" if used_globals else "separate" if separate else "shared"


def _watching_globals(work: Callable[[], Floats]) -> tuple[Floats, bool]:
    """The result, and whether the work used or seeded a global generator. Those are left as they were."""

    def states() -> tuple[Any, ...]:
        return random.getstate(), *(np.asarray(part).tobytes() for part in np.random.get_state())

    saved = random.getstate(), np.random.get_state()
    # One draw each, so that a seed cannot happen to bring back the state that was there before.
    random.random(), np.random.random()
    before = states()
    try:
        return work(), states() != before
    finally:
        random.setstate(saved[0])
        np.random.set_state(saved[1])


def _stale() -> InputError:
    return InputError(
        "The simulator's samples are not independent: a state's result depends on where in the array it "
        "stands. That happens if the simulator seeds a generator anew on each call, or hands one state's "
        "draws to another. Draw all randomness from rng, with one value for each state."
    )
