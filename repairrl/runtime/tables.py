"""What synthesis hands to the runtime, and what a shield file holds.

A `Root` is a node of `Tables.nodes`: a predicate on a step, that is, on the state now and the one before.
"""

from __future__ import annotations

from array import array
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from repairrl.variables import State, Variable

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
"""What a model is called among the assumptions."""

LEAST_BAD, WINNING = 1, 2


@dataclass(frozen=True, slots=True)
class RiskTables:
    """A bound on risk, with the odds and the least risks that keep it. `ModelTables` has the terms.

    A move's outcomes are its *entries*, from `starts[move]` on. Each has a next cell, or -1 for off the grid
    or never seen, and says whether it `ends` the episode. Its chance is its share of the move's `weight`. If
    `low` and `high` are not empty, that is only a guess, and the chance lies between those two.

    The agent may have a choice that the shield cannot see. If the odds are `chosen`, it picks the chances
    between `low` and `high`. With `last`, it picks any cell of the box from an entry's `cell` to that one.

    `least` and `safest` have each cell's least risk and an action that attains it: first with one step left,
    and so on up to the horizon, or once if there is none. A `breached` cell has no action that keeps the
    guarantees, and its least risk is that of one more breach. For each move, `usable` has 0 if it is
    unknown or breaks a guarantee needlessly, 1 if only an initial guarantee forbids it, and otherwise 2.

    After a repair, `group` says which entries were estimated together, and `steps` from how many steps. If
    the bound is then out of reach, `guessed_least` and `guessed_safest` are for the guesses alone.
    """

    bound: float
    horizon: int | None
    confidence: float
    starts: array[int]
    cell: array[int]
    ends: array[int]
    weight: array[float]
    low: array[float]
    high: array[float]
    group: array[int]
    steps: int
    least: array[float]
    safest: array[int]
    guessed_least: array[float]
    guessed_safest: array[int]
    breached: array[int]
    usable: array[int]
    chosen: bool = False
    last: array[int] | None = None

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name not in ("chosen", "last"):  # Pickles from before format 3 leave them unset.
                raise AttributeError(name)
            return False if name == "chosen" else None


@dataclass(frozen=True, slots=True)
class ModelTables:
    """A solved model. Its `Check` has roots that always hold, and its shield an empty `region`.

    A *cell* is numbered by the codes of the inputs, the last one fastest. A *move* is `action * cells +
    cell`. Its boxes of next cells begin with box `move + starts[move]`. `low` and `high` have, box by box and
    input by input, the least and the greatest change of the code. Such differences repeat, and so compress
    well. `ends` lists the boxes that end an episode.

    For each move, `verdicts` has `WINNING`, or `LEAST_BAD` if it is among the best of a losing cell, or 0.
    `distances` has each move's steps to each of the shield's `goals`, and is empty for an assumption.
    `basis` says what the model rests on, and `widening` what repairs have added to it. With `risk`, the
    verdicts are those of an episode's first step.
    """

    basis: str
    widening: str
    actions: tuple[State, ...]
    starts: array[int]
    low: array[int]
    high: array[int]
    ends: array[int]
    verdicts: array[int]
    distances: tuple[array[int], ...]
    risk: RiskTables | None = None


@dataclass(frozen=True, slots=True)
class Tables:
    """All that monitoring needs.

    `levels` has each level's variable, its bit from the least significant, and whether it is read now or in
    the state before. `nodes` is flat: level, low and high of node 2, then of node 3, and so on, children
    first. Nodes 0 and 1 are false and true. `domains` has each variable's valid codes.
    """

    variables: tuple[Variable, ...]
    levels: tuple[tuple[str, int, bool], ...]
    nodes: tuple[int, ...]
    domains: tuple[Root, ...]
    checks: tuple[Check, ...]
    conflicts: tuple[Conflict, ...]
    model: ModelTables | None = None

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name != "model":  # Pickles of the first release leave it unset.
                raise AttributeError(name)


@dataclass(frozen=True, slots=True)
class Recovery:
    """One kind of way back. `layers[n]` holds the states at most n steps from a state that is better off.

    The shield takes the first kind that has a way, but not while some action leads into its `unless`.
    """

    keeps: Literal["all", "protected", "none"]
    layers: tuple[Root, ...]
    unless: Root = 0


@dataclass(frozen=True, slots=True)
class ShieldTables:
    """All that deciding needs. `playable` holds the outputs of `actions`, where None means every output."""

    monitor: Tables
    specification: str
    imports: dict[str, str]
    actions: tuple[State, ...] | None
    playable: Root
    region: Root
    recovery: tuple[Recovery, ...]
    goals: tuple[Goal, ...]
    forced_win: ForcedWin | None


@dataclass(frozen=True, slots=True)
class Preferences:
    """What a repaired shield still tries for, among the actions that it allows.

    `best_effort` names the guarantees of the `original` shield that the repair gave up or weakened, most
    important first. `keepers` has a shield for one of them alone, where keeping it takes foresight.
    """

    original: ShieldTables
    best_effort: tuple[str, ...]
    keepers: dict[str, ShieldTables]
