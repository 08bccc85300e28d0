"""One episode under a shield."""

from __future__ import annotations

import logging
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, SupportsIndex

from repairrl.errors import InputError, NoSafeActionError
from repairrl.runtime.clocks import Clocks
from repairrl.runtime.decision import Decision, Step
from repairrl.runtime.diagrams import contains
from repairrl.runtime.labels import Labels, flattened
from repairrl.runtime.monitor import RecentStates
from repairrl.runtime.policy import Move
from repairrl.runtime.preferences import PreferringPolicy, view_of
from repairrl.runtime.violation import Violation
from repairrl.variables import Grid, State, Window

if TYPE_CHECKING:
    from repairrl.runtime.shield import Shield

logger = logging.getLogger(__name__)

Action = SupportsIndex | Labels
"""A position in `Shield.actions`, or the outputs themselves."""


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

    _efforts: Clocks | None = None

    def __init__(
        self, shield: Shield, clocks: Clocks, window: Window | None = None, efforts: Clocks | None = None
    ) -> None:
        """`efforts` times the goals that a repair gave up, where goals are enforced."""
        policy = shield._policy
        super().__init__(policy.judge, window and view_of(window, policy.tables))
        if window is not None and window.states and isinstance(policy, PreferringPolicy):
            self._states = policy.with_memory(self._states, window)
            self._before = (self._states[-1] or 0) << self._width
        self.shield = shield
        self._clocks, self._efforts = clocks, efforts
        self._observed: int | None = None
        self._was_recovering = False
        self._attach()

    def _attach(self) -> None:
        self._policy = self.shield._policy
        self._judge = self._policy.judge
        self._pack = self._judge.layout.inputs.pack
        self._move: Move | None = None
        if self._observed is not None:
            self._decide(self._observed)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in self.__dict__.items() if k not in {"_policy", "_judge", "_pack", "_move"}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._attach()

    @property
    def waits(self) -> dict[str, int]:
        """For each liveness formula, the number of steps since it last held."""
        efforts = {} if self._efforts is None else self._efforts.waits(self.steps)
        return efforts | self._clocks.waits(self.steps)

    @property
    def risk_left(self) -> float | None:
        """Under a bound on risk, the budget on the observed step, to hand to `Shield.resume`."""
        return None

    def window(self) -> Window:
        """The last completed states, at most three, with all that the shield remembers of the past."""
        window, policy = self._own_window(), self._policy
        return policy.with_views(window, self._states) if isinstance(policy, PreferringPolicy) else window

    def observe(self, inputs: Labels) -> Decision:
        """Decide on a step's inputs. The episode does not advance until `commit`.

        Args:
            inputs: The value of each `env` variable.

        Returns:
            The allowed actions, and the assumptions that the inputs broke.

        Raises:
            InputError: A variable is missing, or a value is outside its range.
        """
        # If the labels are refused, no earlier decision may pass for this step's.
        self._move = self._observed = None
        self._observed = step = self._before | self._pack(inputs)
        self._move = move = self._policy.moves.get(step)
        if move is None or move.findings or self.steps >= self._clocks.alarm:
            return self._decide(step)
        return move.decision

    def _decide(self, step: int) -> Decision:
        move = self._policy.moves.get(step) or self._policy.decide(step)
        warnings: tuple[str, ...] = ()
        if self.steps >= self._clocks.alarm:
            overdue, warnings = self._clocks.ring(self.steps)
            move = self._pursuing(move, step, overdue)
        self._move = move
        if not move.findings and not warnings:
            return move.decision
        violations = self._on_inputs(move.findings, step) if move.findings else ()
        return replace(move.decision, violations=violations, warnings=warnings)

    def _pursuing(self, move: Move, step: int, overdue: int | None) -> Move:
        policy = self._policy
        if self._efforts is not None and isinstance(policy, PreferringPolicy):
            effort = self._efforts.ring(self.steps)[0]
            self._clocks.alarm = min(self._clocks.alarm, self._efforts.alarm)
            return policy.pursue_both(step, overdue, effort)
        return move if overdue is None else policy.pursue(move, step, overdue)

    def commit(self, action: Action) -> tuple[Violation, ...]:
        """Complete the observed step with the action really taken, allowed or not.

        Args:
            action: A position in `Shield.actions`, or the outputs themselves.

        Returns:
            The original guarantees that it broke, and any assumptions that `observe` could not yet report.

        Raises:
            InputError: No step has been observed, or this is no action.
        """
        move, step, policy = self._move, self._observed, self._policy
        if move is None or step is None:
            raise _not_observed()
        listed = type(action) is int and 0 <= action < len(policy.codes)
        code = policy.codes[action] if listed else self._code(action)  # type: ignore[index]
        settled = move.settled.get(code)
        if settled is None:
            settled, spotless = policy.choose(move, step | code, self._clocks.by_urgency(self.steps))
        else:
            spotless = True
        state = step & self._judge.layout.everything | settled
        met = policy.met.get(state & policy.goal_bits)
        if met != self._clocks.met:
            self._clocks.record(policy.goals_met(state) if met is None else met, self.steps)
        if self._efforts is not None and isinstance(policy, PreferringPolicy):
            self._efforts.record(policy.efforts_met(state), self.steps)
        self._move = self._observed = None
        self._advance(state)
        if spotless:
            return ()
        step |= state & self._judge.layout.everything
        broken = self._on_last_state(self._judge.on_state(step), move.findings)
        if not isinstance(policy, PreferringPolicy):
            return broken
        original = policy._original.policy
        window = view_of(self.window(), original.tables, advising=True)
        breaches = original.judge.violations(policy._original.breaches(step, state), window)
        return (*(violation for violation in broken if violation.side == "assumption"), *breaches)

    def final_breaches(self) -> tuple[Violation, ...]:
        """Judge the observed step as an episode's last, on which no action is taken. It changes nothing.

        Returns:
            The original guarantees that its inputs break, whatever the action would have been.

        Raises:
            InputError: No step has been observed.
        """
        step, policy = self._observed, self._policy
        if step is None:
            raise _not_observed()
        layout = self._judge.layout
        inputs = layout.unpack(step, layout.inputs.names)
        if repaired := isinstance(policy, PreferringPolicy):
            step, policy = policy._original.step(step), policy._original.policy
        findings = policy.judge.on_final(step, policy.judge.layout.mask(policy.outputs.names))
        if not findings:
            return ()
        before = view_of(self.window(), policy.tables, advising=repaired).states[-2:]
        return policy.judge.violations(findings, Window(self.steps, (*before, inputs)))

    def allows(self, action: Action) -> bool:
        """Check one action on the observed step.

        Args:
            action: A position in `Shield.actions`, or the outputs themselves.

        Returns:
            Whether it may be taken.

        Raises:
            InputError: No step has been observed, or this is no action.
        """
        return contains(self._pending().allowed, self._code(action), self._policy.hidden)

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
        if self._observed is None:
            raise _not_observed()
        if len(available) != len(self._policy.codes):
            raise InputError(f"The shield has {len(self._policy.codes)} actions, not {len(available)}.")
        return self._policy.among(self._observed, available)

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
        move, code = self._pending(), self._code(action)
        if move.decision.stuck:
            raise self._no_safe_action()
        allowed = contains(move.allowed, code, self._policy.hidden)
        return self._outputs(code if allowed else self._policy.nearest(move, code), action)

    def _outputs(self, code: int, action: Action) -> State:
        """The outputs with this code. A real one keeps the action's own value, if that is in its cell."""
        layout = self._judge.layout
        outputs = layout.unpack(code, self._policy.outputs.names)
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

    def _pending(self) -> Move:
        if self._move is None:
            raise _not_observed()
        return self._move

    def _code(self, action: Action) -> int:
        policy = self._policy
        if isinstance(action, Mapping):
            return policy.outputs.pack(action)
        try:
            index = operator.index(action)
        except TypeError:
            index = -1
        if 0 <= index < len(policy.codes):
            return policy.codes[index]
        numbers = f"a number from 0 to {len(policy.codes) - 1}, or " if policy.codes else ""
        raise InputError(f"An action is {numbers}a dictionary of outputs, not {action!r}.")

    def _no_safe_action(self) -> NoSafeActionError:
        assert self._observed is not None
        causes = "".join(
            f" The {v.describe()}." for v in self._on_inputs(self._pending().findings, self._observed)
        )
        return NoSafeActionError(
            f"No action is safe at step {self.steps}, and none leads back to the winning region.{causes}"
        )


def _not_observed() -> InputError:
    return InputError("Call observe() with the step's inputs first.")
