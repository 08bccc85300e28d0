"""The situations that the logs never showed, in which nothing may be assumed.

A situation counts as shown if its action was taken at each of its inputs' values, if not at all of them at
once. Asking for more would leave nothing to generalise to: a log of any size misses most joint values.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from repairrl.repair.edits.cost import DOUBT, choice
from repairrl.repair.induction.log import Codes, Cube, Feature, Flags, Log, between, is_choice, stretches
from repairrl.variables import State, Value

_MOST_ACTIONS = 32
_WIDEST_GAP = 0.1
"""Within a number's logged range, a stretch that was never visited is bridged up to this share of it."""


def unseen(log: Log, actions: Sequence[State] | None) -> list[Cube]:
    choices = [feature for feature in log.present if is_choice(feature.variable)]
    joint = math.prod(feature.size for feature in choices) <= _MOST_ACTIONS
    everywhere = np.ones(len(log), dtype=bool)
    final = {feature: _final(log, feature) for feature in log.present}
    never = {feature: _missing(feature, everywhere) & ~final[feature] for feature in log.present}
    found: list[Cube] = [{feature: codes} for feature, codes in never.items() if codes]
    for group in [choices] if joint else [[feature] for feature in choices]:
        for codes in itertools.product(*(range(feature.size) for feature in group)):
            action = {feature: 1 << code for feature, code in zip(group, codes, strict=True)}
            if any(never[f] & code for f, code in action.items()) or not _is_possible(action, actions):
                continue
            taken = np.all([everywhere, *(f.codes == c for f, c in zip(group, codes, strict=True))], axis=0)
            if not taken.any():
                found.append(action)
                continue
            for feature in (feature for feature in log.present if feature not in group):
                missing = _missing(feature, taken) & ~final[feature]
                if missing & ~never[feature]:
                    found.append({**action, feature: _touching(missing, missing & ~never[feature])})
    return found


def _is_possible(action: Cube, actions: Sequence[State] | None) -> bool:
    def value(feature: Feature) -> Value:
        return feature.variable.values[action[feature].bit_length() - 1]

    return actions is None or any(
        all(other.get(f.variable.name, value(f)) == value(f) for f in action) for other in actions
    )


def _touching(codes: Codes, wanted: Codes) -> Codes:
    """The stretches of `codes` that hold some of `wanted`, so that a bound need not have two ends."""
    return sum(part for ends in stretches(codes) if (part := between(*ends)) & wanted)


def _missing(feature: Feature, taken: Flags) -> Codes:
    seen = np.unique(feature.codes[taken])
    missing = feature.everything & ~between(int(seen[0]), int(seen[-1]))
    visits = np.bincount(feature.codes, minlength=feature.size).cumsum()
    # What it says against chance that the action was not taken at one visit.
    bits = choice(len(taken) / max(len(taken) - taken.sum(), 1))
    for at in np.flatnonzero(np.diff(seen) > 1):
        first, last = int(seen[at]) + 1, int(seen[at + 1]) - 1
        wide = last - first + 1 > _WIDEST_GAP * (seen[-1] - seen[0])
        # Actions that are held for a while can miss one thin cell of a real many times over.
        avoided = (visits[last] - visits[first - 1]) * bits > 4 * DOUBT
        if wide or not feature.ordered or (avoided and (last > first or feature.variable.kind != "real")):
            missing |= between(first, last)
    return missing


def _final(log: Log, feature: Feature) -> Codes:
    """The values that end an episode too often for chance, and never do otherwise. Nothing follows them."""
    if feature.variable.owner != "env" or feature.variable.kind == "real" or feature.reads & log.noise.keys():
        return 0
    column = log.codes[feature.variable.name]
    ends = np.bincount(column[log.finals], minlength=feature.size)
    only = ends == np.bincount(column, minlength=feature.size)
    sure = ends * choice(len(column) / max(len(log.finals), 1)) >= 2 * DOUBT
    return sum(1 << int(code) for code in np.flatnonzero(only & sure))
