"""What looking ahead needs of a simulator, whether that is a function or a copy of an environment.

A *state* is a row of numbers, or a row that holds one opaque object. *Labels* are the values of the `env`
variables, with an enum's as its position. *Features* are the numbers that a backup decides by. An action is a
row of numbers too: the entries of a `Box`, or its position among the `choices`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from repairrl.errors import InputError
from repairrl.models.running.draws import HeldGenerator
from repairrl.models.transitions import Flags, Floats, Integers
from repairrl.runtime.labels import checked, flattened, missing_label
from repairrl.variables import Grid, Variable, plain

Policy = Callable[[Floats, Any], Floats]
"""From features, with a column for each of some rows, and those rows' numbers, to an action for each.

It also takes the features and the number of a single row.
"""


def fixed(actions: Floats) -> Policy:
    """An action for each row, whatever its features."""
    return lambda _, rows: actions[rows]


class Controls:
    """An action space as rows of numbers between `low` and `high`. `choices` is None for a `Box`."""

    def __init__(self, space: spaces.Space[Any], choices: Sequence[Any] | None) -> None:
        self.space, self.choices = space, None if choices is None else np.array(choices)
        if isinstance(space, spaces.Box):
            if not space.is_bounded():
                raise InputError(
                    f"To be searched, {space} needs finite bounds. Put any ClipAction outside the shield."
                )
            self.low, self.high = (np.ravel(ends).astype(np.float64) for ends in (space.low, space.high))
        else:
            self.low, self.high = np.zeros(1), np.array([len(choices or ()) - 1.0])
        self.size, self._shape = len(self.low), space.shape or ()
        self.idle = np.where((self.low <= 0) & (self.high >= 0), 0, (self.low + self.high) / 2)

    def given(self, actions: Floats) -> Any:
        """Some actions, or one, as the simulator takes them."""
        if self.choices is not None:
            return self.choices[actions[..., 0].astype(np.intp)]
        return actions if len(self._shape) == 1 else actions.reshape(actions.shape[:-1] + self._shape)

    def rounded(self, actions: Floats) -> Floats:
        """The nearest points that the `Box` holds."""
        return np.asarray(
            np.minimum(np.maximum(actions, self.low), self.high).astype(self.space.dtype), float
        )

    def sampled(self, rng: np.random.Generator, *shape: int) -> Floats:
        """Random actions, of which many are at the ends."""
        if self.choices is not None:
            return rng.integers(len(self.choices), size=(*shape, 1)).astype(np.float64)
        return self.rounded(self.low + (self.high - self.low) * rng.uniform(-0.2, 1.2, (*shape, self.size)))


@dataclass(frozen=True)
class Conditions:
    """What each row of a run meets. `draws` has a row of positions for it, as `HeldGenerator` takes them.

    `parameters` has those that are not as given. Every step adds `offset` to each state, and the row's
    `burst`, which fades.
    """

    draws: Floats
    parameters: Mapping[str, float] = field(default_factory=dict)
    gains: Floats | None = None
    fades: bool = False
    offset: Floats | None = None
    burst: Floats | None = None


class Leg(NamedTuple):
    """Some steps of a run, by entry, step and row. After an episode's end, its last step repeats."""

    labels: Floats
    features: Floats
    actions: list[Floats]
    """For each step, an action for each row."""


class Run(ABC):
    """Some states on their way. `rows` has the numbers of those that are left, and `ended` their ends."""

    def __init__(self, count: int, conditions: Conditions, controls: Controls) -> None:
        self.rows: Integers = np.arange(count)
        self.ended: Flags = np.zeros(count, dtype=bool)
        self.steps, self._conditions, self._controls = 0, conditions, controls

    @abstractmethod
    def advance(self, policy: Policy, steps: int) -> Leg:
        """The first step of a run must not need features."""

    @property
    @abstractmethod
    def states(self) -> NDArray[Any]: ...

    def keep(self, kept: Flags) -> None:
        self.rows, self.ended = self.rows[kept], self.ended[kept]

    def _acting(self, actions: Floats) -> Any:
        controls, gains = self._controls, self._conditions.gains
        return controls.given(actions if gains is None else actions.clip(controls.low, controls.high) * gains)


class Simulation(ABC):
    """`names` has a name for each entry of an *outcome*: a state's `size` numbers, and any other labels."""

    is_batched = False
    """Whether many rows cost little more than one."""
    budget = 0
    """How many steps of one row a search may take."""
    remote: str | None = None
    """An attribute or method of an environment in another process that gives its state."""
    parameters: Mapping[str, float] = {}
    names: Sequence[str]
    size: int

    def __init__(self, inputs: Sequence[Variable], controls: Controls) -> None:
        self.inputs, self.controls, self.rng = inputs, controls, HeldGenerator()

    @abstractmethod
    def run(self, states: NDArray[Any], conditions: Conditions) -> Run: ...

    @abstractmethod
    def outcomes(self, states: NDArray[Any], labels: Floats) -> Floats:
        """A row for each of these states and their labels, which have a row each too."""

    @abstractmethod
    def seen(self, observation: Any, labels: Floats, state: Any) -> tuple[NDArray[Any], Floats]:
        """The state and the features of a live copy. `state` is what `state_of` gave for it."""

    def state_of(self, env: Any) -> Any:
        """What has to be read from a live environment, without its wrappers. By default, nothing."""
        return None

    @abstractmethod
    def shown(self, features: Floats) -> Any:
        """The features as a backup of the user's takes them."""

    def resets(self, count: int) -> tuple[NDArray[Any], Floats, Floats] | None:
        """The states, labels and features of some starts, in rows. None if it knows of no starts."""
        return None

    def check_labels(self) -> None:  # noqa: B027
        """Raise `InputError` if the labels depend on more than the step that they are of."""


def ends_of(variable: Variable) -> tuple[float, float]:
    """The least and the greatest number that stands for one of its values."""
    values = variable.values
    if isinstance(values, Grid):
        return values.low, values.high
    return (values[0], values[-1]) if isinstance(values, range) else (0, len(values) - 1)


def ranges_of(variables: Sequence[Variable]) -> Floats:
    """Two rows: the least number of each variable, and the greatest."""
    return np.array([ends_of(each) for each in variables], dtype=np.float64).T


def numbers_of(variable: Variable, values: Any) -> Any:
    """NaN stands for whatever is no value of an enum."""
    if variable.kind != "enum":
        return values
    given = np.asarray(values)
    return np.select([given == name for name in variable.values], range(len(variable.values)), np.nan)


def labels_in_order(labels: Mapping[str, Any], names: Sequence[str]) -> list[Any]:
    try:
        return [labels[name] for name in names]
    except (LookupError, TypeError):
        flat = flattened(labels, names)
    for name in (name for name in names if name not in flat):
        raise missing_label(name, flat.keys() - names)
    return [flat[name] for name in names]


def number_of(variable: Variable, label: Any) -> float:
    """One label, which may be a number past its range."""
    nearest = checked(variable, variable.clipped(label))
    return float(plain(label) if variable.kind in ("real", "integer") else numbers_of(variable, nearest))


def values_of(variable: Variable, numbers: Floats) -> NDArray[Any]:
    """A new array. Whole numbers that are out of range become the nearest value."""
    if variable.kind == "real":
        return numbers.copy()
    whole = np.nan_to_num(numbers).clip(*ends_of(variable)).round().astype(np.int64)
    return whole if variable.kind == "integer" else np.array(variable.values)[whole]
