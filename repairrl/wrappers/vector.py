"""One shield on all copies of a Gymnasium vector environment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from repairrl.methods.shields import ShieldSource
from repairrl.wrappers import stack
from repairrl.wrappers.batch import ShieldedBatch
from repairrl.wrappers.boundaries import Info, Start
from repairrl.wrappers.guard import Upcoming
from repairrl.wrappers.infos import batched, info_of
from repairrl.wrappers.options import Options

_RESET_DUE = (Upcoming.LIKELY_RESET, Upcoming.RESET)


class ShieldVectorEnv(ShieldedBatch, VectorWrapper):
    """One shield for all copies of a `gymnasium.vector.VectorEnv`, in any autoreset mode.

    It works as `ShieldWrapper` does, and one repair serves every copy. The labelling functions see one copy
    at a time. `info["shield"]` holds one array for each key, unless the environment's infos are a list.

    Args:
        env: The vector environment.
        specification: The path of a Spectra or shield file, a `Specification` or a `Shield`.
        **options: The keyword arguments of `ShieldWrapper`. `label_state` and `label_action` are required.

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
        sights = self._split(observations, infos)
        if before is not None:
            copies = self._really_reset(copies, before, sights)
        is_whole = isinstance(seed, Sequence) and len(seed) == self.num_envs
        self._reseed(seed if is_whole else [seed] * self.num_envs, copies)  # type: ignore[arg-type,list-item]
        due = [copy for copy in copies if self._guards[copy].upcoming in _RESET_DUE]
        reports = self._reset({copy: Start(*sights[copy]) for copy in copies})
        for copy in due if stack.may_reset_twice(self.env) else ():
            self._guards[copy].upcoming = Upcoming.LIKELY_RESET
        self._supervisor.raise_deferred()
        return observations, self._with_reports(infos, sights, reports)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, infos = self.env.step(self._act(actions))
        sights = self._split(observations, infos)
        ends = zip(sights, terminated, truncated, strict=True)
        reports = self._advance([(*sight, bool(over), bool(cut), None) for sight, over, cut in ends])
        self._supervisor.raise_deferred()
        rewards = self._penalise(rewards, reports)
        return observations, rewards, terminated, truncated, self._with_reports(infos, sights, reports)

    def close(self, **kwargs: Any) -> None:
        try:
            super().close(**kwargs)
        finally:
            self._supervisor.close()

    def _really_reset(self, chosen: list[int], before: Any, sights: Sequence[tuple[Any, Info]]) -> list[int]:
        """An environment that knows no `reset_mask` resets every copy."""
        old = list(iterate(self.env.observation_space, before))
        others = [copy for copy in range(self.num_envs) if copy not in chosen]
        if not all(data_equivalence(old[copy], sights[copy][0]) for copy in others):
            return list(range(self.num_envs))
        for copy in others:
            self._boundaries[copy].allow_for_reset()
        return chosen

    def _split(self, observations: Any, infos: Any) -> list[tuple[Any, Info]]:
        self._observations = observations
        each = enumerate(iterate(self.env.observation_space, observations))
        if isinstance(infos, Mapping):
            return [(observation, info_of(infos, copy)) for copy, observation in each]
        return [(observation, infos[copy] if infos else {}) for copy, observation in each]

    def _with_reports(
        self, infos: Any, sights: Sequence[tuple[Any, Info]], reports: Mapping[int, dict[str, Any]]
    ) -> Any:
        masks = self._narrowed({copy: sights[copy][1] for copy in reports})
        if not isinstance(infos, Mapping):
            return [
                {**info, **masks.get(copy, {}), "shield": reports[copy]} if copy in reports else info
                for copy, (_, info) in enumerate(sights)
            ]
        merged = {**infos, **batched(reports, self.num_envs)}
        for key in {key for each in masks.values() for key in each}:
            merged[key] = deepcopy(infos[key])
            for copy, each in masks.items():
                if key in each:
                    merged[key][copy] = each[key]
        return merged
