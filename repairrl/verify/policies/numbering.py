"""Which of a shield's actions each of a policy's choices is, once it has passed the action wrappers."""

from __future__ import annotations

import math
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from repairrl.errors import InputError
from repairrl.runtime import Shield
from repairrl.runtime.labels import checked_actions, flattened
from repairrl.verify.policies.certificate import described
from repairrl.verify.policies.choices import ActionRule, Thresholds, checked_thresholds, intervals_of
from repairrl.verify.policies.masks import MOST_MOVES, space_of
from repairrl.verify.readers.wrappers.chains import Chain, Wrapped
from repairrl.verify.readers.wrappers.cloning import labels_of
from repairrl.verify.readers.wrappers.composing import executed
from repairrl.verify.readers.wrappers.stages import reading
from repairrl.wrappers.actions import actions_of

# How many continuous actions between each two thresholds are shown to a wrapper's `label_action`.
LABEL_CHECKS = 16
# How far past its thresholds an unbounded action is tried.
_FAR = 1e3


class Numbering:
    """`rule` numbers the policy's choices. `as_listed` says that the user ordered the shield's actions."""

    def __init__(
        self,
        chain: Chain,
        wrapped: Wrapped,
        shield: Shield,
        thresholds: Thresholds | None,
        *,
        as_listed: bool,
    ) -> None:
        self._shield, self._stages, self._thresholds = shield, wrapped.action_stages, thresholds
        self._head = wrapped.model.head
        self._outer = self._inner = None
        if chain.layers:
            self._outer = chain.layers[0].action_space
            self._inner = chain.layers[chain.end if chain.shield is None else chain.shield].action_space
        self._label = (
            None if as_listed or chain.shield is None else self._labelling(chain.layers[chain.shield])
        )
        # A wrapper may turn a discrete choice into a continuous action. The thresholds are then for that.
        is_turned = bool(self._stages) and not isinstance(self._outer, spaces.Box)
        if is_turned and thresholds is not None and not isinstance(self._inner, spaces.Box):
            raise InputError(
                f"thresholds is for continuous actions, and {self._stages[0].name} takes {self._outer}."
            )
        self.rule = ActionRule(wrapped.model, None if is_turned else thresholds)
        if math.prod(self.rule.shape) * space_of(shield).size > MOST_MOVES:
            raise InputError(f"The cells times the policy's actions must be at most {MOST_MOVES:,}.")

    def places(self) -> list[int]:
        """For each choice, its place among the shield's actions."""
        rule, inner, count = self.rule, self._inner, len(self._shield.actions)
        places, kinds = list(range(math.prod(rule.shape))), math.prod(rule.shape)
        if rule.cuts and self._label and isinstance(inner, spaces.Box):
            return self._labelled_intervals(inner)
        if not rule.cuts and inner is not None and (self._label or self._stages):
            taken = self._executed()
            if self._label:
                return [self._place(action) for action in taken]
            if not isinstance(inner, spaces.Box):
                listed = actions_of(inner, None)
                places, kinds = [listed.locate(action)[1] or 0 for action in taken], len(listed.choices)
            elif self._thresholds is None:
                raise InputError(
                    f"{self._stages[-1].name} gives a continuous action. Give thresholds for it."
                )
            else:
                cuts = checked_thresholds(self._thresholds, math.prod(inner.shape))
                places = intervals_of(cuts, np.reshape(taken, (len(taken), -1))).tolist()
                kinds = math.prod(len(part) + 1 for part in cuts)
                if min(places) < 0:
                    raise InputError(f"The action {taken[places.index(-1)]} is on a threshold.")
        if kinds != count:
            hint = " For a continuous action, give thresholds." if not self._head and not rule.cuts else ""
            raise InputError(
                f"The policy has {kinds} actions and the shield {count}. Give the outputs of each of the "
                f"policy's actions, in order, with actions= or --actions.{hint}"
            )
        return places

    def _labelling(self, layer: Any) -> Any:
        """The wrapper's `label_action`, unless it is for a specification with other variables."""
        (space := deepcopy(layer.action_space)).seed(0)
        _, label = labels_of(layer) or (None, None)
        names = [variable.name for variable in self._shield.variables]
        return None if label is None or flattened(label(space.sample()), names).keys() - names else label

    def _place(self, action: Any) -> int:
        assert self._label is not None
        (outputs,) = checked_actions(self._shield.variables, [self._label(action)])
        if outputs not in self._shield.actions:
            raise InputError(f"The wrapper labels an action {described(outputs)}, which the shield lacks.")
        return self._shield.actions.index(outputs)

    def _executed(self) -> list[Any]:
        """What the wrappers make of each discrete choice."""
        space: Any = self._outer
        choices = () if isinstance(space, spaces.Box) else actions_of(space, None).choices
        if len(choices) != math.prod(self.rule.shape):
            raise InputError(
                f"The policy's choices are not the actions of {space}. For a Box, give thresholds."
            )
        actions = [np.asarray(choice)[()] for choice in choices]
        for action in actions:
            for stage in self._stages:  # This fails for a wrapper that has a state or draws random numbers.
                with reading(stage.name):
                    action = stage.traced(deepcopy(action))
        return [executed(self._stages, action) for action in actions]

    def _labelled_intervals(self, space: spaces.Box) -> list[int]:
        """What the wrapper labels the actions between the thresholds with."""
        random, places, edges = np.random.default_rng(0), [], []
        for cuts, low, high in zip(self.rule.cuts or (), space.low.flat, space.high.flat, strict=True):
            ends = max(low, min([*cuts, high]) - _FAR), min(high, max([*cuts, low]) + _FAR)
            edges.append(np.clip([-np.inf, *cuts, np.inf], *ends))
        for choice in np.ndindex(self.rule.shape):
            least, most = np.array([part[i : i + 2] for part, i in zip(edges, choice, strict=True)]).T
            shares = random.uniform(-0.3, 1.3, (LABEL_CHECKS, len(least))).clip(1e-4, 1 - 1e-4)
            actions = (least + shares * (most - least)).astype(space.dtype).reshape(-1, *space.shape)
            if len(found := set(map(self._place, actions))) > 1:
                raise InputError(
                    f"The wrapper's label_action changes between {least.tolist()} and {most.tolist()}, where "
                    "thresholds has no value."
                )
            places.append(min(found))
        return places
