"""Exact expected Minepump returns, by dynamic programming over an episode on a half-unit grid of water."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from repairrl.envs import minepump as mine
from repairrl.envs.variants import Variant, is_deployment

Allowed = Callable[[bool, bool], Sequence[bool]]
"""The pump settings to choose from, given whether the previous step had high water and methane."""

_GRID = 0.5


class _State(NamedTuple):
    water: float
    inflow: int
    tariff: int
    methane: bool
    pump: bool
    had_high_water: bool
    had_methane: bool


def best_return(allowed: Allowed, variant: Variant, *, steps: int = mine.EPISODE_STEPS) -> float:
    """The expected return of the best policy that sees the whole state and keeps to `allowed`."""
    waters = [_GRID * level for level in range(int(mine.MAX_WATER / _GRID) + 1)]
    flags = [(False, True)] * 4
    states = [_State._make(values) for values in itertools.product(waters, range(3), range(2), *flags)]
    index = {state: i for i, state in enumerate(states)}
    deployed = is_deployment(variant)
    moves = np.array(
        [
            [[(p, cost, index[to]) for p, cost, to in _outcomes(state, pump, deployed)] for state in states]
            for pump in (False, True)
        ]
    )
    chance, target = moves[..., 0].copy(), moves[..., 2].astype(int)
    legal = [[pump in allowed(s.had_high_water, s.had_methane) for s in states] for pump in (False, True)]
    reward = np.where(legal, -(chance * moves[..., 1]).sum(-1), -np.inf)
    value = np.zeros(len(states))
    for _ in range(steps):
        value = (reward + np.einsum("asn,asn->as", chance, value[target])).max(0)
    # Water between two grid levels behaves as the upper one.
    starts = [i for s, i in index.items() if 0 < s.water <= mine.HIGH_WATER and not any(s[3:])]
    return float(value[starts].mean())


def _outcomes(state: _State, pump: bool, deployed: bool) -> Iterator[tuple[float, float, _State]]:
    """The probability, the cost and the new state of each way in which a step can go."""
    flips = mine.METHANE_CLEARS if state.methane else mine.METHANE_APPEARS
    tariffs = ((state.tariff, mine.TARIFF_STAYS), (1 - state.tariff, 1 - mine.TARIFF_STAYS))
    gases = ((state.methane, 1 - flips), (not state.methane, flips))
    inflows = enumerate(mine.INFLOW_CHAIN[state.inflow])
    for (inflow, p), (tariff, q), (gas, r) in itertools.product(inflows, tariffs, gases):
        water = mine.next_water(state.water, inflow, pump)
        methane = gas and (deployed or water <= mine.HIGH_WATER)
        after = _State(water, inflow, tariff, methane, pump, state.water > mine.HIGH_WATER, state.methane)
        yield p * q * r, mine.step_cost(state.pump, pump, mine.TARIFFS[tariff], water), after
