"""A dry run of the user's labelling against their specification, before any training."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import gymnasium
import numpy as np

from repairrl.errors import InputError, UnrealizableError
from repairrl.methods.shields import Loaded, ShieldSource, load_source, shield_for, specification_of
from repairrl.runtime import Episode, Monitor, Shield
from repairrl.runtime.labels import checked, described, flattened, suggestion
from repairrl.runtime.readings import is_missing, nearest
from repairrl.variables import Sensor, State, Variable
from repairrl.wrappers import stack
from repairrl.wrappers.actions import Actions, flat_mask
from repairrl.wrappers.guard import listed_masks
from repairrl.wrappers.options import LabelAction, LabelState
from repairrl.wrappers.single import ShieldWrapper
from repairrl.wrappers.table import labelled_actions

if TYPE_CHECKING:
    from repairrl.runtime import Violation

logger = logging.getLogger(__name__)

Kind = Literal["missing", "unknown", "value", "assumption", "unrealizable", "unset", "unavailable", "unread"]
NOTES = ("unset", "unavailable", "unread")
SHOWN = 4


@dataclass(frozen=True)
class LabelProblem:
    """One finding of `check_labels`.

    Attributes:
        kind: What was found. "unset", "unavailable" and "unread" are notes, and the other kinds problems.
        name: The variable, label or formula that it is about.
        message: The finding in a sentence.
    """

    kind: Kind
    name: str
    message: str


@dataclass(frozen=True)
class LabelReport:
    """What `check_labels` found.

    Attributes:
        problems: The findings that need fixing before training.
        notes: The findings that may well be intended.
        steps: How many steps were played.
    """

    problems: tuple[LabelProblem, ...]
    notes: tuple[LabelProblem, ...]
    steps: int

    @property
    def ok(self) -> bool:
        """Whether there is no problem."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = [f"problem: {finding.message}" for finding in self.problems]
        lines += [f"note: {finding.message}" for finding in self.notes]
        count = "1 problem" if len(self.problems) == 1 else f"{len(self.problems) or 'No'} problems"
        return "\n".join([f"{count} in {self.steps} steps.", *lines])


def check_labels(
    env: gymnasium.Env[Any, Any],
    specification: ShieldSource | None = None,
    *,
    label_state: LabelState | None = None,
    label_action: LabelAction | None = None,
    fallback_actions: Sequence[Any] | None = None,
    steps: int = 2000,
    seed: int = 0,
) -> LabelReport:
    """Play random actions that the shield allows, and report where the labels and the specification disagree.

    Give the bare environment with the arguments meant for `ShieldWrapper`, or give a `ShieldWrapper` alone.
    Each problem is also logged. Nothing is repaired. Reset the environment before using it again.

    Args:
        env: The bare environment, or a `ShieldWrapper`, whose arguments then serve as the defaults.
        specification: The path of a Spectra or shield file, a `Specification` or a `Shield`.
        label_state: From an observation and its info to the value of each `env` variable.
        label_action: From an action to the values of the `sys` variables that it sets.
        fallback_actions: For a `Box` action space, the actions to play. By default, one of each label.
        steps: How many steps to play.
        seed: Seeds the environment and the choice of actions.

    Returns:
        The problems and notes. The report is true if there is no problem.

    Raises:
        InputError: If the specification or a labelling function is missing, or `steps` is below 1.

    Examples:
        >>> import gymnasium, repairrl
        >>> report = repairrl.check_labels(
        ...     gymnasium.make("FrozenLake-v1", is_slippery=False),
        ...     "examples/lake.spectra",
        ...     label_state=lambda obs, info: {"row": obs // 4, "column": obs % 4},
        ...     label_action=lambda action: {"move": ["LEFT", "DOWN", "RIGHT", "UP"][action]},
        ...     steps=20,
        ... )
        >>> [(problem.kind, problem.name) for problem in report.problems]
        [('unknown', 'column'), ('missing', 'col')]
    """
    if isinstance(env, ShieldWrapper):
        given = env._settings
        specification = specification or env.shield
        label_state, label_action = label_state or given.label_state, label_action or given.label_action
        fallback_actions = given.fallback_actions if fallback_actions is None else fallback_actions
        env._supervisor.restart(env._guard.track)
        env = env.env
    if specification is None or label_state is None or label_action is None:
        raise InputError("check_labels needs a specification, label_state and label_action.")
    if steps < 1:
        raise InputError(f"steps must be at least 1, not {steps}.")
    loaded = load_source(specification)
    check = _Check(
        loaded,
        labelled_actions(env.action_space, fallback_actions, label_action, loaded.variables),
        label_action,
    )
    check.roll_out(env, label_state, steps, seed)
    findings = check.findings.values()
    problems = tuple(finding for finding in findings if finding.kind not in NOTES)
    for problem in problems:
        logger.warning("%s", problem.message)
    return LabelReport(problems, tuple(finding for finding in findings if finding.kind in NOTES), steps)


class _Check:
    """Keeps the first finding of each kind about each name, and goes on as far as the labels allow."""

    def __init__(self, loaded: Loaded, actions: Actions, label_action: LabelAction) -> None:
        self.findings: dict[tuple[Kind, str], LabelProblem] = {}
        self._loaded = loaded
        self._actions = actions
        self._variables = {variable.name: variable for variable in loaded.variables}
        self._sensors = {sensor.name: sensor for sensor in loaded.sensors}
        self._ever_read: set[str] = set()
        self._outputs = self._read_actions(label_action)
        self._shield = None if self._outputs is None else self._solve(self._outputs)

    def roll_out(self, env: gymnasium.Env[Any, Any], label_state: LabelState, steps: int, seed: int) -> None:
        random = np.random.default_rng([seed, 1])
        inputs = [name for name, variable in self._variables.items() if variable.owner == "env"]
        sight, watcher, step, ended = env.reset(seed=seed), self._watcher(), 0, False
        read_mask = stack.reader(env, "action_masks", method=True)
        for _ in range(steps):
            state = self._read(label_state(*sight), "env", inputs, "label_state", f"at step {step}")
            # Without one state, the steps after it would look like broken assumptions.
            watcher = None if state is None else watcher
            choices = self._observe(watcher, state)
            if ended:
                sight, watcher, step, ended = env.reset(), self._watcher(), 0, False
                continue
            choices = self._permitted(choices, [*listed_masks(*sight), *(read_mask() if read_mask else ())])
            choice = choices[int(random.integers(len(choices)))]
            if watcher is not None and self._outputs is not None:
                self._blame(watcher.commit(self._outputs[choice]))
            observation, _, terminated, truncated, info = env.step(self._actions.action(choice))
            sight, step, ended = (observation, info), step + 1, terminated or truncated
        for name in (n for n in inputs if n not in self._ever_read and ("unread", n) in self.findings):
            self._add("missing", name, f"label_state gives nothing but None or NaN for {name}.")

    def _permitted(self, choices: Sequence[int], masks: Sequence[Any]) -> Sequence[int]:
        """Those that the environment's own masks permit, or failing that, any that they permit."""
        for mask in masks:
            if permitted := self._actions.permitted(flat_mask(mask)):
                choices = [choice for choice in choices if choice in permitted] or sorted(permitted)
        return choices

    def _add(self, kind: Kind, name: str, message: str) -> None:
        self.findings.setdefault((kind, name), LabelProblem(kind, name, message))

    def _read(self, labels: object, owner: str, needed: Sequence[str], who: str, where: str) -> State | None:
        """The labels' values, or None if one that is needed is missing or wrong."""
        flat = flattened(labels, self._variables)
        own = [name for name, variable in self._variables.items() if variable.owner == owner]
        for name in flat:
            if name not in own and ("unknown", str(name)) not in self.findings:
                close = suggestion(name, [other for other in own if other not in flat])
                hint = f" Did you mean {close}?" if close else ""
                self._add("unknown", str(name), f"{who} gives {name!r}, which is no {owner} variable.{hint}")
        state: dict[str, Any] = {}
        for name in needed:
            if name not in flat:
                self._add("missing", name, f"{who} gives no value for {name} {where}.")
                continue
            if owner == "env" and is_missing(flat[name]):
                self._add("unread", name, f"The reading of {name} is missing {where}.")
                state[name] = None
                continue
            self._ever_read.add(name)
            variable, sensor = self._variables[name], self._sensors.get(name, Sensor(name))
            try:
                state[name] = checked(variable, nearest(variable, sensor, flat[name]))
            except InputError as error:
                self._add("value", name, f"{error} {who} gave it {where}.")
        return state if len(state) == len(needed) else None

    def _read_actions(self, label_action: LabelAction) -> list[State] | None:
        actions = [self._actions.action(choice) for choice in range(len(self._actions.choices))]
        labels = [flattened(label_action(action), self._variables) for action in actions]
        system = [variable for variable in self._variables.values() if variable.owner == "sys"]
        named = [variable for variable in system if any(variable.name in label for label in labels)]
        names = [variable.name for variable in named]
        for variable in system:
            if variable not in named:
                self._add(
                    "unset", variable.name, f"No action sets {variable.name}, so the shield chooses it."
                )
        read = [
            self._read(label, "sys", names, "label_action", f"for action {action}")
            for action, label in zip(actions, labels, strict=True)
        ]
        outputs = [state for state in read if state is not None]
        if len(outputs) < len(read) or any(kind == "unknown" for kind, _ in self.findings):
            return None
        self._note_unavailable(named, outputs)
        return outputs

    def _note_unavailable(self, variables: Sequence[Variable], outputs: Sequence[State]) -> None:
        had = {tuple(state.values()) for state in outputs}
        count = math.prod(len(variable.values) for variable in variables) - len(had)
        if not count:
            return
        names = [variable.name for variable in variables]
        # product() reads each domain whole, and the first few absent outputs need no more than this of it.
        every = itertools.product(*(variable.values[: len(had) + SHOWN] for variable in variables))
        absent = itertools.islice((values for values in every if values not in had), SHOWN)
        listed = "; ".join(described(dict(zip(names, values, strict=True)), " & ") for values in absent)
        more = f"; and {count - SHOWN} more" if count > SHOWN else ""
        self._add("unavailable", ", ".join(names), f"No action has the outputs {listed}{more}.")

    def _solve(self, outputs: Sequence[State]) -> Shield | None:
        try:
            return shield_for(self._loaded, outputs, ranks=False)
        except UnrealizableError as error:
            self._add("unrealizable", "", f"No shield can be built with these actions: {error}")
        from repairrl.synthesis.monitors import build_monitor

        self._monitor = build_monitor(specification_of(self._loaded))
        return None

    def _watcher(self) -> Episode | Monitor | None:
        if self._shield is not None:
            return self._shield.start(warn_after=None)
        if self._outputs is None:
            return None
        self._monitor.reset()
        return self._monitor

    def _observe(self, watcher: Episode | Monitor | None, state: State | None) -> Sequence[int]:
        """The choices to play from."""
        everything = range(len(self._actions.choices))
        if watcher is None or state is None:
            return everything
        if isinstance(watcher, Monitor):
            self._blame(watcher.observe(state))
            return everything
        decision = watcher.observe(state)
        self._blame(decision.violations)
        return [choice for choice in everything if decision.mask[choice]] or everything

    def _blame(self, violations: Sequence[Violation]) -> None:
        for violation in violations:
            if violation.side == "assumption" and not violation.echo:
                self._add("assumption", violation.name, f"The {violation.describe()}.")
