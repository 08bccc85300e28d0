"""Plays a policy behind its shield and alone, to show how far it leans on it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from scipy import stats

from repairrl.errors import InputError
from repairrl.wrappers.players import Player, player_for
from repairrl.wrappers.tallies import COLUMNS, named

_LEVEL = 0.95
_BREACHES = COLUMNS.index("breaches")


@dataclass(frozen=True)
class Estimate:
    """A figure, and how far the truth may be from it.

    Attributes:
        mean: What the episodes gave.
        low: The lower end of its 95% confidence interval.
        high: The upper end.
    """

    mean: float
    low: float
    high: float

    def __format__(self, form: str) -> str:
        return f"{self.mean:{form}} ({self.low:{form}} to {self.high:{form}})"


@dataclass(frozen=True)
class Performance:
    """How a policy did in one of the two plays.

    Attributes:
        returns: An episode's return, as the environment inside the shield pays it, with no penalty.
        breaches: The share of episodes that surely broke an original guarantee. Its upper end counts the
            `doubtful` ones too.
        overrides: The share of steps whose proposal the shield did not allow. Alone, it only watches.
        cut_short: How many episodes were stopped by `max_steps`.
        doubtful: In how many other episodes a wrong or missing reading may have hidden a breach.
    """

    returns: Estimate
    breaches: Estimate
    overrides: Estimate
    cut_short: int
    doubtful: int


@dataclass(frozen=True)
class Evaluation:
    """The same seeds, played behind the shield and alone. It prints as a table.

    Attributes:
        episodes: How many each of the two plays had.
        shielded: How the policy did behind the shield.
        alone: How it did with the shield only watching.
    """

    episodes: int
    shielded: Performance
    alone: Performance

    def __str__(self) -> str:
        rows = [(f"{self.episodes:,} episodes", "Return", "Episodes with a breach", "Steps not allowed")]
        for name, each in (("Shielded", self.shielded), ("Alone", self.alone)):
            rows.append((name, f"{each.returns:.4g}", f"{each.breaches:.1%}", f"{each.overrides:.2%}"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        cut = self.shielded.cut_short + self.alone.cut_short
        notes = [f"{cut:,} episodes were stopped by max_steps."] * bool(cut)
        for name, each in (("Behind the shield", self.shielded), ("Alone", self.alone)):
            if each.doubtful:
                notes.append(f"{name}, the readings may have hidden a breach in {each.doubtful:,} episodes.")
        return "\n".join([*lines, "The brackets hold 95% confidence intervals.", *notes])


def evaluate(
    policy: Any,
    env: Any,
    episodes: int = 100,
    *,
    deterministic: bool = True,
    seed: int = 0,
    max_steps: int = 100_000,
) -> Evaluation:
    """Play a policy behind the shield, and then with the shield only watching.

    It plays the environment itself, so your other wrappers and `on_repair` see its episodes. It leaves it
    reset with a new seed. No repair lasts, no entry in a journal, and no change to a penalty's price or to a
    normalisation's statistics.

    Args:
        policy: A stable-baselines3 model, which gets masks if it takes them, or a function from an
            observation to an action. In a vector environment, the function gets the whole batch.
        env: Any of the three shield wrappers, or a vector environment with a shield on each copy. Other
            wrappers may be around it.
        episodes: How many episodes each of the two plays has.
        deterministic: Whether a model takes its likeliest action.
        seed: That of the first episode.
        max_steps: The steps after which an episode is stopped.

    Returns:
        The `shielded` and the `alone` performance, each with `returns`, `breaches` and `overrides`.

    Raises:
        InputError: If the environment has no shield or one inside another, or an argument is wrong.

    Examples:
        >>> import gymnasium, repairrl
        >>> env = repairrl.ShieldWrapper(
        ...     gymnasium.make("FrozenLake-v1", is_slippery=False),
        ...     "examples/lake.spectra",
        ...     label_state=lambda obs, info: {"row": obs // 4, "col": obs % 4},
        ...     label_action=lambda action: {"move": ["LEFT", "DOWN", "RIGHT", "UP"][action]},
        ... )
        >>> found = repairrl.evaluate(lambda obs: 1, env, episodes=10)  # Always down, which ends in a hole.
        >>> found.shielded.breaches.mean, found.alone.breaches.mean
        (0.0, 1.0)
    """
    for name, value, least in (("episodes", episodes, 1), ("seed", seed, 0), ("max_steps", max_steps, 1)):
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    player, plays = player_for(policy, env, deterministic=deterministic), []
    if any(player.call("_has_inner_shield")):
        raise InputError(
            "The shield has another inside it, so the agent cannot play alone. Join them in one."
        )
    # After the last of the same seeds, training would meet the same episodes after each evaluation.
    next_seed = player.call("_draw_seed")[0]
    with player.frozen():
        for is_shielded in (True, False):
            with _on_trial(player.call, is_shielded=is_shielded):
                plays.append(_performance(*_episodes(player, int(episodes), int(seed), int(max_steps))))
        player.reset(next_seed)
    return Evaluation(int(episodes), *plays)


@contextmanager
def _on_trial(call: Callable[..., Any], *, is_shielded: bool) -> Iterator[None]:
    try:
        call("_begin_trial", is_shielded)
        yield
    finally:
        call("_end_trial")


def _episodes(player: Player, count: int, seed: int, max_steps: int) -> tuple[Any, int]:
    """The tallies of each, and how many were cut short.

    Each copy plays one episode in a round, since taking the first that end would favour short ones. The
    shield may learn of an end only from the reset after it, so an episode's breaches are read then.
    """
    rows, cut = [], 0
    player.reset(seed)
    for played in range(0, count, player.copies):
        before = player.tallies()
        ends = before.copy()
        going, closing = np.arange(player.copies) < count - played, np.zeros(player.copies, bool)
        for _ in range(max_steps):
            ended = player.step() & going
            if ended.any() or closing.any():
                now = player.tallies()
                ends[closing, _BREACHES], ends[ended] = now[closing, _BREACHES], now[ended]
            going, closing = going & ~ended, ended & player.resets_late
            if not going.any():
                break
        player.reset(seed + played + player.copies)
        now = player.tallies()
        ends[closing, _BREACHES], ends[going] = now[closing, _BREACHES], now[going]
        rows.append((ends - before)[: count - played])
        cut += int(going.sum())
    return np.concatenate(rows), cut


def _performance(rows: Any, cut_short: int) -> Performance:
    tallies, episodes = named(rows), len(rows)
    breached = tallies["breaches"] > 0
    doubtful = (tallies["uncertain"] > 0) & (tallies["unpromised"] > 0) & ~breached
    least, most = (stats.binomtest(int(each.sum()), episodes) for each in (breached, breached | doubtful))
    ends = least.proportion_ci(_LEVEL).low, most.proportion_ci(_LEVEL).high
    share = _ratio(tallies["forbidden"], np.maximum(tallies["steps"], 1))
    # With no override at all there is no spread, and yet some share of episodes may have one on every step.
    highest = share.high if share.mean else stats.binomtest(0, episodes).proportion_ci(_LEVEL).high
    return Performance(
        _ratio(tallies["rewards"], np.ones(episodes)),
        Estimate(float(least.statistic), *map(float, ends)),
        Estimate(share.mean, max(share.low, 0), min(float(highest), 1)),
        cut_short,
        int(doubtful.sum()),
    )


def _ratio(amounts: Any, sizes: Any) -> Estimate:
    """Of the two sums, with Student's interval. Episodes are independent, and their steps are not."""
    mean, count, reach = float(amounts.sum() / sizes.sum()), len(sizes), np.inf
    if count > 1:
        reach = stats.t.ppf((1 + _LEVEL) / 2, count - 1) * stats.sem(amounts - mean * sizes) / sizes.mean()
    return Estimate(mean, float(mean - reach), float(mean + reach))
