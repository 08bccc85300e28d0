"""Which of the shield's actions each of the environment's actions is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from repairrl.runtime.labels import checked_actions
from repairrl.variables import State, Variable
from repairrl.wrappers.actions import Actions

MAX_CACHED_CHOICES = 1 << 18


class ActionTable:
    """`outputs` are the shield's actions. Choices with the same outputs share one: `indices` says which."""

    def __init__(
        self, actions: Actions, label_action: Callable[[Any], Any], variables: Sequence[Variable]
    ) -> None:
        self.actions = actions
        self._label_action = label_action
        self._variables = variables
        given = [label_action(actions.action(choice)) for choice in range(len(actions.choices))]
        labels = checked_actions(variables, given)
        distinct = {frozenset(label.items()): label for label in labels}
        self.outputs = tuple(distinct.values())
        self._index_of = {key: index for index, key in enumerate(distinct)}
        self.indices = [self._index_of[frozenset(label.items())] for label in labels]
        self._allowed: dict[tuple[bool, ...], tuple[int, ...]] = {}

    def find(self, action: Any) -> tuple[Any, int | None]:
        """The action in its space's type, and its place among the shield's actions, if it has one."""
        action, choice = self.actions.locate(action)
        if choice is not None:
            return action, self.indices[choice]
        return action, self._index_of.get(frozenset(self.label(action).items()))

    def label(self, action: Any) -> State:
        return checked_actions(self._variables, [self._label_action(action)])[0]

    def allowed(self, mask: tuple[bool, ...]) -> tuple[int, ...]:
        """The choices that a mask over the shield's actions allows."""
        choices = self._allowed.get(mask)
        if choices is None:
            if len(self._allowed) * len(self.indices) > MAX_CACHED_CHOICES:
                self._allowed.clear()
            choices = self._allowed[mask] = tuple(c for c, i in enumerate(self.indices) if mask[i])
        return choices
