"""What a method brings to the runtime: its dynamics and its filter.

Both work on packed steps (see `Layout`), and hold no episode. What a filter remembers of one is a value that
goes in and comes out.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from repairrl.runtime.diagrams import Choices

if TYPE_CHECKING:
    from repairrl.runtime.decision import Decision
    from repairrl.runtime.labels import Layout
    from repairrl.runtime.strategy import Strategy
    from repairrl.runtime.tables import Root, ShieldData


class Dynamics(ABC):
    """What may follow a state and an action, beyond what the written assumptions say."""

    may_end = False
    """Whether any step `ends` an episode."""

    @abstractmethod
    def fits(self, step: int) -> bool:
        """Whether the step's inputs may follow the state before. It is not asked about a first step."""

    def ends(self, step: int) -> bool:
        """Whether the inputs follow the state before only as an episode's last. It is not a first step."""
        return False

    def successors(self, step: int) -> Iterator[int]:
        """The packed inputs that may follow the state before. Without them, no reading can prove wrong."""
        return iter(())

    def volume(self, step: int) -> int:
        """How many `successors` there are."""
        return sum(1 for _ in self.successors(step))

    def bounds(self, step: int) -> list[int]:
        """Each input's least and greatest code among the `successors`, for a method that `rescores`."""
        raise NotImplementedError


class Filter(ABC):
    """Which actions are allowed, given the step and the episode's memory.

    It answers in two parts. A `verdict` is quick, and stands for all that the answer depends on besides the
    bits in `reads`. `allowed` may be slow, and is asked once for each verdict and value of those bits.
    """

    reads = 0
    region: Root = 0
    """The winning states as a diagram, if it has one. Hidden variables are kept inside it."""
    basis: str | None = None
    """What its promise rests on, if that is not the written assumptions."""
    bounds: Mapping[str, Any] = {}
    """The numbers in its promise, by the names of their options."""
    no_liveness: str | None = "This shield's method cannot enforce liveness."
    """Why it cannot enforce goals, or None if it has `towards`."""

    needs: str | None = None
    """Why it cannot decide by itself, if it cannot."""

    def __init__(self, strategy: Strategy, original: ShieldData | None, best_effort: Sequence[str]) -> None:
        """After a repair, `original` is the first version, and `best_effort` names what was given up."""
        self.strategy = strategy

    @staticmethod
    def read(record: dict[str, Any], tables: ShieldData) -> Any:
        """A stored `solution`, from its plain values and arrays. Raises `ValueError` if it is malformed."""
        return record

    @staticmethod
    def dynamics(tables: ShieldData, layout: Layout) -> Dynamics | None:
        return None

    def verdict(self, step: int) -> Hashable:
        return None

    @abstractmethod
    def allowed(self, step: int, verdict: Any) -> tuple[Choices, bool]:
        """The choices that keep the promise and True or, if there are none, the least bad ones and False."""

    @abstractmethod
    def is_winning(self, state: int, free: int) -> bool:
        """Whether the promise can be kept from a packed state, for some values of its `free` bits."""

    def towards(self, choices: Choices, step: int, goal: int) -> Choices:
        """Those of the winning choices that come nearest to a goal."""
        return choices

    def recovery(self, decision: Decision) -> str:
        """What it does outside the winning region, in words."""
        return "Outside the winning region: recovering by the shortest way back"


class FilterWithMemory(Filter):
    """A filter whose verdict depends on the episode so far, as a budget's does.

    A *memory* is plain data. `observe` turns it into a *pending* value, which may be anything, and `commit`
    turns that into the next memory. A repaired version of such a filter does not follow the original.
    """

    @abstractmethod
    def start(self) -> Any:
        """The memory at the start of an episode."""

    def resume(self, carried: Any) -> Any:
        """The memory for an episode that began under another version, from what that one `carried`."""
        return self.start() if carried is None else carried

    def carried(self, memory: Any, pending: Any) -> Any:
        """What another version needs in order to take over. `pending` is None unless a step is observed."""
        return memory

    @abstractmethod
    def observe(self, step: int, steps: int, memory: Any) -> tuple[Hashable, Any, Mapping[str, Any], bool]:
        """Look at a step that follows so many others.

        Gives the verdict, the pending value, the decision's `details`, and whether `review` must see it.
        """

    @abstractmethod
    def commit(self, pending: Any, state: int) -> Any:
        """The memory after the observed step was completed as this state."""

    def weakest(self, memories: Sequence[Any]) -> Any:
        """A memory that allows no more than any of these, for when it is not known which is true."""
        return self.resume(None)

    def worst(self, details: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
        """The details to show when it is not known which of these are true."""
        return details[0]

    def widest(self, verdict: Any, pending: Any) -> Hashable:
        """The verdict without what is only preferred, for a world in which some actions cannot be taken."""
        return verdict  # type: ignore[no-any-return]

    def review(self, decision: Decision, step: int, steps: int, memory: Any) -> tuple[str, ...]:
        """This filter's warnings about a step. It may raise to refuse the step."""
        return ()
