"""The steps that a repair must admit, and the places in the assumptions that refuse them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from repairrl.game.explain.cores import minimal_subset
from repairrl.game.game import alive_states, assumption_graph, needed, rules, viable_states
from repairrl.game.reach import Graph
from repairrl.repair.edits.parts import Deletion, apply
from repairrl.repair.edits.sites import FailedInstance, SiteReader
from repairrl.spec import Specification
from repairrl.spec.kernel import Formula, Kernel
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd
from repairrl.variables import State, Window

_LONGEST_LOOKAHEAD = 256


class AdmissionCheck:
    """The monitor's question, asked of a window: can these assumptions still be met after its last step?

    Only the variables of `read` take their values from the window.
    """

    def __init__(self, arena: Arena, kernel: Kernel, alive: Bdd, read: Kernel) -> None:
        self._arena, self._kernel = arena, kernel
        self._names = [variable.name for variable in kernel.variables]
        self._read = [variable.name for variable in read.variables]
        self._helpers = needed(kernel, kernel.assumptions)
        self._assumed = assumption_graph(arena, kernel, kernel.assumptions)[0]
        self._free = Graph(arena, self._names, rules(arena, self._helpers, "step"))
        self._alive = alive

    def admits(self, window: Window) -> bool:
        return self._endings(window) != self._arena.false

    def completed(self, window: Window) -> State:
        """The last state of an admitted window, with values for whatever it lacks."""
        return self._arena.pick(self._endings(window), self._names, near=window.states[-2:][0])

    def following(self, state: State) -> State:
        """An admitted next state, as like this one as it can be."""
        arena = self._arena
        return arena.pick(self._assumed.successors(arena.cube(state)) & self._alive, self._names, near=state)

    def _endings(self, window: Window) -> Bdd:
        arena = self._arena
        first, *later = (arena.cube({n: s[n] for n in self._read if n in s}) for s in window.states)
        states = first
        if len(later) == window.step:
            starting = self._helpers if later else [*self._helpers, *self._kernel.assumptions]
            states &= arena.all(rules(arena, starting, "initial"))
        # Earlier steps only set the auxiliary variables: a violation among them has a window of its own.
        for count, state in enumerate(later, 1):
            states = (self._assumed if count == len(later) else self._free).successors(states) & state
        return states & self._alive


class Evidence:
    """With `jointly`, a state after which the assumptions can be met singly but not together is refused too.

    A live shield has no meaning there, so it needs that. A recorded trace breaks no assumption by it.
    """

    def __init__(
        self,
        arena: Arena,
        reader: SiteReader,
        windows: Sequence[Window],
        current: Specification | None = None,
        *,
        jointly: bool,
    ) -> None:
        self._arena, self._reader, self._current = arena, reader, current
        self._given, self._jointly = windows, jointly
        self._failures: dict[int, list[FailedInstance]] = {}
        self._viable: dict[Formula, Bdd] = {}
        self._checks: dict[frozenset[Formula], AdmissionCheck] = {}

    def admission(self, kernel: Kernel) -> AdmissionCheck:
        if (key := frozenset(kernel.formulas)) not in self._checks:
            self._arena.declare(kernel.variables)
            # A window's values for an added assumption's counters fit only the version then in force.
            written = {formula.name for formula in self._reader.spec.kernel.formulas}
            added = [assumption.name for assumption in kernel.assumptions if assumption.name not in written]
            read = kernel if self._current and kernel is self._current.kernel else kernel.without(added)
            self._checks[key] = AdmissionCheck(self._arena, kernel, self._alive(kernel), read)
        return self._checks[key]

    def _alive(self, kernel: Kernel) -> Bdd:
        if self._jointly:
            return alive_states(self._arena, kernel)
        for assumption in kernel.assumptions:
            if assumption not in self._viable:
                alone = kernel.without([f.name for f in kernel.formulas if f is not assumption])
                self._viable[assumption] = viable_states(self._arena, alone, [assumption])
        return self._arena.all(self._viable[assumption] for assumption in kernel.assumptions)

    @cached_property
    def fresh(self) -> list[Window]:
        """Those of the given windows that the specification in force refuses, if there is one."""
        if self._current is None:
            return []
        admission = self.admission(self._current.kernel)
        return [window for window in self._given if not admission.admits(window)]

    @cached_property
    def windows(self) -> list[Window]:
        """Those of the given windows in which the original assumptions fail."""
        admission = self.admission(self._reader.spec.kernel)
        return [w for w in self._given if not admission.admits(w) or self._failed_before(w)]

    def refused_by(self, kernel: Kernel) -> Window | None:
        admission = self.admission(kernel)
        return next((window for window in self.windows if not admission.admits(window)), None)

    def failures(self, window: Window) -> list[FailedInstance]:
        """Where the original assumptions fail in this window, or are bound to fail after it."""
        if id(window) not in self._failures:
            spec = self._reader.spec
            seen = self._seen(window, [assumption.name for assumption in spec.assumptions])
            rest = spec.edited(apply(self._reader, {Deletion(failure.site) for failure in seen})).kernel
            self._failures[id(window)] = seen + self._foreseen(window, rest) or self._failed_before(window)
        return self._failures[id(window)]

    def _failed_before(self, window: Window) -> list[FailedInstance]:
        """Where a state formula fails one step earlier. An exception may have asked for this step."""
        if len(window.states) < 2:
            return []
        names, t = [assumption.name for assumption in self._reader.spec.assumptions], len(window.states) - 2
        failures = (f for name in names for f in self._reader.failures(name, window.states, t, first=False))
        return [failure for failure in failures if failure.site.kind == "state"]

    def _seen(self, window: Window, names: Sequence[str]) -> list[FailedInstance]:
        last = len(window.states) - 1
        return [
            failure
            for name in names
            for t in range(max(0, last - 1), last + 1)
            for failure in self._reader.failures(name, window.states, t, first=window.step == 0)
            if t == last or failure.site.kind == "step"
        ]

    def _foreseen(self, window: Window, kernel: Kernel) -> list[FailedInstance]:
        """If no continuation meets the assumptions, follow the calmest one that meets all but a few."""

        def admission(dropped: list[str]) -> AdmissionCheck:
            return self.admission(kernel.without(dropped))

        names = [assumption.name for assumption in kernel.assumptions]
        doomed = minimal_subset(names, lambda dropped: admission(dropped).admits(window))
        if not doomed:
            return []
        others = admission(doomed if self._jointly else names)
        state = others.completed(window)
        ahead = Window(window.step, (*window.states[:-1], {**state, **window.states[-1]}))
        failures: list[FailedInstance] = []
        for _ in range(_LONGEST_LOOKAHEAD):
            failures += self._seen(ahead, doomed)
            doomed = [name for name in doomed if all(f.site.constraint.name != name for f in failures)]
            if not doomed:
                break
            state = others.following(state)
            ahead = Window(ahead.step + 1, (*ahead.states[-2:], state))
        # What never fails on a single step, such as a pattern, can still be deleted.
        last = len(window.states) - 1
        return failures + [
            FailedInstance(self._reader, self._reader.whole(name), (), window.states, last) for name in doomed
        ]
