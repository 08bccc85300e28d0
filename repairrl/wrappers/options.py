"""The settings that all three wrappers take."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from repairrl.errors import InputError
from repairrl.runtime import registry
from repairrl.supervisor.settings import Settings, check_choice
from repairrl.wrappers.penalties import Penalty

LabelState = Callable[[Any, dict[str, Any]], Mapping[str, Any]]
LabelAction = Callable[[Any], Mapping[str, Any]]
Replace = Literal["random", "nearest"] | Callable[[Any, Any, list[Any]], Any]
OutOfRange = Literal["raise", "clip"]
InfoForm = Literal["lists", "flat"]


@dataclass(frozen=True, kw_only=True)
class Options(Settings):
    """The supervisor's settings, and those about observations and actions. `ShieldWrapper` explains each."""

    label_state: LabelState | None = None
    label_states: Callable[[Any, Any], Mapping[str, Any]] | None = None
    label_action: LabelAction | None = None
    replace: Replace = "random"
    scores: Callable[[Any], Any] | None = None
    fallback_actions: Sequence[Any] | None = None
    penalty: Penalty = 0.0
    seed: int | None = None
    out_of_range: OutOfRange = "raise"
    info: InfoForm = "lists"

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Options:
        """From a wrapper's keyword arguments. Those that are none of its own are for a method."""
        own = cls.__dataclass_fields__.keys() - {"method"}
        method = registry.chosen({name: value for name, value in given.items() if name not in own}, own)
        return cls(method=method, **{name: value for name, value in given.items() if name in own})

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.label_state is not None and self.label_states is not None:
            raise InputError("Give label_state or label_states, not both: each says how to label a state.")
        for name in ("label_state" if self.label_states is None else "label_states", "label_action"):
            if not callable(getattr(self, name)) and (
                name != "label_action" or self.label_action is not None
            ):
                raise InputError(f"{name} must be a function, not {getattr(self, name)!r}.")
        check_choice("out_of_range", self.out_of_range, ("raise", "clip"))
        check_choice("info", self.info, ("lists", "flat"))
        if not callable(self.replace):
            check_choice("replace", self.replace, ("random", "nearest"), "a function")
        if self.scores is not None and not callable(self.scores):
            raise InputError("scores must be a function from an observation to the agent's scores.")
        if self.scores is not None and self.replace != "random":
            raise InputError("Give scores or replace, not both: each says how to pick a replacement.")
        if isinstance(penalty := self.penalty, str):
            check_choice("penalty", penalty, ("auto",), "a number")
        elif not 0 <= penalty < math.inf:
            raise InputError(f"penalty is taken off the reward, so it must be 0 or more, not {penalty}.")
