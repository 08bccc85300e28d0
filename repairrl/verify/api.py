"""Verifying a user's own network against a VNN-LIB property."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np

from repairrl._support.files import StrPath
from repairrl._support.limits import check_timeout
from repairrl.errors import InputError, LimitError
from repairrl.verify.engine.decide import decide
from repairrl.verify.engine.query import Query
from repairrl.verify.engine.solvers import Answer, Satisfiability, SolverName, choose_solver
from repairrl.verify.engine.workers import run_in_worker, worker_count
from repairrl.verify.network import Floats, LoadedModel, Network
from repairrl.verify.readers.models import is_onnx, read_model
from repairrl.verify.readers.vnnlib import MAX_CASES, parse_vnnlib, read_property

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
    env: object = None,
    normalize: object = None,
    bare: bool = False,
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
        env: The environment with the wrappers that the model runs in. The inputs are then the innermost
            environment's observation. By default, a stable-baselines3 model's own.
        normalize: The `VecNormalize` that the model was trained under, the file that it was saved to, or a
            `NormalizeObservation`. By default, that of the environment.
        bare: Read no environment: the inputs are what the model itself, or `normalize`, is given.
        workers: How many processes may work. By default, one for each core.

    Returns:
        The verdict, with a checked witness if it is "sat".

    Raises:
        InputError: The model, a wrapper or the property is malformed or not supported.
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
    check_timeout(timeout)
    text, source = read_property(property)

    def answer(network: Network, whole: Mapping[int, tuple[int, int]]) -> tuple[Answer, list[Floats]]:
        queries = parse_vnnlib(text, network, source)
        if whole:
            queries = _on_whole_numbers(queries, whole)
        centres = [(query.box.lower[0] + query.box.upper[0]) / 2 for query in queries[:CROSS_CHECKS]]
        return decide(queries, chosen, solver_only=solver_only, workers=count), centres

    def of_file(_: object) -> Verification:
        loaded = _read(model, None, None, bare)
        return _cross_checked(loaded, *answer(loaded.network, loaded.whole), start)

    try:
        if is_onnx(model) and normalize is None and env is None:
            return run_in_worker(of_file, timeout=timeout, since=start)
        # The user's model and environment stay in this process.
        loaded = _read(model, env, normalize, bare)
        work = partial(answer, loaded.network, loaded.whole)
        return _cross_checked(loaded, *run_in_worker(lambda _: work(), timeout=timeout, since=start), start)
    except LimitError as error:
        return Verification("unknown", str(error), time.monotonic() - start)


def _read(model: object, env: object, normalize: object, bare: bool) -> LoadedModel:
    loaded = read_model(model)
    origin = loaded.origin
    if env is None and normalize is None and origin.space is None and not origin.is_export:
        return loaded  # Importing Gymnasium takes longer than most proofs.
    from repairrl.verify.readers.wrappers.chains import with_wrappers

    return with_wrappers(loaded, env, normalize, bare=bare)


def _on_whole_numbers(queries: list[Query], whole: Mapping[int, tuple[int, int]]) -> list[Query]:
    """One query for each choice of the inputs that are whole numbers."""
    cases: list[Query] = []
    for query in queries:
        ranges = {i: range(math.ceil(query.lower[i]), math.floor(query.upper[i]) + 1) for i in whole}
        for index, (low, high) in whole.items():
            if (values := ranges[index]) and not low <= values[0] <= values[-1] <= high:
                raise InputError(
                    f"This model's X_{index} is a whole number from {low} to {high}. Bound it so."
                )
        if len(cases) + math.prod(max(r.stop - r.start, 0) for r in ranges.values()) > MAX_CASES:
            raise InputError(
                f"This model takes whole numbers, and the property has over {MAX_CASES:,} points."
            )
        for choice in itertools.product(*ranges.values()):
            pinned = dict(zip(ranges, map(Fraction, choice), strict=True))
            lower, upper = (
                tuple(pinned.get(i, end) for i, end in enumerate(ends)) for ends in (query.lower, query.upper)
            )
            cases.append(Query(query.network, lower, upper, query.constraints))
    return cases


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
