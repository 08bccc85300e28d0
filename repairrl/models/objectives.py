"""A specification's guarantees as arrays over a model's moves."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from repairrl.errors import InputError
from repairrl.models.transitions import Flags, StateSpace
from repairrl.runtime.tables import MODEL
from repairrl.spec.evaluate import OPERATIONS
from repairrl.spec.kernel import Formula, Kernel
from repairrl.spec.syntax.nodes import Binary, Const, Expr, Junction, Op, Unary, Var
from repairrl.spec.syntax.tree import walk
from repairrl.variables import Grid, State, Variable

_OPERATIONS: dict[Op, Any] = {**OPERATIONS, Op.NOT: np.logical_not, Op.IMPLIES: operator.le}


@dataclass(frozen=True, eq=False)
class Objectives:
    """Each array has a row for each action and a column for each cell, but `starts` has only the cells.

    `safety` has the moves that keep the guarantees of one rank, with their names, the most important first.
    `goals` has the moves that meet each justice rule. `starts` is None if no assumption limits the start, and
    `first` has the moves that the initial guarantees allow there.
    """

    safety: tuple[tuple[tuple[str, ...], Flags], ...]
    goals: tuple[tuple[str, Flags], ...]
    starts: Flags | None
    first: Flags

    @property
    def safe(self) -> Flags:
        """The moves that keep every safety guarantee."""
        return reduce(operator.and_, (moves for _, moves in self.safety))


def check_guarantees(kernel: Kernel, outputs: Sequence[str]) -> None:
    """Refuse what a model cannot take, if the actions set these outputs."""
    visible = {*outputs, *(variable.name for variable in kernel.variables if variable.owner == "env")}
    if any(formula.name == MODEL for formula in kernel.formulas):
        raise InputError(f"The name '{MODEL}' stands for the model itself. Give that formula another name.")
    for formula in kernel.guarantees:
        hidden = sorted({variable.name for variable in _reads(formula)} - visible)
        if formula.needs or formula.defines:
            reason = "needs a memory of earlier steps, as the past, F, monitors, counters and patterns do"
        elif any(rule.kind == "step" for rule in formula.rules):
            reason = "uses 'next'"
        elif hidden:
            reason = f"reads {hidden[0]}, which no action sets"
        else:
            continue
        raise InputError(
            f"A model cannot take the guarantee {formula.name} (line {formula.line}): it {reason}. A model's "
            "shield knows only the present inputs and action, so it takes 'ini p', 'G p' and 'GF p' "
            "over those. Make what has to be remembered an env variable of the model."
        )


def _reads(formula: Formula) -> set[Var]:
    return {node for rule in formula.rules for node in walk(rule.expr) if isinstance(node, Var)}


def evaluator(
    kernel: Kernel, space: StateSpace, actions: Sequence[State]
) -> Callable[[Sequence[Expr]], Flags]:
    """From rules to the moves in which all of them hold."""
    variables = {variable.name: variable for variable in kernel.variables}
    shape = (len(actions), *space.shape)
    mesh = np.ix_(*map(range, shape))
    arrays = {v.name: _terms(v)[codes] for v, codes in zip(space.variables, mesh[1:], strict=True)}
    for name in actions[0]:
        values: Sequence[Any] = variables[name].values
        arrays[name] = _terms(variables[name])[[values.index(action[name]) for action in actions]][mesh[0]]

    def holding(exprs: Sequence[Expr]) -> Flags:
        value = np.asarray(_value(Junction(Op.AND, tuple(exprs)), arrays), dtype=bool)
        return np.broadcast_to(value, shape).reshape(len(actions), -1)

    return holding


def rules(formulas: Sequence[Formula], *kinds: str) -> list[Expr]:
    return [rule.expr for formula in formulas for rule in formula.rules if rule.kind in kinds]


def start_rules(kernel: Kernel) -> list[Expr]:
    """What the assumptions ask of the first inputs. Nothing, if none of them is about the start."""
    inputs = set(kernel.names("env"))
    plain = [f for f in kernel.assumptions if {variable.name for variable in _reads(f)} <= inputs]
    return rules(plain, "initial", "state", "invariant") if rules(plain, "initial") else []


def objectives(kernel: Kernel, space: StateSpace, actions: Sequence[State]) -> Objectives:
    check_guarantees(kernel, list(actions[0]))
    holding = evaluator(kernel, space, actions)
    ranks: dict[tuple[bool, int], list[Formula]] = {}
    for formula in kernel.guarantees:
        if rules([formula], "state", "invariant"):
            ranks.setdefault((not formula.protected, -formula.priority), []).append(formula)
    return Objectives(
        tuple(
            (tuple(formula.name for formula in formulas), holding(rules(formulas, "state", "invariant")))
            for formulas in [ranks[rank] for rank in sorted(ranks)] or [[]]
        ),
        tuple((f.name, holding([goal])) for f in kernel.guarantees for goal in rules([f], "justice")),
        holding(limits)[0] if (limits := start_rules(kernel)) else None,
        holding(rules(kernel.guarantees, "initial")),
    )


def _terms(variable: Variable) -> Any:
    """What each of the variable's codes stands for in a rule."""
    return np.arange(len(variable.values)) if isinstance(variable.values, Grid) else np.array(variable.values)


def _value(expr: Expr, arrays: Mapping[str, Any]) -> Any:
    match expr:
        case Var():
            return arrays[expr.name]
        case Const():
            return np.array([expr.value], dtype=object if _is_huge(expr.value) else None)
        case Junction():
            join = np.logical_and if expr.op is Op.AND else np.logical_or
            return reduce(join, (_value(operand, arrays) for operand in expr.operands), expr.op is Op.AND)
        case Unary():
            return _OPERATIONS[expr.op](_value(expr.operand, arrays))
    assert isinstance(expr, Binary)
    left, right = _value(expr.left, arrays), _value(expr.right, arrays)
    if expr.op is Op.MUL and _is_huge(int(abs(left).max()) * int(abs(right).max())):
        left = left.astype(object)  # Python's integers do not wrap.
    return _OPERATIONS[expr.op](left, right)


def _is_huge(value: object) -> bool:
    """Whether a long sum of such values could pass 64 bits."""
    return isinstance(value, int) and abs(value) >= 1 << 43
