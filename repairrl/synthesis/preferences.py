"""What a repaired shield needs in order to go on trying for the guarantees that it no longer promises."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from repairrl.errors import UnrealizableError
from repairrl.runtime import Shield
from repairrl.runtime.tables import Check, Preferences, ShieldData
from repairrl.spec import Specification
from repairrl.spec.syntax.nodes import Constraint
from repairrl.symbolic.arena import Arena
from repairrl.synthesis import shields
from repairrl.variables import State


def with_preferences(
    shield: Shield,
    repaired: Specification,
    original: Shield,
    specification: Specification,
    *,
    promises: bool = True,
    known: dict[str, ShieldData] | None = None,
    outdated: bool = False,
) -> Shield:
    """The shield of `repaired`, preferring what `original`, the shield of `specification`, allows.

    Unless it `promises`, it does not even keep the guarantees of `repaired` from every start. `known` keeps
    the shields for single guarantees between calls. If the original is `outdated`, no others are made.
    """
    tables = original.tables
    if original.preferences is not None:
        tables = original.preferences.original
        specification = Specification.parse(tables.specification, imports=tables.imports)
    # Unnamed formulas are numbered anew when a file is read again, so names cannot tell what is kept.
    promised = {_formula(guarantee) for guarantee in repaired.guarantees} if promises else set()
    lost = {g.name for g in specification.guarantees if _formula(g) not in promised}
    goals = {goal.name.partition("#")[0] for goal in tables.goals}
    checks = sorted(
        (check for check in tables.monitor.checks if check.name in lost),
        key=lambda check: (not check.protected, -check.priority, check.name in goals),
    )
    keepers, known = {}, {} if known is None else known
    for check in checks:
        if check.name in known or (
            not outdated
            and len(specification.guarantees) > 1
            and check.name not in goals
            and needs_foresight(check, tables)
        ):
            others = {g.name: None for g in specification.guarantees if g.name != check.name}
            if check.name not in known:
                known[check.name] = _shield_of(
                    specification.edited(others), tables.actions, ranks=False
                ).tables
            keepers[check.name] = known[check.name]
    return Shield(
        shield.tables, Preferences(tables, tuple(check.name for check in checks), keepers, outdated)
    )


def _shield_of(specification: Specification, actions: Sequence[State] | None, *, ranks: bool) -> Shield:
    """A recorded trace may be repaired against an original with no shield, which still judges breaches."""
    try:
        return shields.synthesize(specification, actions, ranks=ranks)
    except UnrealizableError:
        return shields.wherever_winning(specification, actions, Arena(specification.kernel), ranks=ranks)


def _formula(guarantee: Constraint) -> object:
    return guarantee.temporal, guarantee.body, guarantee.parameters


def needs_foresight(check: Check, tables: ShieldData) -> bool:
    """Whether the step that breaks the guarantee can come too late for the outputs to save it."""
    outputs = {variable.name for variable in tables.monitor.variables if variable.owner == "sys"}
    return not outputs.issuperset(check.reads_next or check.reads)


class DeferredShield(Shield):
    """A repaired shield that solves the original, for its preferences, only once somebody uses it."""

    def __init__(self, shield: Shield, repaired: Specification, specification: Specification) -> None:
        self.tables = shield.tables
        self._parts = shield, repaired, specification

    @cached_property
    def preferences(self) -> Preferences | None:  # type: ignore[override]
        shield, repaired, specification = self._parts
        original = _shield_of(specification, self.tables.actions, ranks=shield.has_ranks)
        return with_preferences(shield, repaired, original, specification).preferences
