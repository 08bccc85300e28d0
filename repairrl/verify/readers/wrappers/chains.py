"""A policy with all that stands between it and one copy of its environment."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from repairrl.errors import InputError
from repairrl.verify.network import Floats, LoadedModel
from repairrl.verify.readers import observations
from repairrl.verify.readers.classes import is_a
from repairrl.verify.readers.wrappers import training
from repairrl.verify.readers.wrappers.cloning import labels_of
from repairrl.verify.readers.wrappers.composing import Front, before, behind, executed
from repairrl.verify.readers.wrappers.constants import Constants
from repairrl.verify.readers.wrappers.copies import layers_of_copies
from repairrl.verify.readers.wrappers.fitting import finishing, fitting, implied_stack
from repairrl.verify.readers.wrappers.playing import Moment, played
from repairrl.verify.readers.wrappers.sealed import reads_only
from repairrl.verify.readers.wrappers.stages import (
    Stage,
    action_stage,
    normalizing,
    observation_stage,
    reading,
)

CROSS_CHECKS = 16


@dataclass(frozen=True)
class Wrapped:
    """A policy on the inputs of `front`. The action of a discrete one has yet to pass the `action_stages`."""

    model: LoadedModel
    front: Front
    action_stages: Sequence[Stage]

    @property
    def names(self) -> list[str]:
        """The wrappers that change something."""
        return [stage.name for stage in (*self.front.stages, *self.action_stages) if not stage.only_casts]

    @property
    def fingerprint(self) -> list[bytes]:
        """The same for two copies with the same network."""
        return [
            array.tobytes() for layer in self.model.network.layers for array in (layer.weight, layer.bias)
        ]


def chains_of(model: LoadedModel, env: object, normalize: object, *, bare: bool) -> list[Chain]:
    """One chain for each copy of the environment. With no environment, one with at most a normalizer."""
    if bare and env is not None:
        raise InputError("bare leaves out the environment, so it does not go with env.")
    normalizer = None if normalize is None else training.normalizer_of(normalize)
    own = model.origin.env
    while is_a(own, "VecEnvWrapper") and not (is_a(own, "VecNormalize") and own.norm_obs):
        own = own.venv
    if bare and normalizer is None and is_a(own, "VecNormalize"):
        raise InputError(
            "bare would leave out this model's VecNormalize. Pass that as normalize=, or pass model.policy."
        )
    if env is None and not bare:
        env = model.origin.env
        # A saved VecNormalize has no environment.
        if env is None and is_a(normalize, "Wrapper", "VecEnvWrapper") and vars(normalizer).get("venv", True):
            env = normalize
    copies = [[]] if env is None else layers_of_copies(env)
    has_own = any(is_a(layer, *training.NORMALIZERS) for layer in copies[0])
    if not bare and normalizer is None and not has_own:
        training.check_unnormalized(model.origin, has_env=env is not None)
    return [Chain(model, layers, normalizer, copy, bare=bare) for copy, layers in enumerate(copies)]


class Chain:
    """`layers` go from the outside in. A *start* is the layer whose observations are taken for the inputs.

    `shield` is the place of the outermost shield. `normalizer` stands in for the outermost one of its kind.
    """

    def __init__(
        self, model: LoadedModel, layers: list[Any], normalizer: Any, copy: int, *, bare: bool
    ) -> None:
        self._model, self.layers, self._normalizer, self.bare = model, layers, normalizer, bare
        self.shield = next((place for place, layer in enumerate(layers) if labels_of(layer)), None)
        self._label = next((labels[0] for layer in layers if (labels := labels_of(layer, copy))), None)
        self.constants = Constants(layers)
        self.end = max(len(layers) - 1, 0)
        kinds = [name for name in training.NORMALIZERS if is_a(normalizer, name)]
        own = [place for place, layer in enumerate(layers) if is_a(layer, *kinds)]
        self._replaced = own[0] if own and all(layers[place] is not normalizer for place in own) else None
        self._adds_normalizer = normalizer is not None and not own
        self._read: dict[int, Stage | None] = {}

    def starts(self) -> list[int]:
        """The shield's layer, and each layer within it that gives other observations."""
        assert self.shield is not None
        stages = {place + 1: self._stage(place) for place in range(self.shield, self.end)}
        return [self.shield, *(start for start, stage in stages.items() if stage and not stage.only_casts)]

    @property
    def labels_read_observations(self) -> bool:
        """Whether the shield's labels come from its observation alone, so that no wrapper in it matters."""
        assert self.shield is not None
        self._stage(self.shield)  # A subclass of the shield itself must pass everything on.
        seen = [moment.seen[self.shield] for episode in self.episodes for moment in episode]
        return bool(seen) and all(
            reads_only(self._label, observation, self.constants) for observation in seen
        )

    @property
    def shield_sees_own_observations(self) -> bool:
        try:
            return not self._stages(self.end, self.shield or 0)
        except InputError:
            return False

    def is_training(self, start: int) -> bool:
        """Whether a VecNormalize between the policy and that layer still updates its statistics."""
        layers = self._normalizer, *self.layers[:start]
        return any(is_a(layer, "VecNormalize") and layer.norm_obs and layer.training for layer in layers)

    def space_at(self, start: int) -> Any:
        """Of layers that give the same observations, the outermost says what their space is."""
        while start and self._stage(start - 1) is None:
            start -= 1
        return self.layers[start].observation_space

    @functools.cached_property
    def episodes(self) -> list[list[Moment]]:
        return played(self.layers, self.shield, self._label)

    def wrapped(self, start: int, last: int, *, padded: int = 0, continuous: bool = False) -> Wrapped:
        """The policy from the observations that layer `start` gives to the action that layer `last` gets.

        `padded` is as for `Front`. `continuous` says that the outputs are known to be a continuous action.
        """
        model, origin = self._model, self._model.origin
        if origin.takes_masks:
            self._refuse_masks()
        stages, space = self._stages(start), self.space_at(start) if self.layers else self._own_space()
        if self._adds_normalizer and (stage := self._normalizing()):
            stages.insert(self._place_for_normalizer(stages, space), stage)
        if not self.layers and stages:
            stages += implied_stack(Front(space, stages), model)
        if stages or (self.layers and space != origin.space):
            front = Front(space, [*stages, fitting(model)], padded)
            model = behind(front, model)
        else:
            front = Front(space, [])
        actions = [stage for layer in self.layers[:last] if (stage := action_stage(layer, self.constants))]
        box = self.layers[0].action_space if self.layers else None
        if isinstance(box, spaces.Box):
            if model.head and model.head.rule != "value":
                raise InputError(
                    f"The policy chooses among discrete actions, and its environment takes {box}."
                )
            if afterwards := [*finishing(origin, box), *actions]:
                model = before(model, box, afterwards)
        elif origin.unfinished and not self.layers and not self.bare and (continuous or origin.continuous):
            raise InputError(
                "This export of a stable-baselines3 policy leaves out how `predict` clips or rescales the "
                "action, and does not hold the action space. Give the environment with env= or --env, or the "
                "model itself. To verify the file's own output, pass bare=True or --bare."
            )
        return Wrapped(model, front, actions)

    def compare(self, wrapped: Wrapped, start: int, last: int) -> Floats:
        """Refuse what was read if a clone of the real chain does otherwise. Gives the inputs that it met."""
        frames, points = wrapped.front.frames, []
        top = next((place for place, layer in enumerate(self.layers) if not is_a(layer, "VecEnv")), 0)
        top = start if self._replaced is not None and self._replaced >= top else min(top, start)
        front = Front(wrapped.front.space, self._stages(start, top))
        for episode in self.episodes:
            for moment in episode:
                if last in moment.actions and wrapped.action_stages:
                    ours = executed(wrapped.action_stages, moment.actions[min(moment.actions)])
                    self._check_same(np.ravel(ours), np.ravel(moment.actions[last]), "action")
            try:
                rows = [observations.flat(front.space, moment.seen[start]) for moment in episode]
            except (KeyError, TypeError, ValueError, IndexError):
                rows = []
            if any(len(row) != front.size for row in rows):  # The space is not that of the observations.
                rows = []
            for end in range(frames, len(rows) + 1):
                points.append(np.concatenate(rows[end - frames : end]))
                if front.stages:
                    ours, space = front.real(points[-1][-front.frames * front.size :]), self.space_at(top)
                    theirs = observations.flat(space, episode[end - 1].seen[top])
                    self._check_same(observations.flat(space, ours), theirs, "observation")
        whole = wrapped.model.whole.items()
        usable = [p for p in points if all(p[i] in range(a, b + 1) for i, (a, b) in whole if b - a < 2**16)]
        inputs = np.reshape(usable, (-1, wrapped.model.network.inputs))
        inputs = inputs[np.isfinite(inputs).all(axis=1)]
        inputs = inputs[:: math.ceil(len(inputs) / CROSS_CHECKS) or 1]
        for point in inputs:
            wrapped.model.cross_check(point)
        return inputs

    def _check_same(self, ours: Any, theirs: Any, what: str) -> None:
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-5, atol=1e-6, equal_nan=True):
            names = ", ".join(type(layer).__name__ for layer in self.layers[:-1])
            raise InputError(
                f"A copy of the environment gave the {what} {theirs.tolist()}, and not {ours.tolist()}. "
                f"One of its wrappers does something that the verifier cannot see: {names}."
            )

    def _stage(self, place: int) -> Stage | None:
        if place not in self._read:
            is_replaced = place == self._replaced
            self._read[place] = (
                self._normalizing() if is_replaced else observation_stage(self.layers[place], self.constants)
            )
        return self._read[place]

    def _normalizing(self) -> Stage | None:
        with reading(type(self._normalizer).__name__):
            return normalizing(self._normalizer)

    def _stages(self, start: int, top: int = 0) -> list[Stage]:
        """Those from layer `start` out to layer `top`."""
        stages = filter(None, map(self._stage, reversed(range(top, start))))
        return list(itertools.dropwhile(lambda stage: stage.only_casts, stages))

    def _place_for_normalizer(self, stages: list[Stage], space: Any) -> int:
        """As far out as the observations have the shape that the statistics are for."""
        theirs = self._normalizer.observation_space

        def fits(count: int) -> bool:
            with contextlib.suppress(KeyError, TypeError, IndexError, ValueError):
                value = Front(space, stages[:count]).traced()[2]
                fitted = observations.mapped(lambda part, array: part.shape == array.shape, theirs, value)
                return all(observations.arrays_of(fitted))
            return False

        return next(filter(fits, reversed(range(len(stages) + 1))), len(stages))

    def _own_space(self) -> Any:
        """With no environment, the space of what the normalizer or else the policy takes."""
        origin = self._model.origin
        if self._normalizer is not None and self._normalizing():
            return self._normalizer.observation_space
        parts = [] if origin.space is None else observations.parts_of(origin.space)
        images = [part.shape for part in parts if observations.is_image(part)]
        for channels, *pixels in (
            [origin.shape[1:]] if origin.is_export and len(origin.shape) == 4 else images
        ):
            if not self.bare and min(channels, math.prod(pixels)) > 1:
                raise InputError(
                    "`predict` transposes an image whose channels come last, as VecTransposeImage does, and "
                    "this policy has no environment to tell whether they do. Give that with env= or --env. "
                    "If the inputs are in the policy's own order, channels first, pass bare=True or --bare."
                )
        return origin.space or spaces.Box(-np.inf, np.inf, (self._model.network.inputs,))

    def _refuse_masks(self) -> None:
        for layer in self.layers:
            has_masks = "action_masks" in vars(layer) or hasattr(type(layer), "action_masks")
            if has_masks and not labels_of(layer):
                raise InputError(
                    f"MaskablePPO chooses among the actions that {type(layer).__name__}.action_masks leaves, "
                    "which the verifier cannot read. To verify the policy with no mask, pass bare=True."
                )


def with_wrappers(model: LoadedModel, env: object, normalize: object, *, bare: bool) -> LoadedModel:
    """The model from the environment's own observation to the action that it gets. Shields are passed by."""
    chains = chains_of(
        replace(model, origin=replace(model.origin, takes_masks=False)), env, normalize, bare=bare
    )
    first, *others = (chain.wrapped(chain.end, chain.end) for chain in chains)
    if any(other.fingerprint != first.fingerprint for other in others):
        raise InputError(
            f"The copies of the environment differ in what their wrappers do: {', '.join(first.names)}. "
            "Pass one of them as env=."
        )
    chains[0].compare(first, chains[0].end, chains[0].end)
    return first.model
