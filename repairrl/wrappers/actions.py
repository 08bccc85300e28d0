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

from repairrl.errors import InputError

MAX_CHOICES = 65_536


class Actions(ABC):
    """The actions that the shield may substitute. A choice is a position in `choices`."""

    choices: Sequence[Any]

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space

    @abstractmethod
    def locate(self, action: Any) -> tuple[Any, int | None]:
        """The action in the space's own type, and its choice (None for a continuous action)."""

    @abstractmethod
    def mask(self, allowed: Sequence[int]) -> NDArray[np.bool_]:
        """The allowed choices in the layout that sb3-contrib's MaskablePPO reads."""

    def action(self, choice: int) -> Any:
        """A copy of a choice's action, which the caller may keep or change."""
        return self.choices[choice].copy()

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

    def mask(self, allowed: Sequence[int]) -> NDArray[np.bool_]:
        mask = np.zeros(self._count, dtype=bool)
        mask[list(allowed)] = True
        return mask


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
        # MaskablePPO lays the components' values end to end. Each choice has one slot in each component.
        self._width = int(sizes.sum())
        self._slots = np.array(combinations) - _ints(starts) + np.cumsum([0, *_ints(sizes)[:-1]])

    def locate(self, action: Any) -> tuple[Any, int]:
        choice = self._choice_of.get(tuple(np.ravel(action).tolist()))
        if choice is None:
            raise self._outside(action)
        return self.action(choice), choice

    def mask(self, allowed: Sequence[int]) -> NDArray[np.bool_]:
        mask = np.zeros(self._width, dtype=bool)
        mask[self._slots[list(allowed)]] = True
        return mask

    def scores(self, given: Any) -> NDArray[np.float64]:
        logits = _flat(given)
        if len(logits) != self._width:
            raise InputError(
                f"scores gave {len(logits)} numbers. {self.space} needs {self._width}: "
                "one for each value of each component, end to end."
            )
        return np.asarray(logits[self._slots].sum(axis=1))


class ContinuousActions(Actions):
    """`Box`: any action is judged by its label, and only the user's fallback actions are substituted."""

    def __init__(self, space: spaces.Box, fallback_actions: Sequence[Any]) -> None:
        super().__init__(space)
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
        if fallback_actions is None or len(fallback_actions) == 0:
            raise InputError(
                "A Box action space needs fallback_actions: one action for each label that "
                "label_action can give, for the shield to substitute."
            )
        return ContinuousActions(space, fallback_actions)
    if fallback_actions is not None:
        raise InputError(f"fallback_actions is for Box action spaces, and this one is {space}.")
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(space)
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        return FactoredActions(space)
    raise InputError(
        f"Cannot shield the action space {space}. Use Discrete, MultiDiscrete, MultiBinary or Box."
    )


def _check_size(space: spaces.Space[Any], count: int) -> None:
    if count > MAX_CHOICES:
        raise InputError(f"{space} has {count:,} actions, and a wrapper takes at most {MAX_CHOICES:,}.")


def _ints(array: NDArray[Any]) -> list[int]:
    return [int(number) for number in array.ravel()]


def _flat(given: Any) -> NDArray[np.float64]:
    # tolist() also serves torch tensors, on any device and with gradients.
    return np.asarray(given.tolist() if hasattr(given, "tolist") else given, dtype=np.float64).ravel()
