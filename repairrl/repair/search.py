"""A repair under one deadline: a sound fallback first, then better ones for as long as there is time."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from repairrl._support.limits import run_bounded
from repairrl.errors import LimitError
from repairrl.game.oracle import Oracle
from repairrl.repair.algorithm import Outcome, Search
from repairrl.repair.edits.sites import Reader
from repairrl.repair.evidence import Evidence
from repairrl.repair.experience import Experience
from repairrl.repair.explanation import Explainer
from repairrl.repair.learning.learner import ClingoLearner, Learner
from repairrl.repair.learning.task import LearningTask
from repairrl.repair.problem import RepairProblem, with_marks_of
from repairrl.repair.properties import verify
from repairrl.repair.realizability import Realizability
from repairrl.repair.result import Repair, Report
from repairrl.spec import Specification
from repairrl.symbolic.bdd import preload
from repairrl.symbolic.memory import memory_as_limit
from repairrl.synthesis.monitors import scan
from repairrl.synthesis.shields import synthesize
from repairrl.variables import State, Window

DEFAULT_TIMEOUT = 60.0
_MOST_WINDOWS = 256

Traces = Callable[[], Iterable[Iterable[State]]]
"""Reads the episodes afresh on each call, so that none has to be held in memory."""


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """How to repair.

    `current` is the specification in force, if that is no longer the original. `unrecorded` names variables
    whose values in the windows were filled in by the monitor.
    """

    actions: Sequence[State] | None = None
    keep_guarantees: bool = False
    alternatives: int = 0
    timeout: float | None = DEFAULT_TIMEOUT
    memory_mb: int | None = None
    oracle: Oracle | None = None
    learner: Learner | None = None
    current: Specification | None = None
    ranks: bool = False
    unrecorded: Collection[str] = ()
    experience: Experience | None = None
    protect: Collection[str] = ()


def prepare() -> None:
    """Load what a repair needs now, so that no agent waits for it later."""
    preload()
    ClingoLearner().learn(LearningTask((), (), (), 0))
    Report().explain()


def find_repair(original: Specification, evidence: Sequence[Window], **options: Any) -> Repair:
    """The best repair that admits every window. `options` are the fields of `SearchOptions`.

    Raises `NoRepairError` if there is none, and `LimitError` if not even a fallback came in time.
    """
    chosen = SearchOptions(**options)
    return _bounded(lambda publish: _Session(original, evidence, chosen, publish, jointly=True).run(), chosen)


def repair_traces(original: Specification, traces: Traces, **options: Any) -> Repair:
    """The same for whole traces. The monitor replays them against each repair before it is accepted."""
    chosen = SearchOptions(**options)
    unmarked, original = original, original.protecting(chosen.protect)

    def work(publish: Callable[[Repair], None]) -> Repair:
        def replayed(repair: Repair) -> None:
            # The windows are only a sample, and a changed guarantee can change their auxiliary values.
            if not _violating(repair.specification, traces):
                publish(repair)

        windows = _violating(original, traces)
        names = {variable.name for variable in original.variables}
        first = next((state for episode in traces() for state in episode), {})
        informed = replace(chosen, unrecorded=names - first.keys())
        while True:
            repair = _Session(original, windows, informed, replayed, jointly=False).run()
            if not repair.changes or not (missed := _violating(repair.specification, traces)):
                return repair
            if all(window in windows for window in missed):
                raise LimitError(f"The monitor still refuses step {missed[0].step} after every repair tried.")
            windows += missed

    repair = _bounded(work, chosen)
    return replace(repair, specification=with_marks_of(unmarked, repair.specification))


def _violating(spec: Specification, traces: Traces) -> list[Window]:
    """A bounded sample: one window for each way in which an assumption failed."""
    windows: dict[tuple[object, ...], Window] = {}
    for violation in scan(spec, traces()):
        if violation.side == "assumption" and not violation.jointly and len(windows) < _MOST_WINDOWS:
            states = violation.window.states
            windows.setdefault(tuple(tuple(state.items()) for state in states), violation.window)
    return list(windows.values())


def _bounded(work: Callable[[Callable[[Repair], None]], Repair], options: SearchOptions) -> Repair:
    started = time.monotonic()
    secured: list[Repair] = []
    preload()
    try:
        repair = run_bounded(
            memory_as_limit()(work),
            timeout=options.timeout,
            memory_mb=options.memory_mb,
            on_report=secured.append,
        )
    except LimitError:
        if not secured:
            raise
        repair = secured[-1]
    return replace(repair, seconds=time.monotonic() - started)


class _Session:
    def __init__(
        self,
        original: Specification,
        windows: Sequence[Window],
        options: SearchOptions,
        publish: Callable[[Repair], None],
        *,
        jointly: bool,
    ) -> None:
        reader, realizability = Reader(original), Realizability(original, options.actions, options.oracle)
        evidence = Evidence(realizability.arena, reader, windows, jointly=jointly)
        outputs = {variable.name for variable in original.variables if variable.owner == "sys"}
        hidden = {*options.unrecorded, *(outputs - options.actions[0].keys() if options.actions else ())}
        learner = options.learner or ClingoLearner()
        self._problem = RepairProblem(reader, realizability, evidence, learner, options.timeout, hidden)
        self._explainer = Explainer(self._problem, options.current or original)
        self._options, self._publish = options, publish

    def run(self) -> Repair:
        problem, options = self._problem, self._options
        if not problem.evidence.windows:
            return Repair(specification=options.current or problem.original)
        search = Search(
            problem, self._secure, keep_guarantees=options.keep_guarantees, every=options.alternatives > 0
        )
        outcomes = search.ranked()
        first = next(outcomes)
        repair = self._checked(first, best=problem.exhaustive)
        if problem.spent(0.5):
            self._publish(repair)
        report = self._explainer.report(first, detailed=True)
        repair = replace(repair, changes=report.changes, region=report.region)
        for other in islice(self._distinct(first, outcomes), options.alternatives):
            self._publish(repair)
            verify(problem, other.spec)
            changes = self._explainer.changes(other, detailed=True)
            repair = replace(repair, alternatives=(*repair.alternatives, changes))
        return repair

    def _secure(self, outcome: Outcome) -> None:
        if self._options.timeout is not None or self._options.memory_mb is not None:
            self._publish(self._checked(outcome, best=False))

    def _checked(self, outcome: Outcome, *, best: bool) -> Repair:
        problem, spec = self._problem, outcome.spec
        verify(problem, spec)
        shield = synthesize(
            spec,
            problem.realizability.actions,
            solution=problem.realizability.winning(spec.kernel),
            ranks=self._options.ranks,
        )
        report = self._explainer.report(outcome, detailed=False)
        fields = {**vars(report), "best": best, "forced_win": shield.forced_win is not None}
        return Repair(**fields, specification=spec, shield=shield)

    def _distinct(self, first: Outcome, outcomes: Iterator[Outcome]) -> Iterator[Outcome]:
        seen = {first.spec.text}
        for outcome in outcomes:
            if outcome.spec.text not in seen:
                seen.add(outcome.spec.text)
                yield outcome
