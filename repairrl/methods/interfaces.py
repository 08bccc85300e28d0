"""What a method brings besides its filter: a way to solve a shield, and a way to repair one."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from repairrl.errors import InputError
from repairrl.runtime import Shield, Violation, registry
from repairrl.runtime.labels import Layout
from repairrl.variables import State, Value

if TYPE_CHECKING:
    from repairrl.methods.repairing import Request
    from repairrl.models.transitions import Flags, Transitions
    from repairrl.repair.result import Repair
    from repairrl.spec import Specification

Options = Mapping[str, Any]
"""The keyword arguments that the user gave, of those that methods have registered."""


class Tabulated(NamedTuple):
    """A shield's dynamics as arrays. `winning` has a row for each of its actions, and `rows` their places."""

    transitions: Transitions
    rows: list[int]
    winning: Flags


class Method(ABC):
    solves_first = True
    """Whether it has to solve the shield in order to tell whether a journal `started_alike`."""

    @abstractmethod
    def solve(
        self, specification: Specification, actions: Sequence[State] | None, options: Options, *, ranks: bool
    ) -> Shield:
        """The shield for these actions. Without `ranks` it need not be able to enforce goals."""

    def refit(self, shield: Shield, actions: Sequence[State], *, ranks: bool) -> Shield:
        """One of its shields, for other actions or with the ranks that it lacks."""
        try:
            return shield.with_actions(actions)
        except InputError:
            raise InputError(
                "The shield was solved on a model with other actions than this environment's. Pass the "
                "specification and model=, to solve it for these."
            ) from None

    def started_alike(self, stored: Shield, given: Shield | None, options: Options) -> bool:
        """Whether a journal that began with one of its shields may resume, if the options give this one."""
        return given is not None and same_data(stored.tables.solution, given.tables.solution)

    def origin(self, stored: Shield) -> str:
        """Completes "this journal was started"."""
        return f"by the method {stored.tables.method!r}, with other options"

    def resumed(self, stored: Shield, original: Shield) -> Shield:
        """What serves for a repaired version in a journal that has resumed with this original."""
        return stored

    def tabulated(self, shield: Shield) -> Tabulated | None:
        """For plots and proofs. None if the shield's dynamics are its written assumptions."""
        return None

    def is_uniform(self, shield: Shield, specification: Specification, reaches: Mapping[str, int]) -> bool:
        """Whether it proves that winning states share an allowed action wherever readings confuse them.

        `reaches` says by how many codes each noisy input may be misread.
        """
        return False

    def needs_one_start(self, specification: Specification) -> bool:
        """Whether it is enough to win from some start, and not from all that the assumptions admit."""
        return False


class Alarm(NamedTuple):
    """What a watcher has to report. With no `values` nothing is broken, and only a new estimate is due.

    `statistics` is plain data.
    """

    values: dict[str, Value]
    statistics: object


class Watcher(ABC):
    """Finds drift that shows in no one step. One serves all copies of an environment."""

    STATE = ("memory",)
    memory: Any = None
    """What it has gathered, as plain data. A copy of the wrapper sets it, after `follow`."""

    @abstractmethod
    def add(self, before: Sequence[int], after: Sequence[int]) -> None:
        """Take transitions, as the packed states on both sides. Both are lists, or both are arrays."""

    @abstractmethod
    def follow(self, shield: Shield) -> None:
        """Test the steps against this version from now on."""

    @property
    @abstractmethod
    def due(self) -> bool:
        """Whether `report` has something to give."""

    @abstractmethod
    def report(self) -> Alarm | None:
        """What is due, once."""

    def tests(self) -> Sequence[bool | None] | None:
        """If it tries the original: for each new step None if that failed, or else whether it was a test."""
        return None

    @abstractmethod
    def statistics(self, alarms: Sequence[tuple[tuple[Violation, ...], object]]) -> object:
        """What a repair estimates from, given the violations and statistics of the alarms behind it."""


class Repairer(ABC):
    """Which dynamics explain the steps seen, and what filter do they give?"""

    rescores = False
    """Whether it is given a `diagnosis`, by which its versions are scored again."""
    refereed = False
    """Whether its versions are refereed and left by default, as those of one that `rescores` are."""

    def rewires(self, specification: Specification, original: Shield) -> bool:
        """Whether it can plan for commands that are late, are lost or slip."""
        return False

    @abstractmethod
    def repair(self, request: Request, secure: Callable[[Repair], None]) -> Repair:
        """The best repair. Those given to `secure` on the way serve if the time runs out."""

    def prepare(self) -> None:  # noqa: B027
        """Load what a repair needs now, so that no agent waits for it later."""

    def watcher(self, original: Shield, layout: Layout, *, restores: bool) -> Watcher | None:
        """`layout` packs the states that it will be given. With `restores`, earlier versions may return."""
        return None


def method_named(name: str) -> Method:
    method: Method = registry.part(name, "method")
    return method


def method_of(shield: Shield) -> Method:
    return method_named(shield.tables.method)


def repairer_of(shield: Shield) -> Repairer:
    repairer: Repairer = registry.part(shield.tables.method, "repairer")
    return repairer


def same_data(ours: Any, theirs: Any) -> bool:
    """Equality of whole solutions, but for their `basis`, and the digits that depend on the machine."""
    if type(ours) is not type(theirs):
        return False
    if is_dataclass(ours):
        names = (field.name for field in fields(ours) if field.name != "basis")
        return all(same_data(getattr(ours, name), getattr(theirs, name)) for name in names)
    if isinstance(ours, array) and ours.typecode == "d" and len(ours) == len(theirs):
        return ours == theirs or all(map(math.isclose, ours, theirs))
    return bool(ours == theirs)
