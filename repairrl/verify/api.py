"""Verifying a user's own network against a VNN-LIB property."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from repairrl._support.files import StrPath
from repairrl.errors import LimitError
from repairrl.verify.engine.decide import decide
from repairrl.verify.engine.solvers import Answer, Satisfiability, SolverName, choose_solver
from repairrl.verify.network import Floats, Model, Network
from repairrl.verify.readers.models import reader_for
from repairrl.verify.readers.vnnlib import parse_vnnlib, read_property
from repairrl.verify.worker import run_in_worker

T = TypeVar("T")

CROSS_CHECKS = 16


@dataclass(frozen=True)
class Verification:
    """What `verify_network` found.

    Attributes:
        result: "unsat" if no input has the bad outcome, so the property holds. "sat" if `witness` has it.
            "unknown" if the question is still open.
        reason: Who decided ("bounds", "search", "marabou" or "z3"), or why the result is "unknown".
        seconds: How long the call took.
        witness: For "sat", the inputs `X_0`, `X_1`, ... that have the bad outcome. Otherwise None.
        outputs: For "sat", the outputs `Y_0`, `Y_1`, ... on the witness. Otherwise None.

    Examples:
        >>> import repairrl, torch
        >>> found = repairrl.verify_network(
        ...     torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.ReLU()),
        ...     "(declare-const X_0 Real) (declare-const Y_0 Real) (assert (= X_0 0.5)) (assert (>= Y_0 0))",
        ... )
        >>> found.result, found.witness, found.outputs[0] >= 0
        ('sat', (0.5,), True)
    """

    result: Satisfiability
    reason: str
    seconds: float
    witness: tuple[float, ...] | None = None
    outputs: tuple[float, ...] | None = None


def verify_network(
    model: object,
    property: StrPath,
    *,
    timeout: float | None = None,
    solver: SolverName | None = None,
    solver_only: bool = False,
) -> Verification:
    """Decide whether any input gives the bad outcome that `property` describes.

    Args:
        model: An ONNX file, a stable-baselines3 model or policy, or a `torch.nn.Sequential`.
        property: A VNN-LIB file, or its text. It bounds every input and describes the bad outcome. Files
            whose names end in `.gz` are unpacked.
        timeout: The seconds after which the result is "unknown". By default there is no limit.
        solver: The complete solver, "marabou" or "z3". By default Marabou, where it is installed.
        solver_only: Skip the floating-point bounds and search. With `solver="z3"` the whole proof is exact.

    Returns:
        The verdict, with a checked witness if it is "sat".

    Raises:
        InputError: The model or the property is malformed, or holds something that is not supported.
        ToolError: The `verify` extra or the chosen solver is not installed.

    Examples:
        No input from -1 to 1 can take this small network to 10:

        >>> import repairrl, torch
        >>> network = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1))
        >>> declared = "(declare-const X_0 Real) (declare-const Y_0 Real)"
        >>> repairrl.verify_network(network, declared + "(assert (<= -1 X_0 1)) (assert (>= Y_0 10))").result
        'unsat'
    """
    start = time.monotonic()
    chosen = choose_solver(solver)
    text, source = read_property(property)
    read = reader_for(model)

    def bounded(work: Callable[[], T]) -> T:
        return run_in_worker(lambda _: work(), timeout=timeout, since=start)

    def answer(network: Network) -> tuple[Answer, list[Floats]]:
        queries = parse_vnnlib(text, network, source)
        centres = [(query.box.lower[0] + query.box.upper[0]) / 2 for query in queries[:CROSS_CHECKS]]
        return decide(queries, chosen, solver_only=solver_only), centres

    def of_file() -> Verification:
        loaded = read(model)
        return _cross_checked(loaded, *answer(loaded.network), start)

    try:
        if isinstance(model, str | os.PathLike):
            return bounded(of_file)
        loaded = read(model)  # torch stays in this process: neither its threads nor a GPU survive a fork
        return _cross_checked(loaded, *bounded(lambda: answer(loaded.network)), start)
    except LimitError as error:
        return Verification("unknown", str(error), time.monotonic() - start)


def _cross_checked(model: Model, answer: Answer, centres: list[Floats], start: float) -> Verification:
    for centre in centres:
        model.cross_check(centre)
    if answer.witness is None:
        reason = f"The solver {answer.by} gave up." if answer.verdict == "unknown" else answer.by
        return Verification(answer.verdict, reason, time.monotonic() - start)
    witness = np.array(answer.witness, dtype=float)
    model.cross_check(witness)
    outputs = tuple(model.network(witness).tolist())
    return Verification("sat", answer.by, time.monotonic() - start, tuple(witness.tolist()), outputs)
