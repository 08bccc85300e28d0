"""An action space as a finite list of choices, which is what a shield can reason about."""

from __future__ import annotations

import itertools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from repairrl.batch.labels import as_array
from repairrl.errors import InputError
from repairrl.wrappers.lattice import Lattice

MAX_CHOICES = 65_536


class Actions(ABC):
    """The actions that the shield may substitute. A choice is a position in `choices`."""

    choices: Sequence[Any]
    lattice: Lattice | None = None

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space

    @abstractmethod
    def locate(self, action: Any) -> tuple[Any, int | None]:
        """The action in the space's own type, and its choice (None for a continuous action)."""

    @abstractmethod
    def mask(self, allowed: Sequence[int]) -> NDArray[np.bool_]:
        """The allowed choices in the layout that sb3-contrib's MaskablePPO reads."""

    def sample_mask(self, allowed: Sequence[int]) -> Any:
        """The allowed choices in the form that the space's `sample` takes."""
        return self.mask(allowed).astype(np.int8)

    def permitted(self, mask: NDArray[np.float64]) -> frozenset[int] | None:
        """The choices that a flattened mask in either form permits. None if it has neither."""
        return None

    def mask_like(self, model: Any, allowed: Sequence[int]) -> Any:
        """The allowed choices in the form and type of another mask."""
        mask = self.mask(allowed)
        return _shaped_like(model, mask if len(mask) == len(flat_mask(model)) else self.sample_mask(allowed))

    def action(self, choice: int) -> Any:
        """A copy of a choice's action, which the caller may keep or change."""
        return self.choices[choice].copy()

    def locate_all(self, actions: Any, copies: int) -> NDArray[np.int64] | None:
        """The choice of each copy's action. None if `locate` has to look at each."""
        return None

    def actions(self, choices: NDArray[np.int64]) -> NDArray[Any]:
        """The actions of these choices."""
        raise NotImplementedError

    def scores(self, given: Any) -> NDArray[np.float64]:
        """One score for each choice, from what the agent gave."""
        scores = _flat(given)
        if len(scores) != len(self.choices):
            raise InputError(f"scores gave {len(scores)} numbers for {len(self.choices)} actions.")
        return scores

    def _outside(self, action: Any) -> InputError:
        return InputError(f"The action {action!r} is not in the action space, {self.space}.")


class DiscreteActions(Actions):
    def __init__(self, space: spaces.Discrete[Any]) -> None:
        super().__init__(space)
        _check_size(space, int(space.n))
        self._start = int(space.start)
        self._count = int(space.n)
        self.choices = range(self._start, self._start + self._count)

    def locate(self, action: Any) -> tuple[int, int]:
        try:
            number = operator.index(action)
        except TypeError:
            raise self._outside(action) from None
        if not 0 <= number - self._start < self._count:
            raise self._outside(action)
        return number, number - self._start

    def action(self, choice: int) -> int:
        return choice + self._start

    def locate_all(self, actions: Any, copies: int) -> NDArray[np.int64] | None:
        array = _numbers(actions, copies)
        if array is None or array.ndim > 1 or array.dtype.kind == "f" or array.dtype == np.uint64:
            return None
        choices = array.astype(np.int64) - self._start if self._start else array.astype(np.int64)
        wrapped = choices.view(np.uint64)
        return choices if wrapped.item(wrapped.argmax()) < self._count else None

    def actions(self, choices: NDArray[np.int64]) -> NDArray[Any]:
        return choices + self._start if self._start else choices

    def mask(self, allowed: Sequence[int]) -> NDArray[np.bool_]:
        mask = np.zeros(self._count, dtype=bool)
        mask[list(allowed)] = True
        return mask

    def permitted(self, mask: NDArray[np.float64]) -> frozenset[int] | None:
        return frozenset(_ints(np.flatnonzero(mask))) if len(mask) == self._count else None


class FactoredActions(Actions):
    """`MultiDiscrete` and `MultiBinary`: every combination of the components is a choice."""

    def __init__(self, space: spaces.MultiDiscrete[Any] | spaces.MultiBinary) -> None:
        super().__init__(space)
        if isinstance(space, spaces.MultiBinary):
            sizes, starts = np.full(space.shape, 2), np.zeros(space.shape, dtype=int)
        else:
            sizes, starts = space.nvec, space.start
        _check_size(space, math.prod(sizes.ravel().tolist()))
        ranges = [range(low, low + n) for low, n in zip(_ints(starts), _ints(sizes), strict=True)]
        combinations = list(itertools.product(*ranges))
        self._choice_of = {combination: i for i, combination in enumerate(combinations)}
        self.choices = [np.array(c, dtype=space.dtype).reshape(space.shape) for c in combinations]
        self._all, self._sizes = np.array(self.choices), _ints(sizes)
        # MaskablePPO lays the components' values end to end. Each choice has one slot in each component.
        self._width = int(sizes.sum())
        self._slots = np.array(combinations) - _ints(starts) + np.cumsum([0, *_ints(sizes)[:-1]])

    def locate(self, action: Any) -> tuple[Any, int]:
        choice = self._choice_of.get(tuple(np.ravel(action).tolist()))
        if choice is None:
            raise self._outside(action)
        return self.action(choice), choice

    def locate_all(self, actions: Any, copies: int) -> NDArray[np.int64] | None:
        if (array := _numbers(actions, copies)) is None or array.size != copies * len(self._sizes):
            return None
        steps = array.reshape(copies, -1) - self._all[0].ravel().astype(np.int64)
        if not ((steps >= 0) & (steps < self._sizes) & (steps == np.floor(steps))).all():
            return None
        return np.asarray(np.ravel_multi_index(tuple(steps.T.astype(np.int64)), self._sizes))

    def actions(self, choices: NDArray[np.int64]) -> NDArray[Any]:
        return self._all.take(choices, axis=0)

    def mask(self, allowed: Sequence[int]) -> NDArray[np.bool_]:
        mask = np.zeros(self._width, dtype=bool)
        mask[self._slots[list(allowed)]] = True
        return mask

    def sample_mask(self, allowed: Sequence[int]) -> Any:
        mask = self.mask(allowed).astype(np.int8)
        if isinstance(self.space, spaces.MultiDiscrete):
            return _by_component(mask, self.space.nvec)
        # MultiBinary has one entry for each bit: the value that it must take, or 2 if it is free.
        off, on = mask.reshape(-1, 2).T
        return (on + off * on).reshape(self.space.shape or ())

    def permitted(self, mask: NDArray[np.float64]) -> frozenset[int] | None:
        if isinstance(self.space, spaces.MultiBinary) and 2 * len(mask) == self._width:
            mask = np.column_stack([mask != 1, mask != 0]).ravel()
        if len(mask) != self._width:
            return None
        return frozenset(_ints(np.flatnonzero(mask[self._slots].all(axis=1))))

    def scores(self, given: Any) -> NDArray[np.float64]:
        logits = _flat(given)
        if len(logits) != self._width:
            raise InputError(
                f"scores gave {len(logits)} numbers. {self.space} needs {self._width}: "
                "one for each value of each component, end to end."
            )
        return np.asarray(logits[self._slots].sum(axis=1))


class ContinuousActions(Actions):
    """`Box`: any action is judged by its label. With a `lattice`, the choices are its classes' centres."""

    def __init__(
        self, space: spaces.Box, fallback_actions: Sequence[Any], lattice: Lattice | None = None
    ) -> None:
        super().__init__(space)
        self.lattice = lattice
        self.choices = [self.locate(action)[0] for action in fallback_actions]
        for action in self.choices:
            if not space.contains(action):
                raise self._outside(action)

    def locate(self, action: Any) -> tuple[Any, None]:
        try:
            array = np.array(action, dtype=self.space.dtype).reshape(self.space.shape or ())
        except (TypeError, ValueError):
            raise self._outside(action) from None
        # Every comparison with NaN is false, so a labelling would pass it off as an ordinary action.
        if not np.isfinite(array).all():
            raise self._outside(action)
        return array, None

    def mask(self, allowed: Sequence[int]) -> NDArray[np.bool_]:
        raise InputError("A Box action space has no action mask. step() replaces unsafe actions instead.")


def actions_of(space: spaces.Space[Any], fallback_actions: Sequence[Any] | None) -> Actions:
    if isinstance(space, spaces.Box):
        return ContinuousActions(space, () if fallback_actions is None else fallback_actions)
    if fallback_actions is not None:
        raise InputError(f"fallback_actions is for Box action spaces, and this one is {space}.")
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(space)
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        return FactoredActions(space)
    raise InputError(
        f"Cannot shield the action space {space}. Use Discrete, MultiDiscrete, MultiBinary or Box."
    )


def flat_mask(mask: Any) -> NDArray[np.float64]:
    """The entries of a mask, end to end. It may come as one part for each component of an action."""
    if _has_parts(mask):
        return np.concatenate([flat_mask(part) for part in mask])
    try:
        return _flat(mask)
    except (TypeError, ValueError):
        return np.zeros(0)


def _has_parts(mask: Any) -> bool:
    return isinstance(mask, tuple | list) and len(mask) > 0 and not np.isscalar(mask[0])


def _shaped_like(model: Any, values: NDArray[Any]) -> Any:
    values = values.ravel()
    if _has_parts(model):
        parts = np.split(values, np.cumsum([len(flat_mask(part)) for part in model])[:-1])
        return type(model)(_shaped_like(*pair) for pair in zip(model, parts, strict=True))
    if hasattr(model, "new_tensor"):
        return model.new_tensor(values).reshape(model.shape)
    array = values.astype(np.asarray(model).dtype).reshape(np.shape(model))
    return type(model)(array.tolist()) if isinstance(model, tuple | list) else array


def _by_component(mask: NDArray[np.int8], sizes: NDArray[Any]) -> Any:
    if sizes.ndim == 0:
        return mask
    parts = np.split(mask, np.cumsum([each.sum() for each in sizes])[:-1])
    return tuple(_by_component(*pair) for pair in zip(parts, sizes, strict=True))


def _check_size(space: spaces.Space[Any], count: int) -> None:
    if count > MAX_CHOICES:
        raise InputError(f"{space} has {count:,} actions, and a wrapper takes at most {MAX_CHOICES:,}.")


def _numbers(actions: Any, copies: int) -> NDArray[Any] | None:
    try:
        array = np.asarray(actions) if isinstance(actions, list | tuple) else as_array(actions)
    except (TypeError, ValueError):
        return None
    return array if array.shape[:1] == (copies,) and array.dtype.kind in "biuf" else None


def _ints(array: NDArray[Any]) -> list[int]:
    return [int(number) for number in array.ravel()]


def _flat(given: Any) -> NDArray[np.float64]:
    # tolist() also serves torch tensors, on any device and with gradients.
    return np.asarray(given.tolist() if hasattr(given, "tolist") else given, dtype=np.float64).ravel()
