"""Which formulas a packed step breaks, and what values its unseen variables take. Holds no episode."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from repairrl.runtime.diagrams import ANY, NONE, Choices, Conjunction, Diagrams, least
from repairrl.runtime.labels import Layout
from repairrl.runtime.memo import remember
from repairrl.runtime.tables import Check, Root, Tables
from repairrl.runtime.violation import Violation
from repairrl.variables import Side, Value, Window

_FINDINGS_LIMIT = 1 << 12


@dataclass(frozen=True, slots=True)
class Finding:
    """A violation without its place in an episode. `ahead`: the step itself is legal, but has no future."""

    check: Check
    ahead: bool
    echo: bool = False
    jointly: tuple[str, ...] = ()


class Judge:
    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.layout = Layout(tables.variables)
        self.diagrams = Diagrams(tables, self.layout)
        self._rule = {c.name: self.diagrams.by_step(c.first, c.later) for c in tables.checks}
        self.definitions = [c for c in tables.checks if c.side == "auxiliary"]
        self.assumptions = [c for c in tables.checks if c.side == "assumption"]
        self.guarantees = sorted(
            (c for c in tables.checks if c.side == "guarantee"), key=lambda c: (not c.protected, -c.priority)
        )
        # In the order in which unseen variables serve them: a variable that a guarantee defines must not take
        # a false value to excuse an assumption.
        ranked = [*self.definitions, *self.guarantees, *self.assumptions]
        self.wishes = [*self.rules(ranked), *self._futures(ranked)]
        # A definition that an assumption needs is part of it: the environment must keep that going.
        assumed = {name for check in self.assumptions for name in (check.name, *check.needs)}
        self._reported = [c for c in tables.checks if c.side != "auxiliary" or c.name not in assumed]
        lawful = [*self.rules(c for c in ranked if c.name in assumed), *self._futures(self.assumptions)]
        self._lawful = self.conjunction(lawful, self.layout.inputs.free)
        self._spotless: dict[int, Conjunction] = {}
        self._completions: dict[tuple[int, int], int] = {}
        self._findings: dict[tuple[int, int], tuple[Finding, ...]] = {}

    def __reduce__(self) -> tuple[type[Judge], tuple[Tables]]:
        return Judge, (self.tables,)

    def __deepcopy__(self, memo: object) -> Judge:
        return self

    def rules(self, checks: Iterable[Check]) -> list[Root]:
        return [self._rule[check.name] for check in checks]

    def _futures(self, checks: Iterable[Check]) -> list[Root]:
        return [*(check.viable for check in checks), *(c.avoided for c in self.tables.conflicts)]

    def _domains(self, free: int) -> list[Root]:
        pairs = zip(self.tables.variables, self.tables.domains, strict=True)
        return [
            root for variable, root in pairs if root != 1 and free >> self.layout.offsets[variable.name] & 1
        ]

    def conjunction(self, roots: Iterable[Root], free: int) -> Conjunction:
        """The roots together with the domains of the free variables."""
        return Conjunction(self.diagrams, [*roots, *self._domains(free)], free)

    def valid(self, free: int) -> Choices:
        """Every value of the free variables."""
        return self.diagrams.prefer(ANY, self._domains(free), 0, free)

    def spotless(self, free: int) -> Conjunction:
        """The choices with which a step breaks nothing."""
        known = self._spotless.get(free)
        return known or remember(self._spotless, free, self.conjunction(self.wishes, free), 16)

    def complete(self, step: int, free: int) -> int:
        """The step with values for its free bits that break as little as they can."""
        known = self._completions.get((step, free))
        if known is None:
            chosen = least(self.diagrams.prefer(self.valid(free), self.wishes, step, free))
            known = remember(self._completions, (step, free), step | chosen, _FINDINGS_LIMIT)
        return known

    def on_inputs(self, step: int) -> tuple[Finding, ...]:
        """The assumptions that these inputs break, whatever the outputs."""
        if self._lawful.at(step) is not NONE:
            return ()
        return self._diagnose(step, self.layout.inputs.free, self.assumptions)

    def on_state(self, step: int) -> tuple[Finding, ...]:
        """The assumptions and guarantees that this complete step breaks."""
        return self._diagnose(step, 0, self._reported)

    def _diagnose(self, step: int, free: int, checks: Sequence[Check]) -> tuple[Finding, ...]:
        known = self._findings.get((step, free))
        if known is not None:
            return known
        valid = self.valid(free)
        findings = []
        standing: dict[str, Choices] = {}
        for check in checks:
            if self._held_before(check.lost, step):
                continue
            base = valid
            for name in check.needs if check.side == "assumption" else ():
                base = self.diagrams.both(base, self.diagrams.at(self._rule[name], step, free))
            rule = self.diagrams.both(base, self.diagrams.at(self._rule[check.name], step, free))
            viable = self.diagrams.both(base, self.diagrams.at(check.viable, step, free))
            met = self.diagrams.both(rule, viable)
            if met is NONE:
                echo = rule is NONE and viable is not NONE and self._doomed_before(check, step)
                findings.append(Finding(check, ahead=rule is not NONE, echo=echo))
            elif check.side == "assumption":
                standing[check.name] = met
        jointly = self._conflict(step, free, standing)
        findings += [Finding(c, ahead=True, jointly=jointly) for c in self.assumptions if c.name in jointly]
        return remember(self._findings, (step, free), tuple(findings), _FINDINGS_LIMIT)

    def _held_before(self, root: Root, step: int) -> bool:
        return not step & self.layout.first and self.diagrams.holds(root, step >> self.layout.width)

    def _doomed_before(self, check: Check, step: int) -> bool:
        roots = [check.viable, *(c.avoided for c in self.tables.conflicts if check.name in c.names)]
        return not step & self.layout.first and not all(self._held_before(root, step) for root in roots)

    def _conflict(self, step: int, free: int, standing: dict[str, Choices]) -> tuple[str, ...]:
        """A minimal set of these assumptions that no choice lets go on together, if there is one."""
        conflicts = [(c.names, self.diagrams.at(c.avoided, step, free)) for c in self.tables.conflicts]

        def fail(names: Collection[str]) -> bool:
            parts = [standing[name] for name in names]
            parts += [avoided for members, avoided in conflicts if all(name in names for name in members)]
            return reduce(self.diagrams.both, parts, ANY) is NONE

        culprits = list(standing)
        if not fail(culprits):
            return ()
        for name in standing:
            rest = [other for other in culprits if other != name]
            if fail(rest):
                culprits = rest
        return tuple(culprits)

    def violations(self, findings: Iterable[Finding], window: Window) -> tuple[Violation, ...]:
        """The findings, placed at the window's last step."""
        return tuple(
            Violation(
                _side(f.check), f.check.name, window.step, _values(f, window), window, f.jointly, f.echo
            )
            for f in findings
        )


def _side(check: Check) -> Side:
    # As in Spectra, it is the system that must keep a counter or a monitor going.
    return "assumption" if check.side == "assumption" else "guarantee"


def _values(finding: Finding, window: Window) -> dict[str, Value]:
    check, now = finding.check, window.states[-1]
    if finding.ahead or not check.reads_next or len(window.states) == 1:
        return {name: now[name] for name in check.reads if name in now}
    values = {name: window.states[-2][name] for name in check.reads}
    return values | {f"next({name})": now[name] for name in check.reads_next if name in now}
