"""Which of the shield's actions each of the environment's actions is."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from repairrl.errors import InputError
from repairrl.methods.shields import Loaded
from repairrl.runtime import Shield
from repairrl.runtime.labels import Labels, checked_actions, clipped_labels
from repairrl.runtime.memo import remember
from repairrl.variables import State, Variable
from repairrl.wrappers.actions import Actions, ContinuousActions, actions_of, flat_mask
from repairrl.wrappers.lattice import Lattice
from repairrl.wrappers.options import Options

logger = logging.getLogger(__name__)

MAX_CACHED_CHOICES = 1 << 18

Choices = tuple[int, ...]
"""Some of the choices of an action space, in order."""


class ActionTable:
    """`outputs` are the shield's actions. Choices with the same outputs share one: `indices` says which."""

    STATE = ("outputs", "indices", "_index_of", "_warned")

    def __init__(
        self,
        actions: Actions,
        label_action: Callable[[Any], Any],
        variables: Sequence[Variable],
        *,
        clips: bool,
    ) -> None:
        self.actions = actions
        self._label_action = label_action
        self._variables = variables
        self._clips = clips
        given = [self._read(actions.action(choice))[0] for choice in range(len(actions.choices))]
        labels = checked_actions(variables, given)
        distinct = {frozenset(label.items()): label for label in labels}
        self.outputs = tuple(distinct.values())
        self._index_of = {key: index for index, key in enumerate(distinct)}
        self.indices = [self._index_of[frozenset(label.items())] for label in labels]
        self._allowed: dict[tuple[bool, ...], Choices] = {}
        self._permitted: dict[bytes, frozenset[int] | None] = {}
        self._most, self._warned = MAX_CACHED_CHOICES // len(self.indices), False

    def index_of(self, outputs: State) -> int | None:
        """The place of these outputs among the shield's actions, if they have one."""
        return self._index_of.get(frozenset(outputs.items()))

    def is_among(self, allowed: Choices, choice: int | None, index: int) -> bool:
        """Whether an action is one of these choices or, if it is continuous, has the outputs of one."""
        return any(self.indices[each] == index for each in allowed) if choice is None else choice in allowed

    def label(self, action: Any) -> tuple[State, list[str]]:
        """An action's outputs, and the names of those that had to be moved into their ranges."""
        labels, clipped = self._read(action)
        return checked_actions(self._variables, [labels])[0], clipped

    def _read(self, action: Any) -> tuple[Labels, list[str]]:
        labels = self._label_action(action)
        return clipped_labels(self._variables, labels) if self._clips else (labels, [])

    def allowed(self, mask: tuple[bool, ...]) -> Choices:
        """The choices that a mask over the shield's actions allows."""
        if (choices := self._allowed.get(mask)) is None:
            choices = tuple(choice for choice, index in enumerate(self.indices) if mask[index])
            remember(self._allowed, mask, choices, self._most)
        return choices

    def having(self, choices: Collection[int]) -> tuple[bool, ...]:
        """A mask of the shield's actions that one of these choices has."""
        indices = {self.indices[choice] for choice in choices}
        return tuple(index in indices for index in range(len(self.outputs)))

    def permitted(self, mask: Any) -> frozenset[int] | None:
        """The choices that a mask of the environment's permits. None if it is no mask of these actions."""
        flat = flat_mask(mask)
        key = flat.tobytes()
        if key not in self._permitted:
            remember(self._permitted, key, self.actions.permitted(flat), self._most)
            if self._permitted[key] is None and not self._warned:
                self._warned = True
                logger.warning(
                    "The environment's own mask has %d entries, which does not fit its action space, %s. "
                    "The shield ignores that mask.",
                    len(flat),
                    self.actions.space,
                )
        return self._permitted[key]


def labelled_actions(
    space: spaces.Space[Any],
    fallback_actions: Sequence[Any] | None,
    label_action: Callable[[Any], Any],
    variables: Sequence[Variable],
) -> Actions:
    def classify(action: Any) -> Hashable:
        return tuple(
            checked_actions(variables, [clipped_labels(variables, label_action(action))[0]])[0].values()
        )

    if not isinstance(space, spaces.Box) or (fallback_actions is not None and len(fallback_actions)):
        return actions_of(space, fallback_actions)
    cells = max((len(each.values) for each in variables if each.owner == "sys"), default=1)
    return ContinuousActions(space, (lattice := Lattice(space, classify, cells)).centres, lattice)


def labelled_table(space: spaces.Space[Any], options: Options, loaded: Loaded) -> ActionTable:
    if isinstance(loaded, Shield) and (reason := loaded.strategy.filter.needs):
        raise InputError(reason)
    if options.label_action is None:
        raise InputError(
            "label_action is needed: a function from an action to the sys variables that it sets."
        )
    actions = labelled_actions(space, options.fallback_actions, options.label_action, loaded.variables)
    return ActionTable(actions, options.label_action, loaded.variables, clips=options.out_of_range == "clip")


def planned_table(space: spaces.Space[Any], options: Options) -> ActionTable:
    """For a planner, each choice is an action of its own. A `Box` has one, to stand in on a reset."""
    is_box = isinstance(space, spaces.Box)
    if options.fallback_actions is not None or (is_box and (callable(options.replace) or options.scores)):
        raise InputError(
            "Under lookahead=, a Box action is replaced by the nearest one that passes. Leave out "
            "fallback_actions, scores and any function as replace."
        )
    idle = [np.zeros_like(space.low).clip(space.low, space.high)] if isinstance(space, spaces.Box) else None
    actions = actions_of(space, idle)
    choice = Variable("choice", "sys", range(len(actions.choices)))
    return ActionTable(
        actions, lambda action: {"choice": actions.locate(action)[1] or 0}, [choice], clips=False
    )
