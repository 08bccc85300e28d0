"""One shield on all copies of a stable-baselines3 `VecEnv`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from repairrl._support.optional import require
from repairrl.supervisor.source import ShieldSource
from repairrl.wrappers.batch import ShieldedBatch, Sight
from repairrl.wrappers.options import Options

require("stable_baselines3", "rl")

from stable_baselines3.common.vec_env.base_vec_env import (  # noqa: E402
    VecEnv,
    VecEnvIndices,
    VecEnvObs,
    VecEnvStepReturn,
    VecEnvWrapper,
)

MASKS = "action_masks"


class ShieldVecEnv(ShieldedBatch, VecEnvWrapper):
    """`ShieldWrapper` for a stable-baselines3 `VecEnv`, with the same keyword arguments.

    The labelling functions see one copy at a time, as `venv` gives it: put `VecNormalize` and
    `VecFrameStack` outside this wrapper. MaskablePPO finds the masks through any outer wrapper.
    """

    def __init__(self, venv: VecEnv, specification: ShieldSource, **options: Any) -> None:
        VecEnvWrapper.__init__(self, venv)
        # The base class only ever looks at the names, and some of the values cannot be pickled.
        self.class_attributes = dict.fromkeys(self.class_attributes)
        self._attach(venv.action_space, venv.num_envs, specification, Options(**options))

    def reset(self) -> VecEnvObs:
        copies = range(self.num_envs)
        # Read first: the seeds wait in the innermost environment, which forgets them on its reset.
        self._reseed(self.unwrapped._seeds, copies)
        observations = self.venv.reset()
        for guard in self._guards:
            guard.report = {}
        starts = self._first_sights(observations, copies)
        reports = self._advance({}, (), starts)
        self.reset_infos = [{**starts[copy][1], "shield": reports[copy]} for copy in copies]
        self._supervisor.raise_deferred()
        return observations

    def step_async(self, actions: NDArray[Any]) -> None:
        self.venv.step_async(self._act(actions))

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        steps = {
            copy: (info["terminal_observation"] if dones[copy] else _row(observations, copy), info)
            for copy, info in enumerate(infos)
        }
        starts = self._first_sights(observations, [copy for copy in steps if dones[copy]])
        reports = self._advance(steps, dones, starts)
        for copy, (_, info) in starts.items():
            self.reset_infos[copy] = info
        self._supervisor.raise_deferred()
        infos = [{**info, "shield": reports[copy]} for copy, info in enumerate(infos)]
        return observations, self._penalise(rewards, reports), dones, infos

    def has_attr(self, attr_name: str) -> bool:
        return attr_name == MASKS or super().has_attr(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == MASKS:
            return [self._guards[copy].mask for copy in self._get_indices(indices)]
        return super().get_attr(attr_name, indices)

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        if method_name == MASKS:
            return [mask() for mask in self.get_attr(MASKS, indices)]
        results = super().env_method(method_name, *method_args, indices=indices, **method_kwargs)
        if method_name == "reset":
            self._advance({}, (), dict(zip(self._get_indices(indices), results, strict=True)))
            self._supervisor.raise_deferred()
        return results

    def close(self) -> None:
        super().close()
        self._supervisor.close()

    def _first_sights(self, observations: VecEnvObs, copies: Sequence[int]) -> dict[int, Sight]:
        # Only the innermost environment keeps `reset_infos` up to date.
        return {copy: (_row(observations, copy), self.unwrapped.reset_infos[copy]) for copy in copies}


def _row(observations: Any, copy: int) -> Any:
    if isinstance(observations, Mapping):
        return {key: values[copy] for key, values in observations.items()}
    if isinstance(observations, tuple):
        return tuple(values[copy] for values in observations)
    return observations[copy]
