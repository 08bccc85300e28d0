"""One shield on all copies of a Gymnasium vector environment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv, VectorWrapper

from repairrl.methods.shields import ShieldSource
from repairrl.wrappers import stack
from repairrl.wrappers.batch import ShieldedBatch
from repairrl.wrappers.infos import Reports
from repairrl.wrappers.options import Options
from repairrl.wrappers.sights import Arrivals, Sights


class ShieldVectorEnv(ShieldedBatch, VectorWrapper):
    """One shield for all copies of a `gymnasium.vector.VectorEnv`, in any autoreset mode.

    It works as `ShieldWrapper` does, and one repair serves every copy. `info["shield"]` holds one array for
    each key, unless the environment's infos are a list.

    Args:
        env: The vector environment.
        specification: The path of a Spectra or shield file, a `Specification` or a `Shield`.
        **options: The keyword arguments of `ShieldWrapper`. `label_action` is required, and so is either
            `label_state`, which sees one copy at a time, or the much faster `label_states`. That goes from
            the whole batch's observations and infos to an array for each `env` variable.

    Raises:
        InputError: If an argument is wrong, if the environment declares no autoreset mode, or if it steps
            only some of its copies at a time.
        UnrealizableError: If no shield can keep the specification with these actions.

    Examples:
        >>> import gymnasium, repairrl
        >>> envs = repairrl.ShieldVectorEnv(
        ...     gymnasium.make_vec("FrozenLake-v1", 2, is_slippery=False),
        ...     "examples/lake.spectra",
        ...     label_state=lambda obs, info: {"row": obs // 4, "col": obs % 4},
        ...     label_action=lambda action: {"move": ["LEFT", "DOWN", "RIGHT", "UP"][action]},
        ... )
        >>> _ = envs.reset(seed=0)
        >>> _ = envs.step([2, 0])  # The first copy is now above a hole.
        >>> envs.step([1, 1])[4]["shield"]["overridden"].tolist()
        [True, False]
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], specification: ShieldSource, **options: Any) -> None:
        stack.check_kind(env, "ShieldVectorEnv")
        VectorWrapper.__init__(self, env)
        stack.check_whole_batches(env)
        stack.after_an_end(env)
        self._attach(env.single_action_space, env.num_envs, specification, Options.of(options))

    def _connect(self) -> None:
        self._follow(self.env, stack.after_an_end(self.env))
        self._observations: Any = None

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        # Read first: the vector environment takes the mask out of `options`.
        chosen = (options or {}).get("reset_mask")
        copies = list(range(self.num_envs)) if chosen is None else np.flatnonzero(chosen).tolist()
        unheeded = chosen is not None and not stack.heeds_reset_mask(self.env)
        before = deepcopy(self._observations) if unheeded else None
        observations, infos = self.env.reset(seed=seed, options=options)  # type: ignore[arg-type]
        seen = self._see(observations, infos)
        if before is not None:
            copies = self._really_reset(copies, before, seen)
        is_whole = isinstance(seed, Sequence) and len(seed) == self.num_envs
        self._reseed(seed if is_whole else [seed] * self.num_envs, copies)  # type: ignore[arg-type,list-item]
        reports = self._start(seen, copies, twice=stack.may_reset_twice(self.env))
        return observations, self._with_reports(seen, reports)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, infos = self.env.step(self._act(actions))
        seen = self._see(observations, infos)
        reports, rewards = self._arrive(Arrivals(seen, terminated, truncated), rewards)
        return observations, rewards, terminated, truncated, self._with_reports(seen, reports)

    def _see(self, observations: Any, infos: Any) -> Sights:
        self._observations = observations
        space = getattr(self.env, "single_observation_space", None)
        return self._sights(space, observations, infos if infos is not None else [])

    def _really_reset(self, chosen: list[int], before: Any, seen: Sights) -> list[int]:
        """An environment that knows no `reset_mask` resets every copy."""
        old = replace(seen, observations=before)
        others = sorted(set(range(self.num_envs)).difference(chosen))
        if not all(data_equivalence(old.observation(copy), seen.observation(copy)) for copy in others):
            return list(range(self.num_envs))
        self._gather()
        for copy in others:
            self._boundaries[copy].allow_for_reset()
        return chosen

    def _with_reports(self, seen: Sights, reports: Reports) -> Any:
        infos, masks = seen.infos, self._own_masks_in(seen, reports)
        if not isinstance(infos, Mapping):
            return [
                {**seen.info(copy), **masks.get(copy, {}), "shield": report} if has else seen.info(copy)
                for copy, (report, has) in enumerate(zip(reports.listed(), reports.having, strict=True))
            ]
        merged = {**infos, **reports.batched()}
        for key in {key for each in masks.values() for key in each}:
            merged[key] = deepcopy(infos[key])
            for copy, each in masks.items():
                if key in each:
                    merged[key][copy] = each[key]
        return merged
