"""Whether an explanation names a case's fault: with close enough numbers, and the same dynamics."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from random import Random

from benchmarks.drift.faults import KINDS, Fault, Gain, Late, Offset, Slip, moved
from benchmarks.drift.plants import Plant, State
from benchmarks.drift.play import Case, Record
from repairrl import Specification
from repairrl.errors import InputError
from repairrl.spec.evaluate import evaluate

Claim = tuple[Sequence[Fault | None], Callable[[State], bool]]
"""The ways in which a step may go, with None for no fault, and the states to which that applies."""


def _close(claim: Record, truth: Fault, cell: float) -> bool:
    """Whether it has the truth's kind and, within the tolerance, its numbers."""
    if claim["kind"] != truth.kind:
        return False
    if isinstance(truth, Gain):
        return abs(claim["gain"] - truth.gain) <= 0.1 + 1e-9
    if isinstance(truth, Offset):
        # A fault that sometimes spares a step may be given a range from 0.
        near, far = sorted((claim["low"], claim["high"]), key=abs)
        ends = [far] if truth.rate < 1 and near == 0 else [near, far]
        return far * truth.amount > 0 and all(abs(end - truth.amount) <= cell for end in ends)
    return True


def _ways(claim: Record, truth: Fault, plant: Plant) -> list[Fault | None]:
    """A claim that is close to the truth is given the truth's numbers. Its rate is not judged."""
    kind, where = claim["kind"], {"action": claim.get("action"), "variable": claim.get("variable")}
    close = _close(claim, truth, plant.cell or 1)
    if kind == "late":
        ways = [Late(lag=claim["steps"])]
    elif kind in ("lost", "slip") and all(done for _, done in claim["acts"]):
        ways = [Slip(acts=claim["acts"])]
    elif kind == "gain":
        ways = [Gain(gain=truth.gain if close else claim["gain"], **where)]
    elif kind == "offset":
        low, high = [truth.amount] * 2 if close else (claim["low"], claim["high"])
        amounts = (low, high) if plant.cell else range(round(low), round(high) + 1)
        ways = [Offset(amount=amount, **where) for amount in amounts]
    else:
        raise InputError(f"A fault of the kind {kind!r} says nothing that can be checked.")
    return [*ways, *[None] * (truth.rate < 1 if close else (claim.get("rate") or 1) < 0.95)]


def _condition(text: str | None, specification: str) -> Callable[[State], bool]:
    if not text:
        return lambda state: True
    kernel = Specification.parse(f"{specification}\ngar claimed: G({text});").kernel
    rules = next(formula.rules for formula in kernel.guarantees if formula.name == "claimed")
    return lambda state: all(evaluate(rule.expr, [state], 0) for rule in rules)


def _pushes(plant: Plant, claims: Sequence[Claim], state: State, commands: dict[int, State]) -> set[tuple]:
    choices = product(*(ways for ways, applies in claims if applies(state | commands[0])))
    ordered = (sorted(filter(None, faults), key=lambda fault: KINDS.index(type(fault))) for faults in choices)
    return {tuple(moved(plant, faults, commands).values()) for faults in ordered}


def _within(some: set[tuple], others: set[tuple], slack: float) -> bool:
    return all(any(max(abs(a - b) for a, b in zip(s, o, strict=True)) <= slack for o in others) for s in some)


def names_fault(case: Case, record: Record) -> bool:
    """For a case with one fault. If that has passed, the original must be back in force."""
    if record["error"] or not case.lasting:
        return not record["error"] and record["version"] == 0
    plant, [fault], said, rng = case.plant, case.faults, record["faults"] or (), Random(0)
    ways = [replace(fault, condition=None), *[None] * (fault.rate < 1)]
    truth = [(ways, fault.condition.holds if fault.condition else lambda state: True)]
    # An offset on a real variable is known only to a cell, when it stands for another kind too.
    slack = plant.cell or 0 if {claim["kind"] for claim in said} == {"offset"} != {fault.kind} else 0
    lags = sorted({0, fault.lag, *(claim["steps"] for claim in said if claim["kind"] == "late")})
    try:
        claims = [
            (_ways(c, fault, plant), _condition(c.get("condition"), record["specification"])) for c in said
        ]
        for _ in range(400):
            commands = {lag: rng.choice(plant.actions) for lag in lags}
            state = {
                v.name: (rng.uniform if plant.cell else rng.randint)(v.low, v.high) for v in plant.variables
            }
            state |= {name: rng.choice(values) for name, values in plant.bystander.items()}
            real, claimed = (_pushes(plant, each, state, commands) for each in (truth, claims))
            if not (_within(real, claimed, slack + 1e-6) and _within(claimed, real, slack + 1e-6)):
                return False
    except (InputError, LookupError):  # It speaks of something else than this step's variables.
        return False
    return bool(claims)
