"""Keeps a record of every finished episode."""

from __future__ import annotations

from typing import Any, SupportsFloat

import gymnasium

from repairrl.experiments.records import EpisodeRecord

Env = gymnasium.Env[Any, Any]


class EpisodeLog:
    """The episodes of the environments that share it, in the order in which they ended."""

    def __init__(self, steps: int = 0, episodes: tuple[EpisodeRecord, ...] = ()) -> None:
        self.steps = steps
        self.episodes = list(episodes)


class RecordEpisodes(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Logs each episode. Success is the environment's own verdict, never the shield's.

    It passes on no `info`: stable-baselines3 would deep-copy it on every step.
    """

    def __init__(self, env: Env, log: EpisodeLog) -> None:
        super().__init__(env)
        self._log = log

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._length = self._overrides = 0
        self._reward = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._log.steps += 1
        self._length += 1
        self._reward += float(reward)
        self._overrides += "shield" in info and info["shield"]["overridden"]
        if terminated or truncated:
            self._log.episodes.append(self._record(info))
        return observation, reward, terminated, truncated, {}

    def _record(self, info: dict[str, Any]) -> EpisodeRecord:
        return EpisodeRecord(
            step=self._log.steps,
            length=self._length,
            reward=self._reward,
            success=info["is_success"],
            overrides=self._overrides,
            broken=info["broken"],
            # Without a referee: every state is winning, so only a broken guarantee leaves the region.
            outside_region=info.get("outside_region", sum(info["broken"].values())),
            ending=info.get("ending", "time"),
            fault_seen=info["fault_seen"],
        )
