"""What synthesis hands to the runtime, and what a shield file holds.

A `Root` is a node of `MonitorData.nodes`: a predicate on a step, which is a state and the one before.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from repairrl.migrations.pickles import former_names
from repairrl.variables import Sensor, State, Variable

__getattr__ = former_names(__name__)

Root = int
ForcedWin = Literal["safety", "liveness"]


@dataclass(frozen=True, slots=True)
class Check:
    """One assumption, guarantee or definition of auxiliary variables.

    `first` must hold on an episode's first step and `later` on the others. `viable` holds in the states from
    which the formula can be met for ever, and `lost` in those that never lead to a viable state again.
    `needs` names the definitions of the auxiliary variables that it reads.
    """

    name: str
    side: Literal["assumption", "guarantee", "auxiliary"]
    protected: bool
    priority: int
    first: Root
    later: Root
    viable: Root
    lost: Root
    needs: tuple[str, ...]
    reads: tuple[str, ...]
    reads_next: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Conflict:
    """Assumptions that can each go on, but not together, in the states where `avoided` is false."""

    names: tuple[str, ...]
    avoided: Root


@dataclass(frozen=True, slots=True)
class Goal:
    """A liveness formula. A guarantee's `ranks` are growing sets of winning states, from the goal on."""

    name: str
    side: Literal["assumption", "guarantee"]
    met: Root
    ranks: tuple[Root, ...]


MODEL = "model"
"""What a method's own dynamics are called among the assumptions."""


@dataclass(frozen=True, slots=True)
class MonitorData:
    """All that monitoring needs.

    `levels` has each level's variable, its bit from the least significant, and whether it is read now or in
    the state before. `nodes` is flat: level, low and high of node 2, then of node 3, and so on, children
    first. Nodes 0 and 1 are false and true. `domains` has each variable's valid codes. `sensors` has those
    that may err.
    """

    variables: tuple[Variable, ...]
    levels: tuple[tuple[str, int, bool], ...]
    nodes: tuple[int, ...]
    domains: tuple[Root, ...]
    checks: tuple[Check, ...]
    conflicts: tuple[Conflict, ...]
    sensors: tuple[Sensor, ...] = ()


@dataclass(frozen=True, slots=True)
class Recovery:
    """One kind of way back. `layers[n]` holds the states at most n steps from a state that is better off.

    The shield takes the first kind that has a way, but not while some action leads into its `unless`.
    """

    keeps: Literal["all", "protected", "none"]
    layers: tuple[Root, ...]
    unless: Root = 0


@dataclass(frozen=True, slots=True)
class RegionData:
    """A solved GR(1) game, as roots of the monitor's diagram."""

    region: Root
    recovery: tuple[Recovery, ...]


@dataclass(frozen=True, slots=True)
class ShieldData:
    """All that deciding needs. `playable` holds the outputs of `actions`, where None means every output.

    `solution` belongs to the `method`. It is made of plain values, arrays and dataclasses. It is
    `uniform` if the winning states that one noisy reading admits are proved to share an allowed action.
    """

    monitor: MonitorData
    specification: str
    imports: dict[str, str]
    actions: tuple[State, ...] | None
    playable: Root
    goals: tuple[Goal, ...]
    forced_win: ForcedWin | None
    method: str
    solution: Any
    uniform: bool = False


@dataclass(frozen=True, slots=True)
class Preferences:
    """What a repaired shield still tries for, among the actions that it allows.

    `best_effort` names the guarantees of the `original` shield that the repair gave up or weakened, most
    important first. `keepers` has a shield for one of them alone, where keeping it takes foresight. If the
    original is `outdated`, it still judges breaches, but its choice of actions is not preferred.
    """

    original: ShieldData
    best_effort: tuple[str, ...]
    keepers: dict[str, ShieldData]
    outdated: bool = False


def check_roots(tables: ShieldData, roots: Iterable[Root]) -> None:
    if any(not 0 <= root < len(tables.monitor.nodes) // 3 + 2 for root in roots):
        raise ValueError("a formula names no node")


def check_array(numbers: object, length: int | None, types: str = "bhi") -> None:
    if not isinstance(numbers, array) or numbers.typecode not in types or length not in (None, len(numbers)):
        raise ValueError("an array of the model has the wrong type or length")
