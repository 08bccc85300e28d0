"""Expanded formulas, and whole kernels, in the part of Spectra that its tools read correctly."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from repairrl._support.resources import render
from repairrl.errors import InputError
from repairrl.spec.kernel import Formula, Kernel, Rule
from repairrl.spec.lowering.plans import identifier
from repairrl.spec.syntax.nodes import COMPARISONS, Binary, Const, Expr, Op, Temporal, Unary, Var, is_numeral
from repairrl.spec.syntax.printer import format_clause, format_expr, format_name
from repairrl.spec.syntax.tree import mapped, negation, primed, walk
from repairrl.variables import Variable

_TEMPORAL = {
    "initial": Temporal.INITIALLY,
    "step": Temporal.G,
    "state": Temporal.G,
    "invariant": Temporal.ALWAYS,
    "justice": Temporal.JUSTICE,
}


def official(expr: Expr, variables: Mapping[str, Variable], names: Mapping[str, str] | None = None) -> Expr:
    """An equivalent formula over the same variables, perhaps renamed, that meets none of Spectra's bugs."""
    if isinstance(expr, Var):
        return Var(names.get(expr.name, expr.name), expr.primed) if names else expr
    if isinstance(expr, Const):
        if is_numeral(expr.value):
            raise InputError(f"Spectra cannot refer to the enum value {expr.value}. Give that value a name.")
        negative = isinstance(expr.value, int) and expr.value < 0
        return Binary(Op.SUB, Const(0), Const(-int(expr.value))) if negative else expr
    if isinstance(expr, Binary) and expr.op in COMPARISONS:
        left, right = expr.left, expr.right
        if isinstance(left, Const) and expr.op in (Op.EQ, Op.NE):
            left, right = right, left
        expr = Binary(expr.op, _widened(left, right, variables), _widened(right, left, variables))
    expr = mapped(expr, lambda child: official(child, variables, names))
    if isinstance(expr, Unary) and expr.op is Op.NEGATE:
        return Binary(Op.SUB, Const(0), expr.operand)
    if isinstance(expr, Binary) and expr.op is Op.TRIGGERED:
        return Unary(Op.NOT, Binary(Op.SINCE, negation(expr.left), negation(expr.right)))
    return expr


def _widened(term: Expr, other: Expr, variables: Mapping[str, Variable]) -> Expr:
    # Spectra compares a bare variable only with a constant of its domain correctly.
    if isinstance(term, Var) and isinstance(other, Const) and other.value not in variables[term.name].values:
        return Binary(Op.ADD, term, Const(0))
    return term


@dataclass(frozen=True, slots=True)
class Flat:
    """A kernel as Spectra text. `names` gives the name there of each generated variable."""

    text: str
    names: Mapping[str, str]


def flatten(module: str, kernel: Kernel, *, reader: Literal["person", "jar"]) -> Flat:
    """Write a kernel with nothing but variables and `ini`, `G`, `alw` and `GF` constraints.

    For the jar, auxiliary variables are outputs, so that its plays show them, and `alw` is spelt out as
    `ini` and `G`, because its versions disagree on when to shift it.
    """
    variables = {variable.name: variable for variable in kernel.variables}
    generated = [name for formula in kernel.formulas for name in formula.defines]
    taken = {name.partition("[")[0] for name in variables.keys() - generated}
    taken |= {str(value) for v in kernel.variables if v.kind == "enum" for value in v.values}
    names = {name: _fresh(name, taken) for name in generated}
    defines: list[tuple[str, str]] = []
    constraints = []
    for formula in kernel.formulas:
        for temporal, expr in _clauses(formula.rules, reader == "jar"):
            body = official(expr, variables, names)
            if (
                formula.side == "assumption"
                and temporal is Temporal.INITIALLY
                and _has_outputs(expr, variables)
            ):
                # Spectra lets an initial assumption read the system's variables only through a define.
                defines.append((_fresh(f"{formula.name} holds", taken), format_expr(body)))
                body = Var(defines[-1][0])
            constraints.append(
                _constraint(formula, _fresh(formula.name, taken), format_clause(temporal, body))
            )
    declared = _declarations(kernel.variables, names, "sys" if reader == "jar" else "aux")
    text = render(
        "flat.spectra.j2",
        module=format_name(module),
        variables=declared,
        defines=defines,
        constraints=constraints,
    )
    return Flat(text, names)


def _fresh(wanted: str, taken: set[str]) -> str:
    base = identifier(wanted)
    if base in ("inc", "dec", "reset", "overflow", "underflow", "Zn") or base.startswith("util_"):
        base = f"x_{base}"  # Spectra has its own uses for these.
    name, count = base, 1
    while name in taken:
        count += 1
        name = f"{base}_{count}"
    taken.add(name)
    return name


def _has_outputs(expr: Expr, variables: Mapping[str, Variable]) -> bool:
    return any(isinstance(node, Var) and variables[node.name].owner != "env" for node in walk(expr))


def _clauses(rules: Iterable[Rule], spell_out: bool) -> Iterator[tuple[Temporal, Expr]]:
    for rule in rules:
        if rule.kind == "invariant" and spell_out:
            yield Temporal.INITIALLY, rule.expr
            yield Temporal.G, primed(rule.expr)
        else:
            yield _TEMPORAL[rule.kind], rule.expr


def _constraint(formula: Formula, name: str, text: str) -> dict[str, object]:
    return {
        "keyword": "asm" if formula.side == "assumption" else "gar",
        "name": name,
        "formula": text,
        # The definition of a variable must outlive every repair.
        "protected": formula.protected or formula.side == "auxiliary",
        "priority": formula.priority,
    }


def _declarations(variables: Iterable[Variable], names: Mapping[str, str], aux: str) -> list[dict[str, str]]:
    """One declaration for each scalar or array. An array's last cell comes last, and tells its sizes."""
    found = {}
    for variable in variables:
        name, *indices = names.get(variable.name, variable.name).replace("]", "").split("[")
        sizes = "".join(f"[{int(index) + 1}]" for index in indices)
        owner = aux if variable.owner == "aux" else variable.owner
        found[name] = {"owner": owner, "type": _type(variable) + sizes, "name": format_name(name)}
    return list(found.values())


def _type(variable: Variable) -> str:
    if variable.kind == "integer":
        return f"Int({variable.values[0]}..{variable.values[-1]})"
    if variable.kind == "enum":
        return "{" + ", ".join(format_name(str(value)) for value in variable.values) + "}"
    return "boolean"
