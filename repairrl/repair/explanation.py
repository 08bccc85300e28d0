"""From the outcome of a search to a report: what failed, what changed, and why."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from repairrl.game.explain.cores import minimal_subset
from repairrl.game.plays import Play
from repairrl.repair.algorithm import Outcome
from repairrl.repair.edits.parts import apply
from repairrl.repair.guarantees.weakening import Severity, Weakening
from repairrl.repair.problem import RepairProblem, without
from repairrl.repair.result import Breach, Change, RegionChange, Report
from repairrl.spec import Specification
from repairrl.spec.syntax.nodes import Constraint
from repairrl.spec.syntax.printer import format_constraint
from repairrl.symbolic.bdd import Bdd
from repairrl.variables import Value, Window

_MOST_BREACHES = 10
_REMEDIES = {
    Severity.HARMLESS: "The exception changes nothing while the original assumptions hold.",
    Severity.WIDENED: "Its limit is moved no further than needed.",
    Severity.EXCEPTED: "It gains an exception, which also applies when the original assumptions hold.",
    Severity.POSTPONED: "It is kept in part: later, or without one of its conjuncts.",
    Severity.DELETED: "No narrower edit was found that the system can keep, so it is given up.",
}


class Explainer:
    """Describes outcomes as changes to `current`, the specification in force."""

    def __init__(self, problem: RepairProblem, current: Specification) -> None:
        self._problem, self._current = problem, current
        variables = problem.original.variables
        self._inputs = tuple(variable.name for variable in variables if variable.owner == "env")
        self._outputs = tuple(variable.name for variable in variables if variable.owner == "sys")

    def report(self, outcome: Outcome, *, detailed: bool) -> Report:
        """Unless `detailed`, whatever takes more solving is left out."""
        return Report(
            changes=self.changes(outcome, detailed=detailed),
            violations=self._breaches(),
            region=self._region(outcome.spec) if detailed else None,
            passed_over=self._passed_over(outcome),
            inputs=self._inputs,
            outputs=self._outputs,
        )

    def changes(self, outcome: Outcome, *, detailed: bool) -> tuple[Change, ...]:
        weakenings = {weakening.name: weakening for weakening in outcome.weakenings}
        changes = []
        for change in differences(self._current, outcome.spec):
            if change.name in weakenings:
                change = self._weakened(change, outcome, weakenings[change.name], detailed)
            elif change.name in (*outcome.candidate.names, *outcome.candidate.extras):
                change = replace(change, reason=_why_edited(outcome, change.name))
            else:
                change = replace(change, reason="All the violations together call for another edit.")
            changes.append(change)
        return tuple(sorted(changes, key=lambda change: change.side))

    def _passed_over(self, outcome: Outcome) -> tuple[Change, ...]:
        """As changes to the original, for the assumptions that the outcome treats in another way."""
        if (rival := outcome.passed_over) is None:
            return ()
        disputed = {part.site.constraint.name for part in rival.parts - outcome.candidate.parts}
        return tuple(
            Change(
                "assumption",
                name,
                _text(self._problem.original.constraint(name)),
                _text(edited),
                _why_edited(Outcome(rival.spec, rival), name),
            )
            for name, edited in sorted(apply(self._problem.reader, rival.parts).items())
            if name in disputed
        )

    def _weakened(self, change: Change, outcome: Outcome, weakening: Weakening, detailed: bool) -> Change:
        if weakening.provisional:
            return replace(
                change, reason="It is set aside: the search was cut short before a narrower edit was found."
            )
        conflict = self._conflict(outcome, weakening.name) if detailed else ()
        company = f" together with {', '.join(conflict)}" if conflict else ""
        causes = ", ".join(outcome.candidate.names)
        cause = f"With {causes} weakened, no shield can keep this{company}."
        if (
            weakening.name in self._problem.goals
            if weakening.play is None
            else weakening.play.loop is not None
        ):
            cause += " The environment can keep the system from a goal for ever."
        return replace(
            change,
            reason=f"{cause} {_REMEDIES[weakening.severity]}",
            conflict=conflict,
            play=weakening.play and self._visible(weakening.play),
        )

    def _conflict(self, outcome: Outcome, name: str) -> tuple[str, ...]:
        """The fewest other guarantees with which this one, as first written, is lost. Protected first."""
        realizability, spec = self._problem.realizability, outcome.candidate.spec
        others = [g.name for g in sorted(spec.guarantees, key=lambda g: not g.protected) if g.name != name]
        thorough = realizability.verdict(spec, thorough=False) == "won"

        def lost(kept: list[str]) -> bool:
            return realizability.verdict(without(spec, set(others) - set(kept)), thorough=thorough) != "won"

        edited = {w.name for w in outcome.weakenings}
        unedited = [other for other in others if other not in edited]
        return tuple(minimal_subset(unedited if lost(unedited) else others, lost))

    def _visible(self, play: Play) -> Play:
        names = (*self._inputs, *self._outputs)
        return replace(play, states=tuple({name: state[name] for name in names} for state in play.states))

    def _breaches(self) -> tuple[Breach, ...]:
        """The first violations that the specification in force does not admit."""
        problem = self._problem
        admission = problem.evidence.admission(self._current.kernel)
        breaches: dict[tuple[object, ...], Breach] = {}
        fresh = (window for window in problem.evidence.windows if not admission.admits(window))
        for window, _ in zip(fresh, range(_MOST_BREACHES), strict=False):
            for breach in self._breaches_in(window):
                breaches.setdefault((breach.name, *breach.values.items()), breach)
        return tuple(breaches.values())

    def _breaches_in(self, window: Window) -> Iterator[Breach]:
        reader, last = self._problem.reader, len(window.states) - 1
        values: dict[str, dict[str, Value]] = {}
        for failure in self._problem.evidence.failures(window):
            site, seen = failure.site, values.setdefault(failure.site.constraint.name, {})
            if site.kind == "opaque":
                continue
            # A failure that is only foreseen lies beyond the window: show the state that made it certain.
            t = failure.t if failure.states is window.states else last
            read = reader.variables(site.formula, bindings=failure.bindings)
            for variable in sorted(read, key=lambda variable: (variable.primed, variable.name)):
                if t + variable.primed <= last and variable.name in (
                    state := window.states[t + variable.primed]
                ):
                    seen[f"next({variable.name})" if variable.primed else variable.name] = state[
                        variable.name
                    ]
        return (Breach(name, window.step, seen) for name, seen in values.items())

    def _region(self, repaired: Specification) -> RegionChange:
        realizability, names = self._problem.realizability, (*self._inputs, *self._outputs)
        arena = realizability.arena

        def region(spec: Specification) -> Bdd:
            solution = realizability.winning(spec.kernel)
            hidden = [name for name in solution.game.names if name not in names]
            return (
                arena.exists(solution.region & solution.game.alive, hidden)
                if solution.realizable
                else arena.false
            )

        before, after = region(self._current), region(repaired)
        lost = before & ~after
        return RegionChange(
            before=arena.count(before, names),
            after=arena.count(after, names),
            lost=arena.count(lost, names),
            gained=arena.count(after & ~before, names),
            lost_example=None if lost == arena.false else arena.pick(lost, names),
        )


def _why_edited(outcome: Outcome, name: str) -> str:
    if name in outcome.candidate.extras:
        return outcome.candidate.extras[name]
    if outcome.emptied:
        return "The steps seen support no exception to it, and no plausible one saves a guarantee."
    edits = (edit for edit in outcome.candidate.edits if any(s.constraint.name == name for s in edit.sites))
    return " ".join(dict.fromkeys(edit.reason(outcome.spec.variables) for edit in edits))


def differences(old: Specification, new: Specification) -> Iterator[Change]:
    """Unchanged formulas are matched by what they say, since unnamed ones are renumbered by a deletion."""
    before, after = ({c.name: c for c in spec.constraints} for spec in (old, new))
    for name in [name for name, constraint in before.items() if after.get(name) is constraint]:
        del before[name], after[name]
    unmatched: dict[tuple[str, str | None], list[str]] = {}
    for name, constraint in after.items():
        unmatched.setdefault((constraint.side, _text(constraint)), []).append(name)
    for name, constraint in list(before.items()):
        if twins := unmatched.get((constraint.side, _text(constraint))):
            twin = name if name in twins else twins[0]
            twins.remove(twin)
            del before[name], after[twin]
    for name, subject in {**before, **after}.items():
        yield Change(subject.side, name, _text(before.get(name)), _text(after.get(name)), "")


def _text(constraint: Constraint | None) -> str | None:
    if constraint is None:
        return None
    return format_constraint(constraint) + f" // @reserve {constraint.reserve}" * (
        constraint.reserve is not None
    )
