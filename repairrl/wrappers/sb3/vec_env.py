"""One shield on all copies of a stable-baselines3 `VecEnv`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import NDArray

from repairrl._support.optional import require
from repairrl.errors import InputError
from repairrl.methods.shields import ShieldSource
from repairrl.wrappers import stack
from repairrl.wrappers.batch import ShieldedBatch
from repairrl.wrappers.boundaries import Info, Start
from repairrl.wrappers.infos import Reports
from repairrl.wrappers.options import Options
from repairrl.wrappers.sights import Arrivals

require("stable_baselines3", "rl")

from stable_baselines3.common.vec_env import unwrap_vec_normalize  # noqa: E402
from stable_baselines3.common.vec_env.base_vec_env import (  # noqa: E402
    VecEnv,
    VecEnvIndices,
    VecEnvObs,
    VecEnvStepReturn,
    VecEnvWrapper,
)

MASKS = "action_masks"


class ShieldVecEnv(ShieldedBatch, VecEnvWrapper):
    """One shield for all copies of a stable-baselines3 `VecEnv`.

    It works as `ShieldWrapper` does, and one repair serves every copy. The labels are of what `venv`
    gives, so put `VecNormalize` and `VecFrameStack` outside this wrapper. MaskablePPO
    finds the masks through any outer wrapper.

    Args:
        venv: The vector environment.
        specification: The path of a Spectra or shield file, a `Specification` or a `Shield`.
        **options: The keyword arguments of `ShieldWrapper`. `label_action` is required, and so is either
            `label_state`, which sees one copy at a time, or the much faster `label_states`. That goes from
            the whole batch's observations and the list of infos to an array for each `env` variable.

    Raises:
        InputError: If an argument is wrong, or the action space cannot be shielded.
        UnrealizableError: If no shield can keep the specification with these actions.

    Examples:
        >>> import repairrl
        >>> from stable_baselines3.common.env_util import make_vec_env
        >>> envs = repairrl.ShieldVecEnv(
        ...     make_vec_env("FrozenLake-v1", 2, env_kwargs={"is_slippery": False}),
        ...     "examples/lake.spectra",
        ...     label_state=lambda obs, info: {"row": obs // 4, "col": obs % 4},
        ...     label_action=lambda action: {"move": ["LEFT", "DOWN", "RIGHT", "UP"][action]},
        ... )
        >>> _ = envs.reset()
        >>> _ = envs.step([2, 0])  # The first copy is now above a hole.
        >>> [info["shield"]["overridden"] for info in envs.step([1, 1])[3]]
        [True, False]
    """

    def __init__(self, venv: VecEnv, specification: ShieldSource, **options: Any) -> None:
        stack.check_kind(venv, "ShieldVecEnv")
        VecEnvWrapper.__init__(self, venv)
        # The base class only ever looks at the names, and some of the values cannot be pickled.
        self.class_attributes = dict.fromkeys(self.class_attributes)
        self._attach(venv.action_space, venv.num_envs, specification, Options.of(options))

    def _connect(self) -> None:
        self._follow(self.venv, None)
        # Seeds and reset infos are kept by the innermost `VecEnv`. An adapter has another kind inside it.
        self._base = [layer for layer in stack.layers(self.venv) if isinstance(layer, VecEnv)][-1]
        self._keeps_reset_infos = stack.steps_as("stable_baselines3", self._base, "step_wait")
        self._normalizer = unwrap_vec_normalize(self.venv) if self._settings.penalty else None
        self._last_reset_infos: list[Info] = self._reset_infos()

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        seeds = self.venv.seed(seed)
        if "_seeds" not in vars(self._base):
            self._reseed([seed] * self.num_envs, range(self.num_envs))
            self._gather()
        return seeds

    def reset(self) -> VecEnvObs:
        copies = range(self.num_envs)
        # Read first: the environment forgets its seeds on the reset.
        self._reseed(vars(self._base).get("_seeds") or [None] * self.num_envs, copies)
        observations = self.venv.reset()
        infos = self._last_reset_infos = self._reset_infos()
        seen = self._sights(self.observation_space, observations, infos)
        reports = self._start(seen, copies)
        self.reset_infos = _with_reports(infos, self._own_masks_in(seen, reports), reports)
        return observations

    def step_async(self, actions: NDArray[Any]) -> None:
        self.venv.step_async(self._act(actions))

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        ended = np.flatnonzero(dones).tolist()
        step = self._sights(self.observation_space, observations, infos)
        firsts = self._first_infos(infos, ended)
        arrivals = Arrivals(step, dones, np.zeros(self.num_envs, bool), firsts)
        reports, paid = self._arrive(arrivals, rewards)
        if (inner := self._normalizer) is not None:
            # An off-policy algorithm stores the rewards that `VecNormalize` was given, and not these.
            inner.old_reward = inner.old_reward - inner.unnormalize_reward(rewards - paid)
        masks = self._own_masks_in(arrivals.seen, reports)
        for copy, info in firsts.items():
            self.reset_infos[copy] = {**info, **masks.pop(copy, {})}
        return observations, paid, dones, _with_reports(infos, masks, reports)

    def has_attr(self, attr_name: str) -> bool:
        return attr_name == MASKS or super().has_attr(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == MASKS:
            return [partial(self._mask_of, copy) for copy in self._get_indices(indices)]
        return super().get_attr(attr_name, indices)

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        if method_name == MASKS:
            copies = np.arange(self.num_envs)[list(self._get_indices(indices))]
            return list(self._masks(set(copies.tolist()))[copies])
        if method_name == "step":
            raise InputError('env_method("step") would take an action past the shield. Call step() instead.')
        results = super().env_method(method_name, *method_args, indices=indices, **method_kwargs)
        if method_name == "reset":
            self._reset_some([copy % self.num_envs for copy in self._get_indices(indices)], results)
        return results

    def _reset_some(self, copies: list[int], results: Sequence[tuple[Any, Info]]) -> None:
        """The rows of the copies that were not reset hold their latest observations, if there are any."""
        self._gather()
        seen, starts = self._lane.seen, {c: Start(*result) for c, result in zip(copies, results, strict=True)}
        if self._settings.label_states is not None:
            rows = [
                starts.get(copy) or (seen.start(copy) if seen else starts[copies[0]])
                for copy in range(self.num_envs)
            ]
            space: Any = self.observation_space
            empty: Any = create_empty_array(space, self.num_envs)
            batch = concatenate(space, [row.observation for row in rows], empty)
            seen = self._sights(space, batch, [row.info for row in rows])
            starts = {copy: seen.start(copy) for copy in copies}
        self._reset(starts)
        for copy in copies:
            self._guards[copy].describe()
        self._supervisor.raise_deferred()

    def _mask_of(self, copy: int) -> Any:
        return self.env_method(MASKS, indices=copy)[0]

    def _reset_infos(self) -> list[Info]:
        infos = vars(self._base).get("reset_infos")
        is_whole = isinstance(infos, list | tuple) and len(infos) == self.num_envs
        return list(infos or ()) if is_whole else [{} for _ in range(self.num_envs)]

    def _first_infos(self, infos: Sequence[Info], copies: Sequence[int]) -> dict[int, Info]:
        """The infos of the first observations of these copies, which have just reset themselves."""
        if not copies:
            return {}
        old, new = self._last_reset_infos, self._reset_infos()
        self._last_reset_infos = new
        if self._keeps_reset_infos:
            return {copy: new[copy] for copy in copies}
        # Other environments may leave `reset_infos` as it was, and have only the step's info to offer.
        return {
            copy: new[copy] if new[copy] and new[copy] is not old[copy] else {**new[copy], **infos[copy]}
            for copy in copies
        }


def _with_reports(infos: Sequence[Info], masks: Mapping[int, Info], reports: Reports) -> list[Info]:
    merged = [{**info, "shield": report} for info, report in zip(infos, reports.listed(), strict=True)]
    for copy, narrowed in masks.items():
        merged[copy].update(narrowed)
    return merged
