"""The commands as Python functions. Each takes a specification as a path or as a `Specification`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repairrl._support.files import StrPath, make_folder
from repairrl._support.limits import run_bounded
from repairrl.engines import get_learner, get_oracle
from repairrl.errors import InputError
from repairrl.spec import Specification
from repairrl.variables import State

if TYPE_CHECKING:
    import gymnasium

    from repairrl.game.explain.explanation import Explanation
    from repairrl.game.verdict import Verdict
    from repairrl.models.model import Model
    from repairrl.repair.induction.result import Learnt
    from repairrl.repair.result import Repair
    from repairrl.runtime import Shield

SpecificationSource = StrPath | Specification


def check(
    specification: SpecificationSource, *, oracle: str = "embedded", timeout: float | None = None
) -> Verdict:
    """Decide whether some agent can keep the guarantees against every world that keeps the assumptions.

    Such a specification is called realizable. It is read as Spectra reads it. With `@noise`, a shield must
    also keep the safety guarantees from the readings alone, which the embedded solver decides.

    Args:
        specification: The path of a Spectra file, or a `Specification`.
        oracle: Who solves the game: "embedded", or "spectra" for the external tool.
        timeout: Seconds after which to give up. None sets no limit.

    Returns:
        The verdict, which is true if the specification is realizable.

    Raises:
        InputError: The specification cannot be read, or an argument is wrong.
        LimitError: The time ran out, so the question is still open.
        ToolError: The chosen oracle is missing, or failed.

    Examples:
        >>> import repairrl
        >>> print(repairrl.check("specs/minepump.spectra"))
        realizable
    """
    from repairrl.methods import verdicts

    spec, engine = _loaded(specification), get_oracle(oracle)
    return run_bounded(lambda _: verdicts.check(spec, oracle=engine), timeout=timeout)


def explain(
    specification: SpecificationSource,
    *,
    actions: Sequence[State] | None = None,
    oracle: str = "embedded",
    timeout: float | None = None,
) -> Explanation:
    """Find out why a specification is unrealizable, or what its realizability rests on.

    Args:
        specification: The path of a Spectra file, or a `Specification`.
        actions: The outputs that each action sets. None stands for every combination of outputs.
        oracle: Who solves the game: "embedded", or "spectra" for the external tool.
        timeout: Seconds after which to give up. None sets no limit.

    Returns:
        The guarantees that conflict and a play that defeats them, or else the assumptions that are needed
        and the formulas that have no effect. Printing it tells all this in words.

    Raises:
        InputError: The specification cannot be read, or an argument is wrong.
        LimitError: The time ran out, so the question is still open.
        ToolError: The chosen oracle is missing, or failed.

    Examples:
        >>> import repairrl
        >>> minepump = repairrl.Specification.load("specs/minepump.spectra")
        >>> repairrl.explain(minepump.edited({"assumption2": None})).core
        ('guarantee1', 'guarantee2')
    """
    from repairrl.methods import verdicts

    spec, engine = _loaded(specification), get_oracle(oracle)
    return run_bounded(lambda _: verdicts.explain(spec, actions=actions, oracle=engine), timeout=timeout)


def synthesize(
    specification: SpecificationSource,
    *,
    actions: Sequence[State] | None = None,
    model: Model | None = None,
    risk: float | None = None,
    horizon: int | None = None,
    confidence: float | None = None,
    oracle: str = "embedded",
    timeout: float | None = None,
    **options: Any,
) -> Shield:
    """Build the shield that allows every action after which the guarantees can still be kept.

    Args:
        specification: The path of a Spectra file, or a `Specification`.
        actions: The outputs that each action sets. None stands for every combination of outputs, or for
            the model's actions.
        model: A `Model` that stands in for the assumptions about dynamics. It needs no oracle.
        risk: With a model, the chance that an episode may break a safety guarantee. None: a sure shield.
        horizon: For how many steps of an episode that bound holds. None: for ever.
        confidence: How sure the bound is where the odds are estimated. By default 0.99.
        oracle: Who solves the game: "embedded", or "spectra" for the external tool.
        timeout: Seconds after which to give up. None sets no limit.
        **options: The options of any other method that is registered.

    Returns:
        The shield. Give it to a wrapper, start an episode with it, or save it.

    Raises:
        UnrealizableError: No shield exists. The message names the guarantees that conflict, or says how
            much `@noise` they can bear.
        InputError: The specification cannot be read, or an argument is wrong.
        LimitError: The time ran out, so the question is still open.
        ToolError: The chosen oracle is missing, or failed.

    Examples:
        >>> import repairrl
        >>> episode = repairrl.synthesize("examples/lake.spectra").start()
        >>> episode.step({"row": 0, "col": 0}, {"move": "RIGHT"}).overridden
        False
        >>> episode.step({"row": 0, "col": 1}, {"move": "DOWN"}).overridden  # Into a hole.
        True
    """
    from repairrl.methods.interfaces import method_named
    from repairrl.methods.noise import under_noise
    from repairrl.runtime import registry
    from repairrl.synthesis import shields as synthesis

    spec = _loaded(specification)
    given = {"model": model, "risk": risk, "horizon": horizon, "confidence": confidence, **options}
    if chosen := registry.chosen(given):
        method = method_named(registry.selected(chosen))
        return run_bounded(lambda _: method.solve(spec, actions, chosen, ranks=True), timeout=timeout)
    build = getattr(get_oracle(oracle), "synthesize", synthesis.synthesize)
    return run_bounded(lambda _: under_noise(spec, lambda: build(spec, actions)), timeout=timeout)


def repair_specification(
    specification: SpecificationSource,
    traces: StrPath | Iterable[StrPath | Iterable[State]],
    *,
    protect: Iterable[str] = (),
    actions: Sequence[State] | None = None,
    keep_guarantees: bool = False,
    alternatives: int = 0,
    learner: str = "clingo",
    oracle: str = "embedded",
    timeout: float | None = 60.0,
    memory_mb: int | None = None,
    tasks_folder: StrPath | None = None,
) -> Repair:
    """Weaken a specification until it admits recorded traces and is still realizable.

    Args:
        specification: The path of a Spectra file, or a `Specification`.
        traces: One trace file or pandas DataFrame, or a list of traces. Each is one of those or a list of
            states, and a state is a dictionary with the value of each variable.
        protect: Names of guarantees that this repair must not weaken, besides those marked `@protected`.
        actions: The outputs that each action sets. None stands for every combination of outputs.
        keep_guarantees: Try longer exceptions to an assumption before weakening any guarantee.
        alternatives: How many runners-up to report too.
        learner: Who solves the learning tasks: "clingo", or "ilasp" for the external tool.
        oracle: Who solves the game: "embedded", or "spectra" for the external tool.
        timeout: Seconds after which to stop searching. None sets no limit.
        memory_mb: Megabytes above which to stop searching. None sets no limit.
        tasks_folder: A folder to which each learning task is also written, in ILASP's format. It must hold
            none yet.

    Returns:
        The changes with their reasons, the repaired specification and its shield. There are no changes if
        the traces break no assumption. At a limit this is the best repair so far, and its `best` is false.
        The shield goes on trying for the guarantees that were weakened.

    Raises:
        NoRepairError: No repair keeps the protected guarantees. Its `conflict` names them.
        InputError: The specification or a trace cannot be read, or an argument is wrong.
        LimitError: A limit was reached before any repair was found.
        ToolError: The chosen learner or oracle is missing, or failed.

    Examples:
        >>> import repairrl
        >>> trace = [
        ...     {"highwater": False, "methane": False, "pump": False},
        ...     {"highwater": True, "methane": True, "pump": False},
        ... ]
        >>> repair = repairrl.repair_specification("specs/minepump.spectra", [trace])
        >>> [change.name for change in repair.changes]
        ['assumption2', 'guarantee1']
    """
    from repairrl.methods import verdicts
    from repairrl.repair.learning.learner import RecordingLearner
    from repairrl.repair.search import repair_traces
    from repairrl.runtime.labels import checked_actions
    from repairrl.synthesis.monitors import unassumed_outputs
    from repairrl.synthesis.preferences import DeferredShield
    from repairrl.traces.reading import traces_of

    spec = _loaded(specification)
    if alternatives < 0:
        raise InputError(f"alternatives must be 0 or more, not {alternatives}.")

    engine = get_learner(learner)
    if tasks_folder is not None:
        _prepare_folder(Path(tasks_folder))
    exact = spec.with_sensors(())
    repair = repair_traces(
        exact,
        [trace.kept() for trace in traces_of(traces, spec.variables, unassumed_outputs(spec), spec.sensors)],
        sensors=spec.sensors,
        protect=[protect] if isinstance(protect, str) else list(protect),
        actions=None if actions is None else checked_actions(spec.variables, actions),
        keep_guarantees=keep_guarantees,
        alternatives=alternatives,
        learner=engine if tasks_folder is None else RecordingLearner(engine, Path(tasks_folder)),
        oracle=get_oracle(oracle),
        timeout=timeout,
        memory_mb=memory_mb,
    )
    if spec.sensors:
        found = repair
        repair = run_bounded(
            lambda _: verdicts.repaired(found, spec.sensors), timeout=timeout, memory_mb=memory_mb
        )
    if repair.shield is None:
        return repair
    return replace(repair, shield=DeferredShield(repair.shield, repair.specification, exact))


def learn(
    specification: SpecificationSource,
    traces: StrPath | Iterable[StrPath | Iterable[State]] | gymnasium.Env[Any, Any],
    *,
    label_state: Callable[[Any, dict[str, Any]], Mapping[str, Any]] | None = None,
    label_action: Callable[[Any], Mapping[str, Any]] | None = None,
    steps: int = 5000,
    seed: int = 0,
    actions: Sequence[State] | None = None,
    extrapolate: bool = False,
    timeout: float | None = 60.0,
) -> Learnt:
    """Add assumptions about how the world moves, learnt from logs or by playing an environment.

    Args:
        specification: The path of a Spectra file, or a `Specification`. It needs no assumptions.
        traces: One trace file or pandas DataFrame, or a list of those or of lists of states. Or a
            Gymnasium environment, which is then played at random, with no shield.
        label_state: For an environment: gives the inputs for an observation and its info.
        label_action: For an environment: gives the outputs for an action.
        steps: How many steps to play.
        seed: Seeds the environment and the random actions.
        actions: The outputs that each action sets. None stands for every combination of outputs.
        extrapolate: Let the assumptions hold in situations that the logs never showed, too. Otherwise nothing
            is assumed there, so a shield keeps the agent out of them.
        timeout: Seconds after which to leave open whether a shield exists. None sets no limit.

    Returns:
        The new specification, the evidence for each assumption, the situations that were never shown, and
        whether a shield exists. Printing it tells all this in words.

    Raises:
        InputError: The specification, a trace or a label cannot be read, an argument is wrong, or the
            traces lack the final observations of their episodes, or an input has `@outliers` or `@sticks`.
        LimitError: There are more than a million steps.

    Examples:
        >>> import gymnasium
        >>> import repairrl
        >>> learnt = repairrl.learn(
        ...     "examples/lake_guarantees.spectra",
        ...     gymnasium.make("FrozenLake-v1", is_slippery=False),
        ...     label_state=lambda cell, info: {"row": cell // 4, "col": cell % 4},
        ...     label_action=lambda action: {"move": ["LEFT", "DOWN", "RIGHT", "UP"][action]},
        ... )
        >>> learnt.realizable, len(learnt.assumptions)
        (True, 7)
    """
    from repairrl.methods import verdicts
    from repairrl.repair.induction.learning import learn_assumptions
    from repairrl.runtime.labels import checked_actions
    from repairrl.traces.playing import played_runs
    from repairrl.traces.runs import given_runs

    spec = _loaded(specification)
    listed = None if actions is None else checked_actions(spec.variables, actions)
    notes: list[str] = []
    if isinstance(traces, str | os.PathLike | Iterable):
        if label_state or label_action:
            raise InputError("label_state and label_action are for an environment. A trace holds the labels.")
        unset = [v.name for v in spec.variables if v.owner == "sys" and listed and v.name not in listed[0]]
        runs, notes = given_runs(traces, spec.variables, unset, sensors=spec.sensors, learning=True)
    elif label_state is None or label_action is None or not hasattr(traces, "action_space"):
        raise InputError("Give traces, or a Gymnasium environment with label_state and label_action.")
    else:
        runs = played_runs(traces, spec.variables, spec.sensors, label_state, label_action, steps, seed)
    found = learn_assumptions(
        spec, runs, actions=listed, extrapolate=extrapolate, timeout=timeout, notes=notes
    )
    return verdicts.learnt(found, listed, timeout)


def export_shield(
    shield: Shield | StrPath,
    folder: StrPath,
    *,
    to: str = "c",
    prefix: str = "shield",
    monitor: bool = True,
    timeout: float | None = None,
    memory_mb: int | None = None,
) -> list[Path]:
    """Write a shield as C99 that gives the same masks and violations, for a controller on a chip.

    Args:
        shield: A shield, or the path of a shield file.
        folder: Where to write `shield.h`, `shield.c` and `replay.c`. It is made if need be.
        to: The language, which must be "c".
        prefix: What the public names in C begin with. Each shield of one program needs its own.
        monitor: Whether to include the check of the assumptions. Without it, missing readings are not
            followed either.
        timeout: Seconds after which to give up. None sets no limit.
        memory_mb: Megabytes above which to give up. None sets no limit.

    Returns:
        The paths of the three files. After an error, none has been written.

    Raises:
        InputError: The shield cannot be read or is of a kind that cannot be exported, an argument is wrong,
            or the files cannot be written.
        LimitError: The shield is too large, or a limit was reached.

    Examples:
        >>> import repairrl
        >>> shield = repairrl.synthesize("specs/minepump.spectra")
        >>> [path.name for path in repairrl.export_shield(shield, "minepump", prefix="pump")]
        ['shield.h', 'shield.c', 'replay.c']
    """
    from repairrl.export.folder import check_folder, write_together
    from repairrl.export.sources import FILES, check_exportable, sources
    from repairrl.runtime import Shield

    if to.lower() != "c":
        raise InputError(f"A shield can be exported to 'c', not to {to!r}.")
    if not isinstance(shield, Shield | str | os.PathLike):
        raise InputError(
            f"Only a shield or its file can be exported, not a {type(shield).__name__}. Give a wrapper's "
            "`shield`, or what `synthesize` returns."
        )
    given = shield if isinstance(shield, Shield) else Shield.load(shield)
    check_exportable(given, prefix=prefix, monitors=monitor)
    check_folder(Path(folder), FILES)
    limits: dict[str, Any] = {"timeout": timeout, "memory_mb": memory_mb}
    texts = run_bounded(lambda _: sources(given, prefix=prefix, monitors=monitor), **limits)
    return write_together(Path(folder), texts)


def _loaded(specification: SpecificationSource) -> Specification:
    return specification if isinstance(specification, Specification) else Specification.load(specification)


def _prepare_folder(folder: Path) -> None:
    """No task may replace a file, which could be one of the inputs, or lie among those of another repair."""
    make_folder(folder)
    if any(folder.glob("task_*.las")):
        raise InputError(f"{folder} already holds learning tasks. Give an empty or a new folder.")
