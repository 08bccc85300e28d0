"""Where a simulator's randomness comes from, which decides what its samples are evidence of.

One call steps many states. Their results are independent samples only if each depends on its own state and
its own draws from `rng` alone. That is checked by recording the draws, and handing them out again, to other
states or to only some. Separate calls are independent as long as all the randomness comes from `rng`.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from repairrl.errors import InputError
from repairrl.models.simulator import Simulator
from repairrl.models.transitions import Flags, Floats, Integers

Noise = Literal["none", "separate", "shared", "foreign"]
"""No draws; each state has its own; the states of one call may share some; or not all come from `rng`."""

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


_Redraw = Callable[[Any, Any], Any]
"""From an earlier call's draw and a fresh one to the draw that is given. The states are on the last axis."""


_OTHER_DRAWS: tuple[_Redraw, ...] = (
    lambda old, _: old.min(axis=-1, keepdims=True),
    lambda old, _: old.max(axis=-1, keepdims=True),
    *[lambda _, new: new] * 24,
)
"""What half of the states are given, to see whether that moves the other half."""


class _DrawRecorder(np.random.Generator):
    """Notes each draw, or makes it from the same draw of an `earlier` call."""

    def __init__(
        self, seed: list[int], states: int, earlier: tuple[_DrawRecorder, _Redraw] | None = None
    ) -> None:
        super().__init__(np.random.PCG64(seed))
        self._source, self._states, self._earlier = np.random.default_rng(seed), states, earlier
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
        own, number = np.moveaxis(value, value.shape.index(self._states), -1), len(self.draws)
        self.draws.append((name, own.copy()))
        if self._earlier is not None:
            recorder, redraw = self._earlier
            before = recorder.draws[number : number + 1]
            self.one_for_each = [(method, each.shape[:-1]) for method, each in before] == [
                (name, own.shape[:-1])
            ]
            if self.one_for_each:
                own[...] = redraw(before[0][1], own)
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

    everyone, recorder = np.arange(count), _DrawRecorder([seed, action, 1], count)
    results, used_globals = _watching_globals(lambda: stepped(everyone, recorder))
    if differ(results, stepped(everyone, np.random.default_rng([seed, action, 1]))):
        return "foreign"

    def replayed(order: Integers, redraw: _Redraw) -> Floats | None:
        """The results with other draws, or None if the simulator did not ask for the same kinds again."""
        replayer = _DrawRecorder([int(rng.integers(1 << 62))], len(order), (recorder, redraw))
        try:
            again = stepped(order, replayer)
        except Exception:  # One state's draw may be impossible for another.
            return None
        return again if replayer.one_for_each and len(replayer.draws) == len(recorder.draws) else None

    def unmoved(kept: Flags, others: _Redraw) -> bool:
        again = replayed(everyone, lambda old, new: np.where(kept, old, others(old, new)))
        return again is not None and not differ(again[:, kept], results[:, kept])

    order, half = rng.permutation(count)[: count // 2].repeat(2), rng.random(count) < 0.5
    again = replayed(order, lambda old, _: old[..., order]) if recorder.one_for_each else None
    if again is not None and differ(again[:, ::2], again[:, 1::2]):
        raise _stale()
    separate = again is not None and not differ(again, results[:, order])
    if separate and recorder.draws:
        separate = all(unmoved(kept, others) for others in _OTHER_DRAWS for kept in (half, ~half))
    if not separate:
        # Of two equal states, neither should end above the other more often than chance allows.
        twins = everyone[:_TWINS].repeat(2)
        runs = np.array([stepped(twins, rng) for _ in range(_TWIN_CALLS)])
        gaps = runs[..., ::2] - runs[..., 1::2]
        signs = np.sign(gaps) * (abs(gaps) > tolerance)
        level = 2 * math.log(2 * signs[0].size / _FALSE_REFUSAL)
        if (signs.sum(axis=0) ** 2 > level * abs(signs).sum(axis=0)).any():
            raise _stale()
    if used_globals:
        return "foreign"
    return "shared" if not separate else "separate" if recorder.draws else "none"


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
