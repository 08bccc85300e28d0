"""A repair under one deadline: a sound fallback first, then better ones for as long as there is time."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from repairrl._support.limits import run_bounded
from repairrl.errors import LimitError, NoRepairError
from repairrl.evidence.experience import Experience
from repairrl.game.oracle import Oracle
from repairrl.repair.algorithm import Outcome, Search
from repairrl.repair.best_effort import best_effort
from repairrl.repair.edits.sites import SiteReader
from repairrl.repair.evidence import Evidence
from repairrl.repair.explanation import Explainer
from repairrl.repair.learning.learner import ClingoLearner, Learner
from repairrl.repair.learning.task import LearningTask
from repairrl.repair.problem import RepairProblem, with_marks_of
from repairrl.repair.properties import verify
from repairrl.repair.realizability import Realizability
from repairrl.repair.result import Repair, Report
from repairrl.runtime.labels import Layout, Packer, flattened
from repairrl.runtime.monitor import Gap
from repairrl.spec import Specification
from repairrl.symbolic.bdd import preload
from repairrl.symbolic.memory import memory_as_limit
from repairrl.synthesis.monitors import scan
from repairrl.synthesis.shields import synthesize
from repairrl.traces.reading import Trace
from repairrl.variables import Sensor, State, Window

DEFAULT_TIMEOUT = 60.0
_WINDOWS_PER_ASSUMPTION = 32
_TRIPLES_OF_A_TRACE = 1 << 15
_RUN = 1024


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """How to repair.

    `current` is the specification in force, if that is no longer the original. `unrecorded` names variables
    whose values in the windows were filled in by the monitor. With `or_best_effort`, protected guarantees
    that cannot be kept give a shield that only tries for them, in place of `NoRepairError`. With
    `keep_safety`, any safety guarantee that cannot be kept gives that error. `secure` is given each fallback,
    for a caller that keeps the deadline itself.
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
    or_best_effort: bool = False
    keep_safety: bool = False
    secure: Callable[[Repair], None] | None = None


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
    return _bounded(
        lambda publish: _Session(original, evidence, chosen, chosen.secure or publish, jointly=True).run(),
        chosen,
    )


def repair_traces(
    original: Specification, traces: Sequence[Trace], *, sensors: Sequence[Sensor] = (), **options: Any
) -> Repair:
    """The same for whole traces. The monitor replays them against each repair before it is accepted.

    With `sensors`, the evidence is the steps that no true states behind the readings explain.
    """
    chosen = SearchOptions(**options)
    original.protecting(chosen.protect)  # A wrong name is an error even if nothing needs repair.

    def episodes() -> Iterator[Iterable[State | Gap]]:
        return (episode for trace in traces for episode in trace.episodes())

    def read(spec: Specification) -> Specification:
        return spec.with_sensors(sensors) if sensors else spec

    def violating(spec: Specification) -> list[Window]:
        return _violating(read(spec), episodes())

    def work(publish: Callable[[Repair], None]) -> Repair:
        def replayed(repair: Repair) -> None:
            # The windows are only a sample, and a changed guarantee can change their auxiliary values.
            if not violating(repair.specification):
                publish(replace(repair, notes=notes))

        recorder = _Recorder(original)
        windows = _violating(read(original), map(recorder.following, episodes()), recorder.violated)
        recorder.finish()
        notes = tuple(note for trace in traces for note in trace.warnings())
        # Among the ordinary steps, a sensor's errors would pass for the plant's.
        experience = None if sensors else recorder.experience
        informed = replace(chosen, unrecorded=recorder.unrecorded, experience=experience)
        while True:
            repair = _Session(original, windows, informed, replayed, jointly=False).run()
            if not repair.changes or not (missed := violating(repair.specification)):
                return replace(repair, notes=notes)
            if all(window in windows for window in missed):
                raise LimitError(f"The monitor still refuses step {missed[0].step} after every repair tried.")
            windows += missed

    repair = _bounded(work, chosen)
    return replace(repair, specification=with_marks_of(original, repair.specification))


def _violating(
    spec: Specification,
    episodes: Iterable[Iterable[State | Gap]],
    notify: Callable[[str], None] = lambda _: None,
) -> list[Window]:
    """A bounded sample: one window for each way in which an assumption failed.

    A gap may hide the cause of a failure just after it. Such a window is given only if there is no other, so
    that it gets no exception of its own where the cause that others show explains it too.
    """
    windows: tuple[dict[tuple[object, ...], Window], ...] = ({}, {})
    counts: Counter[tuple[str, bool]] = Counter()
    for violation in scan(spec, episodes):
        if violation.side == "assumption" and not violation.jointly:
            notify(violation.name)
            window = violation.window
            after_gap = len(window.states) < min(3, window.step + 1)
            if counts[violation.name, after_gap] < _WINDOWS_PER_ASSUMPTION:
                key = tuple(tuple(state.items()) for state in window.states)
                counts[violation.name, after_gap] += key not in windows[after_gap]
                windows[after_gap].setdefault(key, window)
    return list((windows[False] or windows[True]).values())


class _Recorder:
    """Builds the summary of ordinary steps while the monitor reads the traces."""

    def __init__(self, spec: Specification) -> None:
        self._layout = Layout([variable for variable in spec.variables if variable.owner != "aux"])
        self._packers: dict[tuple[str, ...], tuple[int, Packer]] = {}
        self._broken: set[str] = set()
        self._run: list[tuple[int, int]] = []
        self._start = self._known = 0
        self.experience = Experience(self._decode, _TRIPLES_OF_A_TRACE)

    @property
    def unrecorded(self) -> set[str]:
        recorded = {name for _, packer in self._packers.values() for name in packer.names}
        return self._layout.variables.keys() - recorded

    def following(self, episode: Iterable[State | Gap]) -> Iterator[State | Gap]:
        self.finish()
        for state in episode:
            yield state
            if isinstance(state, Gap):
                self.finish()
                self._start = state.step
                continue
            self._run.append(self._key(state))
            if len(self._run) > _RUN:
                self._hand_over(len(self._run) - 2)

    def finish(self) -> None:
        """End the episode. This waits until the monitor has reported on its last step."""
        self._hand_over(len(self._run))
        self._run, self._start, self._known = [], 0, 0

    def violated(self, name: str) -> None:
        if name not in self._broken:
            self._broken.add(name)
            self._hand_over(len(self._run) - 1)
            self.experience.mark()

    def _hand_over(self, end: int) -> None:
        if end > self._known:
            self.experience.add(self._start, self._run[:end], self._known)
            done = max(0, end - 2)
            self._run, self._start, self._known = self._run[done:], self._start + done, end - done

    def _key(self, state: State) -> tuple[int, int]:
        labels = tuple(state) if isinstance(state, Mapping) else ()
        if labels not in self._packers:
            given = flattened(state, self._layout.variables)
            packer = Packer(self._layout, [name for name in self._layout.variables if name in given])
            self._packers[labels] = len(self._packers), packer
        number, packer = self._packers[labels]
        return number, packer.pack(state)

    def _decode(self, key: Any) -> State:
        return self._layout.unpack(key[1], list(self._packers.values())[key[0]][1].names)


def _bounded(work: Callable[[Callable[[Repair], None]], Repair], options: SearchOptions) -> Repair:
    started = time.monotonic()
    secured: list[Repair] = []
    try:
        repair = run_bounded(
            lambda publish: memory_as_limit()(work)(publish),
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
        unmarked, original = original, original.protecting(options.protect) if options.protect else original
        reader, realizability = SiteReader(original), Realizability(original, options.actions, options.oracle)
        evidence = Evidence(realizability.arena, reader, windows, options.current, jointly=jointly)
        outputs = {variable.name for variable in original.variables if variable.owner == "sys"}
        hidden = {*options.unrecorded, *(outputs - options.actions[0].keys() if options.actions else ())}
        learner = options.learner or ClingoLearner()
        self._problem = RepairProblem(
            reader, realizability, evidence, learner, unmarked, options.experience, options.current, hidden
        )
        self._explainer = Explainer(self._problem, options.current or original)
        self._options, self._publish = options, publish

    def run(self) -> Repair:
        problem, options = self._problem, self._options
        if not problem.evidence.windows:
            return Repair(specification=options.current or problem.original)
        search = Search(
            problem,
            self._secure,
            keep_guarantees=options.keep_guarantees,
            every=options.alternatives > 0,
            wishful=not (options.or_best_effort or options.keep_safety),
            keep_safety=options.keep_safety,
        )
        outcomes = search.ranked()
        try:
            first = next(outcomes)
        except NoRepairError as error:
            if not (options.or_best_effort and error.conflict and (likeliest := search.likeliest())):
                raise
            return best_effort(problem, likeliest, self._explainer, ranks=options.ranks)
        repair = self._checked(first, best=problem.exhaustive)
        if first.weakenings:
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
        options = self._options
        if options.timeout is not None or options.memory_mb is not None or options.secure is not None:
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
