"""What the shield did, in stable-baselines3's log and so in TensorBoard."""

from __future__ import annotations

from repairrl._support.optional import require
from repairrl.errors import InputError
from repairrl.wrappers.infos import count

require("stable_baselines3", "rl")

from stable_baselines3.common.callbacks import BaseCallback  # noqa: E402

_COUNTED = {
    "overrides": "overridden",
    "repairs": "repaired",
    "unrepaired": "repair_failed",
    "wrong_readings": "wrong_reading",
    "withdrawals": "withdrawn",
    "returns": "restored",
}


class ShieldCallback(BaseCallback):
    """Logs under `shield/`, for a `ShieldVecEnv` or for a `ShieldWrapper` on each copy.

    `breaches`, `overrides`, `violations`, `repairs`, `unrepaired`, `wrong_readings`, `withdrawals` and
    `returns` are totals since training began. `breach_rate`, `override_rate` and `winning_region` are shares
    of the steps since the last row of the log. `version` is the one in force, `best_effort` counts its
    given-up guarantees, and `penalty` is the latest that was paid.

    Raises:
        InputError: On the first step of training, if the environment has no shield.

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
        self._totals = dict.fromkeys(["breaches", "violations", *_COUNTED], 0)
        self._penalty = 0.0
        self._steps = self._breaches = self._overridden = self._winning = 0

    def _on_step(self) -> bool:
        # Writing a row empties the logger's values. Algorithms differ in when they do it.
        if "shield/override_rate" not in self.logger.name_to_value:
            self._steps = self._breaches = self._overridden = self._winning = 0
        for copy, info in enumerate(self.locals["infos"]):
            if "shield" not in info:
                raise InputError("ShieldCallback needs an environment in a ShieldWrapper or a ShieldVecEnv.")
            report = info["shield"]
            cost = report["cost"]
            if self.locals["dones"][copy]:  # A shield that is not told of an end reports on it at the reset.
                cost = max(cost, self.training_env.unwrapped.reset_infos[copy].get("shield", report)["cost"])
            self._breaches += int(cost)
            self._totals["breaches"] += int(cost)
            self._penalty = report.get("penalty") or self._penalty
            self._steps += 1
            self._overridden += report["overridden"]
            self._winning += report["in_winning_region"]
            self._totals["violations"] += count(report["violations"])
            for name, key in _COUNTED.items():
                self._totals[name] += report[key]
        self.logger.record("shield/version", report["version"])
        self.logger.record("shield/best_effort", count(report["best_effort"]))
        for name, total in self._totals.items():
            self.logger.record(f"shield/{name}", total)
        if "penalty" in report:
            self.logger.record("shield/penalty", self._penalty)
        self.logger.record("shield/breach_rate", self._breaches / self._steps)
        self.logger.record("shield/override_rate", self._overridden / self._steps)
        self.logger.record("shield/winning_region", self._winning / self._steps)
        return True
