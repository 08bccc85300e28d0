"""The budgets of many copies. A copy's memory is its slack."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.batch.filter import Floats, NoBatchError, Observed
from repairrl.batch.table import HashTable, Integers
from repairrl.methods.grid.batch import GridBatch
from repairrl.methods.risk.filter import Budget, RiskFilter
from repairrl.methods.risk.shields import odds_in
from repairrl.methods.risk.solver import move_risks
from repairrl.runtime import Shield
from repairrl.runtime.strategy import Strategy

_MOST_PRICES = 1 << 21
# With so many moves, over all the steps left, prices seldom repeat, and all of them still fit in memory.
_BY_LAYERS = range(1 << 16, 1 << 27)
# The solver's costs are above the filter's by a few roundings, which count only beside so small a slack.
_NARROW = 1e-9


class _Layers:
    """The cost of every move with so many steps left, from the solver, once a copy has come that far."""

    def __init__(self, strategy: Strategy) -> None:
        risk = strategy.tables.solution
        self._least = np.reshape(risk.least, (-1, cells := len(risk.breached)))
        self._safest, self._is_endless = np.reshape(risk.safest, (-1, cells)), not risk.horizon
        self._usable = np.reshape(risk.usable, (-1, cells)) > 0
        self._after = move_risks(
            odds_in(Shield(strategy.tables)), self._usable, np.asarray(risk.breached) > 0
        )
        self._costs = np.empty((*self._least.shape, len(self._usable)))
        self._is_new = np.ones(len(self._least), bool)

    def prices(self, cells: Integers, left: Integers) -> Floats:
        layers = np.maximum(left - 1, 0)
        for layer in set(layers[self._is_new.take(layers)].tolist()):
            then = self._least[0] if self._is_endless else self._least[layer - 1] * (layer > 0)
            costs = np.maximum(self._after(then) - self._least[layer], 0)
            costs[self._safest[layer], np.arange(costs.shape[1])] = 0
            self._costs[layer], self._is_new[layer] = np.where(self._usable, costs, np.nan).T, False
        places, prices = layers * self._least.shape[1] + cells, np.zeros((2 + len(self._usable), len(cells)))
        prices[1], prices[2:] = self._least.take(places), self._costs.reshape(-1, len(self._usable))[places].T
        return prices


class RiskBatch(GridBatch):
    """What is pending has these rows: the slack, the least risk, and each action's cost, or NaN."""

    def __init__(self, strategy: Strategy) -> None:
        super().__init__(strategy)
        assert isinstance(strategy.filter, RiskFilter)
        self._filter, self._risk, actions = strategy.filter, strategy.filter.risk, len(self.grid.codes)
        if actions > 52:  # A set of them must fit in a float.
            raise NoBatchError
        self.widths, self._bits = (actions + 1,), 2.0 ** np.arange(actions)
        self._breached = np.asarray(self._risk.breached) > 0
        self._refuses = self._filter.start()[2]
        self._forget()

    @cached_property
    def _layers(self) -> _Layers | None:
        return _Layers(self.strategy) if len(self._risk.least) * len(self._bits) in _BY_LAYERS else None

    def _forget(self) -> None:
        self._places = HashTable(self.grid.cells.bit_length(), (self._risk.horizon or 0).bit_length(), 1)
        self._prices, self._count = np.zeros((2 + len(self._bits), 256)), 0

    def _priced(self, inputs: Integers, cells: Integers, left: Integers, first: Any) -> Floats:
        """The filter's own prices: rows with the safest actions, the least risk, and each action's cost."""
        if self._prices.size > _MOST_PRICES:
            self._forget()

        def price(at: int) -> int:
            mark = self.strategy.checker.layout.first if first[at] else 0
            costs = self._filter.price(inputs.item(at) | mark, left.item(at))
            if self._count == self._prices.shape[1]:
                self._prices = np.tile(self._prices, 2)
            each = (costs.by_code.get(code, np.nan) for code in self.grid.codes)
            self._prices[:, self._count] = costs.safest, costs.least, *each
            self._count += 1
            return self._count - 1

        places = self._places.get([cells, left, first], price)
        return self._prices.take(places, axis=1)

    def observe(self, inputs: Integers, steps: Integers, memory: Floats) -> Observed:
        bound, horizon, first = self._risk.bound, self._risk.horizon, steps == 0
        cells, done = self.cells(inputs), steps % horizon if horizon else steps
        left = horizon - done if horizon else steps * 0
        if self._layers is None:
            pending = self._priced(inputs, cells, left, first)
        else:
            pending = self._layers.prices(cells, left)
            if len(few := ((done == 0) | (memory <= _NARROW * pending[1])).nonzero()[0]):
                pending[:, few] = self._priced(inputs[few], cells[few], left[few], first[few])
        slack, breached, renewed = memory.copy(), self._breached.take(cells), (done == 0).nonzero()[0]
        fresh = _less(bound, pending[1, renewed]) if bound < 1 else np.inf
        slack[renewed] = np.where(first[renewed], fresh, np.maximum(fresh, 0))
        solvent = slack >= 0
        rows = np.where(solvent, self._bits @ (pending[2:] <= slack), pending[0]).astype(np.int64)
        winning = solvent & (rows > 0) & ~breached
        pending[0], pending[1, breached] = slack, 1
        unusual = steps == (horizon + 1 if horizon else -1)
        return Observed(
            [rows << 1 | winning], pending, unusual | first & ~winning if self._refuses else unusual
        )

    def commit(self, pending: Floats, states: Integers, memory: Floats) -> Floats:
        costs = pending.take((2 + self.rows(states)) * len(states) + np.arange(len(states)))
        return _less(pending[0], np.where(np.isnan(costs), 1, costs))

    def details(self, pending: Floats, steps: Integers) -> dict[str, NDArray[Any]]:
        left = np.where(steps, pending[1] + pending[0], self._risk.bound)
        return {"least_risk": pending[1].copy(), "risk_left": np.minimum(np.maximum(left, 0), 1)}

    def packed(self, memory: Budget, steps: int) -> float | None:
        return memory[0] if memory == self.unpacked(memory[0], steps) else None

    def unpacked(self, memory: float, steps: int) -> Budget:
        return (memory, None, False) if steps else self._filter.start()


BATCH = RiskBatch


def _less(amount: Floats | float, cost: Floats) -> Floats:
    """The difference, rounded down. To count a float's bits up or down is far quicker than `nextafter`."""
    rest = amount - cost
    step = (rest < 0).view(np.int8) - ((rest > 0) & (rest < np.inf)).view(np.int8)
    return np.asarray(rest.view(np.int64) + step * (cost != 0)).view(np.float64)
