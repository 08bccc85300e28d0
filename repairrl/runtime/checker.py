"""Which formulas a packed step breaks, and what values its unseen variables take. Holds no episode."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, reduce

from repairrl.runtime import registry
from repairrl.runtime.diagrams import (
    ANY,
    CLUSTER_LIMIT,
    NONE,
    Choices,
    Conjunction,
    Diagrams,
    assignments,
    clustered,
    least,
    share,
)
from repairrl.runtime.filter import Dynamics
from repairrl.runtime.labels import Layout
from repairrl.runtime.memo import remember
from repairrl.runtime.tables import MODEL, Check, MonitorData, Root, ShieldData
from repairrl.runtime.violation import Violation
from repairrl.variables import Side, Value, Window


@dataclass(frozen=True, slots=True)
class Finding:
    """A violation without its place in an episode. `ahead`: the step itself is legal, but has no future."""

    check: Check
    ahead: bool
    echo: bool = False
    jointly: tuple[str, ...] = ()

    @property
    def side(self) -> Side:
        # As in Spectra, it is the system that must keep a counter or a monitor going.
        return "assumption" if self.check.side == "assumption" else "guarantee"


class Checker:
    """With a `shield`, its method's dynamics count as one more assumption, named `MODEL`."""

    def __init__(self, tables: MonitorData, shield: ShieldData | None = None) -> None:
        self.tables, self._shield = tables, shield
        self.layout = Layout(tables.variables)
        self.diagrams = Diagrams(tables, self.layout)
        self.checks = {check.name: check for check in tables.checks}
        self.dynamics: Dynamics | None = None
        if shield is not None:
            self.dynamics = registry.part(shield.method, "filter").dynamics(shield, self.layout)
        if shield is not None and self.dynamics is not None:
            inputs, outputs = self.layout.inputs.names, shield.actions[0] if shield.actions else ()
            self.checks[MODEL] = Check(
                MODEL, "assumption", False, 0, 1, 1, 1, 0, (), (*inputs, *outputs), inputs
            )
        self._rule = {c.name: self.diagrams.by_step(c.first, c.later) for c in tables.checks}
        self.definitions = [c for c in tables.checks if c.side == "auxiliary"]
        self.assumptions = [c for c in tables.checks if c.side == "assumption"]
        self.guarantees = sorted(
            (c for c in tables.checks if c.side == "guarantee"), key=lambda c: (not c.protected, -c.priority)
        )
        # In the order in which unseen variables serve them: a variable that a guarantee defines must not take
        # a false value to excuse an assumption.
        ranked = [*self.definitions, *self.guarantees, *self.assumptions]
        self.soft_rules = [*self.rules(ranked), *self._futures(ranked)]
        # A definition that an assumption needs is part of it: the environment must keep that going.
        assumed = {name for check in self.assumptions for name in (check.name, *check.needs)}
        self._reported = [c for c in tables.checks if c.side != "auxiliary" or c.name not in assumed]
        self._assumed = [
            *self.rules(c for c in ranked if c.name in assumed),
            *self._futures(self.assumptions),
        ]
        self._lawful = self.conjunction(self._assumed, self.layout.inputs.free)
        self._alternatives: dict[int, Conjunction] = {}
        self._compliant: dict[int, Conjunction] = {}
        self._avoided = self.conjunction((conflict.avoided for conflict in tables.conflicts), 0)
        self._completers: dict[int, tuple[int, dict[int, int], list[Root]]] = {}
        self._input_findings: dict[int, tuple[Finding, ...]] = {}

    def __reduce__(self) -> tuple[type[Checker], tuple[MonitorData, ShieldData | None]]:
        return Checker, (self.tables, self._shield)

    def __deepcopy__(self, memo: object) -> Checker:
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

    def compliant(self, free: int) -> Conjunction:
        """The choices with which a step breaks nothing."""
        known = self._compliant.get(free)
        return known or remember(self._compliant, free, self.conjunction(self.soft_rules, free), 16)

    def complete(self, step: int, free: int) -> int:
        """The step with values for its free bits that break as little as they can."""
        known = self._completers.get(free)
        if known is None:
            soft_rules = [rule for rule in self.soft_rules if self.diagrams.support(rule) & free]
            known = remember(self._completers, free, (self.diagrams.support(*soft_rules), {}, soft_rules), 16)
        mask, memo, soft_rules = known
        chosen = memo.get(step & mask)
        if chosen is None:
            choices = self.diagrams.prefer(self.valid(free), soft_rules, step, free)
            chosen = remember(memo, step & mask, least(choices), CLUSTER_LIMIT)
        return step | chosen

    def on_inputs(self, step: int) -> tuple[Finding, ...]:
        """The assumptions that these inputs break, whatever the outputs."""
        return self.of_formulas(step) + self.of_dynamics(step)

    def of_dynamics(self, step: int) -> tuple[Finding, ...]:
        """The finding that the step's inputs do not fit the method's dynamics, if there is one."""
        if self.dynamics is None or step & self.layout.first or self.dynamics.fits(step):
            return ()
        return (Finding(self.checks[MODEL], ahead=False),)

    def of_formulas(self, step: int) -> tuple[Finding, ...]:
        if self._lawful.at(step) is not NONE:
            return ()
        known = self._input_findings.get(step)
        if known is not None:
            return known
        free = self.layout.inputs.free
        valid = self.valid(free)
        watched = [check for check in self.assumptions if not self._is_lost(check, step)]
        verdicts = {check.name: self._examine(check, step, free, valid) for check in watched}
        findings = [verdict for verdict in verdicts.values() if isinstance(verdict, Finding)]
        standing = {name: verdict for name, verdict in verdicts.items() if isinstance(verdict, Choices)}
        findings += self._conflict(step, free, standing)
        return remember(self._input_findings, step, tuple(findings), CLUSTER_LIMIT)

    def alternatives(self, step: int, mask: int) -> Iterator[int]:
        """The values of the input bits in `mask` with which these inputs would break no assumption."""
        free = self.layout.inputs.free
        if self.dynamics is not None and not step & self.layout.first:
            listed = (
                bits & mask
                for bits in self.dynamics.successors(step)
                if not (bits ^ step) & ~(mask | free) & self.layout.everything
            )
            return (bits for bits in listed if not self.of_formulas(step & ~mask | bits))
        lawful = self._alternatives.get(mask)
        lawful = lawful or remember(
            self._alternatives, mask, self.conjunction(self._assumed, free | mask), 16
        )
        return assignments(lawful.at(step & ~mask), mask, free)

    def successors(self, step: int) -> Choices:
        """The states that the assumptions let follow the step's state before."""
        return self._following.at(step & ~self.layout.everything)

    @cached_property
    def _following(self) -> Conjunction:
        return self.conjunction(self._assumed, self.layout.everything)

    def admitted_share(self, name: str | None, step: int) -> Fraction:
        """How many inputs this assumption admits after the step's state before, as a share of all codes.

        An assumption that the specification lacks admits every input. None stands for all the written ones.
        """
        diagrams, everything = self.diagrams, self.layout.everything
        if self.dynamics is not None and name == MODEL:
            codes = (everything & ~self.layout.inputs.free).bit_count()
            return (
                Fraction(1) if step & self.layout.first else Fraction(self.dynamics.volume(step), 1 << codes)
            )
        choices = self.valid(everything)
        for check in self.assumptions:
            if name in (check.name, None):
                for root in (*map(self._rule.__getitem__, (check.name, *check.needs)), check.viable):
                    choices = diagrams.both(choices, diagrams.at(root, step, everything))
        return share(diagrams.project(choices, (~self.layout.inputs.free).__and__))

    @cached_property
    def assumed_bits(self) -> int:
        """The bits of a step that decide which assumptions it breaks."""
        if self.dynamics is not None:
            return 2 * self.layout.first - 1
        support = self.diagrams.support
        before = support(*(root for check in self.assumptions for root in (check.viable, check.lost)))
        return support(*self._assumed) | before << self.layout.width | self.layout.first

    @cached_property
    def later_bits(self) -> int:
        """The bits of a step, if it is not a first one, that any formula reads."""
        support, checks = self.diagrams.support, self.tables.checks
        states = support(*(root for check in checks for root in (check.viable, check.lost)))
        rules = support(*(check.later for check in checks), *(c.avoided for c in self.tables.conflicts))
        return rules | states | states << self.layout.width

    def on_state(self, step: int) -> list[Finding]:
        """The assumptions and guarantees that this complete step breaks."""
        numbered: list[tuple[int, Finding]] = []
        for mask, memo, numbers in self._panels:
            part = memo.get(step & mask)
            if part is None:
                part = remember(memo, step & mask, tuple(self._broken(numbers, step)), CLUSTER_LIMIT)
            numbered += part
        findings = [*(finding for _, finding in sorted(numbered)), *self.of_dynamics(step)]
        if self._avoided.at(step) is NONE:
            broken = {finding.check.name for finding in findings}
            standing = [
                c.name for c in self.assumptions if c.name not in broken and not self._is_lost(c, step)
            ]
            findings += self._conflict(step, 0, dict.fromkeys(standing, ANY))
        return findings

    def breaches(self, step: int) -> list[Finding]:
        """The guarantees that this complete step breaks."""
        return [finding for finding in self.on_state(step) if finding.side == "guarantee"]

    def on_final(self, step: int, outputs: int) -> list[Finding]:
        """The guarantees that these inputs break, whatever the bits of `outputs`: no action follows them.

        Guarantees that only conflict are not broken, since the agent was never made to choose between them.
        """
        free, findings = self.layout.inputs.free, []
        if self.compliant(free).at(step) is not NONE:
            return []
        choices = self.valid(free)
        for check in (*self.definitions, *self.guarantees):
            found = choices if self._is_lost(check, step) else self._examine(check, step, free, choices)
            if isinstance(found, Finding):
                findings += [found] if check in self._reported else []
            elif check.side == "auxiliary" or not (
                check.needs or self.diagrams.support(self._rule[check.name], check.viable) & outputs
            ):
                choices = found  # It defines hidden variables, which the next guarantees may read.
        return findings

    @cached_property
    def _panels(self) -> list[tuple[int, dict[int, tuple[tuple[int, Finding], ...]], list[int]]]:
        """The reported checks by number, in groups with a cache each, so that a faulty trace is quick too."""
        support = self.diagrams.support
        reads = {
            number: support(*(self._rule[name] for name in (check.name, *check.needs)), check.viable)
            | support(check.viable, check.lost) << self.layout.width
            for number, check in enumerate(self._reported)
        }
        return [(mask, {}, numbers) for mask, numbers in clustered(reads)]

    def _broken(self, numbers: Iterable[int], step: int) -> Iterator[tuple[int, Finding]]:
        for number in numbers:
            check = self._reported[number]
            if not self._is_lost(check, step) and isinstance(
                found := self._examine(check, step, 0, ANY), Finding
            ):
                yield number, found

    def _examine(self, check: Check, step: int, free: int, choices: Choices) -> Choices | Finding:
        """Those of the choices that let the formula go on or, if there are none, the finding."""
        both, at = self.diagrams.both, self.diagrams.at
        for name in check.needs if check.side == "assumption" else ():
            choices = both(choices, at(self._rule[name], step, free))
        legal = both(choices, at(self._rule[check.name], step, free))
        viable = both(choices, at(check.viable, step, free))
        if (met := both(legal, viable)) is not NONE:
            return met
        foreseen = not self._held_before(check.viable, step, at_start=True)
        return Finding(check, ahead=legal is not NONE, echo=foreseen and legal is NONE and viable is not NONE)

    def _is_lost(self, check: Check, step: int) -> bool:
        """A formula that failed for good was reported then, and is not watched any more."""
        return self._held_before(check.lost, step, at_start=False)

    def _held_before(self, root: Root, step: int, at_start: bool) -> bool:
        return at_start if step & self.layout.first else self.diagrams.holds(root, step >> self.layout.width)

    def _conflict(self, step: int, free: int, standing: dict[str, Choices]) -> list[Finding]:
        """A minimal set of these assumptions that no choice lets go on together, if there is one."""
        conflicts = [(c.names, self.diagrams.at(c.avoided, step, free)) for c in self.tables.conflicts]

        def fail(names: Collection[str]) -> bool:
            parts = [standing[name] for name in names]
            parts += [avoided for members, avoided in conflicts if all(name in names for name in members)]
            return reduce(self.diagrams.both, parts, ANY) is NONE

        culprits = list(standing)
        if not fail(culprits):
            return []
        for name in standing:
            rest = [other for other in culprits if other != name]
            if fail(rest):
                culprits = rest
        return [
            Finding(c, ahead=True, jointly=tuple(culprits)) for c in self.assumptions if c.name in culprits
        ]

    def violations(self, findings: Iterable[Finding], window: Window) -> tuple[Violation, ...]:
        """The findings, placed at the window's last step."""
        return tuple(
            Violation(f.side, f.check.name, window.step, _values(f, window), window, f.jointly, f.echo)
            for f in findings
        )


def _values(finding: Finding, window: Window) -> dict[str, Value]:
    check, now = finding.check, window.states[-1]
    if finding.ahead or not check.reads_next or len(window.states) == 1:
        return {name: now[name] for name in check.reads if name in now}
    values = {name: window.states[-2][name] for name in check.reads}
    return values | {f"next({name})": now[name] for name in check.reads_next if name in now}
