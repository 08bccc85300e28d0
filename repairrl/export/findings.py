"""The steps on which `Checker` reports each formula."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from repairrl.export.circuit import Steps
from repairrl.runtime.tables import Check
from repairrl.symbolic.bdd import Bdd


def soft_rules(steps: Steps) -> list[Bdd]:
    """All that a step must meet in order to break nothing, in the order in which hidden variables serve."""
    checker = steps.checker
    ranked = [*checker.definitions, *checker.guarantees, *checker.assumptions]
    return [*map(steps.rule, ranked), *_futures(steps, ranked)]


def lawful(steps: Steps) -> Bdd:
    """The inputs with which all the written assumptions can go on."""
    assumptions = steps.checker.assumptions
    rules = [rule for check in assumptions for rule in _rules(steps, check)]
    return steps.some(steps.circuit.all([steps.valid(steps.free), *rules, *_futures(steps, assumptions)]))


def violations(steps: Steps, free: Sequence[int]) -> dict[str, Bdd]:
    """For each written assumption, the steps that break it whatever the `free` places hold."""
    circuit, valid = steps.circuit, steps.valid(free)
    broken, standing, met = {}, {}, {}
    for check in steps.checker.assumptions:
        met[check.name] = valid & _met(steps, check)
        possible, watched = circuit.exists(met[check.name], free), ~_lost(steps, check)
        broken[check.name], standing[check.name] = watched & ~possible, watched & possible

    def fail(members: Mapping[str, Bdd]) -> Bdd:
        parts = [~members[name] | met[name] for name in members]
        for conflict in steps.checker.tables.conflicts:
            parts.append(
                ~circuit.all(members[name] for name in conflict.names) | steps.root(conflict.avoided)
            )
        return ~circuit.exists(circuit.all([valid, *parts]), free)

    # Those that fail only together. Each in turn is acquitted on the steps on which the rest still fail.
    failing = fail(standing)
    culprits = {name: each & failing for name, each in standing.items()}
    for name in culprits if failing != circuit.engine.false else ():
        culprits[name] &= ~fail(culprits | {name: circuit.engine.false})
    return {name: broken[name] | culprits[name] for name in broken}


def breaches(steps: Steps) -> dict[str, Bdd]:
    """For each guarantee, and each definition that no assumption needs, the whole steps that break it."""
    assumed = {name for check in steps.checker.assumptions for name in (check.name, *check.needs)}
    checks = (check for check in steps.checker.tables.checks if check.name not in assumed)
    return {check.name: ~_lost(steps, check) & ~_met(steps, check) for check in checks}


def _futures(steps: Steps, checks: Sequence[Check]) -> list[Bdd]:
    roots = [*(check.viable for check in checks), *(c.avoided for c in steps.checker.tables.conflicts)]
    return [*map(steps.root, roots)]


def _rules(steps: Steps, check: Check) -> list[Bdd]:
    needs = check.needs if check.side == "assumption" else ()
    return [steps.rule(steps.checker.checks[name]) for name in (*needs, check.name)]


def _met(steps: Steps, check: Check) -> Bdd:
    return steps.circuit.all([*_rules(steps, check), steps.root(check.viable)])


def _lost(steps: Steps, check: Check) -> Bdd:
    return ~steps.circuit.first & steps.circuit.engine.unprime(steps.root(check.lost))
