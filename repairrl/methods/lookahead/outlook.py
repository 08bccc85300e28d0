"""One look ahead: many plans are played under every scenario, each only until its fate is known.

A *plan* is some fixed actions, and then the backup. It *passes* if it keeps the guarantees until it is at
home, or its episode ends, or for `steps` steps. One that is still heading for a limit then is followed
further.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from repairrl.methods.lookahead.disturbances import Scenarios
from repairrl.methods.lookahead.margins import Margins
from repairrl.methods.lookahead.objectives import Objectives
from repairrl.models.running.simulation import Leg, Policy, Simulation, fixed
from repairrl.models.transitions import Flags, Floats

SLACK = 1e-4
"""The margin that a plan must keep, since labels are rounded and a simulation does not repeat exactly."""
FURTHEST = 3
"""No plan is followed for more than so many times `steps`."""
_RANK_WEIGHT = 1000.0
# Real disturbances switch between the extremes, which may take a plan further than holding any of them does.
# So a plan keeps this share of the difference between its scenarios as slack too, up to a limit.
_SWITCHING, _MOST_SLACK = 0.15, 0.02


@dataclass(frozen=True)
class Home:
    """The features at which `rows @ (features - centre)` is at most 1. The backup is safe there."""

    centre: Floats
    rows: Floats

    def distance(self, features: Floats) -> Floats:
        """For each column."""
        return np.maximum.reduce(self.rows @ (features - self.centre[:, None]))  # type: ignore[no-any-return]


class Outlook(NamedTuple):
    """For each plan. `margins` is by step and plan, less the slack. It is infinite where not played.

    `first` has the outcomes of the first step, by plan and scenario.
    """

    passes: Flags
    is_home: Flags
    margins: Floats
    first: Floats

    @property
    def survival(self) -> NDArray[np.intp]:
        return survival_of(self.margins)


def survival_of(margins: Floats) -> NDArray[np.intp]:
    """The steps before the first breach. The first axis has the steps."""
    return np.logical_and.accumulate(margins > 0).sum(axis=0)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Looker:
    """If it `needs_home`, every plan is followed until it is there, and does not pass otherwise."""

    simulation: Simulation
    objectives: Objectives
    scenarios: Scenarios
    steps: int
    backup: Policy
    home: Home | None = None
    needs_home: bool = False
    is_patient: bool = True
    """Whether a plan that is still heading for a limit is followed further."""

    def with_backup(self, backup: Policy, steps: int) -> Looker:
        return replace(self, backup=backup, steps=steps)

    def _legs(self, expected: int) -> list[int]:
        """The steps between two looks at the margins. They grow, since a look costs a few steps.

        Of the looks before a plan is `expected` to end, only the last is kept, and none if there is no home.
        """
        legs, left = list[int](), self.steps - 1
        while left > 0:
            length = 3 + sum(legs) // (1 if self.home is None else 4)
            legs.append(length if 2 * length <= left else left)
            left -= legs[-1]
        while len(legs) > 1 and (legs[0] + legs[1] < expected - 1 or (expected and self.home is None)):
            legs[:2] = [legs[0] + legs[1]]
        return legs

    def look(
        self,
        states: NDArray[Any],
        labels: Floats,
        actions: Floats,
        *,
        expected: int = 0,
        rivals: int = 1,
        escorted: bool = False,
        lenient: Flags | bool = False,
    ) -> Outlook:
        """Play plans. `states` is by plan and scenario, `labels` by plan, and `actions` by step and plan.

        They are `expected` to pass after so many steps, or with 0 may fail. Of each so many `rivals`, only
        the first that passes is of interest. If they are `escorted`, all last as long as the very first.
        A `lenient` plan needs no slack.
        """
        count, width, given = len(states), len(self.scenarios), len(actions)
        play = _Play(self, states, labels, actions)
        end, further = given + self.steps - 1, max(2, self.steps // 4)
        lengths = iter([1] * given + self._legs(expected))
        margins = np.full((FURTHEST * end + further, count), np.inf)
        passes, is_home = np.zeros((2, count), bool)
        plans, is_strict = np.arange(count), ~(passes | lenient)
        with np.errstate(all="ignore"):
            while True:
                begun, leg = play.run.steps, play.advance(next(lengths, further))
                now, least = play.run.steps, self.margins(leg, play.before)
                margins[begun:now, plans] = each = _with_slack(least, width, is_strict)
                is_safe, is_done = np.minimum.reduce(each) > 0, play.run.ended
                if self.home is not None and now >= given:
                    is_done = is_done | (self.home.distance(leg.features[:, -1]) <= 1)
                is_home[plans] = is_done = _worst(is_done, width) & is_safe
                if now >= end and not self.needs_home:
                    is_last = now >= FURTHEST * end or not self.is_patient
                    is_done = is_safe & (is_done | is_last | _worst(self._is_calm(leg), width))
                passes[plans], going = is_done, is_safe & ~is_done
                if escorted:
                    going = going[::rivals].repeat(rivals)
                elif rivals > 1:
                    going &= ~np.logical_or.accumulate(passes.reshape(-1, rivals), axis=1).ravel()[plans]
                if not (left := np.count_nonzero(going)) or now >= FURTHEST * end:
                    return Outlook(passes, is_home, margins[:now], play.first)
                if left < len(plans):
                    play.keep(going.repeat(width))
                    plans, is_strict = plans[going], is_strict[going]

    def whole(
        self, states: NDArray[Any], labels: Floats, actions: Floats, steps: int
    ) -> tuple[Floats, Floats]:
        """Play plans for so many steps after their last fixed one begins, breach or not.

        Gives `first`, and margins by step, plan and scenario, in which the breach of a more important
        guarantee counts for far more.
        """
        play, lengths = _Play(self, states, labels, actions), [1] * len(actions) + [steps - 1] * (steps > 1)
        with np.errstate(all="ignore"):
            margins = np.concatenate([self._costs(play.advance(length), play.before) for length in lengths])
        return play.first, margins.reshape(len(margins), *states.shape[:2])

    def shifted(self, leg: Leg) -> Leg:
        if (unseen := self.scenarios.unseen) is None:
            return leg
        shifts = unseen[:, -len(leg.labels) :].T
        return leg._replace(
            labels=leg.labels + np.tile(shifts, leg.labels.shape[2] // shifts.shape[1])[:, None]
        )

    def margins(self, leg: Leg, before: Floats) -> Floats:
        """By step and row. Whatever lies between the scenarios of a plan counts for each of them."""
        margins = self._with_between(self.objectives.allowed(leg.labels), self.objectives.states, leg.labels)
        if (moves := self.objectives.moves) is None:
            return margins
        labels = np.concatenate([before[:, None], leg.labels[:, :-1]], axis=1)
        outputs = self.objectives.outputs(np.concatenate(leg.actions)).reshape(-1, *labels.shape[1:])
        values = np.concatenate([labels, outputs])
        return self._with_between(np.minimum(margins, moves(values)), moves, values)

    def _with_between(self, margins: Floats, formulas: Margins, values: Floats) -> Floats:
        if (width := len(self.scenarios)) == 1 or formulas.is_convex or values.shape[2] % width:
            return margins
        between = formulas.between(_worst(values, width), -_worst(-values, width))
        return np.minimum(margins, between.repeat(width, axis=1))

    def _costs(self, leg: Leg, before: Floats) -> Floats:
        """The margins, less much for the breach of each more important guarantee."""
        margins = np.nan_to_num(self.margins(leg, before), nan=-_RANK_WEIGHT, neginf=-_RANK_WEIGHT)
        for rank, each in enumerate(self.objectives.ranked[1:], 1):
            margins += np.fmin(each(leg.labels), 0) * _RANK_WEIGHT**rank
        return margins

    def _is_calm(self, leg: Leg) -> Flags:
        """Whether the guarantees would hold for as long again, if the labels went on changing as they do."""
        span = min(leg.labels.shape[1] - 1, max(1, self.steps // 8))
        last = leg.labels[:, -1]
        later = last + (last - leg.labels[:, -1 - span]) * (self.steps / max(span, 1))
        return self.objectives.states(later) > 0


class _Play:
    """A run of plans. `before` has the labels from which the last leg set out."""

    def __init__(self, looker: Looker, states: NDArray[Any], labels: Floats, actions: Floats) -> None:
        self._looker, self._shape, self._actions = looker, states.shape[:2], actions
        self.run = looker.simulation.run(
            states.reshape(-1, states.shape[2]), looker.scenarios.conditions(len(states))
        )
        self.before = self._last = labels.T.repeat(states.shape[1], axis=1)

    def advance(self, steps: int) -> Leg:
        looker, begun = self._looker, self.run.steps
        is_fixed = begun < len(self._actions)
        policy = fixed(self._actions[begun].repeat(self._shape[1], axis=0)) if is_fixed else looker.backup
        leg = self.run.advance(policy, steps)
        if not begun:
            first = looker.simulation.outcomes(self.run.states, leg.labels[:, 0].T).reshape(*self._shape, -1)
            self.first = first if looker.scenarios.unseen is None else first + looker.scenarios.unseen
        leg = looker.shifted(leg)
        self.before, self._last = self._last, leg.labels[:, -1]
        return leg

    def keep(self, rows: Flags) -> None:
        self.run.keep(rows)
        self._last = self._last[:, rows]


def _with_slack(margins: Floats, width: int, is_strict: Any) -> Floats:
    """Each plan's least margin, less its slack if it `is_strict`."""
    if width == 1:
        return np.asarray(margins - SLACK * is_strict)
    each = _by_scenario(margins, width)
    least, most = np.minimum.reduce(each), np.maximum.reduce(each)
    return np.asarray(least - (SLACK + np.minimum(_SWITCHING * (most - least), _MOST_SLACK)) * is_strict)


def _worst(values: NDArray[Any], width: int) -> NDArray[Any]:
    """The least of each plan's scenarios."""
    return values if width == 1 else np.minimum.reduce(_by_scenario(values, width))


def _by_scenario(values: NDArray[Any], width: int) -> NDArray[Any]:
    """A copy with the scenarios first, since NumPy is slow to reduce a short last axis."""
    return values.reshape(-1, width).T.copy().reshape(width, *values.shape[:-1], -1)
