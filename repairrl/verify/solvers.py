"""The complete solvers: Marabou in floating point, and Z3 on exact rationals."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from repairrl._optional import require
from repairrl.errors import InputError, ToolError
from repairrl.verify.attack import polish
from repairrl.verify.bounds import lower_planes
from repairrl.verify.query import Point, Query

Verdict = Literal["sat", "unsat", "unknown"]
SolverName = Literal["marabou", "z3"]

# Marabou's "unsat" is taken only for constraints loosened by this much, well above its own tolerances.
MARABOU_MARGIN = 1e-5
# Marabou treats numbers near 1e-10 as zero, so it is not asked about networks whose scale comes near that.
MARABOU_RANGE = 1e7


@dataclass(frozen=True)
class Answer:
    """A verdict, who gave it, and for "sat" a witness that has been checked."""

    verdict: Verdict
    by: str
    witness: Point | None = None


def choose_solver(name: str | None) -> SolverName:
    """The solver asked for; by default Marabou where it is installed, and Z3 elsewhere."""
    if name not in (None, "marabou", "z3"):
        raise InputError(f"Unknown solver {name!r}. Choose 'marabou' or 'z3'.")
    require("z3", "verify")
    if name != "z3" and find_spec("maraboupy") is not None:
        return "marabou"
    if name == "marabou":
        raise ToolError(
            "Marabou is not installed. The 'verify' extra brings it for Python 3.11 on x86-64 Linux and "
            "macOS; elsewhere choose the solver z3."
        )
    return "z3"


def solve(query: Query, solver: SolverName, seconds: float = math.inf, *, plain: bool = False) -> Answer:
    """Ask a complete solver. `seconds` is a request, not a limit. `plain` gives Z3 no help from bounds."""
    if solver == "marabou" and (answer := _marabou(query, seconds)):
        return answer
    phases = query.box.phases if plain else lower_planes(query.network, query.box, query.rows).boxes.phases
    return _z3(query, phases[0], seconds)


def _marabou(query: Query, seconds: float) -> Answer | None:
    """None when Marabou fails, or the question is too fine for floating point."""
    if not _well_scaled(query):
        return None
    for margin in (MARABOU_MARGIN, -MARABOU_MARGIN):
        verdict, values = _run_marabou(query, margin, seconds)
        if verdict == "TIMEOUT":
            return Answer("unknown", "marabou")
        if verdict == "unsat" and margin > 0:
            return Answer("unsat", "marabou")
        if verdict != "sat":
            break
        point = np.array([values[index] for index in range(query.network.inputs)])
        if np.isfinite(point).all() and (witness := polish(query, point)):
            return Answer("sat", "marabou", witness)
    return None


def _well_scaled(query: Query) -> bool:
    parts = [query.box.lower, query.box.upper]
    parts += [part for layer in query.network.layers for part in (layer.weight, layer.bias)]
    largest = sorted(max(float(np.abs(part).max()), 1.0) for part in parts)
    return largest[-1] * largest[-2] <= MARABOU_RANGE


def _run_marabou(query: Query, margin: float, seconds: float) -> tuple[str, dict[int, float]]:
    from maraboupy import MarabouCore

    options = MarabouCore.Options()
    options._verbosity = 0
    options._timeoutInSeconds = math.ceil(seconds) if seconds < 1e9 else 0
    try:
        verdict, values, _ = MarabouCore.solve(_marabou_query(MarabouCore, query, margin), options, "")
    except RuntimeError:  # how its internal errors surface
        return "ERROR", {}
    return verdict, values


def _marabou_query(core: Any, query: Query, margin: float) -> Any:
    network, rows = query.network, query.rows
    encoded = core.InputQuery()
    neurons = sum(len(layer.bias) for layer in network.hidden)
    encoded.setNumberOfVariables(network.inputs + 2 * neurons + network.outputs + len(rows.constants))
    free = iter(range(encoded.getNumberOfVariables()))

    def affine(factors: list[float], variables: list[int], constant: float) -> int:
        equation, result = core.Equation(), next(free)
        for factor, variable in zip(factors, variables, strict=True):
            if factor:
                equation.addAddend(factor, variable)
        equation.addAddend(-1.0, result)
        equation.setScalar(-constant)
        encoded.addEquation(equation)
        return result

    values = inputs = [next(free) for _ in range(network.inputs)]
    for variable in inputs:
        encoded.markInputVariable(variable, variable)
        encoded.setLowerBound(variable, query.box.lower[0, variable])
        encoded.setUpperBound(variable, query.box.upper[0, variable])
    for layer in network.layers:
        values = [
            affine(row, values, bias) for row, bias in zip(layer.weight.tolist(), layer.bias, strict=True)
        ]
        if layer is not network.layers[-1]:
            arguments, values = values, [next(free) for _ in values]
            for argument, value in zip(arguments, values, strict=True):
                encoded.setLowerBound(value, 0.0)
                core.addReluConstraint(encoded, argument, value)
    for row, constant in zip(
        np.hstack([rows.of_inputs, rows.of_outputs]).tolist(), rows.constants, strict=True
    ):
        encoded.setUpperBound(affine(row, inputs + values, 0.0), margin - constant)
    return encoded


def _z3(query: Query, phases: NDArray[np.int8], seconds: float) -> Answer:
    import z3

    solver = z3.Solver()
    if seconds < 1e6:
        solver.set("timeout", math.ceil(seconds * 1000))
    solver.from_string("\n".join(_smtlib(query, phases)))
    verdict = solver.check()
    if verdict == z3.sat:
        model = solver.model()
        values = [model.eval(z3.Real(f"x{i}"), model_completion=True) for i in range(query.network.inputs)]
        point = tuple(value.as_fraction() for value in values)
        if witness := polish(query, np.array(point, dtype=float)) or query.witness_near(point):
            return Answer("sat", "z3", witness)
    return Answer("unsat" if verdict == z3.unsat else "unknown", "z3")


def _smtlib(query: Query, phases: NDArray[np.int8]) -> Iterable[str]:
    names = inputs = [f"x{index}" for index in range(query.network.inputs)]
    for name, low, high in zip(inputs, query.lower, query.upper, strict=True):
        yield f"(declare-const {name} Real) (assert (<= {_number(low)} {name} {_number(high)}))"
    phase = iter(phases.tolist())
    for depth, layer in enumerate(query.network.layers):
        previous, names = names, [f"n{depth}_{index}" for index in range(len(layer.bias))]
        for name, row, bias in zip(names, layer.weight.tolist(), layer.bias.tolist(), strict=True):
            total = _sum(zip(row, previous, strict=True), bias)
            relu = f"(let ((s {total})) (ite (> s 0.0) s 0.0))"
            # The output layer comes after the last phase, and is linear like an active ReLU.
            yield f"(define-fun {name} () Real {('0.0', relu, total)[next(phase, 1) + 1]})"
    names = inputs + names
    for constraint in query.constraints:
        total = _sum(
            ((factor, names[index]) for index, factor in constraint.terms.items()), constraint.constant
        )
        yield f"(assert ({'<' if constraint.strict else '<='} {total} 0.0))"


def _sum(terms: Iterable[tuple[float | Fraction, str]], constant: float | Fraction) -> str:
    products = " ".join(f"(* {_number(factor)} {name})" for factor, name in terms if factor)
    return f"(+ 0.0 {_number(constant)} {products})"


def _number(value: float | Fraction) -> str:
    numerator, denominator = value.as_integer_ratio()
    size = f"(/ {abs(numerator)}.0 {denominator}.0)"
    return f"(- {size})" if numerator < 0 else size
