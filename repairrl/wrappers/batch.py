"""One step of many copies of an environment, in the terms that both kinds of vector environment share."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from repairrl.batch.labels import Columns, as_array, columns_of
from repairrl.batch.table import Integers
from repairrl.errors import InputError
from repairrl.wrappers.guard import Upcoming
from repairrl.wrappers.infos import Reports
from repairrl.wrappers.lane import Lane
from repairrl.wrappers.planned_lane import PlannedLane
from repairrl.wrappers.shielded import Shielded
from repairrl.wrappers.sights import Arrivals, Sights
from repairrl.wrappers.table import Choices


class ShieldedBatch(Shielded):
    """With `label_states`, the lane takes the copies that it can, and their guards take the others."""

    _lane: Lane

    def _follow(self, env: Any, after_end: Upcoming | None) -> None:
        super()._follow(env, after_end)
        lane: type[Any] = Lane if self._planner is None else PlannedLane
        self._lane = lane(self._supervisor, self._guards, self._boundaries, self._settings, after_end)
        asks_each = self._read_masks or self._read_game_over or isinstance(self._actions.space, spaces.Box)
        self._lane.is_closed = self._settings.label_states is None or bool(asks_each)

    def _gather(self) -> None:
        self._lane.gather()
        for copy in range(len(self._guards)):
            self._lane.draws.give_back(copy)

    def action_masks(self) -> NDArray[np.bool_]:
        """Which actions the shield and the environment allow now, with one row for each copy.

        Raises:
            NoSafeActionError: If a copy has no safe action, and there is no `fallback`.
            InputError: If the action space is a `Box`.
        """
        return self._masks(range(len(self._guards)))

    def sample_mask(self) -> tuple[Any, ...]:
        """For each copy, the allowed actions in the form that its action space's `sample` takes.

        With `Discrete` actions, a Gymnasium vector environment's `action_space.sample` takes the whole tuple.

        Raises:
            NoSafeActionError: If a copy has no safe action, and there is no `fallback`.
            InputError: If the action space is a `Box`.
        """
        offers, places = self._offers(range(len(self._guards)))
        return tuple(self._actions.sample_mask(offers[place]) for place in places.tolist())

    def _masks(self, copies: Collection[int]) -> NDArray[np.bool_]:
        """Only the rows of these copies mean anything."""
        offers, places = self._offers(copies)
        return np.array([self._actions.mask(choices) for choices in offers]).take(places, axis=0)

    def _offers(self, copies: Collection[int]) -> tuple[list[Choices], Integers]:
        """Sets of choices, and which of them each of these copies is offered."""
        offers, places = self._lane.offered()
        outside = [copy for copy in self._lane.outside if copy in copies]
        places[outside] = range(len(offers), len(offers) + len(outside))
        return offers + self._offered(outside), places

    def _reseed(self, seeds: Sequence[int | None], copies: Sequence[int]) -> None:
        self._lane.draws.reseed({copy: seeds[copy] for copy in copies if seeds[copy] is not None})

    def _sights(self, space: Any, observations: Any, infos: Any) -> Sights:
        return Sights(space, observations, infos, self._settings.label_states and self._label)

    def _label(self, observations: Any, infos: Any) -> Columns:
        labels = self._settings.label_states(observations, infos)  # type: ignore[misc]
        return columns_of(labels, len(self._guards), self._inputs)

    def _act(self, actions: Any) -> Any:
        """Check and commit an action for each copy, except where the step is sure to be a reset."""
        lane, guards, chosen = self._lane, self._guards, []
        # Nothing is committed until every copy has an action, so an error leaves all of them where they were.
        lane.choose(actions)
        if outside := lane.outside:
            given, own = actions.tolist() if hasattr(actions, "tolist") else actions, self._own_masks()
            if not isinstance(given, Sequence) or len(given) != len(guards):
                raise InputError(f"Expected one action for each of {len(guards)} copies, not {actions!r}.")
            for copy in outside:
                guard, action = guards[copy], given[copy]
                ignored = guard.upcoming is Upcoming.RESET
                chosen.append(guard.pass_over(action) if ignored else guard.choose(action, own[copy]))
        for copy in outside:
            if guards[copy].upcoming is not Upcoming.RESET:
                guards[copy].commit()
        if (executed := lane.commit()) is None:
            executed = np.array(chosen)
        elif outside:
            executed[outside] = chosen
        return actions.new_tensor(executed) if hasattr(actions, "new_tensor") else executed

    def _start(self, seen: Sights, copies: Sequence[int], *, twice: bool = False) -> Reports:
        """Take in a call of `reset()`. With `twice`, a reset that was due before it may still come."""
        lane, guards, chosen = self._lane, self._guards, np.zeros(len(self._guards), bool)
        chosen[copies] = True
        try:
            starts = {copy: seen.start(copy) for copy in lane.begin(seen, chosen, twice=twice)}
        except BaseException:
            self._lose_sight(copies)
            raise
        for copy in starts:
            lane.draws.give_back(copy)
        due = [copy for copy in starts if guards[copy].upcoming in (Upcoming.LIKELY_RESET, Upcoming.RESET)]
        self._reset(starts)
        for copy in due if twice else ():
            guards[copy].upcoming = Upcoming.LIKELY_RESET
        return self._conclude(seen, chosen)

    def _arrive(self, arrivals: Arrivals, rewards: Any) -> tuple[Reports, Any]:
        """Take in a step. Gives the reports, and the rewards less any penalty."""
        lane = self._lane
        try:
            each = {copy: arrivals.of(copy) for copy in lane.arrive(arrivals)}
        except BaseException:
            self._lose_sight(range(len(self._guards)))
            raise
        self._advance(each)
        if not self._settings.penalty:
            return self._conclude(arrivals.seen, lane.everywhere, rewards), rewards
        penalised = lane.penalised.copy()
        for copy in each:
            penalised[copy] = self._guards[copy].is_penalised(self._guards[copy].report)
        penalties = self._price.of_many(rewards, penalised)
        reports = self._conclude(arrivals.seen, lane.everywhere, rewards)
        reports.add("reward", np.array(as_array(rewards), dtype=float).ravel())
        reports.add("penalty", penalties)
        if hasattr(rewards, "new_tensor"):
            return reports, rewards - rewards.new_tensor(penalties)
        return reports, rewards - penalties.astype(np.result_type(np.asarray(rewards), np.float32))

    def _conclude(self, seen: Sights, having: NDArray[np.bool_], rewards: Any = None) -> Reports:
        lane = self._lane
        lane.serve(having)
        reports = lane.reports(having, {c: self._guards[c].describe() for c in lane.outside if having[c]})
        lane.check_in(seen)
        if self._keeps_books:
            self._book(reports, rewards)
        self._supervisor.raise_deferred()
        return reports

    def _lose_sight(self, copies: Collection[int]) -> None:
        self._gather()
        super()._lose_sight(copies)

    def _own_masks_in(self, seen: Sights, reports: Reports) -> dict[int, dict[str, Any]]:
        """As `_narrowed`. An environment with masks of its own has no copy in the lane."""
        has_masks = self._lane.is_closed and seen.needs_guards
        return self._narrowed({copy: seen.info(copy) for copy in reports.each}) if has_masks else {}
