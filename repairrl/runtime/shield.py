"""A shield: immutable, and shared by any number of episodes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from repairrl._support.files import StrPath, write_atomically
from repairrl.errors import InputError
from repairrl.migrations import pickles
from repairrl.runtime import file, registry
from repairrl.runtime.episode import Episode, Memory
from repairrl.runtime.filter import FilterWithMemory
from repairrl.runtime.labels import Labels, checked_actions
from repairrl.runtime.monitor import Monitor, packed_states
from repairrl.runtime.preferences import RepairedStrategy, view_of
from repairrl.runtime.repaired_monitor import RepairedMonitor
from repairrl.runtime.strategy import Strategy
from repairrl.runtime.tables import ForcedWin, Preferences, ShieldData
from repairrl.runtime.tracking import Tracking, as_read, has_missing
from repairrl.runtime.violation import Violation
from repairrl.variables import Sensor, State, Variable, Window

Liveness = Literal["achievable", "enforce"]


class Shield:
    """Says which actions are safe, and watches the assumptions that this rests on. It never changes.

    Get one from `repairrl.synthesize`, from a wrapper's `shield`, or from `Shield.load`. Any number of
    episodes can share it. Loading and running a shield need only Python's standard library.

    Examples:
        >>> import repairrl
        >>> shield = repairrl.synthesize("examples/lake.spectra")
        >>> shield.is_winning({"row": 1, "col": 1})  # A hole.
        False
        >>> Shield.from_bytes(shield.to_bytes()).start().observe({"row": 0, "col": 0}).mask
        (True, True, True, True)
    """

    def __init__(self, tables: ShieldData, preferences: Preferences | None = None) -> None:
        self.tables, self.preferences = tables, preferences
        if isinstance(tables, pickles.Stored):
            self.__setstate__(pickles.shield(tables, preferences))

    def __getstate__(self) -> tuple[int, dict[str, Any], str | None]:
        """It brings a method of the user's along, for a process in which that is not registered."""
        record, package = file.record_of(self.tables, self.preferences), registry.PACKAGES[self.tables.method]
        return file.VERSION, record, None if package.startswith("repairrl.") else package

    def __setstate__(self, state: tuple[int, dict[str, Any], str | None]) -> None:
        version, record, package = state
        if package is not None:
            registry.PACKAGES.setdefault(record["method"], package)
        self.tables, self.preferences = file.from_record(version, record)

    def __deepcopy__(self, memo: object) -> Shield:
        return self

    @cached_property
    def strategy(self) -> Strategy:
        """What works out its decisions, for the code of a method. That part may change between releases."""
        preferences = self.preferences
        return Strategy(self.tables) if preferences is None else RepairedStrategy(self.tables, preferences)

    @classmethod
    def load(cls, path: StrPath, *, actions: Iterable[Labels] | None = None) -> Shield:
        """Read a shield file.

        Args:
            path: A file that `save` or `repairrl synth` wrote.
            actions: The outputs of each action, as for `with_actions`.

        Returns:
            The shield.

        Raises:
            InputError: The file is unreadable, damaged or from a later release, or the actions do not fit.
        """
        try:
            data = Path(path).read_bytes()
        except OSError as error:
            raise InputError(f"{path}: cannot read it: {error.strerror}") from error
        shield = cls(*file.decode(data, str(path)))
        return shield if actions is None else shield.with_actions(actions)

    @classmethod
    def from_bytes(cls, data: bytes) -> Shield:
        """Read a shield from the contents of a shield file.

        Args:
            data: What `to_bytes` gave.

        Returns:
            The shield.

        Raises:
            InputError: The data are damaged, or from a later release.
        """
        return cls(*file.decode(data, "The shield"))

    def save(self, path: StrPath) -> None:
        """Write a shield file. It holds data and no code, and it is replaced whole or not at all.

        Args:
            path: Where to write it.

        Raises:
            InputError: The file cannot be written.
        """
        write_atomically(path, self.to_bytes())

    def to_bytes(self) -> bytes:
        """The contents of its shield file."""
        return file.encode(self.tables, self.preferences)

    @property
    def specification_text(self) -> str:
        """The Spectra text that it was synthesised from."""
        return self.tables.specification

    @property
    def imports(self) -> Mapping[str, str]:
        """The texts of the files that the specification imports."""
        return dict(self.tables.imports)

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The inputs, the outputs, and the auxiliary variables in which it remembers the past."""
        return self.tables.monitor.variables

    @property
    def sensors(self) -> tuple[Sensor, ...]:
        """The inputs whose readings may err, as declared or as a repair found them."""
        return self.tables.monitor.sensors

    @property
    def actions(self) -> tuple[State, ...]:
        """The outputs of each action. With no list at synthesis: all outputs, or none if over 4096."""
        return self.strategy.outputs.actions

    @property
    def forced_win(self) -> ForcedWin | None:
        """Set if the shield wins only by making the environment break assumptions of this kind."""
        return self.tables.forced_win

    @property
    def best_effort(self) -> tuple[str, ...]:
        """The original guarantees that a repair gave up or weakened, and that the shield only tries for."""
        return () if self.preferences is None else self.preferences.best_effort

    @cached_property
    def protected(self) -> tuple[str, ...]:
        """The original guarantees marked `@protected`. Any that is in `best_effort` is not promised."""
        original = self.tables if self.preferences is None else self.preferences.original
        checks = original.monitor.checks
        return tuple(check.name for check in checks if check.side == "guarantee" and check.protected)

    @property
    def model_basis(self) -> str | None:
        """If it was solved on a model: what that rests on, and whether it is evidence or proof."""
        return self.strategy.filter.basis

    @property
    def risk(self) -> float | None:
        """Its bound on the chance that an episode breaks a safety guarantee. None for a sure shield."""
        return self.strategy.filter.bounds.get("risk")

    @property
    def horizon(self) -> int | None:
        """For how many steps the bound on risk holds. None if for ever."""
        return self.strategy.filter.bounds.get("horizon")

    @property
    def has_ranks(self) -> bool:
        """Can it enforce liveness?"""
        return self.strategy.filter.no_liveness is None

    def with_actions(self, actions: Iterable[Labels]) -> Shield:
        """Give masks over another list of the same actions, such as one in another order.

        Args:
            actions: The outputs of each action.

        Returns:
            A shield whose masks follow that list.

        Raises:
            InputError: The list has other outputs than the shield was synthesised for.
        """
        given = checked_actions(self.variables, actions)
        if given == self.tables.actions:
            return self
        distinct = {tuple(action.items()) for action in given}
        if self.tables.actions is None:
            same = len(distinct) == math.prod(len(v.values) for v in self.variables if v.name in given[0])
        else:
            same = distinct == {tuple(action.items()) for action in self.tables.actions}
        if not same:
            raise InputError(
                "The shield was synthesised for other actions than these, so its winning region does not "
                "apply. Synthesise it again with these actions: repairrl synth SPEC --actions FILE."
            )
        return Shield(replace(self.tables, actions=given), self.preferences)

    def is_winning(self, state: Labels) -> bool:
        """Tell whether the guarantees can be kept from a state.

        Args:
            state: Values for some variables. The others may take any values.

        Returns:
            Whether such a state is in the winning region.

        Raises:
            InputError: A value is outside its variable's range.
        """
        return self.strategy.filter.is_winning(*self.strategy.checker.layout.pack_known(state))

    def monitor(self, window: Window | None = None) -> Monitor:
        """Watch an episode without deciding anything.

        Args:
            window: The last states of an episode that is under way. By default a new one begins.

        Returns:
            A monitor of the assumptions in force and of the original guarantees.
        """
        later: tuple[State, ...] = ()
        if window and window.step + 1 >= len(window.states) and (self.sensors or has_missing(window)):
            # What is possible is worked out from the readings, as far back as they go.
            kept = int(window.step >= len(window.states))
            later = window.states[kept:]
            window = Window(window.step - len(later), window.states[:kept])
        own, strategy = self._own_monitor(window), self.strategy
        if isinstance(strategy, RepairedStrategy):
            original = strategy.original.strategy
            theirs = Monitor(original.checker, window and view_of(window, original.tables, advising=True))
            own = RepairedMonitor(strategy.checker, own.window(), theirs)
        own.shield, seen = self, {variable.name for variable in self.variables if variable.owner != "aux"}
        for state in later:
            own.step({name: label for name, label in as_read(state).items() if name in seen})
        return own

    def _own_monitor(self, window: Window | None) -> Monitor:
        return Monitor(self.strategy.checker, window and view_of(window, self.tables))

    def broken_by(self, window: Window) -> tuple[Violation, ...]:
        """Check one step, apart from any episode.

        Args:
            window: The last states of an episode. The latest may have inputs alone.

        Returns:
            The assumptions that the step into its last state breaks.
        """
        if not window.states:
            return ()
        if self.sensors or has_missing(window):
            *before, last = window.states
            return self.resume(Window(window.step - 1, tuple(before))).observe(as_read(last)).violations
        monitor, last = self._own_monitor(Window(window.step - 1, window.states[:-1])), window.states[-1]
        owners = {v.name: v.owner for v in self.variables if v.owner != "aux" and v.name in last}
        found = (monitor.step if "sys" in owners.values() else monitor.observe)({n: last[n] for n in owners})
        return tuple(
            violation for violation in found if violation.side == "assumption" and not violation.echo
        )

    def start(
        self, *, liveness: Liveness = "achievable", patience: int | None = None, warn_after: int | None = 1000
    ) -> Episode:
        """Begin an episode.

        Args:
            liveness: "achievable" keeps the goals within reach. With "enforce", once a goal has waited
                `patience` steps, only moves towards it are allowed.
            patience: How many steps a goal may wait under "enforce".
            warn_after: Warn when a liveness assumption has not held for this many steps. None: never.

        Returns:
            The episode.

        Raises:
            InputError: The options do not fit each other or the shield.
        """
        self._check(liveness, patience, warn_after)
        own = self.strategy.filter
        if own.needs is not None:
            raise InputError(own.needs)
        memory = Memory(0, (None,) * 3, {}, own.start() if isinstance(own, FilterWithMemory) else None)
        if self.sensors:
            memory = memory._replace(tracking=Tracking.after(self.strategy, [None]).memory)
        return Episode(self, memory, patience, warn_after)

    def resume(
        self,
        window: Window,
        *,
        waits: Mapping[str, int] | None = None,
        risk_left: float | None = None,
        liveness: Liveness = "achievable",
        patience: int | None = None,
        warn_after: int | None = 1000,
    ) -> Episode:
        """Carry on an episode that began under another shield.

        Args:
            window: That episode's `window()`.
            waits: Its `waits`.
            risk_left: Its `risk_left`, from the observation that it is now to be given again. Without it, a
                bound on risk leaves only the safest actions.
            liveness: "achievable" keeps the goals within reach. With "enforce", once a goal has waited
                `patience` steps, only moves towards it are allowed.
            patience: How many steps a goal may wait under "enforce".
            warn_after: Warn when a liveness assumption has not held for this many steps. None: never.

        Returns:
            The episode.

        Raises:
            InputError: The options do not fit each other or the shield.
        """
        self._check(liveness, patience, warn_after)
        strategy = self.strategy
        states = packed_states(strategy.checker, view := view_of(window, self.tables))
        if window.states and isinstance(strategy, RepairedStrategy):
            states = strategy.with_memory(states, window)
        own = strategy.filter.resume(risk_left) if isinstance(strategy.filter, FilterWithMemory) else None
        steps = window.step + 1 if window.states else 0
        memory = Memory(steps, states, waits or {}, own)
        if self.sensors or has_missing(window):
            memory = memory._replace(tracking=Tracking.replaying(strategy, view, states[-1], own).memory)
        return Episode(self, memory, patience, warn_after)

    def _check(self, liveness: Liveness, patience: int | None, warn_after: int | None) -> None:
        if liveness not in ("achievable", "enforce"):
            raise InputError(f"liveness must be 'achievable' or 'enforce', not {liveness!r}.")
        if liveness == "achievable" and patience is not None:
            raise InputError("patience has a meaning only with liveness='enforce'.")
        if liveness == "enforce" and not _is_count(patience, 0):
            raise InputError(f"liveness='enforce' needs a patience of 0 or more steps, not {patience!r}.")
        if liveness == "enforce" and (reason := self.strategy.filter.no_liveness):
            raise InputError(reason)
        if liveness == "enforce" and self.preferences is None and any(each.noise for each in self.sensors):
            raise InputError(
                "liveness='enforce' cannot be promised under @noise: a shield that does not know the true "
                "state may not know when a goal is met. Use liveness='achievable'."
            )
        if warn_after is not None and not _is_count(warn_after, 1):
            raise InputError(f"warn_after must be 1 or more steps, or None, not {warn_after!r}.")


def _is_count(value: int | None, least: int) -> bool:
    return value is not None and hasattr(value, "__index__") and value >= least
