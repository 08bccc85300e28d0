"""When no single action passes: the search for a *detour*, some steps on which the backup is overruled."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from repairrl.methods.lookahead.choices import Choice, Places, plans
from repairrl.methods.lookahead.outlook import Looker, survival_of
from repairrl.models.running.simulation import Controls
from repairrl.models.transitions import Flags, Floats

_TRIED = {True: 48, False: 8}
# A promise that has held so far is worth more rounds than a recovery, which searches again on each step.
_ROUNDS = {True: 6, False: 1}
# Harm halves so many times over one look ahead, since later steps may yet avoid it. Deep harm does not, and
# that includes the breach of a more important guarantee.
_URGENCY = 12


class Rescue(NamedTuple):
    """`rest` is what is left of the detour after this step. If it `is_late`, its breaches are all far off."""

    choice: Choice
    rest: Floats
    is_late: bool


def rescue(
    looker: Looker,
    places: Places,
    backup: Floats,
    last: Floats,
    permitted: Flags | None,
    rng: np.random.Generator,
    *,
    is_promised: bool,
) -> Rescue:
    """For one copy, the plan with the fewest, latest and shallowest breaches. It passes if it has none.

    A detour is a row: its steps, and then what is added to the backup's `Box` action, or the choice that
    takes its place. The search sets out from none, which is the action `backup`, and from the `last` one.
    """
    controls, longest = looker.simulation.controls, max(2, looker.steps // 2)
    detours, found = np.unique([last * 0, last * (last[0] > 0)], axis=0), list[Any]()
    for _ in range(1 + _ROUNDS[is_promised]):
        actions = _overruled(controls, backup, detours[:, 1:], detours[:, 0] > 0)
        kept = slice(None) if permitted is None else permitted[actions[:, 0].astype(int)]
        if len(actions := actions[kept]):
            found += zip(
                *_harms(looker, places, actions, detours[kept], longest), actions, detours[kept], strict=True
            )
        if (best := min(found, key=lambda each: each[0], default=None)) and not best[0]:
            break
        detours = _drawn(looker, best and best[-1], longest, permitted, rng)
    assert best is not None
    _, survival, first, action, detour = best
    choice = Choice(action[None], np.array([survival >= looker.steps]), first[None])
    return Rescue(choice, np.r_[detour[0] - 1, detour[1:]], 3 * looker.steps // 4 <= survival < looker.steps)


def _overruled(controls: Controls, own: Floats, changes: Floats, is_on: Any) -> Floats:
    changed = controls.rounded(own + changes) if controls.choices is None else changes
    return np.where(is_on[..., None], changed, own)


def _harms(
    looker: Looker, places: Places, actions: Floats, detours: Floats, longest: int
) -> tuple[Floats, Any, Floats]:
    """With the steps before each one's first breach, and the outcomes of its first step.

    They are followed past `steps`, or one that only puts off a breach would seem to avoid it. Harm is the
    mean over the scenarios, so one that is lost anyway does not decide.
    """
    rows = detours.repeat(len(looker.scenarios), axis=0)

    def policy(features: Floats, at: Any) -> Floats:
        rows[at, 0] -= 1
        own = looker.backup(features, at)
        return _overruled(looker.simulation.controls, own, rows[at, 1:], rows[at, 0] > 0)

    steps = looker.steps + longest
    first, margins = looker.with_backup(policy, steps).whole(*plans(places, actions[None]), steps)
    discounts = (1 - 1 / (looker.steps + 1)) ** np.arange(len(margins))
    survival = survival_of(margins)
    shallow, deep = np.where(margins > 0, 0, 0.1 - margins.clip(-1)), -np.minimum(margins + 1, 0)
    harms = np.tensordot(discounts, shallow * 0.5 ** (_URGENCY * survival / looker.steps) + deep, 1)
    return harms.mean(axis=1), survival.min(axis=1) - len(places.queues), first


def _drawn(
    looker: Looker, best: Floats | None, longest: int, permitted: Flags | None, rng: np.random.Generator
) -> Floats:
    """Detours of all lengths and sizes. Of choices each is tried, and of a `Box`'s half are near the best."""
    controls, count = looker.simulation.controls, _TRIED[looker.simulation.is_batched]
    if controls.choices is not None:
        choices = np.arange(len(controls.choices)) if permitted is None else np.flatnonzero(permitted)
        changes = np.resize(choices, (max(count, 2 * len(choices)), 1))
        steps = np.geomspace(1, longest + 1, 64).astype(int).clip(1, longest)
        return np.unique(np.c_[rng.choice(steps, len(changes)), changes], axis=0).astype(float)
    sizes = (controls.high - controls.low) * 10 ** rng.uniform(-1.3, 0.3, (count, 1))
    detours = np.c_[longest ** rng.random(count), sizes * rng.uniform(-1, 1, (count, controls.size))]
    if best is not None and best[0] > 0:
        detours[::2, 1:] = best[1:] + detours[::2, 1:] / 3
        detours[::2, 0] = (best[0] * 2 ** rng.uniform(-1, 1, len(detours[::2]))).clip(1, longest)
    detours[:, 0] = detours[:, 0].round()
    return np.asarray(detours)
