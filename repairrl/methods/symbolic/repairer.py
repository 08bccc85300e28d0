"""The repair of written assumptions: the faults are written into the formulas, and planned for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from repairrl.errors import NoRepairError
from repairrl.evidence.faults import Fault, burst
from repairrl.methods.delays import unused_name
from repairrl.methods.interfaces import Repairer
from repairrl.methods.planning import Plan, plan, rare
from repairrl.methods.repairing import Request
from repairrl.methods.symbolic.laws import Laws, shifted_by
from repairrl.repair import search
from repairrl.repair.edits.formulas import join
from repairrl.repair.explanation import differences
from repairrl.repair.problem import without
from repairrl.repair.result import Change, Repair, given_up
from repairrl.runtime import Shield
from repairrl.runtime.tables import ShieldData
from repairrl.spec import Specification
from repairrl.spec.syntax.nodes import Op, Temporal
from repairrl.spec.syntax.printer import format_expr
from repairrl.symbolic.arena import Arena
from repairrl.synthesis.preferences import with_preferences
from repairrl.synthesis.reserves import Reserves
from repairrl.synthesis.shields import shield_of, shield_with_reserve

_MOST_EDITS = 2
"""A gain or an offset that breaks more laws than this is said once, and not in each."""
_RESERVE = (
    "To plan for a fault that strikes for ever would cost a guarantee, or most of the agent's freedom. "
    "The shield keeps the guarantees through any {count} failures of this, and then makes up for them. "
    "That is a margin and not a law: a longer burst may break a guarantee."
)
_LOST = "Under these faults no shield can promise it beside the more important ones. It is still tried for."


class FormulaRepairer(Repairer):
    rescores = True

    def prepare(self) -> None:
        search.prepare()

    def rewires(self, specification: Specification, original: Shield) -> bool:
        return Laws(specification, original.actions[0]).can_be_rewired

    def repair(self, request: Request, secure: Callable[[Repair], None]) -> Repair:
        """A fault of known size is said once. The learner edits a law or two, and any other formula."""
        faults, diagnosis = request.faults, request.diagnosis
        if diagnosis is None or all(fault.kind == "other" for fault in faults):
            return _searched(request, secure, sure=False)
        shifted, rewired = shifted_by(faults), any(fault.in_commands for fault in faults)
        can_shift = (
            bool(shifted) and Laws(request.specification, request.original.actions[0], shifted).can_be_rewired
        )
        broken = {
            violation.name for window in diagnosis.lawless for violation in request.original.broken_by(window)
        }
        if can_shift and (rewired or len(broken) > _MOST_EDITS):
            return _planned(request, shifted)
        repair = None
        if not rewired and not any(burst(fault) for fault in faults):
            with suppress(NoRepairError):
                repair = _searched(request, secure, sure=True)
        repair = repair or _planned(request, set())
        # An edit admits the old steps too, and the new ones under any action. It may lose for that alone.
        if (
            can_shift
            and _losses(repair)
            and any(fault.always or fault.action or fault.where for fault in faults)
        ):
            return min(repair, _planned(request, shifted), key=_losses)
        return repair


REPAIRER = FormulaRepairer()


def _searched(request: Request, secure: Callable[[Repair], None], *, sure: bool) -> Repair:
    keepers: dict[str, ShieldData] = {}

    def preferring(repair: Repair) -> Repair:
        if repair.shield is None:
            return repair
        promises = set(request.original.protected).isdisjoint(change.name for change in repair.changes)
        parts = repair.shield, repair.specification, request.original, request.specification
        if request.stands_alone:
            reasons = {change.name: change for change in repair.changes}
            changes = _changes(request.current_specification, repair.specification, reasons, "")
            repair = replace(repair, changes=changes, violations=request.breaches)
        return replace(repair, shield=with_preferences(*parts, promises=promises, known=keepers))

    found = request.weakened(
        request.specification,
        request.unexplained,
        current=request.admitting,
        or_best_effort=not sure,
        keep_safety=sure,
        secure=lambda repair: secure(preferring(repair)),
    )
    return preferring(found)


def _losses(repair: Repair) -> int:
    return 0 if repair.shield is None else len(repair.shield.best_effort)


def _planned(request: Request, shifted: set[str]) -> Repair:
    """The gains and offsets of the `shifted` inputs are written out, and the learner gets the other steps."""
    original, actions, faults = request.specification, request.original.actions, request.faults
    edited, reasons, windows = original, {}, request.unexplained
    if shifted and request.diagnosis is not None:
        windows = [*(window for window in request.evidence if not window.step), *request.diagnosis.strange]
    if windows:
        bare = without(original, (guarantee.name for guarantee in original.guarantees))
        found = request.weakened(
            bare, windows, **({"experience": None} if shifted else {"current": request.admitting})
        )
        kept = {constraint.name: constraint for constraint in found.specification.assumptions}
        edited = original.edited({each.name: kept.get(each.name) for each in original.assumptions})
        reasons = {change.name: change for change in found.changes}
    text, usually = _written(original, Laws(edited, actions[0], shifted), faults, shifted=bool(shifted))
    name = unused_name(original, "usually")

    def parsed(reserve: int | None) -> Specification:
        soft = "" if reserve is None or not usually else f"// @reserve {reserve}\nasm {name}: G({usually});\n"
        whole = text + soft
        whole = whole.replace("\r\n", "\n").replace("\n", "\r\n") if "\r\n" in original.text else whole
        return Specification.parse(whole, path=original.path, imports=original.imports)

    both = parsed(0)
    games = Reserves(Arena(both.kernel), both.kernel, [name], actions)
    chosen = plan(both, games, faults)
    spec, shield, keepers = _shield(request, parsed, games, chosen)
    causes = " ".join(fault.describe() for fault in faults if fault.in_commands or shifted)
    if chosen.reserve is not None:
        reasons[name] = Change("assumption", name, None, None, _RESERVE.format(count=chosen.reserve))
    changes = _changes(request.current_specification, spec, reasons, causes)
    said = [
        " ".join(fault.describe(figures=False) for fault in each)
        for each in (request.current_report.faults, faults)
    ]
    if not changes and spec.text != request.current_specification.text:  # The change is in a predicate.
        changes = (
            Change(
                "assumption",
                spec.assumptions[-1 - (chosen.reserve is not None)].name,
                said[0],
                said[1],
                causes,
            ),
        )
    unpromised = [each for each in chosen.unkept if both.constraint(each).protected]
    lost = [given_up(both, each, _LOST) for each in unpromised if each not in request.current.best_effort]
    promised = without(both, chosen.unkept)
    return Repair(
        changes=(*changes, *lost),
        violations=request.breaches,
        reserve=chosen.reserve if chosen.effort is None else chosen.effort,
        afresh=bool(shifted),
        specification=spec,
        shield=with_preferences(
            shield, promised, request.original, original, known=keepers, outdated=request.outdates
        ),
    )


def _written(
    original: Specification, laws: Laws, faults: Sequence[Fault], *, shifted: bool
) -> tuple[str, str]:
    """The text with all the faults, and the formula that holds while the rare ones pause."""
    edited, passing = laws.specification, rare(faults)
    changed = [
        each for each in original.assumptions if each not in edited.assumptions and original.is_formula(each)
    ]
    learnt = [fault for fault in faults if fault.kind == "other" or not (fault.in_commands or shifted)]
    # What the learner admits beside a gain or an offset cannot be told apart from it, and counts as usual.
    pauses = not shifted and all(fault in passing for fault in learnt)
    usual = [laws.body(each) for each in changed if pauses and each.temporal in (Temporal.G, Temporal.ALWAYS)]
    if not shifted and not any(fault.in_commands for fault in faults):
        return edited.text.rstrip() + "\n", format_expr(join(Op.AND, usual)) if usual else ""
    statements, usually = laws.rewired(faults, passing, usual)
    return f"{without(edited, laws.bodies).text.rstrip()}\n\n{statements}", usually


def _shield(
    request: Request, parsed: Callable[[int | None], Specification], games: Reserves, chosen: Plan
) -> tuple[Specification, Shield, dict[str, ShieldData]]:
    """The specification to show, its shield, and those that try for the safety guarantees that it lacks."""
    whole, actions = parsed(chosen.reserve), request.original.actions
    shown = without(whole, (name for name in chosen.unkept if not whole.constraint(name).protected))
    kept = [g.name for g in whole.guarantees if g.name not in chosen.unkept]
    if chosen.reserve is not None:
        shield = shield_with_reserve(shown, actions, games, chosen.reserve, kept)
    else:
        shield = shield_of(shown, actions, games.solution(None, kept), ranks=request.ranks)
    if chosen.effort is None:
        return shown, shield, {}
    safety = [g.name for g in whole.kernel.guarantees if all(rule.kind != "justice" for rule in g.rules)]
    keeper = shield_with_reserve(parsed(chosen.effort), actions, games, chosen.effort, safety)
    return shown, shield, dict.fromkeys(chosen.unkept[:1], keeper.tables)


def _changes(
    old: Specification, new: Specification, known: dict[str, Change], causes: str
) -> tuple[Change, ...]:
    changes = []
    for change in differences(old, new):
        if change.side == "guarantee":
            reason = _LOST if change.after is None else "It can be promised again."
        elif change.after is None:
            reason = (
                "What it said is now part of the new assumption." if causes else "It is no longer needed."
            )
        else:
            reason = causes or "The latest steps call for this form."
        like = known.get(change.name, replace(change, reason=reason))
        changes.append(replace(like, before=change.before, after=change.after))
    return tuple(sorted(changes, key=lambda change: (change.side, change.after is None)))
