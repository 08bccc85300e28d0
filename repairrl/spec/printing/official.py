"""Expanded formulas, and whole kernels, in the part of Spectra that its tools read correctly."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from repairrl._support.resources import render
from repairrl.errors import InputError
from repairrl.spec.kernel import Formula, Kernel, Rule
from repairrl.spec.lowering.plans import identifier
from repairrl.spec.lowering.rounding import integer_form
from repairrl.spec.syntax.declarations import COUNTER_WORDS
from repairrl.spec.syntax.naming import unique
from repairrl.spec.syntax.nodes import COMPARISONS, Binary, Const, Expr, Op, Temporal, Unary, Var, is_numeral
from repairrl.spec.syntax.printer import RESERVED, format_clause, format_expr
from repairrl.spec.syntax.tree import mapped, negation, primed, walk
from repairrl.variables import Value, Variable

SELECTORS = ("util_In", "util_Jn", "util_Rn", "util_0", "Zn")
"""The variables that Spectra adds to a game, by which one file of an export holds many BDDs."""

# Spectra refuses `^in` as a name, although its grammar allows it. Some of its versions reserve `ite` too.
_KEYWORDS = RESERVED | {"ite"}
_TEMPORAL = {
    "initial": Temporal.INITIALLY,
    "step": Temporal.G,
    "state": Temporal.G,
    "invariant": Temporal.ALWAYS,
    "justice": Temporal.JUSTICE,
}


def official(
    expr: Expr,
    variables: Mapping[str, Variable],
    names: Mapping[str, str] | None = None,
    literals: Mapping[Value, Value] | None = None,
) -> Expr:
    """An equivalent formula that meets none of Spectra's bugs.

    `names` renames variables, and `literals` the values of enums.
    """
    if isinstance(expr, Var):
        return Var(names.get(expr.name, expr.name), expr.primed) if names else expr
    if isinstance(expr, Const):
        if literals and isinstance(expr.value, str):
            expr = Const(literals.get(expr.value, expr.value))
        if is_numeral(expr.value):
            raise InputError(f"Spectra cannot refer to the enum value {expr.value}. Give that value a name.")
        negative = isinstance(expr.value, int) and expr.value < 0
        return Binary(Op.SUB, Const(0), Const(-int(expr.value))) if negative else expr
    if isinstance(expr, Binary) and expr.op in COMPARISONS:
        left, right = expr.left, expr.right
        if isinstance(left, Const) and expr.op in (Op.EQ, Op.NE):
            left, right = right, left
        expr = Binary(expr.op, _widened(left, right, variables), _widened(right, left, variables))
    expr = mapped(expr, lambda child: official(child, variables, names, literals))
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
    """A kernel as Spectra text. `variables` has each variable as it is declared there, by its own name."""

    text: str
    variables: Mapping[str, Variable]


def has_refused_names(module: str, variables: Sequence[Variable]) -> bool:
    """Whether Spectra would refuse the name of the module, of a variable or of an enum's value."""
    return module in _KEYWORDS or any(map(bool, _refused_names(variables)))


def _refused_names(variables: Sequence[Variable]) -> tuple[set[str], set[str]]:
    """Those of variables, and those of enums' values."""
    literals = _literals(variables)
    return {_array_of(v.name) for v in variables} & (
        literals | _KEYWORDS | set(SELECTORS)
    ), literals & _KEYWORDS


def _literals(variables: Iterable[Variable]) -> set[str]:
    return {str(value) for variable in variables if variable.kind == "enum" for value in variable.values}


def _array_of(name: str) -> str:
    return name.partition("[")[0]


def declared_variables(kernel: Kernel, *, reader: Literal["person", "jar"]) -> dict[str, Variable]:
    """Each variable as Spectra is given it. A value there stands for ours at the same position."""
    variables = integer_form(kernel).variables
    generated = [name for formula in kernel.formulas for name in formula.defines]
    taken = {_array_of(v.name) for v in variables if v.name not in generated} | _literals(variables)
    refused, literals = _refused_names(variables)
    if reader == "jar":
        literals |= set(filter(is_numeral, _literals(variables)))
    arrays = {name: _fresh(name, taken) for name in sorted(refused - set(generated))}
    values = {literal: _fresh(literal, taken) for literal in sorted(literals)}
    names = {name: _fresh(name, taken) for name in generated}

    def declared(variable: Variable) -> Variable:
        array = _array_of(variable.name)
        name = names.get(variable.name) or arrays.get(array, array) + variable.name.removeprefix(array)
        if variable.kind != "enum":
            return replace(variable, name=name)
        return Variable(name, variable.owner, tuple(values.get(str(v), str(v)) for v in variable.values))

    return {variable.name: declared(variable) for variable in variables}


def flatten(module: str, kernel: Kernel, *, reader: Literal["person", "jar"]) -> Flat:
    """Write a kernel with nothing but variables and `ini`, `G`, `alw` and `GF` constraints.

    For the jar, auxiliary variables are outputs, so that its plays show them, and `alw` is spelt out as
    `ini` and `G`, because its versions disagree on when to shift it.
    """
    kernel = integer_form(kernel)
    variables = {variable.name: variable for variable in kernel.variables}
    declared = declared_variables(kernel, reader=reader)
    names = {name: variable.name for name, variable in declared.items()}
    literals: dict[Value, Value] = {
        str(ours): str(theirs)
        for variable in kernel.variables
        if variable.kind == "enum"
        for ours, theirs in zip(variable.values, declared[variable.name].values, strict=True)
    }
    taken = set(map(_array_of, names.values())) | _literals(declared.values())
    defines: list[tuple[str, str]] = []
    constraints = []
    for formula in kernel.formulas:
        for temporal, expr in _clauses(formula.rules, reader == "jar"):
            body = official(expr, variables, names, literals)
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
    own = [(_array_of(v.name), _array_of(names[v.name])) for v in kernel.variables if v.owner != "aux"]
    text = render(
        "flat.spectra.j2",
        module=module_name(module),
        renamed=[pair for pair in dict.fromkeys([*own, *literals.items()]) if pair[0] != pair[1]],
        variables=_declarations(declared.values(), "sys" if reader == "jar" else "aux"),
        defines=defines,
        constraints=constraints,
    )
    return Flat(text, declared)


def module_name(name: str) -> str:
    """The name that Spectra is given for a module, and puts on its exports."""
    return f"x_{name}" if name in _KEYWORDS else name


def _fresh(wanted: str, taken: set[str]) -> str:
    base = identifier(wanted)
    if base in _KEYWORDS or base in SELECTORS or base in COUNTER_WORDS:
        base = f"x_{base}"
    return unique(base, taken)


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


def _declarations(variables: Iterable[Variable], aux: str) -> list[dict[str, str]]:
    """One declaration for each scalar or array. An array's last cell comes last, and tells its sizes."""
    found = {}
    for variable in variables:
        name, *indices = variable.name.replace("]", "").split("[")
        sizes = "".join(f"[{int(index) + 1}]" for index in indices)
        owner = aux if variable.owner == "aux" else variable.owner
        found[name] = {"owner": owner, "type": _type(variable) + sizes, "name": name}
    return list(found.values())


def _type(variable: Variable) -> str:
    if variable.kind == "integer":
        return f"Int({variable.values[0]}..{variable.values[-1]})"
    if variable.kind == "enum":
        return "{" + ", ".join(map(str, variable.values)) + "}"
    return "boolean"
