"""Decides a disjunction of queries, trying the cheapest means first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from repairrl._support.limits import run_bounded
from repairrl.errors import InputError, LimitError
from repairrl.verify.engine.branching import Brancher
from repairrl.verify.engine.query import Inequality, Query
from repairrl.verify.engine.solvers import Answer, SolverName, solve
from repairrl.verify.engine.splitting import Cases, Splitter
from repairrl.verify.engine.workers import Workers

FIRST_TURN = 1.0
# Cutting the box pays in few dimensions. Up to each number of free inputs, it gets this share of a turn.
CUTTING_SHARES = ((8, 10.0), (16, 0.5), (32, 0.2), (math.inf, 0.1))
# Branching looks this often for the solver's answer.
SLICE = 0.2


def decide(
    queries: Sequence[Query], solver: SolverName, *, solver_only: bool = False, workers: int | None = None
) -> Answer:
    """Whether any query has a witness. This sets no time limit of its own."""
    with np.errstate(all="ignore"):  # overflow leaves a question open, and the exact solver takes it
        if solver_only:
            return _solve_each(queries, solver)
        queries = [q for q in queries if not any(_past_saturation(q, c) for c in q.constraints)]
        if not queries:
            return Answer("unsat", "bounds")
        with Workers(cases := Cases(queries), workers) as pool:
            return _take_turns(cases, Splitter(cases, pool), solver)


def _take_turns(cases: Cases, splitter: Splitter, solver: SolverName) -> Answer:
    """Neither method wins everywhere and any query may be the easy one, so all take ever longer turns."""
    free = max(sum(map(Fraction.__ne__, query.lower, query.upper)) for query in cases.queries)
    share = next(share for inputs, share in CUTTING_SHARES if free <= inputs)
    seconds, by, gave_up = FIRST_TURN, "bounds", False
    branchers: dict[int, Brancher] = {}
    while True:
        if witness := splitter.run(share * seconds if cases.network.piecewise_affine else math.inf):
            return Answer("sat", "search", witness)
        remainders = splitter.remainders()
        if not remainders:
            return Answer("unknown" if gave_up else "unsat", by)
        if not cases.network.piecewise_affine:
            return Answer("unknown", "bounds")
        # A solver starts afresh at each turn, so it is not interrupted when nothing else is worth a turn.
        alone = len(remainders) == 1 and (free > CUTTING_SHARES[-2][0] or splitter.stalled)
        turn = math.inf if alone else 2 * seconds / min(len(remainders), 4)
        settled = set()
        for case, query in remainders.items():
            if case not in branchers:
                branchers[case] = Brancher(query)
            answer = _race(query, branchers[case], solver, turn)
            if answer.verdict == "sat":
                return answer
            if answer.verdict == "unsat" or turn > 1e6:
                settled.add(case)
                del branchers[case]
                by = by if answer.by == "bounds" else answer.by
                gave_up |= answer.verdict == "unknown"
        splitter.drop(settled)
        seconds *= 3


class _Won(Exception):
    """Ends a race, and with it the solver's process."""


def _race(query: Query, brancher: Brancher, solver: SolverName, seconds: float) -> Answer:
    """The solver runs in a process of its own, while this one branches on the ReLUs."""

    def branch() -> None:
        if witness := brancher.run(SLICE):
            raise _Won(Answer("sat", "search", witness))
        if brancher.refuted:
            raise _Won(Answer("unsat", "bounds"))

    try:
        branch()
        if brancher.stalled:
            return solve(query, solver, seconds)
        return run_bounded(lambda _: solve(query, solver), timeout=seconds, on_tick=branch)
    except _Won as won:
        answer: Answer = won.args[0]
        return answer
    except LimitError:
        return Answer("unknown", solver)


def _solve_each(queries: Sequence[Query], solver: SolverName) -> Answer:
    overall = Answer("unsat", solver)
    for query in queries:
        if not query.network.piecewise_affine:
            raise InputError("The complete solvers cannot take tanh or sigmoid. Leave out --solver-only.")
        answer = solve(query, solver, plain=True)
        if answer.verdict == "sat":
            return answer
        if overall.verdict == "unsat":
            overall = answer
    return overall


def _past_saturation(query: Query, constraint: Inequality) -> bool:
    """Whether a strict constraint asks for more than a final ReLU or clip can give, as in `relu(x) < 0`.

    The output sits exactly on such a limit, where no floating-point bound can tell. So this is exact.
    """
    network = query.network
    if not constraint.strict or not network.hidden or min(constraint.terms) < network.inputs:
        return False
    hidden, last = network.layers[-2:]
    if hidden.tanhs:
        return False
    terms = [(index - network.inputs, factor) for index, factor in constraint.terms.items()]
    # A neuron that only subtracts other ReLUs' outputs from its bias is capped by it.
    capped = (hidden.weight <= 0).all(axis=1) & (len(network.hidden) > 1 and not network.hidden[-2].tanhs)
    least = constraint.constant + sum(factor * Fraction(last.bias[row]) for row, factor in terms)
    for neuron, cap in enumerate(np.where(capped, np.maximum(hidden.bias, 0), math.inf)):
        slope = sum(factor * Fraction(last.weight[row, neuron]) for row, factor in terms)
        if slope < 0:
            if cap == math.inf:
                return False
            least += slope * Fraction(cap)
    return least >= 0
