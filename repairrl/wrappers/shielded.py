"""What the three wrappers have in common: one supervisor, and a guard for each copy of the environment."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gymnasium import spaces

from repairrl.supervisor.journal.archive import Archive
from repairrl.supervisor.source import ShieldSource, load_source
from repairrl.supervisor.supervisor import Supervisor
from repairrl.wrappers.actions import actions_of
from repairrl.wrappers.guard import Guard
from repairrl.wrappers.options import Options
from repairrl.wrappers.portable import Portable
from repairrl.wrappers.table import ActionTable

if TYPE_CHECKING:
    from repairrl.repair.result import Report
    from repairrl.runtime import Shield
    from repairrl.spec import Specification
    from repairrl.supervisor.journal.history import Failure


class Shielded(Portable):
    def _attach(self, space: spaces.Space[Any], copies: int, source: ShieldSource, options: Options) -> None:
        actions = actions_of(space, options.fallback_actions)
        if options.fallback is not None and not callable(options.fallback):
            actions.locate(options.fallback)
        loaded = load_source(source)
        table = ActionTable(actions, options.label_action, loaded.variables)
        self._settings = options
        archive = Archive(table.outputs, options.journal, ranks=options.liveness == "enforce").open(loaded)
        self._supervisor = Supervisor(archive, options, copies)
        self._guards = [Guard(self._supervisor, table, options, copy) for copy in range(copies)]

    @property
    def specification(self) -> Specification:
        """The specification in force."""
        return self._supervisor.specification

    @property
    def shield(self) -> Shield:
        """The shield in force."""
        return self._supervisor.shield

    @property
    def version(self) -> int:
        """The number of the specification in force. The original is 0, and each repair takes the next."""
        return self._supervisor.version

    @property
    def repairs(self) -> tuple[Report, ...]:
        """The repairs that led to the specification in force, oldest first: what changed, and why."""
        return self._supervisor.history.repairs

    @property
    def failures(self) -> tuple[Failure, ...]:
        """The repairs that were refused, failed or ran out of time."""
        return self._supervisor.history.failures

    def rollback(self, version: int) -> None:
        """Put an earlier version back in force, from the next action on."""
        self._supervisor.rollback(version)
