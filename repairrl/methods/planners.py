"""For a method that cannot list what it allows beforehand, and decides on each action once it is proposed.

Its shield holds data and a monitor of truth values. A `Planner`, which the wrapper keeps, does the rest.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from repairrl.methods.interfaces import Method, Options, Watcher
from repairrl.variables import State, Value, Variable

if TYPE_CHECKING:
    from gymnasium import spaces

    from repairrl.models.running.simulation import Controls
    from repairrl.models.transitions import Flags, Floats, Integers
    from repairrl.spec import Specification


class Surroundings(NamedTuple):
    """What a wrapper knows. `choices` is None for a `Box`, and it `clips` labels that are out of range."""

    space: spaces.Space[Any]
    choices: Sequence[Any] | None
    copies: int
    label_state: Callable[[Any, dict[str, Any]], Mapping[str, Any]] | None
    label_action: Callable[[Any], Mapping[str, Any]] | None
    clips: bool


class Sight(NamedTuple):
    """What an observation showed. `misfit` has the values that the dynamics did not foresee.

    If a reading is missing, `possible` has a row of labels for each way in which the step may have gone.
    """

    misfit: Mapping[str, Value] = {}
    possible: Floats | None = None
    is_known: bool = True


class Planner(Watcher):
    """One serves all copies. Labels and actions are rows of numbers, as `inputs` and `controls` say."""

    inputs: Sequence[Variable]
    controls: Controls
    reads_state: bool
    """Whether it needs the `state_of` the environment. Of one in another process, it can read `remote`."""
    remote: str | None

    def add(self, before: Sequence[int], after: Sequence[int]) -> None:
        """It has seen these steps already."""

    @property
    @abstractmethod
    def reads_moves(self) -> bool:
        """Whether any formula is about the action."""

    @abstractmethod
    def state_of(self, env: Any) -> Any: ...

    @abstractmethod
    def see(self, copy: int, observation: Any, labels: Floats, state: Any, *, follows: bool | None) -> Sight:
        """Take in an observation that surely `follows` from the last action, or may not. None: a first."""

    @abstractmethod
    def see_ordinary(self, copies: Integers, labels: Floats) -> Flags:
        """Take in those of some observations that were foreseen and break nothing, and say which."""

    @abstractmethod
    def truths(self, labels: Floats) -> State:
        """The inputs of the shield's monitor."""

    @abstractmethod
    def truths_of_move(self, copy: int, action: Floats) -> State:
        """Its outputs."""

    @abstractmethod
    def check(self, copies: Integers, actions: Floats) -> Flags:
        """Whether each copy's action is allowed."""

    @abstractmethod
    def nearest(self, copies: Integers, actions: Floats) -> tuple[Floats, Flags]:
        """What replaces `Box` actions that have just failed their check, and whether it is safe."""

    @abstractmethod
    def masks(self, copies: Integers, permitted: Flags | None = None) -> tuple[Flags, Flags]:
        """For each copy the allowed choices, which are never none, and whether they keep the promise."""

    @abstractmethod
    def is_winning(self, copy: int) -> bool: ...

    @abstractmethod
    def commit(self, copies: Any, actions: Floats, *, is_checked: bool) -> None:
        """These are executed. They are `is_checked` if `check` allowed them last, or `nearest` gave them."""


class PlanningMethod(Method):
    """`solve` and `started_alike` find the planner among the options."""

    solves_first = False

    @abstractmethod
    def outputs(self, specification: Specification) -> Sequence[State]:
        """The actions of the shield's monitor."""

    @abstractmethod
    def planner(self, specification: Specification, options: Options, around: Surroundings) -> Planner: ...
