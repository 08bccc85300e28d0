"""Faults that are rare. Assuming that they stay so can save guarantees that the edited assumptions lose.

A liveness assumption, that the original holds again and again, saves goals. A bound on bursts saves safety
guarantees. The original assumptions imply both, so the specification still only gets weaker.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from repairrl.errors import InputError
from repairrl.game.explain.cores import minimal_subset
from repairrl.repair.assumptions.candidates import Candidate
from repairrl.repair.edits.formulas import join
from repairrl.repair.edits.parts import Deletion, Response, responses
from repairrl.repair.edits.sites import Site
from repairrl.repair.learning.steps import StepTable, runs_of
from repairrl.repair.problem import RepairProblem, without
from repairrl.spec import Specification
from repairrl.spec.syntax.nodes import Binary, Const, Expr, Name, Op, Quantified
from repairrl.spec.syntax.printer import format_expr

_FAILURES_PER_SUCCESS = 8
"""A formula that fails more often than this is not assumed to hold again and again."""

_LONGEST_BURST = 15
_MARGIN = 2
_REPAYMENTS = (1, 2, 4)
"""How many ordinary steps make up for one failure, in the bounds that are tried."""

_BURST = """\
// A margin, not a law: {count} rises with each failure, and falls with {steps}.
define {usual} := {formula};
{timer}counter {count} (0..{top}) {{
  {count} = 0; inc: !{usual}; dec: {repaid}; overflow: keep; underflow: keep;
}}
asm {bound}: G({count} >= 0 -> {usual});
"""
_TIMER = """\
counter {calm} (0..{top}) {{
  {calm} = 0; inc: {usual} & {calm} < {last}; reset: {usual} & {calm} >= {last};
}}
"""


class RareFaults:
    """Adds to a candidate the least of these assumptions with which some guarantees can be kept."""

    def __init__(self, problem: RepairProblem, *, bounds: bool) -> None:
        self._problem, self._may_bound = problem, bounds
        self._extended: dict[str, Specification | None] = {}
        self._variants: dict[tuple[object, ...], Specification] = {}
        self._taken = set(
            re.findall(r"\w+", " ".join([problem.unmarked.text, *problem.unmarked.imports.values()]))
        )

    def rescue(self, candidate: Candidate, aside: Collection[str]) -> Candidate | None:
        """A candidate with the same edits that keeps all guarantees but those set `aside`, if any does."""
        problem = self._problem
        bare = Candidate(candidate.edits, problem.edited(candidate.parts)) if candidate.extras else candidate
        goals = [name for name in problem.goals if name not in aside]
        if problem.wins(bare.spec, {*aside, *goals}, thorough=False):
            if not goals:
                return None
            if rescued := self._with_responses(bare, aside) or self._with_liveness(bare, aside):
                return rescued
            # Safety would then rest on the bound too. For a goal's sake, the fault must be seen to be rare.
            failures, chances = map(sum, zip(*(edit.tally() for edit in bare.edits), strict=True))
            if failures < 2 or failures * (1 + max(_REPAYMENTS)) > chances:
                return None
        for repayment, most in self._bounds(bare, {*aside, *goals}):
            if rescued := self._with_liveness(bare, aside, (repayment, most)):
                return rescued
        return None

    def _with_responses(self, candidate: Candidate, aside: Collection[str]) -> Candidate | None:
        """A formula that was to be deleted may stay in its place, as one that holds in the end."""
        problem = self._problem
        deleted = [site for site in self._recurring(candidate) if Deletion(site) in candidate.parts]
        options = [response for site in deleted for response in responses(problem.reader, site)]

        def spec(chosen: Sequence[Response]) -> Specification:
            return problem.edited(candidate.parts.difference(Deletion(r.site) for r in chosen).union(chosen))

        if not options or not problem.wins(spec(options), aside):
            return None
        needed = minimal_subset(options, lambda some: bool(some) and problem.wins(spec(some), aside))
        reason = "What had to hold at once is now only assumed to hold in the end, which the goals need."
        return Candidate(candidate.edits, spec(needed), {r.site.constraint.name: reason for r in needed})

    def _with_liveness(
        self, candidate: Candidate, aside: Collection[str], burst: tuple[int, int] | None = None
    ) -> Candidate | None:
        problem, live = self._problem, self._liveness(candidate)
        spec = self._variant(candidate, burst) if live or burst else None
        if spec is None or not problem.wins(spec, aside):
            return None
        needed = minimal_subset(
            list(live), lambda some: bool(some or burst) and problem.wins(spec, {*aside, *live} - {*some})
        )
        reasons = {
            name: f"The failures are taken to be passing: {live[name][0].constraint.name}, as first written, "
            "holds again and again. The goals need that, and no monitor can check it."
            for name in needed
        }
        if burst:
            reasons[self._name("rare_faults")] = self._burst_reason(candidate, *burst)
        return Candidate(candidate.edits, without(spec, live.keys() - {*needed}), reasons)

    def _recurring(self, candidate: Candidate) -> list[Site]:
        """The edited sites that have been seen to hold again after failing, or have hardly been tested."""
        sites = set()
        for edit in candidate.edits:
            failures, chances = edit.tally()
            if failures <= _FAILURES_PER_SUCCESS * (chances - failures + 1):
                sites |= edit.sites
        # The system could defeat a liveness assumption about its own outputs, and win by that.
        own = self._problem.vocabulary.reads_outputs
        return self._in_order(s for s in sites if s.kind == "step" or (s.kind == "state" and not own(s)))

    def _liveness(self, candidate: Candidate) -> dict[str, list[Site]]:
        """The liveness assumptions on offer, by name: one for each edited assumption."""
        live: dict[str, list[Site]] = {}
        for site in self._recurring(candidate):
            name = re.sub(r"\W", "_", site.constraint.name, flags=re.ASCII)
            live.setdefault(self._name(f"again_{name}"), []).append(site)
        return live

    def _bounds(self, candidate: Candidate, aside: Collection[str]) -> Iterator[tuple[int, int]]:
        """The bounds on bursts that keep the safety guarantees, the loosest first."""
        tallies = [edit.tally() for edit in candidate.edits]
        if not (self._may_bound and self._sites(candidate) and all(edit.bounded for edit in candidate.edits)):
            return
        if any(2 * k > n + _MARGIN for k, n in tallies):
            return
        worst = self._worst_bursts(candidate)

        def wins(repayment: int, most: int) -> bool:
            spec = self._variant(candidate, (repayment, most)) if most <= _LONGEST_BURST else None
            unneeded = {*aside, *self._liveness(candidate)}
            return spec is not None and self._problem.wins(spec, unneeded, thorough=False)

        for margin in range(_MARGIN, -1, -1):
            for repayment, most in worst.items():
                if wins(repayment, most) and wins(repayment, most + margin):
                    yield repayment, most + margin

    def _worst_bursts(self, candidate: Candidate) -> Mapping[int, int]:
        """For each rate of repayment, how high the count of failures has been, with the one just seen."""
        problem = self._problem
        runs = runs_of(problem.experience) if problem.experience else []
        table = StepTable([row for _, rows in runs for row in rows])
        failed = table.truth(problem.reader.expand(_usual(self._sites(candidate))))[1]
        flags = iter(reversed(f"{failed:0{len(table.rows)}b}"))
        steps = [
            step for starts, rows in runs for step in ("start",) * starts + tuple(next(flags) for _ in rows)
        ]
        counted = [
            state.get(self._name("recent_faults"), 0)
            for window in problem.evidence.windows
            for state in window.states[-2:-1]
        ]
        worst = dict.fromkeys(_REPAYMENTS, 1 + max(map(int, counted), default=0))
        for repayment in worst:
            count = calm = 0
            for step in steps + ["1"] * bool(problem.evidence.fresh):
                if step == "start":
                    count = calm = 0
                elif step == "1":
                    count += 1
                    worst[repayment] = max(worst[repayment], count)
                else:
                    calm = (calm + 1) % repayment
                    count = max(0, count - (calm == 0))
        return worst

    def _burst_reason(self, candidate: Candidate, repayment: int, most: int) -> str:
        span = 4 * most * repayment
        limit = max(k for k in range(span) if k - math.ceil((span - k) / repayment) <= most)
        return (
            "If the failures went on for ever, no shield could keep the guarantees. So they are "
            f"assumed to come at most {most} in a row, and at most {limit} in any {span} steps. "
            f"The worst burst seen was {self._worst_bursts(candidate)[repayment]}. "
            "This is a margin and not a law: a worse burst breaks the assumption, and may break a guarantee."
        )

    def _variant(self, candidate: Candidate, burst: tuple[int, int] | None) -> Specification | None:
        """The candidate with all the liveness assumptions on offer, and with this bound on bursts."""
        if (candidate.parts, burst) not in self._variants:
            live = self._liveness(candidate)
            text = self._burst_text(candidate, burst[0]) if burst else ""
            base = self._extension(text + "".join(f"asm {name}: GF(true);\n" for name in live))
            if base is None:
                return None
            bodies = {name: _usual(sites) for name, sites in live.items()}
            if burst:
                full = Binary(Op.GE, Name(self._name("recent_faults")), Const(burst[1]))
                bodies[self._name("rare_faults")] = Binary(Op.IMPLIES, full, Name(self._name("as_assumed")))
            base = base.edited(
                {name: replace(base.constraint(name), body=body) for name, body in bodies.items()}
            )
            self._variants[candidate.parts, burst] = self._problem.edited(candidate.parts, base)
        return self._variants[candidate.parts, burst]

    def _burst_text(self, candidate: Candidate, repayment: int) -> str:
        usual, calm = self._name("as_assumed"), self._name("calm_steps")
        timer = _TIMER.format(calm=calm, usual=usual, top=max(_REPAYMENTS) - 1, last=repayment - 1)
        return _BURST.format(
            count=self._name("recent_faults"),
            bound=self._name("rare_faults"),
            usual=usual,
            formula=format_expr(_usual(self._sites(candidate))),
            top=_LONGEST_BURST,
            steps="each ordinary step" if repayment == 1 else f"every {repayment} ordinary steps",
            timer="" if repayment == 1 else timer,
            repaid=usual if repayment == 1 else f"{usual} & {calm} >= {repayment - 1}",
        )

    def _extension(self, added: str) -> Specification | None:
        """The original with more statements. None if the language has no way to say them."""
        if added not in self._extended:
            problem, self._extended[added] = self._problem, None
            text = problem.unmarked.text
            more = "\n" * (1 + (not text.endswith("\n"))) + added
            more = more.replace("\n", "\r\n") if "\r\n" in text else more
            try:
                spec = Specification.parse(
                    text + more, path=problem.original.path, imports=problem.original.imports
                )
            except InputError:  # A counter cannot compare reals, except with the edge of a cell.
                return None
            if all(
                new.name == old.name
                for new, old in zip(spec.constraints, problem.original.constraints, strict=False)
            ):
                marks = {g.name for g in problem.original.guarantees if g.protected}
                self._extended[added] = spec.protecting(marks)
        return self._extended[added]

    def _sites(self, candidate: Candidate) -> list[Site]:
        return self._in_order(part.site for part in candidate.parts if part.site.kind != "initial")

    def _in_order(self, sites: Iterable[Site]) -> list[Site]:
        names = [assumption.name for assumption in self._problem.original.assumptions]
        return sorted(set(sites), key=lambda site: (names.index(site.constraint.name), site.path))

    def _name(self, wish: str) -> str:
        while wish in self._taken:
            wish += "_"
        return wish


def _usual(sites: Iterable[Site]) -> Expr:
    """The formula that says that none of these sites fails."""
    formulas = []
    for site in sites:
        formulas.append(site.formula)
        for binder in reversed(site.binders):
            formulas[-1] = Quantified("forall", binder, formulas[-1])
    return join(Op.AND, formulas)
