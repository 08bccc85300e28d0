"""Decides a disjunction of queries, trying the cheapest means first."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from repairrl.verify.engine.attack import attack
from repairrl.verify.engine.query import Query
from repairrl.verify.engine.solvers import Answer, SolverName, solve
from repairrl.verify.engine.splitting import Splitter

# Cutting the box pays only in few dimensions.
FEW_INPUTS = 32
FIRST_TURN = 1.0


def decide(queries: Sequence[Query], solver: SolverName, *, solver_only: bool = False) -> Answer:
    """Whether any query has a witness. This sets no time limit of its own."""
    with np.errstate(all="ignore"):  # overflow leaves a question open, and the exact solver takes it
        if solver_only:
            return _solve_each(queries, solver)
        splitters = {index: Splitter(query) for index, query in enumerate(queries)}
        random, seconds, by = np.random.default_rng(0), FIRST_TURN, "bounds"
        gave_up = False
        for index, splitter in splitters.items():
            witness = splitter.run(0) or (None if splitter.refuted else attack(queries[index], random))
            if witness:
                return Answer("sat", "search", witness)
        # Neither method wins everywhere and any query may be the easy one, so all take ever longer turns.
        while splitters := {index: splitter for index, splitter in splitters.items() if not splitter.refuted}:
            for index, splitter in list(splitters.items()):
                answer, final = _turn(queries[index], splitter, solver, seconds, alone=len(splitters) == 1)
                if answer.verdict == "sat":
                    return answer
                if final:
                    del splitters[index]
                    by = by if answer.by == "bounds" else answer.by
                    gave_up |= answer.verdict == "unknown"
                elif witness := attack(queries[index], random):
                    return Answer("sat", "search", witness)
            seconds *= 3
        return Answer("unknown" if gave_up else "unsat", by)


def _turn(
    query: Query, splitter: Splitter, solver: SolverName, seconds: float, *, alone: bool
) -> tuple[Answer, bool]:
    """One turn of cutting and one of the solver. Also says whether the query needs no more turns."""
    cuts_well = query.network.inputs <= FEW_INPUTS
    if witness := splitter.run(seconds * (3 if cuts_well else 0.1)):
        return Answer("sat", "search", witness), True
    if splitter.refuted:
        return Answer("unsat", "bounds"), True
    if alone and not cuts_well:
        seconds = math.inf
    answer = solve(splitter.remainder(), solver, seconds)
    return answer, answer.verdict != "unknown" or seconds > 1e6


def _solve_each(queries: Sequence[Query], solver: SolverName) -> Answer:
    overall = Answer("unsat", solver)
    for query in queries:
        answer = solve(query, solver, plain=True)
        if answer.verdict == "sat":
            return answer
        if overall.verdict == "unsat":
            overall = answer
    return overall
