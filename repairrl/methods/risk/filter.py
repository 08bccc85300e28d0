"""A bound on risk, kept by masks.

An episode has a *budget*: the chance of a breach that the agent may still run. Its *slack* is the budget less
the least risk of the present cell. An action's *cost* is how much it adds to the least risk, on average over
its outcomes. An action is allowed if the slack pays for it, and the safest costs nothing. So on average the
budget never grows, and since it is at least 1 at a breach, no agent's chance of one exceeds the first budget.
"""

from __future__ import annotations

import logging
import math
import operator
from array import array
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from repairrl.errors import UnrealizableError
from repairrl.methods.grid.filter import GridData, GridFilter, ListedCells
from repairrl.runtime.decision import Decision
from repairrl.runtime.diagrams import Choices
from repairrl.runtime.filter import FilterWithMemory
from repairrl.runtime.labels import Layout, described
from repairrl.runtime.memo import remember
from repairrl.runtime.strategy import Strategy
from repairrl.runtime.tables import ShieldData, check_array

logger = logging.getLogger(__name__)

AVERAGED = (
    "This shield is from an earlier release, which averaged the odds over each cell. An agent that chooses "
    "its place within a cell can exceed its bound on risk, so that is not promised. Solve it again."
)

ROUNDING = 2.0**-51
"""A mean of n terms is off by less than n + 4 times this share, with the rounding of its odds."""

TINY = 1e-290
"""No risk above 0 is reckoned as less, so that none is lost by underflow."""


@dataclass(frozen=True, slots=True)
class RiskData:
    """A bound on risk, with the odds and the least risks that keep it. `GridData` has the terms.

    `grid` lists the possible steps, and its verdicts are those of an episode's first step. The bound is not
    promised if the odds are `averaged` over cells in which the agent can choose its place.

    A move's outcomes are its *entries*, from `starts[move]` on. Each has a next cell, or -1 for off the grid
    or never seen, and says whether it `ends` the episode. Its chance is its share of the move's `weight`. If
    `low` and `high` are not empty, that is only a guess, and the chance lies between those two.

    The agent may have a choice that the shield cannot see. If the odds are `chosen`, it picks the chances
    between `low` and `high`. With `last`, it picks any cell of the box from an entry's `cell` to that one.

    `least` and `safest` have each cell's least risk and an action that attains it: first with one step left,
    and so on up to the horizon, or once if there is none. A `breached` cell has no action that keeps the
    guarantees, and its least risk is that of one more breach. For each move, `usable` has 0 if it is
    unknown or breaks a guarantee needlessly, 1 if only an initial guarantee forbids it, and otherwise 2.

    After a repair, `group` says which entries were estimated together, and `steps` from how many steps. If
    the bound is then out of reach, `guessed_least` and `guessed_safest` are for the guesses alone.
    """

    grid: GridData
    bound: float
    horizon: int | None
    confidence: float
    starts: array[int]
    cell: array[int]
    ends: array[int]
    weight: array[float]
    low: array[float]
    high: array[float]
    group: array[int]
    steps: int
    least: array[float]
    safest: array[int]
    guessed_least: array[float]
    guessed_safest: array[int]
    breached: array[int]
    usable: array[int]
    chosen: bool = False
    last: array[int] | None = None
    averaged: bool = False


@dataclass(frozen=True, slots=True)
class Costs:
    """The actions in one cell, with so many steps left. `by_code` has each one's cost by its packed outputs.

    `ascending` has the costs in order, and `verdicts[n]` allows the cheapest n actions. `safest` are those to
    take when the budget is below the least risk.
    """

    least: float
    breached: bool
    by_code: dict[int, float]
    ascending: list[float]
    verdicts: list[int]
    safest: int


Budget = tuple[float, float | None, bool]
"""The memory: the slack, a budget that another version handed over, and whether a hopeless start is refused.

The slack only ever falls, but at the horizon. Below 0 it is a debt: the bound is out of reach.
"""

Pending = tuple[float, Costs]


class RiskFilter(FilterWithMemory, GridFilter):
    """Prices the actions, and says which are the safest where the budget is below the least risk.

    If a repair has put the bound out of reach, the best guess at the odds says so: the worst odds would shun
    the least known action, and not the riskiest. Among equals, the original's odds choose.
    """

    no_liveness = "A bound on risk is about safety alone, so it cannot enforce liveness."

    def __init__(self, strategy: Strategy, original: ShieldData | None, best_effort: Sequence[str]) -> None:
        super().__init__(strategy, original, best_effort)
        risk: RiskData = strategy.tables.solution
        self.risk, self.bounds = risk, {"risk": risk.bound, "horizon": risk.horizon}
        if risk.averaged:
            self.basis = AVERAGED
            logger.warning("%s", AVERAGED)
        if risk.guessed_least:
            risk = replace(risk, low=array("d"), least=risk.guessed_least, safest=risk.guessed_safest)
        self._tie_breakers = [risk] if original is None else [risk, original.solution]
        self._layout, self._repaired = strategy.checker.layout, original is not None
        self._inputs = self._layout.everything | self._layout.first
        self._horizon, self._outputs = self.risk.horizon, self.grid.outputs
        self._costs: dict[tuple[int, int], Costs] = {}

    @staticmethod
    def read(record: dict[str, Any], tables: ShieldData) -> RiskData:
        risk = RiskData(**{**record, "grid": GridFilter.read(record["grid"], tables)})
        moves = len(risk.grid.verdicts)
        cells = moves // len(risk.grid.actions)
        check_array(risk.starts, moves + 1)
        entries, risks = risk.starts[-1], cells * (risk.horizon or 1)
        limits, guesses = entries * bool(risk.low), risks * bool(risk.guessed_least)
        whole = {"cell": entries, "ends": entries, "safest": risks, "breached": cells, "usable": moves}
        whole |= {"group": entries * bool(risk.group), "guessed_safest": guesses}
        whole |= {} if risk.last is None else {"last": entries}
        real = {"weight": entries, "low": limits, "high": limits, "least": risks, "guessed_least": guesses}
        for name, length in (whole | real).items():
            check_array(record[name], length, "d" if name in real else "bhi")
        return risk

    @staticmethod
    def dynamics(tables: ShieldData, layout: Layout) -> ListedCells:
        return ListedCells(tables.solution.grid, layout)

    def start(self) -> Budget:
        return 0.0, None, not self._repaired

    def resume(self, carried: float | None) -> Budget:
        return 0.0, carried, False

    def carried(self, memory: Budget, pending: Pending | None) -> float | None:
        return memory[1] if pending is None else pending[1].least + pending[0]

    def observe(self, step: int, steps: int, memory: Budget) -> tuple[int, Pending, dict[str, float], bool]:
        """The verdict has a bit for each row that is allowed, above one for whether the bound is in reach."""
        (slack, budget, _), horizon = memory, self._horizon
        done = steps % horizon if horizon else steps
        key = (step & self._inputs, horizon - done if horizon else 0)
        costs = self._costs.get(key) or remember(self._costs, key, self.price(*key))
        if (budget := budget if done else self.risk.bound) is not None:
            slack = _less(budget, costs.least) if budget < 1 or done else math.inf
            if steps and not done:  # The promise is spent, and a new one begins.
                slack = max(slack, 0.0)
        verdict = costs.verdicts[bisect_right(costs.ascending, slack)] if slack >= 0.0 else costs.safest << 1
        least = 1.0 if costs.breached else costs.least
        left = least + slack if steps else self.risk.bound
        details = {"least_risk": least, "risk_left": 1.0 if left > 1.0 else left if left > 0.0 else 0.0}
        return verdict, (slack, costs), details, done != steps or not steps

    def price(self, inputs: int, left: int) -> Costs:
        """`inputs` keep the mark of an episode's first step."""
        cell, first = self.grid.cell(inputs), inputs >= self._layout.first
        least, costs = _costs(self.risk, self.grid, cell, left, first)
        safest = order = sorted(costs, key=costs.__getitem__)
        for odds in self._tie_breakers:
            theirs = costs if odds is self.risk else _costs(odds, self.grid, cell, left, first)[1]
            best = min((theirs.get(row, 1) for row in safest), default=0)
            safest = [row for row in safest if theirs.get(row, 1) == best]
        breached, cheapest = bool(self.risk.breached[cell]), accumulate([2 << row for row in order])
        return Costs(
            least,
            breached,
            {self.grid.codes[row]: cost for row, cost in costs.items()},
            [costs[row] for row in order],
            [0, *[rows | (not breached) for rows in cheapest]],
            sum(1 << row for row in safest),
        )

    def allowed(self, step: int, verdict: int) -> tuple[Choices, bool]:
        rows = self.of_rows(verdict >> 1)
        return self.strategy.diagrams.both(self.strategy.obeying(step), rows), bool(verdict & 1)

    def widest(self, verdict: int, pending: Pending) -> int:
        slack, costs = pending
        return costs.verdicts[bisect_right(costs.ascending, max(slack, 0.0))] & ~1 | verdict & 1

    def commit(self, pending: Pending, state: int) -> Budget:
        slack, costs = pending
        # An action that the shield cannot judge, or that breaks a guarantee, counts as a sure breach.
        cost = costs.by_code.get(state & self._outputs, 1.0)
        return _less(slack, cost) if cost else slack, None, False

    def weakest(self, memories: Sequence[Budget]) -> Budget:
        return min(memories, key=operator.itemgetter(0))

    def worst(self, details: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
        return max(details, key=operator.itemgetter("least_risk"))

    def review(self, decision: Decision, step: int, steps: int, memory: Budget) -> tuple[str, ...]:
        risk, layout = self.risk, self._layout
        if memory[2] and not decision.in_winning_region and not decision.violations:
            start = layout.unpack(step, layout.inputs.names)
            raise out_of_reach(risk.bound, risk.horizon, decision.least_risk or 0, start)
        if not risk.horizon or steps != risk.horizon + 1:
            return ()
        return (
            f"The episode has outlived the horizon of {risk.horizon:,} steps. The bound on risk did not "
            "cover what follows, and a new budget has begun. Make the horizon as long as an episode.",
        )

    def recovery(self, decision: Decision) -> str:
        if decision.least_risk == 1:
            return "A guarantee is broken, or sure to be"
        return "The least risk is above the budget: allowing only the safest actions"


FILTER = RiskFilter


def out_of_reach(
    bound: float, horizon: int | None, least: float, start: Mapping[str, Any] | None, advice: str = ""
) -> UnrealizableError:
    where = "any cell" if start is None else f"the start {described(start)}"
    within = "" if horizon is None else f" within {horizon:,} steps"
    return UnrealizableError(
        f"No shield can keep risk={bound:g} from {where}: the least risk{within} is "
        f"{rounded_up(least)}.{advice}"
    )


def rounded_up(risk: float) -> str:
    """Seven digits that are no less than the risk, so that they can be given back as the bound."""
    from decimal import ROUND_CEILING, Context

    return f"{float(Context(7, ROUND_CEILING).create_decimal(risk)):.7g}"


def _costs(
    risk: RiskData, model: ListedCells, cell: int, left: int, first: bool
) -> tuple[float, dict[int, float]]:
    """A cell's least risk, and the cost of each action that may be taken in it. All are rounded up."""
    cells = len(risk.breached)
    now = (left - 1) * cells + cell if risk.horizon else cell
    least, costs = risk.least[now], {}
    for row, usable in enumerate(risk.usable[cell::cells]):
        if usable > first:
            mean = (
                least if row == risk.safest[now] else min(1.0, _mean(risk, model, row * cells + cell, left))
            )
            costs[row] = max(0.0, mean - least)
    if not costs:
        return 1.0, {}
    if lowest := min(costs.values()):  # An initial guarantee forbids the safest action.
        return math.nextafter(least + lowest, 1), {row: cost - lowest for row, cost in costs.items()}
    return least, costs


def _mean(risk: RiskData, model: ListedCells, move: int, left: int) -> float:
    """An upper bound on the least risk after a move, at the worst odds, as in `means`."""
    entries = slice(risk.starts[move], risk.starts[move + 1])
    then = (left - 2) * len(risk.breached) if risk.horizon else 0
    values = [
        1.0 if cell < 0 or risk.breached[cell] else 0.0 if ends or then < 0 else risk.least[then + cell]
        for cell, ends in zip(risk.cell[entries], risk.ends[entries], strict=True)
    ]
    for at, last in enumerate(risk.last[entries] if risk.last else ()):
        if last > (cell := risk.cell[entries.start + at]):  # The agent picks the worst cell of the box.
            for begin, end in model.runs(cell, last):
                worst = 0.0 if then < 0 else max(risk.least[then + begin : then + end])
                values[at] = 1.0 if 1 in risk.breached[begin:end] else max(values[at], worst)
    if not any(values):
        return 0.0
    margin = 1 + (len(values) + 4) * ROUNDING
    if not risk.low:
        weights = risk.weight[entries]
        return max(TINY, sum(map(operator.mul, weights, values)) / sum(weights) * margin)
    ranked = sorted(zip(values, risk.low[entries], risk.high[entries], strict=True), reverse=True)
    served = list(accumulate(high - low for _, low, high in ranked))
    level = ranked[min(bisect_right(served, 1 - sum(risk.low[entries])), len(ranked) - 1)][0]
    gain = sum(high * (value - level) for value, _, high in ranked if value > level)
    loss = sum(low * (level - value) for value, low, _ in ranked if value < level)
    return max(TINY, (level + gain) * margin - loss)


def _less(amount: float, cost: float) -> float:
    """The difference, rounded down."""
    rest = amount - cost
    return math.nextafter(rest, -math.inf) if cost and rest and rest < math.inf else rest
