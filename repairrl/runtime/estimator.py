"""The true states that the assumptions and the readings admit. It holds no episode.

A state is kept as a *before*: shifted to the place where a packed step has the state before it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from repairrl.runtime.checker import Checker, Finding
from repairrl.runtime.labels import Layout
from repairrl.runtime.memo import remember
from repairrl.runtime.readings import Axis, Reader
from repairrl.runtime.tables import Check
from repairrl.variables import Sensor

MOST_STATES = 10_000
"""A larger set is given up: nothing is then known until the next reading that admits fewer."""
MOST_OUTLIERS = 2
"""So many readings in a row may be outliers. The next one that does not fit is a violation."""

# A state with more successors is tested against each input that the reading admits, within a budget.
MOST_LISTED, _MOST_TESTS = 256, 10 * MOST_STATES
_MOST_CACHED = 1 << 17

Steps = dict[int, int]


class Possible(NamedTuple):
    """What an episode remembers of its sensors, as plain data. With `befores` of None, nothing is known.

    `reading` has each input's last one that was neither missing nor wild. It lacks those that have had none,
    whose next may be stale. `stuck` has the fields that were stuck, and `outliers` counts those in a row.
    `likely` is the best guess of the state, while an input is not read.
    """

    befores: frozenset[int] | None
    reading: int | None = None
    stuck: int = 0
    outliers: int = 0
    likely: int | None = None


class StateSet:
    """The possible states on one step, each with a step that leads to it.

    The keys of `steps` lack the bits of the state before that no decision reads. Unless it is `lawful`, the
    steps break the assumptions, or nothing was known before them. `ongoing` lacks the states in which the
    episode is surely over. `notes` is for those who use the set.
    """

    __slots__ = ("_reader", "lawful", "notes", "ongoing", "steps")

    def __init__(
        self, steps: Steps, reader: Reader, ongoing: Steps | None = None, *, lawful: bool = True
    ) -> None:
        self.steps, self.lawful, self._reader = steps, lawful, reader
        self.ongoing = steps if ongoing is None else ongoing
        self.notes: dict[object, Any] = {}

    @property
    def acting(self) -> Steps:
        """The states that an action is taken in. If all end the episode, an action proves that wrong."""
        return self.ongoing or self.steps

    @property
    def hull(self) -> list[tuple[int, int]]:
        return self._reader.hull(self.steps)

    def nearest(self, inputs: int) -> int:
        """The step into the state that is nearest to these inputs."""
        return self.steps[min(self.steps, key=lambda key: (self._reader.distance(key, inputs), key))]


class Estimate(NamedTuple):
    """What one reading leaves possible. In `inputs`, the `likely` state stands in for what is `missing`.

    `unread` has all the fields that count for nothing: the missing ones, the `stuck` ones, those that may be,
    and the `wild` ones, which are outliers. If it `is_lost`, `states` is only a guess. If it also
    `is_found`, its inputs are right, and only what it remembers is a guess.
    """

    states: StateSet
    inputs: int
    findings: tuple[Finding, ...] = ()
    missing: int = 0
    unread: int = 0
    stuck: int = 0
    wild: int = 0
    likely: int | None = None
    is_lost: bool = False
    miss: int | None = None
    """The step that the findings are about."""
    is_found: bool = False


class TooMany(Exception):
    """A set of states is too large to keep."""


class Estimator:
    """`judges` are the formulas by which a step is decided on, if there are more than the checker's own.

    If it `acts`, nothing may rest on what it remembers of steps on which it was lost.
    """

    def __init__(
        self, checker: Checker, sensors: Sequence[Sensor], judges: Iterable[Check] = (), *, acts: bool = False
    ) -> None:
        self.checker, self.reader = checker, Reader(checker.layout, sensors)
        layout, axes = checker.layout, self.reader.axes
        self._width, self._everything = layout.width, layout.everything
        self.start = Possible(frozenset([layout.first]))
        self._outliers = [axis.field for axis in axes if axis.sensor.outliers]
        self._sticking = [axis.field for axis in axes if axis.sensor.sticks]
        deciding = [check for check in (*checker.tables.checks, *judges) if check.side != "assumption"]
        remembered = {name for check in deciding if check.reads_next for name in check.reads}
        self.kept = ~(
            layout.mask({*layout.inputs.names, *layout.owned_by("sys")} - remembered) << self._width
        )
        self._remembering = _remembering(deciding, layout) if acts else []
        self._remembers = acts and bool(self._remembering or remembered.intersection(layout.inputs.names))
        self._may_end = checker.dynamics is not None and checker.dynamics.may_end
        self._following: dict[tuple[int, bool], dict[int, Steps | None]] = {}
        self._alternatives: dict[tuple[int, int], list[int]] = {}
        self._sets: dict[tuple[frozenset[int], int, int], StateSet] = {}
        self._alike: dict[tuple[frozenset[int], frozenset[int]], StateSet] = {}
        self._cached = 0

    def observe(self, possible: Possible, reading: int) -> Estimate:
        befores, last, _, _, likely = possible
        if befores is not None and not self._sticking and reading <= self._everything:
            try:
                known = self._sets.get((befores, reading, 0)) or self.narrowed(befores, reading, 0)
                if known.steps:
                    return Estimate(known, reading)
            except TooMany:
                pass
        inputs, missing = reading & self._everything, reading >> self._width
        changed = missing | (0 if last is None else (last ^ reading) & ~(last >> self._width))
        repeated = sum(field for field in self._sticking if not field & changed)
        try:
            if befores is None:
                anew = self._anew(likely or 0, inputs, missing, missing | repeated)
                return anew._replace(is_lost=self._remembers, is_found=True)
            for wild in (0, *self._suspects(possible, missing | repeated)):
                if (states := self.narrowed(befores, inputs, unread := missing | repeated | wild)).steps:
                    if last is None and unread == repeated != 0:  # Most first readings are fresh.
                        likely = states.nearest(inputs) & self._everything
                    else:
                        likely = self._likely(possible, states, inputs, unread) if unread else None
                    stuck = repeated and self._stuck(possible, inputs, missing, repeated)
                    inputs |= (likely or 0) & missing
                    return Estimate(states, inputs, (), missing, unread, stuck, wild, likely)
            step = self._nearest_miss(possible, inputs, missing | repeated)
            anew = self._anew(step & ~self._everything, inputs, missing, missing | repeated)
            return anew._replace(
                findings=self.checker.on_inputs(step), miss=step, stuck=possible.stuck & repeated
            )
        except TooMany:
            step = self._guess(possible)
            step |= inputs | step >> self._width & missing
            states = StateSet({step: step}, self.reader, lawful=False)
            return Estimate(states, step & self._everything, (), missing, missing, is_lost=True)

    def after(self, possible: Possible, estimate: Estimate, befores: frozenset[int]) -> Possible:
        """The memory once the estimate's states have been completed as these."""
        if estimate.is_lost:
            if not estimate.is_found or (widened := self._with_any_memory(befores)) is None:
                return Possible(None, likely=min(befores))
            befores = widened
        if not estimate.unread:
            return Possible(befores, estimate.inputs)
        guess = (estimate.likely or 0) << self._width
        inputs = (self._everything ^ self.checker.layout.inputs.free) << self._width
        likely = min(befores, key=lambda each: ((each ^ guess) & inputs, each))
        aside = estimate.missing | estimate.wild
        last = aside << self._width if possible.reading is None else possible.reading
        reading = estimate.inputs & ~aside | last & (aside | aside << self._width)
        stuck, outliers = (
            estimate.stuck | possible.stuck & aside,
            (possible.outliers + 1) * bool(estimate.wild),
        )
        return Possible(befores, reading, stuck, outliers, likely)

    def _with_any_memory(self, befores: frozenset[int]) -> frozenset[int] | None:
        """With each value of the variables that remember inputs. None if those are too many."""
        layout = self.checker.layout
        for name in self._remembering:
            values, others = layout.variables[name].values, ~(layout.mask([name]) << self._width)
            if len(befores) * len(values) > MOST_STATES:
                return None
            codes = [layout.code(name, value) << self._width for value in values]
            befores = frozenset(before & others | code for before in befores for code in codes)
        return befores

    def around(self, state: int, reading: int, *, is_fresh: bool = False) -> Possible:
        """All that a reading admits, with the rest of one completed state. Unless fresh, it may be stuck."""
        inputs, rest = (
            reading & self._everything,
            state & ~(self._everything ^ self.checker.layout.inputs.free),
        )
        try:
            admitted = self._admitted(
                inputs, reading >> self._width | (0 if is_fresh else sum(self._sticking))
            )
        except TooMany:
            return Possible(None, likely=state << self._width)
        return Possible(frozenset((rest | each) << self._width for each in admitted), reading)

    def narrowed(self, befores: frozenset[int], inputs: int, unread: int) -> StateSet:
        """The lawful successors that these inputs admit. The set may be empty.

        Equal sets are one object, with one set of notes. So its steps may come from other states before.
        """
        key = befores, inputs & ~unread, unread
        if (known := self._sets.get(key)) is None:
            steps = self._steps(*key)
            ongoing = self._steps(*key, ongoing=True) if self._may_end else steps
            states = frozenset(steps), frozenset(steps.keys() - ongoing.keys() if self._may_end else ())
            if (known := self._alike.get(states)) is None:
                self._count(len(befores) + len(steps) + 8)
                known = self._alike[states] = StateSet(steps, self.reader, ongoing)
            self._count(1)
            self._sets[key] = known
        return known

    def successors(self, step: int) -> Steps | None:
        """The step with each lawful value of the noisy fields. None if those are many, or some are last."""
        steps = self._listed(step, self.reader.noisy, False)
        return None if self._may_end and self._listed(step, self.reader.noisy, True) != steps else steps

    def sole_axis(self) -> Axis | None:
        """The only input that errs, if it has noise, never sticks, and is not kept from the state before."""
        erring = [axis for axis in self.reader.axes if axis.sensor in self.checker.tables.sensors]
        if len(erring) != 1 or self._sticking or erring[0].field << self._width & self.kept:
            return None
        return erring[0] if 0 < 2 * erring[0].reach < MOST_STATES else None

    def _count(self, states: int) -> None:
        self._cached += states
        if self._cached > _MOST_CACHED:
            self._cached = states
            self._sets.clear()
            self._alike.clear()

    def _steps(self, befores: Collection[int], inputs: int, unread: int, ongoing: bool = False) -> Steps:
        free = self.reader.noisy | unread
        exact, memo = inputs & ~free, self._following.setdefault((free, ongoing), {})
        steps: Steps = {}
        vague = []
        for before in sorted(befores, reverse=True):  # The least stands for those that lead to the same key.
            found = memo[step] if (step := before | exact) in memo else self._listed(step, free, ongoing)
            if found is None:
                vague.append(before)
            else:
                steps.update(found)
        for field, low, high in self.reader.spans(inputs, unread):
            steps = {key: step for key, step in steps.items() if low <= key & field <= high}
        if vague:
            self._add_tested(steps, vague[::-1], self._admitted(inputs, unread), ongoing)
        if len(steps) > MOST_STATES:
            raise TooMany
        return steps

    def _listed(self, step: int, free: int, ongoing: bool) -> Steps | None:
        """The step with each lawful value of the `free` fields. None if they are many, or not listed."""
        checker, memo = self.checker, self._following.setdefault((free, ongoing), {})
        if (found := self._alternatives.get(key := (step & checker.assumed_bits, free))) is None:
            found = [*islice(checker.alternatives(step, free), MOST_LISTED + 1)]
            remember(self._alternatives, key, found, MOST_LISTED)
        is_unlisted = not found and checker.dynamics is not None and not checker.on_inputs(step)
        if is_unlisted or len(found) > MOST_LISTED:
            return remember(memo, step, None)
        every = (step | bits for bits in found)
        steps = {each & self.kept: each for each in every if not (ongoing and self._ends(each))}
        return remember(memo, step, steps)

    def _ends(self, step: int) -> bool:
        dynamics = self.checker.dynamics
        return dynamics is not None and not step & self.checker.layout.first and dynamics.ends(step)

    def _add_tested(self, steps: Steps, befores: Iterable[int], admitted: list[int], ongoing: bool) -> None:
        tests, left = 0, dict[int, Sequence[int]]()
        for before in befores:
            memory = before & self.kept
            open_ = [each for each in left.get(memory, admitted) if memory | each not in steps]
            if (tests := tests + len(open_)) > _MOST_TESTS:
                raise TooMany
            steps.update(
                (memory | each, before | each)
                for each in open_
                if not self.checker.on_inputs(before | each) and not (ongoing and self._ends(before | each))
            )
            left[memory] = open_

    def _admitted(self, inputs: int, unread: int) -> list[int]:
        if self.reader.count(inputs, unread) > MOST_STATES:
            raise TooMany
        return [*self.reader.admitted(inputs, unread)]

    def _suspects(self, possible: Possible, unread: int) -> Iterator[int]:
        """The fields that may hold outliers: each alone, and then all."""
        fields = [field for field in self._outliers if not field & unread]
        if possible.outliers < MOST_OUTLIERS:
            yield from [*fields, *[sum(fields)] * (len(fields) > 1)]

    def _stuck(self, possible: Possible, inputs: int, missing: int, repeated: int) -> int:
        """Those of the `repeated` fields that cannot have stayed as they were, now or earlier."""
        assert possible.befores is not None
        stuck, exact = possible.stuck & repeated, repeated & ~self.reader.noisy
        if stuck == repeated:
            return stuck
        as_read = frozenset(each for each in possible.befores if not (each >> self._width ^ inputs) & exact)
        befores = as_read or possible.befores
        for field in self._sticking:
            if (
                field & repeated & ~stuck
                and not self.narrowed(befores, inputs, missing | repeated & ~field).steps
            ):
                stuck |= field
        return stuck

    def _guess(self, possible: Possible) -> int:
        """The likeliest state before."""
        if possible.likely is not None or not possible.befores:
            return possible.likely or 0
        middle = self.reader.middle(before >> self._width for before in possible.befores)
        return min(
            possible.befores, key=lambda each: (self.reader.distance(each >> self._width, middle), each)
        )

    def _likely(self, possible: Possible, states: StateSet, inputs: int, unread: int) -> int:
        """The middle one of the likeliest state's successors. Ties go both ways, lest the guess drift."""
        guess = self._guess(possible)
        if following := sorted(self.narrowed(frozenset([guess]), inputs, unread).steps):
            return following[(len(following) - (guess.bit_count() & 1)) // 2] & self._everything
        return states.nearest(guess >> self._width & unread | inputs & ~unread) & self._everything

    def _nearest_miss(self, possible: Possible, inputs: int, unread: int) -> int:
        """Of the steps into a state that the reading admits, one that is nearest to lawful."""
        assert possible.befores is not None
        guess = self._guess(possible)
        inputs = inputs & ~unread | guess >> self._width & unread
        try:
            lawful = self._steps(possible.befores, inputs, self.reader.noisy | unread)
        except TooMany:
            return guess | inputs
        if not lawful:
            options = (inputs, *islice(self.reader.admitted(inputs, unread), MOST_LISTED))
            return min((guess | each for each in options), key=lambda step: len(self.checker.on_inputs(step)))
        pairs = ((step, self.reader.nearest(step, inputs, unread)) for step in sorted(lawful.values()))
        step, admitted = min(pairs, key=lambda pair: self.reader.distance(*pair))
        return step & ~self._everything | admitted

    def _anew(self, before: int, inputs: int, missing: int, unread: int) -> Estimate:
        """All that the reading admits, with the rest of the memory of one state before."""
        steps = {(before | each) & self.kept: before | each for each in self._admitted(inputs, unread)}
        likely = inputs & ~unread | before >> self._width & unread
        states = StateSet(steps, self.reader, lawful=False)
        return Estimate(
            states, inputs | likely & missing, (), missing, unread, likely=likely if unread else None
        )


def _remembering(checks: Sequence[Check], layout: Layout) -> list[str]:
    """The auxiliary variables that may depend on an input."""
    reads = {check.name: {*check.reads, *check.reads_next} for check in checks}
    found = set[str]()
    for check in checks:
        names = reads[check.name].union(*(reads.get(need, ()) for need in check.needs))
        if check.side == "auxiliary" and names.intersection(layout.inputs.names):
            found |= names
    return [name for name in layout.owned_by("aux") if name in found]
