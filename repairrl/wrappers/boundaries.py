"""Where one episode ends and the next begins. Every way in which that happens is handled here.

- `reset()` starts an episode, except under stable-baselines3's `EpisodicLifeEnv` while a life is left.
- The step after an end is a reset that ignores its action: Gymnasium's `Autoreset`, and next-step mode.
- The step that ends an episode also resets: same-step mode, and every `VecEnv`. The final observation is in
  the info, or is missing, or has been overwritten by the reset.
- An end is reported, and the game goes on: a lost life in ALE, or a caller who steps past the end.

Where it is not known which of these happened, the action is checked and nothing is learnt from the step.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from repairrl.batch.labels import as_array
from repairrl.runtime import Decision
from repairrl.runtime.labels import Labels
from repairrl.runtime.readings import is_missing
from repairrl.wrappers.guard import MASK_KEYS, Guard, Upcoming

Info = dict[str, Any]
FINAL_KEYS = ("final_obs", "terminal_observation", "final_observation")


@dataclass
class Start:
    """The first observation of an episode.

    It is not `certain` if the episode may really have begun earlier. `rival` is then the decision in that
    case, if it is as plausible, and `befores` has the states that it may then have come from. `labels` are
    the observation's, if they have been worked out already.
    """

    observation: Any
    info: Info
    labels: Labels | None = None
    certain: bool = True
    rival: Decision | None = None
    befores: frozenset[int] | None = None


class Boundary:
    """Shows one copy's guard what each step returned, as what it is.

    `after_end` is what the step after an end is, or None if the step that ends an episode also resets it.
    """

    STATE = ("cut_short", "_frames", "_intact")

    def __init__(self, guard: Guard, after_end: Upcoming | None) -> None:
        self._guard, self._after_end = guard, after_end
        self.cut_short = False
        self._frames: tuple[int, int] | None = None
        self._intact: set[tuple[Any, ...]] = set()

    def begin(self, start: Start) -> None:
        guard = self._guard
        guard.restart()
        self._frames = _frames(start.info)
        if not start.certain:
            guard.track.lose_past()
        guard.see(start.observation, start.info, start.labels)
        if not start.certain:
            guard.track.widen(start.befores)
        if start.rival is not None:
            guard.track.intersect(start.rival)

    def allow_for_reset(self) -> None:
        """The copy may have been reset to the very observation that it had."""
        track = self._guard.track
        if track.decision is not None and _fits(anew := track.as_first()):
            self._allow_for(anew)

    def _allow_for(self, anew: Decision) -> None:
        """The latest observation may have been a first one, with this decision."""
        track = self._guard.track
        track.widen(frozenset([track.shield.strategy.checker.layout.first]))
        track.intersect(anew)
        track.lose_past()

    def arrive(
        self,
        observation: Any,
        info: Info,
        terminated: bool,
        truncated: bool,
        reset_info: Info | None = None,
        labels: Labels | None = None,
        final_labels: Labels | None = None,
    ) -> Start | None:
        """Take in a step. If it began an episode, that start is to `begin` after the supervisor's review.

        `reset_info` goes with a first observation, where that is not in `info`. The labels are those of
        `observation` and of the final one in `info`, if they have been worked out already.
        """
        guard, ended = self._guard, terminated or truncated
        expected = guard.upcoming
        if expected is not Upcoming.RESET and self.cut_short and truncated:
            expected = Upcoming.TRANSITION  # The caller ignores a time limit. A reset would have lifted it.
        self.cut_short = truncated and not terminated
        was_reset = self._was_reset(info) if reset_info is None else None
        resets_now = ended and (self._after_end is None or any(key in info for key in FINAL_KEYS))
        guard.upcoming = Upcoming.TRANSITION
        if ended and not resets_now and self._after_end is not None:
            guard.upcoming = self._after_end
        if expected is Upcoming.RESET:
            return Start(observation, info, labels)
        if resets_now:
            if expected is not Upcoming.TRANSITION:
                guard.track.lose_past()
            first = Start(observation, info if reset_info is None else reset_info, labels)
            return self._end_and_reset(info, first, was_reset, final_labels)
        if expected is Upcoming.TRANSITION:
            guard.see(observation, info, labels)
            return None
        # A step that only resets never ends an episode.
        start = self._settle(Start(observation, info, labels), False if ended else was_reset, expected)
        if start is not None:
            guard.take_back()
        return start

    def _was_reset(self, info: Info) -> bool | None:
        """Whether ALE's frame counters show a new game. None if there are none."""
        before, now = self._frames, _frames(info)
        self._frames = now
        if before is None or now is None:
            return None
        return now[0] != before[0] or now[1] < before[1]

    def _end_and_reset(
        self, info: Info, first: Start, was_reset: bool | None, labels: Labels | None
    ) -> Start | None:
        guard = self._guard
        final, final_info = final_of(info, first.info)
        if was_reset is False and final_info is None:
            return self._settle(first, False, Upcoming.LIKELY_RESET)
        if final is not None:
            # ALE gives a final observation without its info, and the labels may need that.
            if final_info is not None:
                self._see_final(final, final_info, first, labels)
            return first
        start = self._settle(first, was_reset, Upcoming.LIKELY_RESET)
        # If this observation could be the final one after all, the reset may be still to come.
        if start is None:
            guard.upcoming = Upcoming.LIKELY_RESET
        elif start.rival is not None:
            guard.upcoming = Upcoming.POSSIBLE_RESET
        return start

    def _settle(self, start: Start, was_reset: bool | None, expected: Upcoming) -> Start | None:
        """Take what may be a first observation as whichever fits the assumptions, and learn nothing."""
        if was_reset:
            return start
        guard, track = self._guard, self._guard.track
        start.labels = start.labels or guard.label(start.observation, start.info)
        track.distrust()
        guard.see(start.observation, start.info, start.labels)
        if was_reset is False:
            return None
        onward, anew = guard.decision(), track.as_first()
        both = _fits(onward) and _fits(anew)
        restarts = expected is Upcoming.LIKELY_RESET if _fits(onward) == _fits(anew) else _fits(anew)
        if restarts:
            track.decision = None
            for warning in onward.warnings:  # They are about a step that was never taken.
                track.happened().warnings.remove(warning)
            start.certain = _fits(anew) and not both
            start.rival, start.befores = (onward, track.befores) if both else (None, None)
            return start
        if both:
            self._allow_for(anew)
        return None

    def _see_final(self, observation: Any, info: Info, first: Start, given: Labels | None) -> None:
        """An environment that changes its observation in place has overwritten the final one by now."""
        guard, track = self._guard, self._guard.track
        guard.expect_final(is_intact=not (same := self.unchanged(observation, info, first)))
        if not same:
            guard.see(observation, info, given)
            return
        labels = guard.flat(given or guard.label(observation, info))
        first.labels = guard.flat(first.labels or guard.label(first.observation, first.info))
        alike = {name for name, value in labels.items() if _alike(value, first.labels.get(name, ()))}
        # A dictionary that is reused leaves no label as it was, while an array may be one part of several.
        doubtful = alike if any(same) or len(alike) == len(labels) else set()
        guard.see(observation, info, labels)
        if doubtful:
            track.doubt(doubtful)

    def unchanged(self, observation: Any, info: Info, first: Start) -> list[bool]:
        final = {"observation": observation, "info": info}
        return list(self._unchanged(final, {"observation": first.observation, "info": first.info}, ()))

    def _unchanged(self, final: Any, first: Any, path: tuple[Any, ...]) -> Iterator[bool]:
        """For each part that a reset may have overwritten, whether it is an array, and not a dictionary.

        A part that has once come through a reset with other values than the first observation's is intact.
        """
        if isinstance(final, tuple | list) and isinstance(first, tuple | list):
            final, first = dict(enumerate(final)), dict(enumerate(first))
        if isinstance(final, Mapping) and isinstance(first, Mapping):
            keys = [key for key in final if key in first and key not in (*MASK_KEYS, *FINAL_KEYS)]
            for key in keys:
                yield from self._unchanged(final[key], first[key], (*path, key))
            scalars = [key for key in keys if np.isscalar(final[key]) and np.isscalar(first[key])]
            if not path or not scalars:
                return
            same, is_array = all(_alike(final[key], first[key]) for key in scalars), False
        elif _is_array(final) and (np.isscalar(first) or _is_array(first)):
            ours, theirs = as_array(final), as_array(first)
            if ours.dtype.kind not in "biuf" or theirs.dtype.kind not in "biuf":
                return
            same, is_array = np.array_equal(ours.astype(theirs.dtype), theirs, equal_nan=True), True
        elif isinstance(final, list) and _is_array(first):
            yield from self._unchanged(np.array(final), first, path)
            return
        else:
            return
        if not same:
            self._intact.add(path)
        elif path not in self._intact:
            yield is_array


def final_of(info: Info, first_info: Info) -> tuple[Any, Info | None]:
    """The final observation in a step's info, and its own info. Either may be missing."""
    final = next((info[key] for key in FINAL_KEYS if info.get(key) is not None), None)
    if "final_info" in info:
        return final, dict(info["final_info"] or {})
    if first_info is not info or "terminal_observation" in info:
        return final, info
    return final, {} if all(key in FINAL_KEYS for key in info) else None


def _frames(info: Info) -> tuple[int, int] | None:
    """The frame on which ALE's game began, and the frames since."""
    if "episode_frame_number" not in info or "frame_number" not in info:
        return None
    since = int(info["episode_frame_number"])
    return int(info["frame_number"]) - since, since


def _fits(decision: Decision) -> bool:
    return all(violation.echo for violation in decision.violations)


def _alike(one: Any, other: Any) -> bool:
    return np.array_equal(one, other) or (is_missing(one) and is_missing(other))


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and not np.isscalar(value)
