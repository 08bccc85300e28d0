"""Verifying a user's own network against a VNN-LIB property."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from repairrl._support.files import StrPath, read_text
from repairrl.errors import LimitError
from repairrl.verify.engine.decide import decide
from repairrl.verify.engine.solvers import Answer, Satisfiability, SolverName, choose_solver
from repairrl.verify.network import Floats, Model, Network
from repairrl.verify.readers.models import reader_for
from repairrl.verify.readers.vnnlib import parse_vnnlib
from repairrl.verify.worker import run_in_worker

T = TypeVar("T")

CROSS_CHECKS = 16


@dataclass(frozen=True)
class Verification:
    """The result is "unsat" if no input has the bad outcome, and "sat" if `witness` has, giving `outputs`.

    `reason` says who decided ("bounds", "search", "marabou" or "z3"), or why the result is "unknown".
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

    `model` is an ONNX file, a stable-baselines3 model or policy, or a `torch.nn.Sequential`.
    `property` is a VNN-LIB file, or its text. `solver_only` skips the floating-point bounds and search,
    which with `solver="z3"` makes the whole proof exact. After `timeout` seconds the result is "unknown".
    """
    start = time.monotonic()
    chosen = choose_solver(solver)
    is_text = isinstance(property, str) and "(declare-" in property
    text, source = (str(property), "the property") if is_text else (read_text(property), os.fspath(property))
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
