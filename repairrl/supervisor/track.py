"""One copy of an environment, followed from step to step under whichever shield is in force."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from repairrl.errors import NoSafeActionError
from repairrl.runtime import Decision, Episode, Violation
from repairrl.supervisor.supervisor import Supervisor
from repairrl.supervisor.witness import Witness
from repairrl.variables import State, Window

logger = logging.getLogger(__name__)

_START = Window(-1, ())


class Track:
    """A step is `observe`, `settle`, `decision`, `commit`. `version` is that of the shield it runs on."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._inputs: Mapping[str, Any] | None = None
        self._decision: Decision | None = None
        self._violations: tuple[Violation, ...] = ()
        self._of_original: tuple[Violation, ...] = ()
        self._unsettled = False
        self._events: tuple[list[str], bool, bool] | None = None
        self._witness: Witness | None = None
        self.version = 0
        self._episode = self._resume(_START, None)

    def restart(self) -> None:
        """Forget the episode: the next observation is a first one, and no transition leads to it."""
        self._decision = None
        if self._witness is not None:
            self._witness.restart()
        self._violations = self._of_original = ()
        self._supervisor.synchronise()
        self._episode = self._resume(_START, None)

    def observe(self, inputs: Mapping[str, Any]) -> None:
        self._decision = None
        if self.version != self._supervisor.version:
            self._swap()
        decision = self._decision = self._episode.observe(inputs)
        self._inputs = dict(inputs)
        if self._witness is not None:
            self._of_original += self._witness.observe(inputs)
        self._violations += decision.violations
        self._unsettled = bool(
            self._violations or self._of_original or decision.warnings or decision.recovering
        )

    def settle(self) -> None:
        """Act on the latest observation: repair or report what it broke."""
        if not self._unsettled:
            return
        self._unsettled = False
        assert self._decision is not None
        for warning in self._decision.warnings:
            logger.warning("%s", warning)
        violations, of_original = self._violations, self._of_original
        self._violations = self._of_original = ()
        if shown := [violation for violation in violations if not violation.echo]:
            repaired, failed = self._respond(shown, of_original or violations)
            names, was_repaired, has_failed = self.take_events()
            names += [violation.name for violation in shown if violation.name not in names]
            self._events = names, repaired or was_repaired, failed or has_failed
        elif of_original and not violations:
            self._remember(of_original)
        decision = self.decision()
        if decision is not None and decision.recovering:
            self._note("Outside the winning region: recovering by the shortest way back")

    def decision(self) -> Decision | None:
        """What the shield in force allows on the latest observation. None if there is none to decide on."""
        if self.version != self._supervisor.version and self._decision is not None:
            found = self._look_again().violations
            # A repair learnt for another copy may forbid a step that the last one admitted. After a
            # rollback that is the point, and repairing at once would undo it.
            if found and self._supervisor.history.entries[-1].kind == "repair":
                self._violations, self._unsettled = found, True
                self.settle()
        return self._decision

    def commit(self, action: int | State) -> tuple[Violation, ...]:
        """Record the action taken, by its place among the shield's or by its outputs. Gives what it broke."""
        self._decision = None
        broken = self._episode.commit(action)
        if broken:
            self._violations = _assumptions(broken)
        if self._witness is not None and (found := self._witness.commit(self._episode, action)):
            self._of_original = _assumptions(found)
        return broken

    def take_events(self) -> tuple[list[str], bool, bool]:
        """Since the last call: the assumptions broken, whether they were repaired, and whether not."""
        events = self._events
        if events is None:
            return [], False, False
        self._events = None
        return events

    def no_safe_action(self) -> NoSafeActionError:
        return NoSafeActionError(
            f"No action is safe at step {self._episode.steps} (inputs {self._inputs}), and none leads back "
            "to the winning region. Pass fallback= to say what to do in such a state."
        )

    def note_fallback(self) -> None:
        self._note("No action is safe: using the fallback")

    def _note(self, what: str) -> None:
        if count := self._supervisor.count(what):
            logger.warning("%s, at step %d (%d so far).", what, self._episode.steps, count)

    def _respond(
        self, violations: Sequence[Violation], of_original: Sequence[Violation]
    ) -> tuple[bool, bool]:
        """Whether this copy's violation was repaired just now, and whether it is left unrepaired."""
        supervisor = self._supervisor
        if not supervisor.wants_repair(violations):
            return False, supervisor.settings.on_violation == "repair"
        with supervisor.exclusive():
            if self.version != supervisor.version:
                # Another copy got there first, and its repair may well cover this step.
                violations = [v for v in self._look_again().violations if not v.echo]
                if not violations:
                    self._remember(of_original)
                    return False, False
            windows: list[Window] = []
            windows += (v.window for v in of_original if v.window not in windows)
            repaired = supervisor.repair(violations, windows)
        if repaired:
            self._look_again()
        return repaired, not repaired

    def _look_again(self) -> Decision:
        """Decide on the latest observation once more, under the shield now in force."""
        assert self._inputs is not None
        self._swap()
        self._decision = self._episode.observe(self._inputs)
        if self._witness is not None:
            self._witness.observe(self._inputs)
        return self._decision

    def _remember(self, of_original: Sequence[Violation]) -> None:
        if self._supervisor.remember(of_original) and self._witness is not None:
            self._witness.stay_awake()

    def _swap(self) -> None:
        window = self._episode.window()
        if self._witness is not None:
            window = self._witness.complete(window, overrule=self._supervisor.version == 0)
        self._episode = self._resume(window, self._episode.waits)

    def _resume(self, window: Window, waits: dict[str, int] | None) -> Episode:
        supervisor, settings = self._supervisor, self._supervisor.settings
        if supervisor.version == 0:
            self._witness = None
        elif supervisor.version != self.version:
            changed = {change.name for entry in supervisor.history.lineage() for change in entry.changes}
            self._witness = self._witness or Witness(supervisor.original, window)
            self._witness.serve(supervisor.shield, changed, window)
        self.version = supervisor.version
        return supervisor.shield.resume(
            window,
            waits=waits,
            liveness=settings.liveness,
            patience=settings.patience,
            warn_after=settings.warn_after,
        )


def _assumptions(violations: Sequence[Violation]) -> tuple[Violation, ...]:
    return tuple([violation for violation in violations if violation.side == "assumption"])
