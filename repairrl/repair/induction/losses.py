"""Steps whose result the logs hide. They may be the very steps that went wrong."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from repairrl.errors import InputError
from repairrl.repair.induction.log import (
    Cube,
    Feature,
    Flags,
    Integers,
    Log,
    between,
    cubes_formula,
    is_choice,
)
from repairrl.spec.syntax.printer import format_expr
from repairrl.traces.runs import CROWDING_CHANCE, FEW_LOSSES, LOG_THE_END

_BANDS = 8


@dataclass
class Losses:
    """Where results are missing.

    `unseen` are those of the unseen situations in which episodes ended. Gaps crowd in the situations that are
    `hiding`. The other gaps are `stray`, and if they are few, `stray_at` has the situation before each.
    """

    unseen: list[Cube] = field(default_factory=list)
    hiding: list[Cube] = field(default_factory=list)
    stray: int = 0
    stray_at: list[Cube] = field(default_factory=list)
    advice: str = ""

    def notes(self, *, trusted: bool) -> Iterator[str]:
        if self.unseen:
            where = _listed(self.unseen)
            yield f"Episodes end with an action whose result is not logged, where {where}. {self.advice}"
        if self.hiding:
            yield (
                f"Results are missing too often for chance where {_listed(self.hiding)}. The gaps may hide a "
                "failure, so nothing is assumed of what follows there."
            )
        steps = f"{self.stray:,} step{'s' * (self.stray > 1)} before a gap or a log's end"
        if self.stray and trusted:
            yield (
                f"TENTATIVE: the result of {steps} is missing. No situation clearly has more than its "
                "share of these, so they are taken to be like the others. Check that no failure makes the "
                "log break off."
            )
        elif self.stray:
            yield (
                f"The result of {steps} is missing, so nothing is assumed of what follows "
                f"{_listed(self.stray_at)}. If no failure made the log break off, extrapolate."
            )


def _listed(cubes: Sequence[Cube]) -> str:
    texts = list(dict.fromkeys(f"`{format_expr(cubes_formula([cube]))}`" for cube in cubes))
    return " or ".join(texts[:3]) + (f", and {len(texts) - 3} more" if len(texts) > 3 else "")


def losses_of(log: Log, unseen: Sequence[Cube]) -> Losses:
    """Refuses logs that hide how episodes end, unless nothing is assumed of those steps anyway."""
    losses = Losses(advice=LOG_THE_END.format(name=log.inputs[0].name if log.inputs else "x"))
    ended = np.array([run.end not in ("gap", "stopped") for run in log.runs if run.is_lost], dtype=bool)
    inside = [_within(log, cube, log.lost) for cube in unseen]
    shown = ~np.any([np.zeros_like(ended), *inside], axis=0)
    if count := int((ended & shown).sum()):
        raise InputError(
            f"{count:,} episode{'s end' if count > 1 else ' ends'} with an action whose result is not "
            f"logged, as at {log.place(int(log.lost[ended & shown][0]))}. Such a log hides just the steps "
            f"that end in a failure. {losses.advice}"
        )
    losses.unseen = [cube for cube, rows in zip(unseen, inside, strict=True) if (rows & ended).any()]
    lost, logged = log.lost[shown], log.sources
    while len(lost) and (cube := _crowded(log, lost, logged)) is not None:
        losses.hiding.append(cube)
        lost, logged = (rows[~_within(log, cube, rows)] for rows in (lost, logged))
    losses.stray = len(lost)
    for at in lost.tolist() if len(lost) < FEW_LOSSES else ():
        codes = {feature: int(log.codes[feature.variable.name][at]) for feature in log.present}
        losses.stray_at.append({feature: 1 << code for feature, code in codes.items() if code >= 0})
    return losses


def _within(log: Log, cube: Cube, states: Integers) -> Flags:
    inside = np.ones(len(states), dtype=bool)
    for feature, codes in cube.items():
        seen, place = np.unique(log.codes[feature.variable.name][states], return_inverse=True)
        inside &= np.array([code >= 0 and codes >> code & 1 for code in seen.tolist()], dtype=bool)[place]
    return inside


def _crowded(log: Log, lost: Integers, logged: Integers) -> Cube | None:
    """The situation that has most clearly more than its share of the lost steps, if one has."""
    from scipy.special import betainc, betaln

    states, share = np.concatenate([lost, logged]), len(lost) / (len(lost) + len(logged))
    best: tuple[float, Cube] | None = None
    groupings = _groupings(log.present)
    for widths in groupings:
        # A step whose action is blank counts in groups of its own, which are not tested.
        table = np.array([log.codes[f.variable.name][states] // width for f, width in widths.items()]).T
        place = np.zeros(len(states), dtype=np.int64)
        for column in table.T:
            place = np.unique(place * (column.max() + 2) + column + 1, return_inverse=True)[1]
        trials, hits = np.bincount(place), np.bincount(place[: len(lost)], minlength=place.max() + 1)
        hits[place[(table < 0).any(axis=1)]] = 0
        chance = np.where(hits > 1, betainc(np.maximum(hits, 1), trials - hits + 1, share), 1)
        # Tiny chances round to 0, so the likelihood of the counts themselves ranks the groups.
        rank = hits * np.log(share) + (trials - hits) * np.log1p(-min(share, 1 - 1e-12))
        rank -= betaln(hits + 1, trials - hits + 1)
        for group in np.flatnonzero(chance * len(trials) * len(groupings) < CROWDING_CHANCE):
            if best is None or rank[group] < best[0]:
                bands = zip(widths.items(), table[np.argmax(place == group)].tolist(), strict=True)
                best = rank[group], {f: between(n * w, min((n + 1) * w, f.size) - 1) for (f, w), n in bands}
    return best and best[1]


def _groupings(features: Sequence[Feature]) -> list[dict[Feature, int]]:
    """Ways to group steps: by the action, a variable, both, or everything. Numbers also go in wider bands."""
    action = {feature: 1 for feature in features if is_choice(feature.variable)}
    found = [action, dict.fromkeys(features, 1)]
    for feature in features:
        for width in {1, -(-feature.size // _BANDS) if feature.ordered else 1}:
            found += [{feature: width}, {**action, feature: width}]
    return [widths for at, widths in enumerate(found) if widths and widths not in found[:at]]
