"""What the best and the worst agents achieve in a world, by dynamic programming."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.sparse import csr_array

from benchmarks.risk.worlds import World

LEVELS = 2000


@dataclass(frozen=True)
class Planner:
    """An action for each number of steps left, state and level of the slack."""

    table: np.ndarray
    unit: float

    def choose(self, state: int, step: int, slack: float) -> int:
        level = int(slack / self.unit + 1e-6)
        return self.table.item(-1 - step, state, min(max(level, 0), LEVELS))

    def __call__(self, state: int, step: int, decision: Any) -> int:
        action = self.choose(state, step, decision.risk_left - decision.least_risk)
        return action if decision.mask[action] else decision.mask.index(True)


@dataclass(frozen=True)
class Exact:
    world: World

    @cached_property
    def _arrays(self) -> tuple[csr_array, csr_array, np.ndarray, np.ndarray]:
        """By move: the odds of going on safely and after a breach, the chance of a breach, and the reward."""
        world, states = self.world, len(self.world.table)
        shape = states * len(world.actions), states
        safely, broken, breach, reward = np.zeros(shape), np.zeros(shape), *np.zeros((2, shape[0]))
        for state, rows in world.table.items():
            for action, row in rows.items():
                move = state * len(world.actions) + action
                for chance, after, gain, ends in row:
                    (broken if after in world.unsafe else safely)[move, after] += chance * (not ends)
                    breach[move] += chance * (after in world.unsafe)
                    reward[move] += chance * gain
        return csr_array(safely), csr_array(broken), breach, reward

    def _best(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(self.world.table), len(self.world.actions), *values.shape[1:]).max(axis=1)

    def optimum(self, risk: float) -> float:
        """The greatest mean reward of any agent that keeps the bound. By duality, risk has one price."""
        safely, broken, breach, reward = self._arrays

        def priced(log_price: float) -> float:
            price, before = np.exp(log_price), np.zeros(len(self.world.table))
            after = before
            for step in reversed(range(self.world.steps)):
                onward = reward * self.world.discount**step + broken @ after
                before, after = (
                    self._best(onward + safely @ before - price * breach),
                    self._best(onward + safely @ after),
                )
            return before[self.world.start] + price * risk

        return minimize_scalar(priced, bounds=(-20, 25), method="bounded", options={"xatol": 1e-9}).fun

    def under_masks(self, shield: Any, *, hostile: bool, generous: bool = False) -> tuple[float, Planner]:
        """The greatest chance of a breach, or mean reward, under the masks; and the agent that has it.

        The slack is a real number, so it is cut into `LEVELS` levels. Costs are rounded up, so that the agent
        exists, or if `generous` down, so that none does better.
        """
        world, (safely, broken, breach, reward) = self.world, self._arrays
        unit = max(shield.risk - self._costs(shield, world.steps, world.start)[0], 1e-300) / LEVELS
        values, levels = np.zeros((len(world.table), LEVELS + 1)), np.arange(LEVELS + 1)
        table = np.empty((world.steps, *values.shape), dtype=np.int8)
        for left in range(1, world.steps + 1):
            costs = np.concatenate([self._costs(shield, left, state)[1] for state in world.table]) / unit
            spent = np.minimum(np.floor(costs) if generous else np.ceil(costs), LEVELS + 1).astype(int)
            gain = reward[:, None] * world.discount ** (world.steps - left)
            means = safely @ values + (breach[:, None] if hostile else gain + broken @ values)
            moves = np.full(means.shape, -np.inf)
            for move, cost in enumerate(spent):
                moves[move, cost:] = means[move, : len(levels) - cost]
            moves = moves.reshape(len(world.table), len(world.actions), -1)
            values, table[left - 1] = moves.max(axis=1), moves.argmax(axis=1)
        return float(values[world.start, -1]), Planner(table, unit)

    def _costs(self, shield: Any, left: int, state: int) -> tuple[float, list[float]]:
        policy = shield.strategy
        costs = policy.filter.price(policy.checker.layout.inputs.pack(self.world.label_state(state)), left)
        codes = [policy.outputs.pack(self.world.label_action(a)) for a in range(len(self.world.actions))]
        return costs.least, [costs.by_code[code] for code in codes]
