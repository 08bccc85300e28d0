"""Monitors, built without solving: they work for unrealizable specifications too."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from repairrl.game.game import needed
from repairrl.runtime import Monitor, Violation
from repairrl.runtime.checker import Checker
from repairrl.runtime.monitor import Gap
from repairrl.runtime.scanner import Scanner
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.memory import memory_as_limit
from repairrl.synthesis.monitor_tables import Lookahead, reads
from repairrl.variables import Side, State

if TYPE_CHECKING:
    from repairrl.spec import Specification


def build_monitor(spec: Specification, *, arena: Arena | None = None) -> Monitor:
    """A monitor of the assumptions and guarantees, at the start of an episode."""
    return Monitor(_checker(spec, arena))


@memory_as_limit()
def _checker(spec: Specification, arena: Arena | None) -> Checker:
    tables, _ = Lookahead(arena or Arena(spec.kernel), spec.kernel).export()
    return Checker(replace(tables, sensors=spec.sensors))


def unassumed_outputs(spec: Specification) -> set[str]:
    """The system variables that no assumption depends on. A trace without them gets the same verdict."""
    kernel = spec.kernel
    formulas = [*kernel.assumptions, *needed(kernel, kernel.assumptions)]
    read = {name for formula in formulas for names in reads(formula) for name in names}
    return {variable.name for variable in kernel.variables if variable.owner == "sys"} - read


def scan(
    spec: Specification, episodes: Iterable[Iterable[State | Gap]], *, arena: Arena | None = None
) -> Iterator[Violation]:
    """Every violation in these episodes, in order, in constant memory.

    An episode's last state may hold inputs alone, if no action was taken on it. Where a sensor errs, the
    windows hold true states that the readings admit.
    """
    scanner = Scanner(_checker(spec, arena))
    for number, episode in enumerate(episodes):
        for finding in scanner.findings(episode):
            violation = scanner.violation(finding)
            yield replace(violation, episode=number, window=scanner.witness(violation.window))


@dataclass
class Summary:
    """A scan's result in bounded memory: every violation is counted, and each formula's first few are kept.

    `conflicts` has one violation for each step that doomed some assumptions together, and none of them alone.
    """

    steps: int = 0
    episodes: int = 0
    missing: int = 0
    violations: list[Violation] = field(default_factory=list)
    conflicts: list[Violation] = field(default_factory=list)
    counts: dict[tuple[Side, str], int] = field(default_factory=dict)

    def total(self, side: str) -> int:
        return sum(count for key, count in self.counts.items() if key[0] == side)

    def to_json(self) -> dict[str, object]:
        return {
            "violations": [violation.to_json() for violation in self.violations],
            "conflicts": [{"names": v.jointly, "step": v.step, "episode": v.episode} for v in self.conflicts],
            "counts": [{"side": side, "name": name, "count": n} for (side, name), n in self.counts.items()],
            "steps": self.steps,
            "episodes": self.episodes,
            "missing": self.missing,
        }


def summarize(spec: Specification, episodes: Iterable[Iterable[State | Gap]], *, most: int) -> Summary:
    """Scan the episodes, and keep `most` violations of each formula."""
    summary, scanner = Summary(), Scanner(_checker(spec, None))
    for number, episode in enumerate(episodes):
        for finding in scanner.findings(episode):
            if finding.jointly:
                if finding.check.name == finding.jointly[0] and len(summary.conflicts) < most:
                    summary.conflicts.append(replace(scanner.violation(finding), episode=number))
            elif not finding.echo:
                key = finding.side, finding.check.name
                summary.counts[key] = count = summary.counts.get(key, 0) + 1
                if count <= most:
                    summary.violations.append(replace(scanner.violation(finding), episode=number))
        summary.steps += scanner.seen
        summary.episodes += 1
    summary.missing = scanner.missing
    return summary
