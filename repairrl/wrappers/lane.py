"""The fast lane: the copies whose steps are ordinary take them together, as arrays.

A copy is *checked out* to its own guard and track for anything else, and back in when it is ordinary again.
The lane takes each half of a step first, and the guards then take it for the copies that are outside.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from repairrl.batch.episodes import VIOLATED, ByAction, Episodes, Memories
from repairrl.batch.filter import NoBatchError
from repairrl.batch.labels import BatchPacker
from repairrl.batch.table import Flags, Integers, least, some
from repairrl.runtime.decision import with_details
from repairrl.runtime.episode import Memory
from repairrl.supervisor.supervisor import Supervisor
from repairrl.wrappers.boundaries import Boundary
from repairrl.wrappers.guard import Guard, Upcoming
from repairrl.wrappers.infos import CONVERSION, Common, Reports, finished
from repairrl.wrappers.options import Options
from repairrl.wrappers.replacement import Draws
from repairrl.wrappers.sights import Arrivals, Sights
from repairrl.wrappers.table import Choices

_AT_RANDOM, _BY_GUARD = -1, -2


class Lane:
    """It holds the copies `inside`, and none once it `is_closed`. `after_end` is as for `Boundary`."""

    _episodes: Episodes

    def __init__(
        self,
        supervisor: Supervisor,
        guards: Sequence[Guard],
        boundaries: Sequence[Boundary],
        options: Options,
        after_end: Upcoming | None,
    ) -> None:
        self._supervisor, self._versions, self._options = supervisor, supervisor.versions, options
        self._guards, self._boundaries, self._after_end = guards, boundaries, after_end
        self._table, self._copies = guards[0].table, len(guards)
        self._indices = np.array(self._table.indices)
        self.draws = Draws([guard.replacer for guard in guards])
        self.everywhere, self._nowhere = np.ones(len(guards), bool), np.zeros(len(guards), bool)
        self.inside, self._outside = self._nowhere.copy(), set(range(len(guards)))
        self.is_closed = self._has_arrays = False
        self._watched: object = None
        self._common: dict[object, Common] = {}
        # What each copy's guard, boundary and track would know of its episode.
        self.seen: Sights | None = None
        self._is_observed = False
        self._ended, self._cut_short, self._intact, self.penalised = np.zeros((4, len(guards)), bool)
        self._unsure = np.zeros(len(guards), np.int64)
        # The reports on the step under way.
        self._acted: dict[str, Any] = {}
        self._broken: dict[int, tuple[str, ...]] = {}
        self._versions.lane = self

    @property
    def outside(self) -> list[int]:
        return sorted(self._outside)

    @property
    def _holds_any(self) -> bool:
        return len(self._outside) < self._copies

    def _admit(self, copies: list[int]) -> None:
        self.inside[copies] = True
        self._outside.difference_update(copies)

    def _is_open(self) -> bool:
        """Take up the version in force. False if it has no array form."""
        versions, options = self._versions, self._options
        if self.is_closed:
            return False
        if self._watched is not versions.evidence.watched or (self._has_arrays and self._episodes.full):
            self.gather()
            self._watched, self._has_arrays = versions.evidence.watched, False
            try:
                self._episodes = Episodes(versions.shield, options.patience, options.warn_after)
                self._log = versions.evidence.batch_log(self._copies)
            except NoBatchError:
                return False
            self._packer, self._has_arrays = BatchPacker(versions.shield.strategy.checker.layout), True
            blank = self._episodes.memories([Memory(0, (None,) * 3, {}, versions.shield.start().memory.own)])
            self._memories = blank[0].of(np.zeros(self._copies, np.int64))
            self._substitutes = ByAction(self._episodes, len(self._indices))
        return self._has_arrays

    # Between the lane and the guards

    def _check_out(self, copies: Flags) -> None:
        for copy in (copies & self.inside).nonzero()[0].tolist():
            guard, ended = self._guards[copy], self._ended.item(copy)
            memory = self._episodes.memory(self._memories, copy, observed=self._is_observed)
            self._log.hand_over(copy, guard.track.log, self._memories)
            guard.track.take_over(memory, judged=ended, unsure_until=self._unsure.item(copy))
            if self._is_observed and self._unsure[copy] and not memory.steps:
                guard.track.intersect(self._episodes.decisions[self._memories.answers[copy]])
            self._unsure[copy] = 0
            guard.upcoming = self._after_end if ended and self._after_end else Upcoming.TRANSITION
            guard.observation = self.seen and self.seen.observation(copy)
            guard.report = self._report(copy) if self._acted or copy in self._broken else None
            self._boundaries[copy].cut_short = self._cut_short.item(copy)
            self.draws.give_back(copy)
            self.inside[copy] = False
            self._outside.add(copy)

    def check_in(self, seen: Sights) -> None:
        """Take back the copies that are ordinary again, once their reports are made."""
        self.seen, self._acted, self._broken = seen, {}, {}
        if not self._is_open() or not (copies := [c for c in self.outside if self._guards[c].is_ordinary]):
            return
        tracks = [self._guards[copy].track for copy in copies]
        memories, unusual = self._episodes.memories([track.memory for track in tracks])
        usual = (~unusual).nonzero()[0]
        copies, tracks = [copies[at] for at in usual], [tracks[at] for at in usual]
        if not copies:
            return
        for track in tracks:
            self._versions.absorb(track)
            track.decision = None
        self._log.take_over(copies, [track.log for track in tracks])
        self._memories, self._is_observed = self._memories.updated(copies, memories.of(usual)), True
        self._admit(copies)
        self._ended[copies] = False
        self._cut_short[copies] = [self._boundaries[copy].cut_short for copy in copies]

    def gather(self) -> None:
        """Check out every copy, and leave nothing in the log."""
        self._check_out(self.inside)
        self.drain()

    def drain(self) -> None:
        if self._has_arrays:
            self._versions.evidence.absorb_batch(self._log, thorough=True)

    @property
    def logged(self) -> int:
        return len(self._log) if self._has_arrays else 0

    # Actions

    def choose(self, actions: Any) -> None:
        """Settle what each copy would execute. Until `commit`, nothing changes but who is inside."""
        self._acted, self._broken = {}, {}
        proposed = self._table.actions.locate_all(actions, self._copies) if self._holds_any else None
        if proposed is None or not self._is_observed:
            self._check_out(self.inside)
            return
        episodes, answers, options = self._episodes, self._memories.answers, self._options
        self._resets = self._ended if self._after_end is Upcoming.RESET else self._nowhere
        acting, substitutes = self.inside & ~self._resets, proposed.copy()
        found = self._substitutes.get(answers, proposed, partial(self._substitute, answers, proposed), acting)
        np.putmask(substitutes, acting, found)
        forbidden = substitutes != proposed
        if least(substitutes) < 0:
            self._check_out(substitutes == _BY_GUARD)
            copies, acting = (substitutes == _AT_RANDOM).nonzero()[0], acting & self.inside
            counts = episodes.masks.take(answers[copies], axis=0).T.take(self._indices, axis=0).cumsum(axis=0)
            substitutes[copies] = (counts <= self.draws.peek(copies) * counts[-1]).sum(axis=0)
            substitutes = np.maximum(substitutes, 0)
        executed = proposed.copy() if options.monitor_only else substitutes
        states, broken = episodes.complete(self._memories, self._indices.take(executed), acting)
        if least(states) < 0:
            self._check_out(states < 0)
            states = np.maximum(states, 0)
        self._chosen = proposed, executed, substitutes, forbidden & self.inside, states, broken

    def _substitute(self, answers: Integers, proposed: Integers, copy: int) -> int:
        """The choice that serves for a copy's proposal, or else how to find it."""
        allowed, choice, options = self._allowed(answers.item(copy)), proposed.item(copy), self._options
        if choice in allowed:
            return choice
        if not allowed or options.scores is not None or callable(options.replace):
            return _BY_GUARD
        if options.replace == "random":
            return _AT_RANDOM if len(allowed) > 1 else allowed[0]
        action = self._table.actions.action(choice)
        return self._guards[copy].replacer.nearest(action, self._table.indices[choice], allowed)

    def commit(self) -> Any:
        """The actions to execute, with any action for the copies outside. None if that is all of them."""
        if not self._holds_any:
            return None
        proposed, executed, substitutes, forbidden, states, self._broken = self._chosen
        episodes, actions, options = self._episodes, self._table.actions.actions, self._options
        if options.replace == "random":
            self.draws.use(forbidden)
        self._log.add(self._memories, states, self.inside, self._resets)
        self._distrust()
        self._memories, self._is_observed = episodes.commit(self._memories, states, self.inside), False
        if some(self._resets):
            self._memories = episodes.restart(self._memories, self._resets)
        self.penalised = forbidden & False if options.monitor_only else forbidden
        self._acted = {"proposed": actions(proposed), "executed": actions(executed), "allowed": ~forbidden}
        self._acted["overridden"] = self.penalised
        if options.monitor_only:
            self._acted["would_execute"] = actions(substitutes)
        return self._acted["executed"].copy()

    def _distrust(self) -> None:
        """Learn nothing from the step just logged where it, or its context, may not be a true transition."""
        if self._after_end is Upcoming.LIKELY_RESET:
            self._log.entries[-1].logged[(self._unsure > 0) & (self._memories.steps < self._unsure + 2)] = (
                False
            )

    def _allowed(self, answer: int) -> Choices:
        return self._table.allowed(self._episodes.decisions[answer].mask)

    def offered(self) -> tuple[list[Choices], Integers]:
        """As `Guard.offered`: the distinct answers, and the place among them of each copy inside."""
        if self._holds_any:
            stuck = self._episodes.stuck.take(self._memories.answers)
            self._check_out(stuck & ~self._ended if self._is_observed else self.inside)
        if not self._holds_any:
            return [], np.zeros(self._copies, np.int64)
        answers, anything = self._memories.answers * self.inside, tuple(range(len(self._indices)))
        distinct = np.bincount(answers).nonzero()[0]
        offers = [() if self._options.monitor_only else self._allowed(answer) for answer in distinct.tolist()]
        return [each or anything for each in offers], distinct.searchsorted(answers)

    # Observations

    def arrive(self, arrivals: Arrivals) -> list[int]:
        """As `Boundary.arrive` and all that follows it. Gives the copies that it leaves to their guards."""
        self._close_for(arrivals.step)
        if not self._holds_any:
            return self.outside
        episodes, ended = self._episodes, arrivals.ended
        inputs = firsts = self._packer.pack(arrivals.seen.labels, self._copies)
        if arrivals.final is not None:
            inputs = np.where(ended, self._packer.pack(arrivals.final.labels, self._copies), firsts)
        memories, unusual = episodes.observe(self._memories, inputs, self.inside)
        begun, restarts = memories, None
        if self._after_end is None:
            unusual |= self._may_be_overwritten(arrivals, ended & self.inside, inputs ^ firsts)
            restarts = ended
        elif self._after_end is not Upcoming.RESET:
            restarts = self._ended & ~ended & self._seem_resets(memories.answers)
            unusual = (unusual | self._ended) & ~restarts
        if self._after_end is not None and arrivals.final is not None:
            unusual |= ended
        if some(episodes.stuck):  # It is an error only once the copy has to act, but that names its labels.
            unusual |= episodes.stuck.take(memories.answers) & ~ended
        if restarts is not None:
            begun, failed = self._begun(memories, firsts, restarts & self.inside & ~unusual)
            unusual |= failed
        if some(unusual):
            self._check_out(unusual)
        self._finish(memories, ended & self.inside)
        if restarts is not None and some(restarts := restarts & self.inside):
            self._close(memories, begun, restarts)
        self._memories, self._is_observed, self.seen = begun, True, arrivals.seen
        self._ended, self._cut_short = ended if self._after_end else ended & False, arrivals.cut_short
        return self.outside

    def _seem_resets(self, onward: Integers) -> Flags:
        """As `Boundary._settle`, for observations that are possible starts, and have these answers if not."""
        has_trials = len(self._versions.evidence.watched) > 1
        if self._after_end is Upcoming.LIKELY_RESET and self._options.patience is None and not has_trials:
            return np.asarray((onward == VIOLATED) | (onward >= 0))
        return np.asarray(onward == VIOLATED)

    def _close(self, memories: Memories, begun: Memories, copies: Flags) -> None:
        """These copies have begun anew: after a final observation, or on a step that was really a reset."""
        if self._after_end is None:
            self._log.add_finals(memories, copies)
            return
        self._log.end_with_last(copies)
        self._unsure[copies] = 0
        if len(either := (copies & (memories.answers >= 0)).nonzero()[0]):
            begun.answers[either] = self._episodes.intersect(begun.answers[either], memories.answers[either])
            self._unsure[either] = self._guards[0].track.lost_steps
        self.penalised = self.penalised & ~copies
        self._broken = {copy: names for copy, names in self._broken.items() if not copies[copy]}

    def begin(self, seen: Sights, copies: Flags, *, twice: bool) -> list[int]:
        """Take in a call of `reset()`. Gives those of the copies that it leaves to their guards."""
        self._acted, self._broken = {}, {}
        self._close_for(seen)
        self._check_out(copies & self._ended & twice if self._is_observed else self.inside)
        if not self._is_open():
            return copies.nonzero()[0].tolist()
        going, fresh = (
            copies & self.inside,
            [c for c in self.outside if copies[c] and self._guards[c].is_unused],
        )
        starting = going.copy()
        starting[fresh] = True
        begun, failed = self._begun(self._memories, self._packer.pack(seen.labels, self._copies), starting)
        self._check_out(failed)
        self._finish(self._memories, going & ~failed & ~self._ended)
        self._log.add_finals(self._memories, going & ~failed)
        self._distrust()
        self._unsure[copies] = 0
        self._admit([copy for copy in fresh if not failed[copy]])
        self._memories, self._is_observed, self.seen, self._ended = begun, True, seen, self._ended & ~copies
        return [copy for copy in self.outside if copies[copy]]

    def _close_for(self, seen: Sights) -> None:
        if not self.is_closed and seen.needs_guards:
            self.is_closed = True
            self.gather()

    def _begun(self, memories: Memories, inputs: Integers, starting: Flags) -> tuple[Memories, Flags]:
        """The memories with these copies at the start of an episode, and those whose start is unusual."""
        failed = np.zeros(self._copies, bool)
        if not len(copies := starting.nonzero()[0]):
            return memories, failed
        episodes, every = self._episodes, starting[copies]
        new, unusual = episodes.observe(episodes.restart(memories.of(copies), every), inputs[copies], every)
        failed[copies] = unusual | episodes.stuck.take(new.answers)
        return memories.updated(copies, new), failed

    def _may_be_overwritten(self, arrivals: Arrivals, closing: Flags, changes: Integers) -> Flags:
        """The copies whose final observation is missing, or in doubt."""
        doubtful = closing & ~arrivals.has_final
        layout = self._versions.shield.strategy.checker.layout
        for copy in (closing & arrivals.has_final & ~self._intact).nonzero()[0].tolist():
            same = self._boundaries[copy].unchanged(*arrivals.ends(copy))
            alike = [not changes.item(copy) & layout.mask([name]) for name in layout.inputs.names]
            self._intact[copy], doubtful[copy] = (
                not same,
                any(alike) if any(same) else bool(same) and all(alike),
            )
        return doubtful

    def _finish(self, memories: Memories, copies: Flags) -> None:
        """No action follows the observations of these copies."""
        for copy, names in self._episodes.final_breaches(memories, copies).items():
            self._broken[copy] = tuple(dict.fromkeys([*self._broken.get(copy, ()), *names]))

    def _note_recovery(self, recovering: Flags) -> None:
        """One copy speaks for all."""
        episodes, memories = self._episodes, self._memories
        if recovering[copy := int(recovering.argmax())]:
            details = episodes.filter.details(memories.pending[:, copy, None], memories.steps[copy, None])
            decision = episodes.decisions[memories.answers[copy]]
            decision = with_details(decision, {key: each.item() for key, each in details.items()})
            self._supervisor.note(episodes.shield.strategy.filter.recovery(decision), memories.steps[copy])

    def serve(self, having: Flags) -> None:
        """Give the supervisor the turn that a track's step would have. One of these copies reports on it."""
        if not some(copies := having & self.inside if self._outside else having):
            return
        if len(self._log.entries) >= self._versions.evidence.rows(self._copies):
            self._versions.evidence.absorb_batch(self._log, thorough=False)
        if self._options.journal is not None and (self._memories.steps[copies] == 0).any():
            self._versions.save()
            self._versions.catch_up()
        self._supervisor.referee.breaches += self._broken.values()
        if self._supervisor.has_work:
            self._check_out(np.arange(self._copies) == (reporter := int(copies.argmax())))
            self._guards[reporter].track.eventful = True
        if tracks := [
            self._guards[c].track for c in self.outside if having[c] and self._guards[c].track.eventful
        ]:
            self._supervisor.review(tracks)

    # Reports

    def _report(self, copy: int) -> dict[str, Any]:
        """What `Guard.report` would be by now."""
        acted = {key: each.item(copy) if each.ndim == 1 else each[copy] for key, each in self._acted.items()}
        return self._guards[copy].idle_report() | acted | {"broken_guarantees": [*self._broken.get(copy, ())]}

    def reports(self, having: Flags, outside: dict[int, dict[str, Any]]) -> Reports:
        """As `Guard.describe`. `outside` has the reports of the copies that are not inside."""
        if not self._holds_any:
            return Reports(having, outside)
        episodes, memories, flat = self._episodes, self._memories, self._options.info == "flat"
        winning = episodes.winning.take(memories.answers)
        if some(recovering := episodes.recovering.take(memories.answers)):
            self._note_recovery(having & self.inside & recovering)
        columns = {**self._acted, "in_winning_region": winning, "recovering": recovering}
        columns |= episodes.filter.details(memories.pending, memories.steps)
        broken = {
            c: finished({"broken_guarantees": [*names], "cost": float(bool(names))}, flat=flat)
            for c, names in self._broken.items()
        }
        return Reports(having, broken | outside, self._common_report(), columns)

    def _common_report(self) -> Common:
        versions = self._versions
        state = (
            versions.version,
            bool(versions.unkept),
            self._supervisor.is_repairing,
            CONVERSION in sys.modules,
        )
        if state not in self._common:
            common = self._guards[0].idle_report() | {"best_effort": [*versions.shield.best_effort]}
            common |= dict(zip(("version", "repair_failed", "repairing"), state, strict=False))
            self._common = {state: Common(finished(common, flat=self._options.info == "flat"), self._copies)}
        return self._common[state]
