"""The complete solvers: Marabou in floating point, and Z3 on exact rationals."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from repairrl._support.limits import run_bounded
from repairrl._support.optional import require
from repairrl.errors import InputError, LimitError, ToolError
from repairrl.verify.engine.attack import polish
from repairrl.verify.engine.bounds import Relaxation
from repairrl.verify.engine.conditioning import SPAN, Conditioned, condition
from repairrl.verify.engine.query import Point, Query

Satisfiability = Literal["sat", "unsat", "unknown"]
SolverName = Literal["marabou", "z3"]

# Marabou's "unsat" is taken only for constraints loosened by this share of how much they vary on the box.
MARABOU_MARGIN = 1e-5
# When Marabou runs out of time, Z3 is worth a try up to this many undecided ReLUs.
Z3_RELUS = 40


@dataclass(frozen=True)
class Answer:
    """A verdict, who gave it, and for "sat" a witness that has been checked."""

    verdict: Satisfiability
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
    """Give a complete solver `seconds`. Z3 takes what Marabou cannot; `plain` denies it help from bounds."""
    answer = _marabou(query, seconds) if solver == "marabou" else None
    if answer and answer.verdict != "unknown":
        return answer
    phases = (query.box if plain else Relaxation(query.network, query.box).boxes).phases
    if answer and np.count_nonzero(phases == 0) > Z3_RELUS:
        return answer
    return _z3(query, phases[0], seconds)


def _marabou(query: Query, seconds: float) -> Answer | None:
    """None when Marabou fails, or the question is too fine for floating point."""
    with np.errstate(all="ignore"):
        problem = condition(query)
    if problem is None:
        return None
    for margin in (MARABOU_MARGIN, -MARABOU_MARGIN):
        verdict, values = _run_marabou(problem, margin, seconds)
        if verdict == "TIMEOUT":
            return Answer("unknown", "marabou")
        if verdict == "unsat" and margin > 0:
            return Answer("unsat", "marabou")
        if verdict != "sat":
            break
        point = problem.original(np.array(values))
        if np.isfinite(point).all() and (witness := polish(query, point)):
            return Answer("sat", "marabou", witness)
    return None


def _run_marabou(problem: Conditioned, margin: float, seconds: float) -> tuple[str, list[float]]:
    """In a process of its own: Marabou can crash, and can spin without looking at its clock."""

    def work(_: object) -> tuple[str, list[float]]:
        from maraboupy import MarabouCore

        options = MarabouCore.Options()
        options._verbosity = 0
        with _silenced():  # it prints, and stdout is the caller's
            verdict, values, _ = MarabouCore.solve(_marabou_query(MarabouCore, problem, margin), options, "")
        return verdict, [values[index] for index in range(problem.network.inputs)] if values else []

    try:
        return run_bounded(work, timeout=seconds)
    except LimitError:
        return "TIMEOUT", []
    except (ToolError, RuntimeError, IndexError):  # a crash, or a C++ exception
        return "ERROR", []


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    with os.fdopen(os.dup(1), "wb") as stdout, Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            if sys.platform != "win32":
                ctypes.CDLL(None).fflush(None)
            os.dup2(stdout.fileno(), 1)


def _marabou_query(core: Any, problem: Conditioned, margin: float) -> Any:
    network, rows = problem.network, problem.rows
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
        encoded.setLowerBound(variable, 0.0)
        encoded.setUpperBound(variable, SPAN)
    for layer in network.layers:
        values = [
            affine(row, values, bias) for row, bias in zip(layer.weight.tolist(), layer.bias, strict=True)
        ]
        if layer is not network.layers[-1]:
            arguments, values = values, [next(free) for _ in values]
            for argument, value in zip(arguments, values, strict=True):
                encoded.setLowerBound(value, 0.0)
                core.addReluConstraint(encoded, argument, value)
    limits = margin * SPAN + problem.errors - rows.constants
    for row, limit in zip(np.hstack([rows.of_inputs, rows.of_outputs]).tolist(), limits, strict=True):
        encoded.setUpperBound(affine(row, inputs + values, 0.0), limit)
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
