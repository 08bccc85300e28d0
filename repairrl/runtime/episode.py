"""One episode under a shield."""

from __future__ import annotations

import logging
import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex, cast

from repairrl.errors import InputError, NoSafeActionError
from repairrl.migrations import pickles
from repairrl.runtime.actions import ActionSet
from repairrl.runtime.clocks import Clocks
from repairrl.runtime.decision import Decision, Step, with_details
from repairrl.runtime.filter import FilterWithMemory
from repairrl.runtime.labels import Labels, flattened
from repairrl.runtime.memo import remember
from repairrl.runtime.monitor import RecentStates
from repairrl.runtime.preferences import RepairedStrategy, view_of
from repairrl.runtime.tracker import in_all
from repairrl.runtime.tracking import Tracking
from repairrl.runtime.violation import Violation
from repairrl.variables import Grid, State, Window

if TYPE_CHECKING:
    from repairrl.runtime.shield import Shield

logger = logging.getLogger(__name__)

Action = SupportsIndex | Labels
"""A position in `Shield.actions`, or the outputs themselves."""


class Memory(NamedTuple):
    """All that one shield remembers of an episode, as plain data. States and steps are packed.

    `states` has the last three of the `steps` completed ones, with None before the start. `waits` is as for
    `Episode`, `own` is the filter's memory, and `observed` is a step that has its inputs and no action yet.
    `efforts` has the waits of the goals that a repair weakened, which share their names with the weaker ones.
    `tracking` has the states that are possible, while the true one is not known.
    """

    steps: int
    states: tuple[int | None, ...]
    waits: Mapping[str, int]
    own: Any
    observed: int | None = None
    efforts: Mapping[str, int] | None = None
    tracking: tuple[Any, ...] | None = None


class Episode(RecentStates):
    """One episode under a shield. Get one from `Shield.start`.

    Call `step` once for each step. Or call `observe`, choose from the mask, and `commit`.

    Attributes:
        shield: The shield that it runs under.

    Examples:
        >>> import repairrl
        >>> shield = repairrl.synthesize("examples/lake.spectra")
        >>> episode = shield.start()
        >>> episode.step({"row": 0, "col": 0}, {"move": "RIGHT"}).overridden
        False
        >>> episode.observe({"row": 0, "col": 1}).mask  # Left, down, right and up.
        (True, False, True, True)
        >>> episode.commit(2)
        ()
    """

    def __init__(self, shield: Shield, memory: Memory, patience: int | None, warn_after: int | None) -> None:
        self.shield, self._limits = shield, (patience, warn_after)
        self._strategy = strategy = shield.strategy
        super().__init__(strategy.checker)
        self._pack, self._everything = strategy.checker.layout.inputs.pack, strategy.checker.layout.everything
        self._filter = strategy.filter if isinstance(strategy.filter, FilterWithMemory) else None
        self._known, self._has_sensors = strategy.known, bool(shield.tables.monitor.sensors)
        self._clocks = Clocks(shield.tables.goals, patience, warn_after)
        self._efforts: Clocks | None = None  # They time the goals that a repair gave up.
        if patience is not None and isinstance(strategy, RepairedStrategy):
            self._efforts = Clocks(strategy.efforts, patience, None)
            self._efforts.carry_on(memory.steps, memory.efforts or memory.waits)
        self._clocks.carry_on(memory.steps, memory.waits)
        self.steps, self.states, self._own = memory.steps, memory.states, memory.own
        if self.states[-1] is not None:
            self._before = self.states[-1] << self._width
        self.observed, self._was_recovering = memory.observed, False
        self._allowed: ActionSet | None = None
        self._verdict: Hashable = None
        self._pending: Any = None
        self._tracking = None if memory.tracking is None else Tracking.restored(strategy, memory.tracking)
        if self._tracking is not None and self._tracking.reading is not None:
            self._track(self._tracking, self._tracking.reading)
        elif self.observed is not None:
            self._decide(self.observed)

    def __getstate__(self) -> tuple[Any, ...]:
        return pickles.VERSION, self.shield, tuple(self.memory), *self._limits

    def __setstate__(self, state: Any) -> None:
        shield, memory, *limits = pickles.current(state, pickles.episode)
        Episode.__init__(self, shield, Memory(*memory), *limits)

    @property
    def memory(self) -> Memory:
        """All that it remembers, as a tuple of plain data."""
        efforts = None if self._efforts is None else self._efforts.waits(self.steps)
        tracking = None if self._tracking is None else self._tracking.memory
        return Memory(self.steps, self.states, self.waits, self._own, self.observed, efforts, tracking)

    @property
    def is_exact(self) -> bool:
        """Whether the true state is known: no sensor errs, and no reading was missing lately."""
        return self._tracking is None

    @property
    def befores(self) -> frozenset[int] | None:
        """The packed states that the next or the observed step may follow. None if nothing is known."""
        return frozenset([self._before]) if self._tracking is None else self._tracking.possible.befores

    def widen(self, befores: frozenset[int] | None) -> Decision | None:
        """Let the observed step follow other states too, for a wrapper that is unsure of a reset.

        Args:
            befores: Those states, as `befores` gives them. None stands for any.

        Returns:
            The new decision, or None if the readings are exact and so leave no doubt.
        """
        if (tracking := self._tracking) is None or tracking.reading is None:
            return None
        own = tracking.possible
        both = befores and own.befores and befores | own.befores
        tracking.possible = own._replace(befores=both, likely=own.likely or min(own.befores or [0]))
        return self._track(tracking, tracking.reading)

    @property
    def waits(self) -> dict[str, int]:
        """For each liveness formula, the number of steps since it last held."""
        efforts = {} if self._efforts is None else self._efforts.waits(self.steps)
        return efforts | self._clocks.waits(self.steps)

    @property
    def carried(self) -> Any:
        """What the filter of another version needs in order to take over, such as a budget."""
        if self._tracking is not None:
            return self._tracking.carried(self._own)
        pending = None if self.observed is None else self._pending
        return None if self._filter is None else self._filter.carried(self._own, pending)

    @property
    def risk_left(self) -> float | None:
        """Under a bound on risk, the budget on the observed step, to hand to `Shield.resume`."""
        return cast("float | None", self.carried)

    def window(self, *, long: bool = False) -> Window:
        """Give the last completed states, with all that the shield remembers of the past.

        Args:
            long: Whether to give up to 64 states and not three, while the true state is not known. From
                those, `Shield.resume` can tell more of it.

        Returns:
            The states as they were read.
        """
        window, strategy = self._own_window(), self._strategy
        if isinstance(strategy, RepairedStrategy):
            window = strategy.with_views(window, self.states)
        return window if self._tracking is None else self._tracking.past(window, long=long)

    def observe(self, inputs: Labels) -> Decision:
        """Decide on a step's inputs. The episode does not advance until `commit`.

        Args:
            inputs: The value of each `env` variable, or None or NaN if its reading is missing.

        Returns:
            The allowed actions, and the assumptions that the inputs broke.

        Raises:
            InputError: A variable has no label, or a value is outside its range.
        """
        # If the labels are refused, no earlier decision may pass for this step's.
        self._allowed = self.observed = None
        if (tracking := self._tracking) is not None:
            tracking.reading = None
        try:
            reading = self._pack(inputs)
        except InputError:
            reading = None
        if reading is None:
            reading = self._strategy.tracker.reader.read(inputs)
            if tracking is None or reading > self._everything:
                return self._track(tracking or Tracking.after(self._strategy, self.states), reading)
        step = self._before | reading
        if tracking is not None:
            if self.steps >= self._clocks.alarm or (seen := tracking.observe_interval(reading)) is None:
                return self._track(tracking, reading)
            self._allowed, self.observed = seen[0], step
            return seen[1]
        if self._filter is not None:
            return self._decide(step)
        allowed = self._known.get(step) or self._strategy.decide(step)
        if allowed.findings or self.steps >= self._clocks.alarm:
            return self._decide(step)
        self._allowed, self.observed = allowed, step
        return allowed.decision

    def _decide(self, step: int) -> Decision:
        own, steps = self._filter, self.steps
        if own is None:
            allowed, unusual = self._strategy.decide(step), False
        else:
            verdict, self._pending, details, unusual = own.observe(step, steps, self._own)
            key, self._verdict = (step, verdict), verdict
            allowed = self._known.get(key) or remember(self._known, key, self._strategy.answer(*key))
        warnings: tuple[str, ...] = ()
        if steps >= self._clocks.alarm:
            overdue, warnings = self._clocks.due(steps)
            allowed = self._pursuing(allowed, step, overdue)
        decision = allowed.decision if own is None else with_details(allowed.decision, details)
        if allowed.findings:
            decision = replace(decision, violations=self._on_inputs(allowed.findings, step))
        if unusual and own is not None:
            warnings += own.review(decision, step, steps, self._own)
        self._allowed, self.observed = allowed, step
        return replace(decision, warnings=warnings) if warnings else decision

    def _track(self, tracking: Tracking, reading: int) -> Decision:
        self._tracking, allowed = tracking, tracking.observe(reading, self.steps, self._own)
        step, warnings = self._before | tracking.estimate.inputs, tuple[str, ...]()
        if self.steps >= self._clocks.alarm:
            overdue, warnings = self._clocks.due(self.steps)
            if overdue is not None or self._efforts is not None:
                likely, own = tracking.likely
                allowed = self._strategy.tracker.pursuing(allowed, self._pursuing(own, likely, overdue))
        self._allowed, self.observed = allowed, step
        if not (allowed.findings or warnings):
            return allowed.decision
        return replace(
            allowed.decision, violations=self._on_inputs(allowed.findings, step), warnings=warnings
        )

    def _pursuing(self, allowed: ActionSet, step: int, overdue: int | None) -> ActionSet:
        strategy = self._strategy
        if self._efforts is not None and isinstance(strategy, RepairedStrategy):
            effort = self._efforts.due(self.steps)[0]
            self._clocks.alarm = min(self._clocks.alarm, self._efforts.alarm)
            return strategy.pursue_both(step, overdue, effort)
        return allowed if overdue is None else strategy.pursue(allowed, step, overdue)

    def commit(self, action: Action) -> tuple[Violation, ...]:
        """Complete the observed step with the action really taken, allowed or not.

        Args:
            action: A position in `Shield.actions`, or the outputs themselves.

        Returns:
            The original guarantees that it broke, and any assumptions that `observe` could not yet report.

        Raises:
            InputError: No step has been observed, or this is no action.
        """
        allowed, step, strategy = self._allowed, self.observed, self._strategy
        if allowed is None or step is None:
            raise _not_observed()
        codes = strategy.codes
        code = codes[action] if type(action) is int and 0 <= action < len(codes) else self._code(action)
        settled = allowed.settled.get(code)
        if settled is None:
            if self._tracking is not None:
                return self._commit_each(self._tracking, allowed, code)
            settled, compliant = strategy.choose(allowed, step | code, self._clocks.by_urgency(self.steps))
        else:
            compliant = True
        state = step & self._everything | settled
        met = strategy.met.get(state & strategy.goal_bits)
        if met != self._clocks.met:
            self._clocks.record(strategy.goals_met(state) if met is None else met, self.steps)
        if self._efforts is not None and isinstance(strategy, RepairedStrategy):
            self._efforts.record(strategy.efforts_met(state), self.steps)
        self._allowed = self.observed = None
        if self._filter is not None:
            self._own = self._filter.commit(self._pending, state)
        _, older, old = self.states  # `_advance` is written out, since every step comes here.
        self.states, self._before, self.steps = (older, old, state), state << self._width, self.steps + 1
        if compliant:
            return ()
        return self._broken([(step | state & self._everything, state)], allowed)

    def _commit_each(self, tracking: Tracking, allowed: ActionSet, code: int) -> tuple[Violation, ...]:
        """The clocks and the window go by the state as it was read."""
        strategy = self._strategy
        urgent = self._clocks.by_urgency(self.steps) if strategy.hidden else ()
        state, steps, self._own = tracking.commit(code, urgent)
        met = strategy.met.get(state & strategy.goal_bits)
        if met != self._clocks.met:
            self._clocks.record(strategy.goals_met(state) if met is None else met, self.steps)
        if self._efforts is not None and isinstance(strategy, RepairedStrategy):
            self._efforts.record(strategy.efforts_met(state), self.steps)
        self._allowed = self.observed = None
        _, older, old = self.states
        self.states, self._before, self.steps = (older, old, state), state << self._width, self.steps + 1
        if not self._has_sensors and (known := tracking.known) is not None:
            self._tracking, self.states, self._before = None, (*self.states[:2], known >> self._width), known
        return self._broken(steps, allowed) if steps else ()

    def _broken(self, steps: Sequence[tuple[int, int]], allowed: ActionSet) -> tuple[Violation, ...]:
        """What every one of these whole steps broke. Each comes with its completed state."""
        strategy = self._strategy
        findings = in_all(steps, lambda pair: self._checker.on_state(pair[0]))
        broken = self._on_last_state(findings, allowed.findings)
        if not isinstance(strategy, RepairedStrategy):
            return broken
        original = strategy.original.strategy
        window = view_of(self.window(), original.tables, advising=True)
        findings = in_all(steps, lambda pair: strategy.original.breaches(*pair))
        breaches = original.checker.violations(findings, window)
        return (*(violation for violation in broken if violation.side == "assumption"), *breaches)

    def final_breaches(self) -> tuple[Violation, ...]:
        """Judge the observed step as an episode's last, on which no action is taken. It changes nothing.

        Returns:
            The original guarantees that its inputs break, whatever the action would have been.

        Raises:
            InputError: No step has been observed.
        """
        step, strategy = self._step(), self._strategy
        layout = self._checker.layout
        inputs = layout.unpack(step, layout.inputs.names)
        steps = [step] if self._tracking is None else self._tracking.steps
        if repaired := isinstance(strategy, RepairedStrategy):
            steps, strategy = [*map(strategy.original.step, steps)], strategy.original.strategy
        findings = in_all(steps, lambda each: strategy.checker.on_final(each, strategy.outputs.bits))
        if not findings:
            return ()
        before = view_of(self.window(), strategy.tables, advising=repaired).states[-2:]
        return strategy.checker.violations(findings, Window(self.steps, (*before, inputs)))

    def allows(self, action: Action) -> bool:
        """Check one action on the observed step.

        Args:
            action: A position in `Shield.actions`, or the outputs themselves.

        Returns:
            Whether it may be taken.

        Raises:
            InputError: No step has been observed, or this is no action.
        """
        return self._code(action) in self._answer()

    def mask_among(self, available: Sequence[bool]) -> tuple[bool, ...]:
        """Decide on the observed step again, for a world in which only some actions can be taken.

        It changes nothing. The shield stops pursuing a goal, and drops what it only prefers, as far as
        needed.

        Args:
            available: Which of `Shield.actions` can be taken.

        Returns:
            The best of those that the shield allows. All are false if it allows none of them.

        Raises:
            InputError: No step has been observed, or `available` has the wrong length.
        """
        own, step = self._filter, self._step()
        if len(available) != len(self._strategy.codes):
            raise InputError(f"The shield has {len(self._strategy.codes)} actions, not {len(available)}.")
        if self._tracking is not None:
            return self._tracking.mask_among(available)
        verdict = own.widest(self._verdict, self._pending) if own else self._strategy.filter.verdict(step)
        return self._strategy.among(step, verdict, available)

    def nearest(self, action: Action) -> State:
        """Find a replacement for an action on the observed step.

        Args:
            action: A position in `Shield.actions`, or the outputs themselves.

        Returns:
            The action's outputs if it is allowed, or else the allowed outputs that differ least from them.

        Raises:
            InputError: No step has been observed, or this is no action.
            NoSafeActionError: No action is allowed.
        """
        allowed, code = self._answer(), self._code(action)
        if allowed.decision.stuck:
            raise self._no_safe_action()
        return self._outputs(allowed.nearest(code), action)

    def _outputs(self, code: int, action: Action) -> State:
        """The outputs with this code. A real one keeps the action's own value, if that is in its cell."""
        layout = self._checker.layout
        outputs = layout.unpack(code, self._strategy.outputs.names)
        reals = [name for name in outputs if isinstance(layout.variables[name].values, Grid)]
        if reals and isinstance(action, Mapping):
            given, changed = flattened(action, outputs), code ^ self._code(action)
            outputs |= {name: given[name] for name in reals if not changed & layout.mask([name])}
        return outputs

    def step(self, inputs: Labels, proposed: Action, *, fallback: Action | None = None) -> Step:
        """Take a whole step with the proposed action, or the nearest allowed one. Anything unusual is logged.

        Args:
            inputs: The value of each `env` variable.
            proposed: The agent's action: a position in `Shield.actions`, or the outputs themselves.
            fallback: The action to take if none is allowed.

        Returns:
            The outputs to apply, and what the step broke.

        Raises:
            InputError: A label or an action is wrong.
            NoSafeActionError: No action is allowed, and there is no fallback.
        """
        decision = self.observe(inputs)
        self._log(decision)
        if decision.stuck and fallback is not None:
            logger.warning("No action is safe at step %d: taking the fallback.", self.steps)
            outputs = self._outputs(self._code(fallback), fallback)
        else:
            outputs = self.nearest(proposed)
        overridden = self._code(outputs) != self._code(proposed)
        return Step(outputs, overridden, decision, decision.violations + self.commit(outputs))

    def _log(self, decision: Decision) -> None:
        for message in (*(v.describe() for v in decision.violations if not v.echo), *decision.warnings):
            logger.warning("%s", message)
        if decision.recovering and not self._was_recovering:
            logger.warning("Step %d is outside the winning region: recovering.", self.steps)
        self._was_recovering = decision.recovering

    def _step(self) -> int:
        if self.observed is None:
            raise _not_observed()
        return self.observed

    def _answer(self) -> ActionSet:
        if self._allowed is None:
            raise _not_observed()
        return self._allowed

    def _code(self, action: Action) -> int:
        strategy = self._strategy
        if isinstance(action, Mapping):
            return strategy.outputs.pack(action)
        try:
            index = operator.index(action)
        except TypeError:
            index = -1
        if 0 <= index < len(strategy.codes):
            return strategy.codes[index]
        numbers = f"a number from 0 to {len(strategy.codes) - 1}, or " if strategy.codes else ""
        raise InputError(f"An action is {numbers}a dictionary of outputs, not {action!r}.")

    def _no_safe_action(self) -> NoSafeActionError:
        violations = self._on_inputs(self._answer().findings, self._step())
        causes = "".join(f" The {violation.describe()}." for violation in violations)
        causes += "".join(f" The reading of {name} is missing." for name in self._answer().decision.missing)
        return NoSafeActionError(
            f"No action is safe at step {self.steps}, and none leads back to the winning region.{causes}"
        )


def _not_observed() -> InputError:
    return InputError("Call observe() with the step's inputs first.")
