"""What the three wrappers have in common: one supervisor, and a guard for each copy of the environment."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from repairrl.errors import InputError
from repairrl.methods.interfaces import method_named
from repairrl.methods.planners import Planner, PlanningMethod, Surroundings
from repairrl.methods.shields import ShieldSource, load_source, specification_of
from repairrl.runtime import registry
from repairrl.supervisor.journal.archive import Archive
from repairrl.supervisor.supervisor import Supervisor
from repairrl.wrappers import stack
from repairrl.wrappers.boundaries import Boundary, Info, Start
from repairrl.wrappers.guard import MASK_KEYS, Guard, Upcoming
from repairrl.wrappers.infos import Reports
from repairrl.wrappers.options import Options
from repairrl.wrappers.penalties import Price
from repairrl.wrappers.planned import PlannedGuard
from repairrl.wrappers.portable import REBUILT, Portable
from repairrl.wrappers.table import Choices, labelled_table, planned_table
from repairrl.wrappers.tallies import Tallies

if TYPE_CHECKING:
    from repairrl.repair.result import Report
    from repairrl.runtime import Shield
    from repairrl.spec import Specification
    from repairrl.supervisor.journal.history import Failure

Arrival = tuple[Any, ...]
"""What a step returned for one copy: the arguments of `Boundary.arrive`."""


class Shielded(Portable):
    _planner: Planner | None

    def _attach(
        self,
        space: spaces.Space[Any],
        copies: int,
        source: ShieldSource,
        options: Options,
        archive: Archive | None = None,
    ) -> None:
        loaded, method = load_source(source), method_named(registry.selected(options.method))
        self._settings, self._planner = options, None
        if isinstance(method, PlanningMethod):
            specification, table = specification_of(loaded), planned_table(space, options)
            choices = None if isinstance(space, spaces.Box) else table.actions.choices
            labelling = options.label_state, options.label_action, options.out_of_range == "clip"
            self._planner = method.planner(
                specification, options.method, Surroundings(space, choices, copies, *labelling)
            )
            loaded, outputs = specification, method.outputs(specification)
        else:
            table = labelled_table(space, options, loaded)
            outputs = table.outputs
        if options.fallback is not None and not callable(options.fallback):
            table.actions.locate(options.fallback)
        self._inputs = [variable.name for variable in loaded.variables if variable.owner == "env"]
        ranks = options.liveness == "enforce"
        archive = archive or Archive(outputs, options.journal, ranks=ranks).open(
            loaded, options.method, planner=self._planner
        )
        self._supervisor = Supervisor(archive, options, copies, self._planner)
        guard: Any = Guard if self._planner is None else partial(PlannedGuard, planner=self._planner)
        self._guards: list[Guard] = [guard(self._supervisor, table, options, copy) for copy in range(copies)]
        self._price, self._keeps_books = Price(options.penalty), bool(options.penalty)
        self._tallies: Tallies | None = None
        self._connect()

    def _follow(self, env: Any, after_end: Upcoming | None) -> None:
        """The common part of `_connect`. `after_end` is as for `Boundary`."""
        self._actions = self._guards[0].table.actions
        self._boundaries = [Boundary(guard, after_end) for guard in self._guards]
        has_masks = not isinstance(self._actions.space, spaces.Box)
        self._read_masks = stack.reader(env, "action_masks", method=True) if has_masks else None
        # stable-baselines3's EpisodicLifeEnv has it. While it is false, `reset()` only takes a step.
        self._read_game_over = stack.reader(env, "was_real_done", method=False)
        if self._planner is not None and self._planner.reads_state:
            readers = stack.state_readers(
                env, self._planner.state_of, self._planner.remote, len(self._guards)
            )
            for guard, reader in zip(self._guards, readers, strict=True):
                cast("PlannedGuard", guard).read_state = reader

    def _own_masks(self) -> Sequence[Any]:
        """What each copy's own `action_masks()` gives now, or None."""
        masks = None if self._read_masks is None else self._read_masks()
        return [None] * len(self._guards) if masks is None else masks

    def _offered(self, copies: Sequence[int]) -> list[Choices]:
        for copy in copies:  # Before a reset, the environment may be in no state to give a mask.
            self._guards[copy].decision()
        own = self._own_masks()
        return [self._guards[copy].offered(own[copy]) for copy in copies]

    def _narrowed(self, infos: Mapping[int, Info]) -> dict[int, Info]:
        """For each copy whose info has a mask, that mask without the actions that the shield forbids."""
        having = {copy: info for copy, info in infos.items() if not info.keys().isdisjoint(MASK_KEYS)}
        own = self._own_masks() if having else ()
        return {
            copy: {key: self._guards[copy].narrowed(info[key], own[copy]) for key in MASK_KEYS if key in info}
            for copy, info in having.items()
        }

    def _reset(self, starts: Mapping[int, Start]) -> None:
        """Take in a call of `reset()`."""
        for copy in starts:
            self._guards[copy].report, self._guards[copy].upcoming = None, Upcoming.TRANSITION
        self._begin(starts)

    def _advance(self, arrivals: Mapping[int, Arrival]) -> None:
        """Take in a step of these copies.

        All copies look before any repairs, so each reports what it saw and one repair serves them all. A
        final observation is dealt with before the next episode's first.
        """
        stepped = [copy for copy in arrivals if self._guards[copy].upcoming is not Upcoming.RESET]
        try:
            found = {copy: self._boundaries[copy].arrive(*arrival) for copy, arrival in arrivals.items()}
        except BaseException:
            self._lose_sight(range(len(self._guards)))
            raise
        starts = {copy: start for copy, start in found.items() if start is not None}
        try:
            self._review(stepped)
        except BaseException:
            self._lose_sight(starts)
            raise
        for copy, (_, _, terminated, truncated, *_) in arrivals.items():
            if terminated or truncated:
                self._guards[copy].end_episode()
        self._begin(starts)

    def _begin(self, starts: Mapping[int, Start]) -> None:
        if not starts:
            return
        for copy in starts:
            self._guards[copy].end_episode()
            self._guards[copy].track.finish()  # If a label fails, no copy may act on its old decision.
        over = None if self._read_game_over is None else self._read_game_over()
        for copy, start in starts.items():
            if over is not None and over[copy] is not None and not over[copy]:
                start.certain = False
            self._boundaries[copy].begin(start)
        self._review(starts)

    def _lose_sight(self, copies: Collection[int]) -> None:
        """These copies may be in an episode that the shield has not seen begin. They need a `reset()`."""
        for copy in copies:
            self._guards[copy].track.decision, self._guards[copy].upcoming = None, Upcoming.TRANSITION

    def _review(self, copies: Collection[int]) -> None:
        if copies:
            self._supervisor.review([self._guards[copy].track for copy in copies])

    # Trials and tallies, for `evaluate` and the log

    def _begin_trial(self, is_shielded: bool) -> None:
        """Set the live loop aside for one that leaves no trace."""
        self._gather()
        options = replace(self._settings, journal=None, penalty=0.0)
        if not is_shielded:
            watching: Any = {"on_violation": "warn", "out_of_range": "clip", "restore_after": None}
            options = replace(options, **watching)
        options, archive = replace(options, monitor_only=not is_shielded), self._supervisor.versions.archive
        self._aside = {name: each for name, each in vars(self).items() if name in REBUILT}
        self._attach(self._actions.space, len(self._guards), archive.shield(0), options, archive.detached())

    def _has_inner_shield(self) -> bool:
        _, inner, *_ = stack.layers(self)
        return stack.reader(inner, "_read_tallies", method=True) is not None

    def _draw_seed(self) -> int:
        """One that follows from the seeds that were given to this wrapper."""
        self._gather()
        return int(self._guards[0].replacer.draw(0, 1)[0] * 2**30)

    def _end_trial(self) -> None:
        if (aside := vars(self).pop("_aside", None)) is not None:
            if self._supervisor is not aside["_supervisor"]:
                self._supervisor.close()
            vars(self).update(aside)
            self._lose_sight(range(len(self._guards)))

    def _read_tallies(self) -> NDArray[np.float64]:
        """They are kept from the first call on."""
        if self._tallies is None:
            self._tallies, self._keeps_books = Tallies(len(self._guards)), True
        return self._tallies.rows.copy()

    def _book(self, reports: Reports, rewards: Any = None) -> None:
        """A reset has no rewards, and no penalty. A step reports its own."""
        if self._tallies is not None:
            self._tallies.add(reports, rewards)
        if rewards is None and self._settings.penalty:
            for key in ("reward", "penalty"):
                reports.add(key, np.zeros(len(self._guards)))

    def _steps_taken(self, copy: int) -> int:
        """In the episode that this copy is in."""
        return self._guards[copy].track.steps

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
        """Put an earlier version back in force, from the next action on.

        Args:
            version: The number of that version. The original is 0.

        Raises:
            InputError: If there is no such version.
        """
        self._supervisor.rollback(version)

    def close(self, **kwargs: Any) -> None:
        """Close the environment, stop any repair in the background, and save the journal.

        Args:
            **kwargs: Passed on to a Gymnasium vector environment.
        """
        try:
            super().close(**kwargs)  # type: ignore[misc]
        finally:
            self._supervisor.close()


def shields_of(env: Any, user: str) -> Callable[..., Sequence[Any]]:
    """A way to call a method, by its name, of the shield in an environment or of each copy's."""
    if hasattr(env, "reset"):
        *_, base = layers = [*stack.layers(env)]
        if shielded := next((each for each in layers if isinstance(each, Shielded)), None):
            return lambda name, *arguments: [getattr(shielded, name)(*arguments)]
        # An error in a worker would end it, so it is asked first.
        if hasattr(base, "env_method") and env.has_attr("_read_tallies"):
            return cast("Callable[..., Sequence[Any]]", env.env_method)
        if hasattr(base, "call") and all(base.call("has_wrapper_attr", "_read_tallies")):
            return cast("Callable[..., Sequence[Any]]", base.call)
    raise InputError(f"{user} needs an environment in a ShieldWrapper, a ShieldVectorEnv or a ShieldVecEnv.")
