"""Verifying a user's own network against a VNN-LIB property."""

from __future__ import annotations

import itertools
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

import numpy as np

from repairrl._support.files import StrPath
from repairrl.errors import InputError, LimitError
from repairrl.verify.engine.decide import decide
from repairrl.verify.engine.query import Query
from repairrl.verify.engine.solvers import Answer, Satisfiability, SolverName, choose_solver
from repairrl.verify.engine.workers import worker_count
from repairrl.verify.network import Floats, LoadedModel
from repairrl.verify.readers.models import is_onnx, read_model
from repairrl.verify.readers.vnnlib import MAX_CASES, parse_vnnlib, read_property
from repairrl.verify.worker import run_in_worker

logger = logging.getLogger(__name__)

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
    normalize: object = None,
    workers: int | None = None,
) -> Verification:
    """Decide whether any input gives the bad outcome that `property` describes.

    Args:
        model: An ONNX file; a stable-baselines3 model, its policy or its `.zip` file; or a
            `torch.nn.Sequential`.
        property: A VNN-LIB file, or its text. It bounds every input and describes the bad outcome. Files
            whose names end in `.gz` are unpacked.
        timeout: The seconds after which the result is "unknown". By default there is no limit.
        solver: The complete solver, "marabou" or "z3". By default Marabou, where it is installed.
        solver_only: Skip the floating-point bounds and search. With `solver="z3"` the whole proof is exact.
        normalize: The `VecNormalize` that the model was trained under, or the file that it was saved to. The
            property is then about raw observations. By default, that of a model's own environment.
        workers: How many processes may work. By default, one for each core.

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
    chosen, count = choose_solver(solver), worker_count(workers)
    text, source = read_property(property)

    def bounded(work: Callable[[], T]) -> T:
        return run_in_worker(lambda _: work(), timeout=timeout, since=start)

    def answer(loaded: LoadedModel) -> tuple[Answer, list[Floats]]:
        queries = parse_vnnlib(text, loaded.network, source)
        if loaded.highest is not None:
            queries = _on_whole_numbers(queries, loaded.highest)
        centres = [(query.box.lower[0] + query.box.upper[0]) / 2 for query in queries[:CROSS_CHECKS]]
        return decide(queries, chosen, solver_only=solver_only, workers=count), centres

    def of_file() -> Verification:
        loaded = read_model(model)
        return _cross_checked(loaded, *answer(loaded), start)

    try:
        if is_onnx(model) and normalize is None:
            return bounded(of_file)
        # torch stays in this process: neither its threads nor a GPU survive a fork.
        loaded = read_model(model, normalize)
        if loaded.lacks_statistics:
            logger.warning(
                "This model was trained under VecNormalize, and its statistics were not given. "
                "So the property is read as being about normalized observations."
            )
        return _cross_checked(loaded, *bounded(lambda: answer(loaded)), start)
    except LimitError as error:
        return Verification("unknown", str(error), time.monotonic() - start)


def _on_whole_numbers(queries: list[Query], highest: tuple[float, ...]) -> list[Query]:
    """One query for each point of whole numbers in the boxes."""
    points: list[Query] = []
    for query in queries:
        ends = [
            (math.ceil(low), math.floor(high)) for low, high in zip(query.lower, query.upper, strict=True)
        ]
        for index, ((low, high), limit) in enumerate(zip(ends, highest, strict=True)):
            if low <= high and not 0 <= low <= high <= limit:
                raise InputError(
                    f"This model's X_{index} is a whole number from 0 to {limit:g}. Bound it so."
                )
        if len(points) + math.prod(max(high - low + 1, 0) for low, high in ends) > MAX_CASES:
            raise InputError(
                f"This model takes whole numbers, and the property has over {MAX_CASES:,} points."
            )
        for point in itertools.product(*(map(Fraction, range(low, high + 1)) for low, high in ends)):
            points.append(Query(query.network, point, point, query.constraints))
    return points


def _cross_checked(model: LoadedModel, answer: Answer, centres: list[Floats], start: float) -> Verification:
    for centre in centres:
        model.cross_check(centre)
    if answer.witness is None:
        reason = f"The solver {answer.by} gave up." if answer.verdict == "unknown" else answer.by
        if answer.verdict == "unknown" and answer.by == "bounds":
            reason = "The network comes within rounding of the bad outcome, and no exact solver takes tanh."
        return Verification(answer.verdict, reason, time.monotonic() - start)
    witness = np.array(answer.witness, dtype=float)
    model.cross_check(witness)
    outputs = tuple(model.network(witness).tolist())
    return Verification("sat", answer.by, time.monotonic() - start, tuple(witness.tolist()), outputs)
