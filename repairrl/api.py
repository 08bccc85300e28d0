"""The commands as Python functions. Each takes a specification as a path or as a `Specification`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from repairrl._support.files import StrPath
from repairrl._support.limits import run_bounded
from repairrl.engines import get_learner, get_oracle
from repairrl.errors import InputError
from repairrl.spec import Specification
from repairrl.variables import State

if TYPE_CHECKING:
    from repairrl.game.explain.explanation import Explanation
    from repairrl.game.verdict import Verdict
    from repairrl.repair.result import Repair
    from repairrl.runtime import Shield

SpecificationSource = StrPath | Specification


def check(
    specification: SpecificationSource, *, oracle: str = "embedded", timeout: float | None = None
) -> Verdict:
    """Whether the specification is realizable, as Spectra reads it. The result is true if it is."""
    from repairrl.game import verdict

    spec, engine = _loaded(specification), get_oracle(oracle)
    return run_bounded(lambda _: verdict.check(spec, oracle=engine), timeout=timeout)


def explain(
    specification: SpecificationSource,
    *,
    actions: Sequence[State] | None = None,
    oracle: str = "embedded",
    timeout: float | None = None,
) -> Explanation:
    """A core and the environment's winning play, or what is vacuous, forced or needed. It prints as text."""
    from repairrl.game import explainer as explaining

    spec, engine = _loaded(specification), get_oracle(oracle)
    return run_bounded(lambda _: explaining.explain(spec, actions=actions, oracle=engine), timeout=timeout)


def synthesize(
    specification: SpecificationSource,
    *,
    actions: Sequence[State] | None = None,
    oracle: str = "embedded",
    timeout: float | None = None,
) -> Shield:
    """The most permissive shield for these actions' outputs, or for all. Raises `UnrealizableError`."""
    from repairrl.synthesis import shields as synthesis

    spec = _loaded(specification)
    build = getattr(get_oracle(oracle), "synthesize", synthesis.synthesize)
    return run_bounded(lambda _: build(spec, actions), timeout=timeout)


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
    """The best weakening that admits the traces, each a file or a list of states.

    At a limit the best repair so far is returned, with `best` false; if there is none yet, `LimitError` is
    raised. `NoRepairError` names the protected guarantees that conflict. Each learning task is also written
    to `tasks_folder`, in ILASP's format.
    """
    from repairrl.repair.learning.learner import RecordingLearner
    from repairrl.repair.search import repair_traces
    from repairrl.runtime.labels import checked_actions

    spec = _loaded(specification)
    episodes = _rereadable(spec, [traces] if isinstance(traces, str | os.PathLike) else traces)
    if alternatives < 0:
        raise InputError(f"alternatives must be 0 or more, not {alternatives}.")

    engine = get_learner(learner)
    protected = spec.protecting(protect)
    repair = repair_traces(
        protected,
        episodes,
        actions=None if actions is None else checked_actions(spec.variables, actions),
        keep_guarantees=keep_guarantees,
        alternatives=alternatives,
        learner=engine if tasks_folder is None else RecordingLearner(engine, Path(tasks_folder)),
        oracle=get_oracle(oracle),
        timeout=timeout,
        memory_mb=memory_mb,
    )
    # `protect` holds for this repair only: it leaves no mark in the user's text.
    kept = {constraint.name: constraint for constraint in repair.specification.constraints}
    return replace(repair, specification=spec.edited({c.name: kept.get(c.name) for c in repair.changes}))


def _rereadable(
    spec: Specification, traces: Iterable[StrPath | Iterable[State]]
) -> Callable[[], Iterator[Iterable[State]]]:
    """A repair replays its traces. A file is read again each time; a pipe or a generator has to be kept."""
    from repairrl.synthesis.monitors import unassumed_outputs
    from repairrl.traces.reading import read_traces

    read = partial(read_traces, variables=spec.variables, optional=unassumed_outputs(spec))
    sources: list[Path | list[State]] = []
    for trace in traces:
        if isinstance(trace, Mapping):
            raise InputError("Expected a list of traces, and found a state. Write one trace as [states].")
        if not isinstance(trace, str | os.PathLike):
            sources.append(list(trace))
        else:
            sources += [Path(trace)] if Path(trace).is_file() else map(list, read(trace))
    return lambda: (episode for s in sources for episode in (read(s) if isinstance(s, Path) else [s]))


def _loaded(specification: SpecificationSource) -> Specification:
    return specification if isinstance(specification, Specification) else Specification.load(specification)
