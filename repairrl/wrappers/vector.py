"""One shield on all copies of a Gymnasium vector environment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from repairrl.errors import InputError
from repairrl.supervisor.source import ShieldSource
from repairrl.wrappers.batch import ShieldedBatch, Sight
from repairrl.wrappers.options import Options


class ShieldVectorEnv(ShieldedBatch, VectorWrapper):
    """`ShieldWrapper` for a `gymnasium.vector.VectorEnv`, with the same keyword arguments.

    The labelling functions see one copy at a time. `info["shield"]` holds one array for each key.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], specification: ShieldSource, **options: Any) -> None:
        VectorWrapper.__init__(self, env)
        self._mode = _autoreset_mode(env)
        self._attach(env.single_action_space, env.num_envs, specification, Options(**options))

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        # Read first: the vector environment takes the mask out of `options`.
        chosen = (options or {}).get("reset_mask")
        copies = range(self.num_envs) if chosen is None else np.flatnonzero(chosen).tolist()
        observations, infos = self.env.reset(seed=seed, options=options)  # type: ignore[arg-type]
        self._reseed(seed if isinstance(seed, Sequence) else [seed] * self.num_envs, copies)
        for copy in copies:
            self._guards[copy].report = {}
        sights = self._split(observations, infos)
        reports = self._advance({}, (), {copy: sights[copy] for copy in copies})
        self._supervisor.raise_deferred()
        return observations, self._with_reports(infos, reports)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        next_step = self._mode is AutoresetMode.NEXT_STEP
        resetting = [copy for copy, guard in enumerate(self._guards) if guard.ended and next_step]
        observations, rewards, terminated, truncated, infos = self.env.step(self._act(actions, resetting))
        ended = np.logical_or(terminated, truncated)
        steps = dict(enumerate(self._split(observations, infos)))
        starts = {copy: steps.pop(copy) for copy in resetting}
        if self._mode is AutoresetMode.SAME_STEP:
            for copy in np.flatnonzero(ended).tolist():
                starts[copy] = steps[copy]
                steps[copy] = infos["final_obs"][copy], _info_of(infos.get("final_info", {}), copy)
        reports = self._advance(steps, ended, starts)
        self._supervisor.raise_deferred()
        rewards = self._penalise(rewards, reports)
        return observations, rewards, terminated, truncated, self._with_reports(infos, reports)

    def close(self, **kwargs: Any) -> None:
        super().close(**kwargs)
        self._supervisor.close()

    def _split(self, observations: Any, infos: dict[str, Any]) -> list[Sight]:
        each = iterate(self.env.observation_space, observations)
        return [(observation, _info_of(infos, copy)) for copy, observation in enumerate(each)]

    def _with_reports(self, infos: dict[str, Any], reports: Mapping[int, dict[str, Any]]) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for copy, report in reports.items():
            merged = self._add_info(merged, {"shield": report}, copy)
        return {**infos, **merged}


def _autoreset_mode(env: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    # The attribute comes first: `metadata` can be one dict for every vector environment of a class.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    if mode is None:
        raise InputError(
            f'{env} does not say when it resets, so a reset could pass for a transition. Set its metadata["'
            'autoreset_mode"] to a gymnasium.vector.AutoresetMode.'
        )
    return AutoresetMode(mode)


def _info_of(infos: Mapping[str, Any], copy: int) -> dict[str, Any]:
    """One copy's share of a batched info, in which `_key` says which copies have `key`."""
    info = {}
    for key, values in infos.items():
        is_mask = isinstance(key, str) and key.startswith("_") and key[1:] in infos
        if is_mask or (f"_{key}" in infos and not infos[f"_{key}"][copy]):
            continue
        if isinstance(values, Mapping):
            info[key] = _info_of(values, copy)
        else:
            info[key] = values[copy] if isinstance(values, list | tuple) or np.ndim(values) else values
    return info
