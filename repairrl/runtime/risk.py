"""A bound on risk, kept by masks.

An episode has a *budget*: the chance of a breach that the agent may still run. Its *slack* is the budget less
the least risk of the present cell. An action's *cost* is how much it adds to the least risk, on average over
its outcomes. An action is allowed if the slack pays for it, and the safest costs nothing. So on average the
budget never grows, and since it is at least 1 at a breach, no agent's chance of one exceeds the first budget.
"""

from __future__ import annotations

import math
import operator
from array import array
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any, cast

from repairrl.errors import UnrealizableError
from repairrl.runtime.clocks import Clocks
from repairrl.runtime.decision import Decision
from repairrl.runtime.episode import Action, Episode
from repairrl.runtime.labels import Labels
from repairrl.runtime.memo import remember
from repairrl.runtime.model import AVERAGED, ModelLookup, is_averaged
from repairrl.runtime.policy import Move, Policy
from repairrl.runtime.tables import Preferences, RiskTables, ShieldTables
from repairrl.runtime.violation import Violation
from repairrl.variables import Window, format_value

if TYPE_CHECKING:
    from repairrl.runtime.shield import Shield

ROUNDING = 2.0**-51
"""A mean of n terms is off by less than n + 4 times this share, with the rounding of its odds."""

TINY = 1e-290
"""No risk above 0 is reckoned as less, so that none is lost by underflow."""


@dataclass(frozen=True, slots=True)
class Costs:
    """The actions in one cell, with so many steps left. `by_code` has each one's cost by its packed outputs.

    `ascending` has the costs in order, and `rows[n]` the cheapest n actions. `safest` are those to take when
    the budget is below the least risk.
    """

    least: float
    breached: bool
    by_code: dict[int, float]
    ascending: list[float]
    rows: list[int]
    safest: int


class RiskPolicy(Policy):
    """Prices the actions, and says which are the safest where the budget is below the least risk.

    If a repair has put the bound out of reach, the best guess at the odds says so: the worst odds would shun
    the least known action, and not the riskiest. Among equals, the original's odds choose.
    """

    def __init__(self, tables: ShieldTables, preferences: Preferences | None) -> None:
        super().__init__(tables)
        assert self.judge.model is not None
        self._model, self.risk = self.judge.model, _risk_of(tables)
        if is_averaged(tables):
            import logging

            logging.getLogger(__name__).warning("%s", AVERAGED)
        self._repaired, risk = preferences is not None, self.risk
        if risk.guessed_least:
            risk = replace(risk, low=array("d"), least=risk.guessed_least, safest=risk.guessed_safest)
        self._judges = [risk] if preferences is None else [risk, _risk_of(preferences.original)]
        self.costs: dict[tuple[int, int], Costs] = {}
        self.budgeted: dict[tuple[int, int, bool], Move] = {}

    def price(self, inputs: int, left: int) -> Costs:
        """Work out what `costs` lacks. `inputs` keep the mark of an episode's first step."""
        cell, first = self._model._cell(inputs), inputs >= self.judge.layout.first
        least, costs = _costs(self.risk, self._model, cell, left, first)
        order = sorted(costs, key=costs.__getitem__)
        safest = order
        for odds in self._judges:
            theirs = costs if odds is self.risk else _costs(odds, self._model, cell, left, first)[1]
            best = min((theirs.get(row, 1) for row in safest), default=0)
            safest = [row for row in safest if theirs.get(row, 1) == best]
        found = Costs(
            least,
            bool(self.risk.breached[cell]),
            {self._model.codes[row]: cost for row, cost in costs.items()},
            [costs[row] for row in order],
            list(accumulate((1 << row for row in order), initial=0)),
            sum(1 << row for row in safest),
        )
        return remember(self.costs, (inputs, left), found)

    def budget(self, step: int, rows: int, winning: bool) -> Move:
        """Work out a move that `budgeted` lacks."""
        allowed = self._diagrams.both(self.obeying(step), self._of_rows(rows))
        return remember(self.budgeted, (step, rows, winning), self._move_of(step, allowed, winning))

    def refusal(self, inputs: Labels, decision: Decision) -> UnrealizableError | None:
        """The error for an episode's first decision, if the bound was never within reach of that start."""
        if decision.in_winning_region or decision.violations or self._repaired:
            return None
        layout = self.judge.layout
        start = layout.unpack(layout.inputs.pack(inputs), layout.inputs.names)
        return out_of_reach(self.risk.bound, self.risk.horizon, decision.least_risk or 0, start)


def out_of_reach(
    bound: float, horizon: int | None, least: float, start: Mapping[str, Any] | None, advice: str = ""
) -> UnrealizableError:
    values = ", ".join(f"{name} = {format_value(value)}" for name, value in (start or {}).items())
    where = "any cell" if start is None else f"the start {values}"
    within = "" if horizon is None else f" within {horizon:,} steps"
    return UnrealizableError(
        f"No shield can keep risk={bound:g} from {where}: the least risk{within} is "
        f"{rounded_up(least)}.{advice}"
    )


def rounded_up(risk: float) -> str:
    """Seven digits that are no less than the risk, so that they can be given back as the bound."""
    from decimal import ROUND_CEILING, Context

    return f"{float(Context(7, ROUND_CEILING).create_decimal(risk)):.7g}"


def _risk_of(tables: ShieldTables) -> RiskTables:
    model = tables.monitor.model
    assert model is not None and model.risk is not None
    return model.risk


def _costs(
    risk: RiskTables, model: ModelLookup, cell: int, left: int, first: bool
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


def _mean(risk: RiskTables, model: ModelLookup, move: int, left: int) -> float:
    """An upper bound on the least risk after a move, at the worst odds, as in `models.risk.means`."""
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


class RiskEpisode(Episode):
    """The slack only ever falls, but at the horizon. Below 0 it is a debt: the bound is out of reach."""

    refuses_start = False

    def __init__(self, shield: Shield, clocks: Clocks, window: Window, risk_left: float | None) -> None:
        self._slack, self._carried = 0.0, risk_left
        super().__init__(shield, clocks, window)

    @property
    def risk_left(self) -> float | None:
        return self._carried if self._observed is None else self._costs.least + self._slack

    def observe(self, inputs: Labels) -> Decision:
        self._move = self._observed = None
        self._observed = step = self._before | self._pack(inputs)
        decision = self._decide(step)
        if self.refuses_start and not self.steps:
            refusal = cast(RiskPolicy, self._policy).refusal(inputs, decision)
            if refusal is not None:
                self._move = self._observed = None
                raise refusal
        return decision

    def _decide(self, step: int) -> Decision:
        policy: RiskPolicy = self._policy  # type: ignore[assignment]
        layout, horizon, steps = self._judge.layout, policy.risk.horizon, self.steps
        done = steps % horizon if horizon else steps
        key = (step & (layout.everything | layout.first), horizon - done if horizon else 0)
        costs = self._costs = policy.costs.get(key) or policy.price(*key)
        least, budget = costs.least, self._carried if done else policy.risk.bound
        if budget is not None:
            self._slack = _less(budget, least) if budget < 1 or done else math.inf
            if steps and not done:  # The promise is spent, and a new one begins.
                self._slack = max(self._slack, 0.0)
        slack = self._slack
        rows = costs.rows[bisect_right(costs.ascending, slack)] if slack >= 0 else costs.safest
        chosen = (step, rows, slack >= 0 and rows > 0 and not costs.breached)
        move = self._move = policy.budgeted.get(chosen) or policy.budget(*chosen)
        shown, plain = 1.0 if costs.breached else least, move.decision
        left = shown + slack if steps else policy.risk.bound
        decision = Decision(
            plain.mask,
            plain.in_winning_region,
            plain.recovering,
            plain.stuck,
            self._on_inputs(move.findings, step) if move.findings else (),
            self._clocks.ring(steps)[1] if steps >= self._clocks.alarm else (),
            None,
            shown,
            1.0 if left > 1 else left if left > 0 else 0.0,
        )
        if horizon and steps == horizon + 1:
            warning = (
                f"The episode has outlived the horizon of {horizon:,} steps. The bound on risk did not cover "
                "what follows, and a new budget has begun. Make the horizon as long as an episode."
            )
            return replace(decision, warnings=(*decision.warnings, warning))
        return decision

    def commit(self, action: Action) -> tuple[Violation, ...]:
        broken, costs = super().commit(action), self._costs
        # An action that the shield cannot judge, or that breaks a guarantee, counts as a sure breach.
        cost = costs.by_code.get(self._states[2] & self._judge.model.outputs, 1.0)  # type: ignore[operator, union-attr]
        self._slack, self._carried = _less(self._slack, cost), None
        return broken

    def mask_among(self, available: Sequence[bool]) -> tuple[bool, ...]:
        super().mask_among(available)  # It checks the call.
        codes, costs = self._policy.codes, self._costs.by_code
        most = max(self._slack, 0.0)
        return tuple(
            bool(can) and costs.get(code, math.nan) <= most
            for code, can in zip(codes, available, strict=True)
        )


def _less(amount: float, cost: float) -> float:
    """The difference, rounded down."""
    rest = amount - cost
    return math.nextafter(rest, -math.inf) if cost and rest and rest < math.inf else rest
