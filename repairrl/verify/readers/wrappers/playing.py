"""Plays a private clone of an environment and its wrappers, to see what each layer really gives and gets."""

from __future__ import annotations

import contextlib
import copy
import logging
import random
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from repairrl.verify.readers.wrappers.cloning import packed, unpacked
from repairrl.verify.readers.wrappers.constants import Constants
from repairrl.verify.readers.wrappers.copies import layers_of_copies
from repairrl.verify.readers.wrappers.stages import Stage, observation_stage

logger = logging.getLogger(__name__)

STEPS = 48
SECONDS = 2.0


@dataclass(frozen=True)
class Moment:
    """One reset or step. Layer `i` got `actions[i]` and gave `seen[i]`. The shield read `labels`."""

    seen: dict[int, Any]
    actions: dict[int, Any]
    labels: Any


def played(layers: Sequence[Any], shield: int | None, label: Any) -> list[list[Moment]]:
    """Episodes of random actions. None at all if the environment cannot be cloned or played."""
    top = next((place for place, layer in enumerate(layers) if isinstance(layer, gymnasium.Env)), None)
    if top is None or layers[-1].render_mode == "human":
        return []
    episodes: list[list[Moment]] = []
    try:
        with _own_random_streams(), warnings.catch_warnings(action="ignore"):
            env, label = unpacked(packed((layers[top], label), to_play=True))
            inside = (
                []
                if shield is None
                else [observation_stage(each, Constants([])) for each in layers[shield:top]]
            )
            _play(env, top, shield, label, inside, episodes)
    except Exception as error:  # the user's code can raise anything
        logger.info("A copy of the environment could not be played: %r", error)
    return [episode for episode in episodes if episode]


def _play(
    env: Any,
    top: int,
    shield: int | None,
    label: Any,
    inside: list[Stage | None],
    episodes: list[list[Moment]],
) -> None:
    """`inside` are the stages of the vector layers from a ShieldVecEnv in, which are not cloned."""
    seen: dict[int, Any] = {}
    actions: dict[int, Any] = {}
    labels = [None]

    def tap(place: int, method: Any) -> Any:
        def tapped(*action: Any, **options: Any) -> Any:
            if action:
                actions[place] = copy.deepcopy(action[0])
            result = method(*action, **options)
            seen[place] = copy.deepcopy(result[0])
            for outer, stage in reversed(list(enumerate(inside, shield or 0))) if place == top else ():
                seen[outer] = _through(stage, seen[outer + 1], [m.seen[outer + 1] for m in episodes[-1]])
            if shield is not None and place == max(shield, top):
                labels[0] = copy.deepcopy(label(copy.deepcopy(seen[shield]), result[-1]))
            return result

        return tapped

    for place, layer in enumerate(layers_of_copies(env)[0], top):
        layer.step, layer.reset = tap(place, layer.step), tap(place, layer.reset)
    space, deadline, done = copy.deepcopy(env.action_space), time.monotonic() + SECONDS, True
    space.seed(0)
    try:
        for step in range(STEPS):
            actions.clear()
            if done:
                episodes.append([])
                env.reset(seed=step)
                done = False
            else:
                done = any(env.step(space.sample())[2:4]) or len(episodes[-1]) == STEPS // 3
            episodes[-1].append(Moment(dict(seen), dict(actions), labels[0]))
            if time.monotonic() > deadline:
                break
    finally:
        env.close()


def _through(stage: Stage | None, value: Any, earlier: list[Any]) -> Any:
    if stage is None or not stage.frames:
        return value if stage is None else stage.real(value)
    return stage.real([*[stage.padding] * stage.frames, *earlier, value][-stage.frames :])


@contextlib.contextmanager
def _own_random_streams() -> Iterator[None]:
    """An environment may draw from the global streams, or seed them."""
    python, numpy, torch = random.getstate(), np.random.get_state(), sys.modules.get("torch")
    try:
        with torch.random.fork_rng(devices=()) if torch else contextlib.nullcontext():
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
