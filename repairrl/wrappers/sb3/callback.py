"""What the shield did, in stable-baselines3's log and so in TensorBoard."""

from __future__ import annotations

import numpy as np

from repairrl._support.optional import require
from repairrl.wrappers.infos import count
from repairrl.wrappers.shielded import shields_of
from repairrl.wrappers.tallies import COLUMNS, named

require("stable_baselines3", "rl")

from stable_baselines3.common.callbacks import BaseCallback  # noqa: E402

_TOTALS = (
    *("breaches", "violations", "overrides", "repairs"),
    *("unrepaired", "wrong_readings", "withdrawals", "returns"),
)
_SHARES = {"breach_rate": "breaches", "override_rate": "overrides", "winning_region": "winning"}


class ShieldCallback(BaseCallback):
    """Logs under `shield/`, for a `ShieldVecEnv` or for a `ShieldWrapper` on each copy.

    `breaches`, `overrides`, `violations`, `repairs`, `unrepaired`, `wrong_readings`, `withdrawals` and
    `returns` are totals since training began. `breach_rate`, `override_rate` and `winning_region` are shares
    of the steps since the last row of the log. `version` is the one in force, `best_effort` counts its
    given-up guarantees, and `penalty` is the latest that was paid.

    Raises:
        InputError: When training begins, if the environment has no shield.

    Examples:
        >>> import gymnasium, repairrl
        >>> from stable_baselines3 import A2C
        >>> env = repairrl.ShieldWrapper(
        ...     gymnasium.make("FrozenLake-v1", is_slippery=False),
        ...     "examples/lake.spectra",
        ...     label_state=lambda obs, info: {"row": obs // 4, "col": obs % 4},
        ...     label_action=lambda action: {"move": ["LEFT", "DOWN", "RIGHT", "UP"][action]},
        ... )
        >>> model = A2C("MlpPolicy", env, device="cpu").learn(5, callback=repairrl.ShieldCallback())
        >>> model.logger.name_to_value["shield/repairs"]
        0
    """

    def __init__(self) -> None:
        super().__init__()
        self._totals = self._written = np.zeros(len(COLUMNS))
        self._penalty = 0.0

    def _on_training_start(self) -> None:
        self._call = shields_of(self.training_env, "ShieldCallback")
        self._read = np.concatenate(self._call("_read_tallies")).sum(axis=0)

    def _on_step(self) -> bool:
        for info in self.locals["infos"]:
            if report := info.get("shield"):
                self._penalty = report.get("penalty") or self._penalty
        if report:
            self.logger.record("shield/version", report["version"])
            self.logger.record("shield/best_effort", count(report["best_effort"]))
            if "penalty" in report:
                self.logger.record("shield/penalty", self._penalty)
        if self.locals["dones"].any():  # An off-policy algorithm writes its rows at the ends of episodes.
            self._record_tallies()
        return True

    def _on_rollout_end(self) -> None:
        self._record_tallies()

    def _record_tallies(self) -> None:
        # Writing a row empties the logger's values.
        if "shield/overrides" not in self.logger.name_to_value:
            self._written = self._totals
        before, self._read = self._read, np.concatenate(self._call("_read_tallies")).sum(axis=0)
        self._totals = self._totals + self._read - before
        totals, recent = named(self._totals), named(self._totals - self._written)
        for name in _TOTALS:
            self.logger.record(f"shield/{name}", int(totals[name]))
        for name, counted in _SHARES.items() if recent["steps"] else ():
            self.logger.record(f"shield/{name}", float(recent[counted] / recent["steps"]))
