"""The paper's measures, each of a list of episodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from repairrl.experiments.records import EpisodeRecord

Episodes = Sequence[EpisodeRecord]
Metric = Callable[[Episodes], float]


def reward(episodes: Episodes) -> float:
    return fmean(e.reward for e in episodes)


def success(episodes: Episodes) -> float:
    return fmean(e.success for e in episodes)


def override_rate(episodes: Episodes) -> float:
    """The share of steps on which the action really was replaced."""
    return sum(e.overrides for e in episodes) / sum(e.length for e in episodes)


def in_region(episodes: Episodes) -> float:
    return fmean(1 - e.outside_region / e.length for e in episodes)


def episodes_keeping(guarantee: str) -> Metric:
    return lambda episodes: fmean(not e.broken[guarantee] for e in episodes)


def steps_keeping(guarantee: str) -> Metric:
    return lambda episodes: fmean(1 - e.broken[guarantee] / e.length for e in episodes)


def summary(episodes: Episodes) -> dict[str, Any] | None:
    """None if no episode ended. `endings_after_fault` is of the episodes that met the changed world."""
    if not episodes:
        return None
    return {
        "reward": reward(episodes),
        "success": success(episodes),
        "override_rate": override_rate(episodes),
        "episodes": len(episodes),
        "fault_seen": sum(e.fault_seen for e in episodes),
        "endings": dict(Counter(e.ending for e in episodes)),
        "endings_after_fault": dict(Counter(e.ending for e in episodes if e.fault_seen)),
    }
