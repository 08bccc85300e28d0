"""What a step broke when the true state is one of a set. It holds no episode."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

from repairrl.runtime.checker import Checker, Finding
from repairrl.runtime.completion import Completer, Outcome
from repairrl.runtime.estimator import Estimate, Estimator, Possible
from repairrl.runtime.tables import Check
from repairrl.runtime.tracker import in_all


class Verdict(NamedTuple):
    """The `steps` that are still possible once the outputs are known, and the states after them.

    `rest` has all but the inputs of one of those states.
    """

    steps: Sequence[int]
    befores: frozenset[int]
    rest: int
    findings: tuple[Finding, ...]


class SetChecker:
    """An assumption is broken when no state is left, and a guarantee when it fails in every one."""

    def __init__(self, checker: Checker, judges: Iterable[Check] = ()) -> None:
        self._checker, self._layout = checker, checker.layout
        self.estimator = Estimator(checker, checker.tables.sensors, judges)
        self.reader = self.estimator.reader

    def on_outputs(self, possible: Possible, estimate: Estimate, outputs: int, unseen: Completer) -> Verdict:
        notes, key = estimate.states.notes, (outputs, unseen.free)
        if (verdict := notes.get(key)) is None:
            steps = self._steps(possible, estimate)
            outcomes = dict(zip(steps, _outcomes(steps, outputs, unseen), strict=True))
            lawful = {step: each for step, each in outcomes.items() if not of_side(each[1], "assumption")}
            verdict = self._verdict(outcomes if estimate.findings else lawful or outcomes)
            ended = {step for at, step in estimate.states.steps.items() if at not in estimate.states.ongoing}
            if ended and (ongoing := {step: each for step, each in lawful.items() if step not in ended}):
                befores = self._verdict(ongoing).befores  # A log may have outputs on a last step too.
                verdict = verdict._replace(befores=befores)
            if estimate.findings or not lawful:
                fewest = min((of_side(each[1], "assumption") for each in outcomes.values()), key=len)
                findings = (*(estimate.findings or fewest), *of_side(verdict.findings, "guarantee"))
                verdict = verdict._replace(findings=findings)
            notes[key] = verdict = verdict._replace(findings=self.sure(verdict.findings, possible, estimate))
        return verdict

    def on_steps(self, steps: Sequence[int], outputs: int, unseen: Completer) -> Verdict:
        """For steps that other assumptions have chosen."""
        return self._verdict(dict(zip(steps, _outcomes(steps, outputs, unseen), strict=True)))

    def on_final(self, possible: Possible, estimate: Estimate, unset: int) -> tuple[Finding, ...]:
        """As `Checker.on_final`, with the assumptions that the inputs broke."""
        breaches = in_all(self._steps(possible, estimate), lambda step: self._checker.on_final(step, unset))
        return self.sure((*estimate.findings, *breaches), possible, estimate)

    def _steps(self, possible: Possible, estimate: Estimate) -> list[int]:
        """After a violation, the estimate goes on from one state before. The truth may be any of them."""
        steps = [*estimate.states.steps.values()]
        if estimate.findings and possible.befores:
            steps += [before | estimate.inputs for before in sorted(possible.befores)]
        return steps

    def _verdict(self, outcomes: dict[int, Outcome]) -> Verdict:
        befores = frozenset(state << self._layout.width for state, _ in outcomes.values())
        rest = sorted(befores)[len(befores) // 2] >> self._layout.width & self._layout.inputs.free
        return Verdict([*outcomes], befores, rest, tuple(in_all(outcomes.values(), itemgetter(1))))

    def sure(
        self, findings: Sequence[Finding], possible: Possible, estimate: Estimate
    ) -> tuple[Finding, ...]:
        """Where the states were too many to list, those findings that rest on no guess."""
        if possible.befores is not None and not estimate.is_lost:
            return tuple(findings)
        known = {*self._layout.inputs.names, *self._layout.owned_by("sys")}
        if estimate.is_lost:
            known -= {*self.reader.names(estimate.missing), *(s.name for s in self._checker.tables.sensors)}
        return tuple(f for f in findings if not f.check.reads_next and known.issuperset(f.check.reads))


def _outcomes(steps: Iterable[int], outputs: int, unseen: Completer) -> Iterable[Outcome]:
    return (unseen.outcomes.get(step | outputs) or unseen.complete(step | outputs) for step in steps)


def of_side(findings: Iterable[Finding], side: str) -> tuple[Finding, ...]:
    return tuple(finding for finding in findings if finding.side == side)


def with_echoes(findings: Iterable[Finding], reported: Sequence[str] | None) -> tuple[Finding, ...]:
    """A failure that only some states foresaw was not `reported` on the step before, so it is no echo."""
    return tuple(
        replace(f, echo=False) if reported is not None and f.check.name not in reported else f
        for f in findings
    )
