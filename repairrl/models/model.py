"""`Model`: a world's dynamics, for users who cannot write them as assumptions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from numbers import Real
from typing import Any, Literal

import gymnasium
import numpy as np

from repairrl._support.files import StrPath
from repairrl.errors import InputError
from repairrl.migrations.pickles import former_names
from repairrl.models import counting, sampling
from repairrl.models.objectives import check_guarantees
from repairrl.models.recorded import ProbabilityTable, observed
from repairrl.models.running.environment import LabelState
from repairrl.models.running.simulation import Controls, Simulation
from repairrl.models.running.snapshots import blueprint_of
from repairrl.models.running.sources import Playable, PlayableEnv, PlayableFunction
from repairrl.models.sampled import Sampled
from repairrl.models.simulator import Axis, Simulator, output_cells
from repairrl.models.transitions import Integers, Outcomes, StateSpace, Transitions
from repairrl.runtime import Shield
from repairrl.runtime.labels import Labels, checked_actions, described
from repairrl.spec import Specification
from repairrl.variables import State, Variable

ModelKind = Literal["sampled", "table", "traces", "simulator", "environment"]
_PLAYED = "It is played on each step, from where the agent is."


class Model:
    """What a world can do, from a simulator, a table or traces. It never changes.

    A model stands in for the assumptions about dynamics: give it to a wrapper or to `synthesize` as `model=`,
    beside a specification that needs only variables and guarantees. It acts as one more assumption, named
    `model`, which says that the next cell is one that the model lists. A move that it knows nothing about is
    unsafe, and so is leaving the grid.

    Attributes:
        kind: "sampled", "table" or "traces" or, for looking ahead, "simulator" or "environment".
        basis: What the model rests on, and whether that is evidence or proof.

    Examples:
        >>> spec = Specification.parse("module Tank env Real(0..10, 0.5) level; sys boolean fill;")
        >>> def step(state, action, rng):
        ...     flow = rng.uniform(0.5, 1.0, len(state["level"]))
        ...     return {"level": state["level"] + (flow if action["fill"] else -flow)}
        >>> Model.from_simulator(spec, step, [{"fill": False}, {"fill": True}]).kind
        'sampled'
    """

    _pools: Integers | None = None

    def __init__(
        self, kind: ModelKind, basis: str, source: Sampled | ProbabilityTable | Outcomes | Playable
    ) -> None:
        self.kind = kind
        self.basis = basis
        self._source = source
        self._solved: tuple[object, Shield] | None = None

    @classmethod
    def from_simulator(
        cls,
        specification: StrPath | Specification,
        step: Callable[..., Mapping[str, Any]],
        actions: Sequence[Labels] | gymnasium.Space[Any],
        *,
        parameters: Mapping[str, float] | None = None,
        seed: int = 0,
        samples: int | None = None,
        out_of_range: Literal["unsafe", "clip"] = "unsafe",
        workers: int | None = None,
        progress: bool | None = None,
    ) -> Model:
        """Sample a simulator from every cell of the specification's `env` variables, with every action.

        Given an action space in place of a list of actions, nothing is sampled, and the model is for
        `lookahead=`.

        Args:
            specification: The path of a Spectra file, or a `Specification`.
            step: `step(state, action, rng)` is given many states at once, as a dictionary with a NumPy array
                for each `env` variable, one of `actions` and a NumPy generator. It returns the next states
                as such a dictionary. It should draw from `rng` alone, one value for each state.
            actions: For each action, the values of the `sys` variables that it sets. A real one stands for
                its whole cell, and `step` is given values from all over it. Or a Gymnasium space: `step` is
                then given an array with one action for each state.
            parameters: Numbers that `step` takes by keyword. Under `lookahead=`, a repair may fit them anew.
            seed: The same seed gives the same model, with any number of workers.
            samples: How often to try each action in each cell. By default, once from each corner for each
                combination of extreme draws, and 32 times from the inside (64 with no real variable).
            out_of_range: Whether a step that leaves the grid is "unsafe", or lands on its edge ("clip").
            workers: How many processes sample. By default, one for each core if that saves seconds.
            progress: Whether to draw a progress bar. By default, only on a terminal and for long work.

        Returns:
            The model, grown until fresh steps found nothing new. It is evidence, not proof, and its
            `basis` gives the bound on misses.

        Raises:
            InputError: The simulator returned NaN, a wrong shape or too few variables, or seeds its own
                noise anew; a guarantee is of a kind that a model cannot take; or there are too many cells
                or samples.
            LimitError: The model would not fit in this machine's memory.

        Examples:
            >>> spec = Specification.parse("module Walk env Int(0..9) x; sys boolean right;")
            >>> def step(state, action, rng):
            ...     return {"x": state["x"] + (1 if action["right"] else -1)}
            >>> Model.from_simulator(spec, step, [{"right": False}, {"right": True}], samples=1).kind
            'sampled'
        """
        spec, numbers = _loaded(specification), _checked_parameters(parameters or {})
        if not callable(step):
            raise InputError(f"step must be a function of a state, an action and a generator, not {step!r}.")
        if out_of_range not in ("unsafe", "clip"):
            raise InputError(f"out_of_range must be 'unsafe' or 'clip', not {out_of_range!r}.")
        if isinstance(actions, gymnasium.Space):
            inputs = tuple(variable for variable in spec.variables if variable.owner == "env")
            played = PlayableFunction(actions, progress, inputs, step, numbers, out_of_range == "clip")
            return cls("simulator", f"The model is a simulator. {_PLAYED}", played)
        given, step = deepcopy(list(actions)), partial(step, **numbers) if numbers else step
        _check_count("seed", seed, 0, (1 << 64) - 1)
        _check_count("samples", 1 if samples is None else samples, 1, sampling.MAX_SAMPLES_PER_MOVE)
        _check_count("workers", 1 if workers is None else workers, 1, 1024)
        outputs = checked_actions(spec.variables, given)
        for number, action in enumerate(outputs):
            if outputs.index(action) < number:
                raise InputError(
                    f"Actions {outputs.index(action)} and {number} are both {described(action)}."
                )
        check_guarantees(spec.kernel, list(outputs[0]))
        space = StateSpace.of(spec.variables, len(outputs))
        axes, cells = list(map(Axis, space.variables)), [output_cells(spec.variables, a) for a in outputs]
        for name in (
            name for action, reals in zip(given, cells, strict=True) for name in reals.keys() - action
        ):
            raise InputError(f"Give the real outputs of an array one by one, with keys such as {name!r}.")
        simulator = Simulator(space, axes, step, given, out_of_range == "clip", cells)
        source, basis = Sampled.of(simulator, outputs, samples, seed, workers, progress)
        return cls("sampled", basis, source)

    @classmethod
    def from_env(
        cls,
        env: gymnasium.Env[Any, Any],
        *,
        get_state: Callable[[Any], Any] | None = None,
        set_state: Callable[[Any, Any], Any] | None = None,
        progress: bool | None = None,
    ) -> Model:
        """Play a private copy of an environment, for `lookahead=`.

        On each step the copy is set to the live environment's state, and keeps its own physics. That of
        MuJoCo and of classic control is known. Any other environment is deep-copied, physics and all.

        Args:
            env: An environment like the live one, with the wrappers that are inside the shield. It is not
                touched.
            get_state: From an environment without its wrappers to all of its state. An array of floats is
                best.
            set_state: Called with such an environment and such a state.
            progress: Whether the search for a backup draws a bar. By default, only on a terminal.

        Returns:
            The model.

        Raises:
            InputError: `env` is no single environment or cannot be copied, or only one of the functions is
                given.

        Examples:
            >>> import gymnasium
            >>> Model.from_env(gymnasium.make("Pendulum-v1")).kind
            'environment'
        """
        if not isinstance(env, gymnasium.Env):
            raise InputError(
                f'from_env takes one environment, such as gymnasium.make("Hopper-v5"), not {env!r}.'
            )
        if callable(get_state) != callable(set_state):
            raise InputError("Give get_state and set_state as two functions, or neither.")
        accessors = (get_state, set_state) if get_state and set_state else None
        played = PlayableEnv(
            env.action_space, progress, blueprint_of(env, may_rebuild=bool(accessors)), accessors
        )
        return cls("environment", f"The model is a copy of an environment. {_PLAYED}", played)

    @classmethod
    def from_table(
        cls,
        table: Any,
        *,
        label_state: Callable[[Any, dict[str, Any]], Labels],
        label_action: Callable[[Any], Labels],
    ) -> Model:
        """Read a table of probabilities, such as `env.unwrapped.P` in Gymnasium's toy-text environments.

        Args:
            table: `table[state][action]` is a list of `(probability, next state, reward, terminated)`.
            label_state: Called as `label_state(state, {})`. Gives the value of each `env` variable.
            label_action: From an action to the values of the `sys` variables that it sets.

        Returns:
            The model. A sure shield reckons with every outcome whose probability is above 0.

        Raises:
            InputError: A row's probabilities are negative or do not add up to 1, or a state is unknown.

        Examples:
            >>> table = {0: {0: [(1.0, 0, 0, False)], 1: [(0.9, 0, 0, False), (0.1, 1, 0, True)]}, 1: {}}
            >>> labels = {"label_state": lambda s, _: {"x": s}, "label_action": lambda a: {"go": a}}
            >>> Model.from_table(table, **labels).kind
            'table'
        """
        basis = "The model is a table: the shield is proved safe for a world that follows it."
        return cls("table", basis, ProbabilityTable.read(table, label_state, label_action))

    @classmethod
    def from_traces(
        cls,
        specification: StrPath | Specification,
        traces: StrPath | Iterable[StrPath | Iterable[Labels]],
        *,
        terminal: Callable[[State], bool] | None = None,
    ) -> Model:
        """Take the steps that some traces show as all that can happen.

        Args:
            specification: The path of a Spectra file, or a `Specification`.
            traces: A trace file or a pandas DataFrame, or a list of those or of lists of states. End each
                episode with its final inputs alone: a step whose result is missing counts as a failure.
            terminal: Says of a state's inputs whether episodes end there. Otherwise a state in which no
                action was ever taken counts as unsafe.

        Returns:
            The model. It is evidence, not proof: the traces may lack a rare successor.

        Raises:
            InputError: A trace cannot be read, or none has two steps, or a sensor is declared to err.

        Examples:
            >>> spec = Specification.parse("module Lamp env boolean lit; sys boolean press;")
            >>> Model.from_traces(spec, [[{"lit": False, "press": True}, {"lit": True}]]).kind
            'traces'
        """
        spec = _loaded(specification)
        for sensor in spec.sensors:
            raise InputError(
                f"A model lists what follows each true state, and readings of {sensor.name} do not tell "
                "which state a step left. Use repairrl.learn, a simulator, or exact logs with no annotation."
            )
        outcomes, basis = observed(spec.variables, traces, terminal)
        return cls("traces", basis, outcomes)

    def pooled(self, key: Callable[[State], Hashable]) -> Model:
        """Let states that behave alike share their counts, where a bound on risk estimates the odds.

        Args:
            key: From a state's inputs to the name of its pool, or None for a state on its own. In the states
                of one pool, an action must have the same chance of each *change* to the variables.

        Returns:
            The model with these pools. Its intervals are narrower, and cover the states of a pool that were
            never tried. A sure shield ignores pools.

        Raises:
            InputError: The model is a table, whose odds need no estimate, or `key` is not a function.

        Examples:
            >>> spec = Specification.parse("module Walk env Int(0..9) x; sys boolean right;")
            >>> model = Model.from_traces(spec, [[{"x": 4, "right": True}, {"x": 5}]])
            >>> model.pooled(lambda state: None if state["x"] in (0, 9) else "away from the walls").kind
            'traces'
        """
        source = self._source
        if isinstance(source, ProbabilityTable | Playable) or not callable(key):
            raise InputError("pooled() takes a function of a state, on a model from a simulator or traces.")
        model = Model(self.kind, self.basis, source)
        model._pools = _pools(source.space if isinstance(source, Outcomes) else source.simulator.space, key)
        return model

    def __deepcopy__(self, memo: object) -> Model:
        return self

    def __repr__(self) -> str:
        return f"<Model: {self.basis}>"


class ModelView:
    """A model as the methods read it, over one specification's variables."""

    def __init__(self, model: Model, variables: Sequence[Variable]) -> None:
        if not isinstance(model, Model):
            raise InputError(
                f"model must be a Model, such as Model.from_simulator(...), not {type(model).__name__}."
            )
        self._model, self._variables = model, variables
        self.pools = model._pools

    @property
    def source(self) -> Sampled | ProbabilityTable | Outcomes:
        if isinstance(source := self._model._source, Playable):
            raise InputError(
                "This model has an action space and no grid. Pass lookahead=, the steps to look ahead."
            )
        return source

    @property
    def progress(self) -> bool | None:
        return getattr(self._model._source, "progress", None)

    def simulation(self, controls: Controls, label_state: LabelState | None) -> Simulation:
        if not isinstance(source := self._model._source, Playable):
            raise InputError(
                "lookahead= needs Model.from_env, or Model.from_simulator with env.action_space."
            )
        if source.space != controls.space:
            raise InputError(
                f"The model has the actions {source.space}, and the environment {controls.space}."
            )
        inputs = tuple(variable for variable in self._variables if variable.owner == "env")
        _check_inputs(getattr(source, "inputs", inputs), inputs)
        return source.simulation(inputs, controls, label_state)

    def remembered(self, key: object, solve: Callable[[], Shield]) -> Shield:
        """The model keeps its last shield, so that many copies of an environment solve it once."""
        if self._model._solved is None or self._model._solved[0] != key:
            self._model._solved = key, solve()
        return self._model._solved[1]

    def transitions(self, actions: Sequence[State] | None) -> Transitions:
        """The boxes over the variables, for these checked actions or else the model's own."""
        source = self.source
        found = source.transitions if isinstance(source, Sampled) else self.outcomes().support()
        _check_fit(found.space, self._variables)
        return found.for_actions(self.rows(found.actions, actions), actions)

    def actions(self) -> tuple[State, ...]:
        """The model's own, once it is known to fit the variables."""
        found = self.source.transitions if isinstance(self.source, Sampled) else self.outcomes()
        _check_fit(found.space, self._variables)
        return found.actions

    def outcomes(self) -> Outcomes:
        """The weight of each successor, for the model's own actions. A simulator is called again for it."""
        source = self.source
        if isinstance(source, ProbabilityTable):
            return source.outcomes(self._variables)
        _check_fit(source.space if isinstance(source, Outcomes) else source.simulator.space, self._variables)
        return source if isinstance(source, Outcomes) else counting.counted(source)

    def odds(self) -> tuple[Outcomes, Integers | None]:
        """The outcomes and the pools, as far as a bound on risk may rest on them."""
        source = self.source
        if isinstance(source, Outcomes):
            for variable in self._variables:
                if variable.kind == "real" and (
                    variable.owner == "env" or variable.name in source.actions[0]
                ):
                    raise InputError(
                        f"Traces give no bound on risk with the real variable {variable.name}. They show the "
                        "odds only at the places within its cells where the recorded agent was, and another "
                        "agent can choose worse ones. Use Model.from_simulator, or declare it as an Int "
                        "if it takes only some values."
                    )
        # States that share draws would count one draw several times in their pool.
        alone = isinstance(source, Sampled) and "shared" in source.noise
        return self.outcomes(), None if alone else self.pools

    def rows(self, own: Sequence[State], actions: Sequence[State] | None) -> list[int]:
        """Where each action is among the model's own. One that traces never show is just past the last."""
        own = checked_actions(self._variables, own)
        for action in actions or ():
            if action not in own and (self._model.kind != "traces" or action.keys() != own[0].keys()):
                listed = "; ".join(map(described, own[:8])) + "; ..." * (len(own) > 8)
                raise InputError(f"The model has no action {described(action)}. Its actions are: {listed}.")
        return [own.index(action) if action in own else len(own) for action in actions or own]


__getattr__ = former_names(__name__)


def _loaded(specification: StrPath | Specification) -> Specification:
    return specification if isinstance(specification, Specification) else Specification.load(specification)


def _pools(space: StateSpace, key: Callable[[State], Hashable]) -> Integers:
    """For each cell, the first cell of its pool."""
    first: dict[Hashable, int] = {}
    found = []
    for cell in range(space.size):
        name = key(space.state(cell))
        if not isinstance(name, Hashable):
            raise InputError(f"A pool's key must be hashable, such as a number or a tuple, not {name!r}.")
        found.append(cell if name is None else first.setdefault(name, cell))
    return np.array(found)


def _check_count(name: str, value: Any, least: int, most: int) -> None:
    if not (hasattr(value, "__index__") and least <= operator.index(value) <= most):
        raise InputError(
            f"{name} must be a whole number from {least} to the limit of {most:,}, not {value!r}."
        )


def _check_fit(space: StateSpace, variables: Sequence[Variable]) -> None:
    _check_inputs(space.variables, tuple(variable for variable in variables if variable.owner == "env"))


def _checked_parameters(parameters: Mapping[str, float]) -> dict[str, float]:
    for name, value in parameters.items():
        if not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f"The parameter {name} must be a number, not {value!r}.")
    return {name: float(value) for name, value in parameters.items()}


def _check_inputs(built_for: tuple[Variable, ...], inputs: tuple[Variable, ...]) -> None:
    if inputs != built_for:
        ours, theirs = (", ".join(f"{v.name} ({v.values})" for v in vs) for vs in (built_for, inputs))
        raise InputError(
            f"The model was built for the env variables {ours}. This specification has {theirs}."
        )
