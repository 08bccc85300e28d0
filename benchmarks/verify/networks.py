"""The verifier on public instances, and on the flight case study.

Exits with 1 if a verdict is wrong, a proved cell holds a violation, or a guarded encounter collides.
"""

from __future__ import annotations

import csv
import json
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime
import psutil

from benchmarks.common import SHARED, argument_parser, measured, timed
from repairrl.envs.flight import MAX_ACCELERATION, SCALES, FlightEnv
from repairrl.verify.engine.solvers import solve
from repairrl.verify.flight import FlightGuard, FlightProof
from repairrl.verify.flight.cells import Status
from repairrl.verify.flight.geometry import as_state
from repairrl.verify.flight.policy import SHIPPED, accelerations
from repairrl.verify.flight.refine import cell_query
from repairrl.verify.flight.replay import collides
from repairrl.verify.readers.onnx_reader import read_onnx
from repairrl.verify.readers.vnnlib import parse_vnnlib

REPAIRRL = [sys.executable, "-m", "repairrl", "verify"]
# Marabou's own command, with its own ONNX and VNN-LIB readers.
MARABOU = [str(Path(sys.executable).with_name("Marabou"))]
STATES, ENCOUNTERS, Z3_CELLS, Z3_SECONDS = 1_000_000, 100_000, 30, 5


def witness_holds(model: str, property: str, witness: list[float]) -> bool:
    """By ONNX Runtime, with no tolerance."""
    original = read_onnx(model)
    assert original.run is not None
    values = [*witness, *original.run(np.array(witness)).tolist()]
    return any(
        all(low <= x <= high for low, x, high in zip(query.lower, values, query.upper, strict=False))
        and all(constraint.holds(values) for constraint in query.constraints)
        for query in parse_vnnlib(Path(property).read_text(), original.network)
    )


def vnn() -> bool:
    rows = list(csv.DictReader((SHARED / "vnn/expected.csv").read_text().splitlines()))
    files = [[str(SHARED / "vnn" / row[key]) for key in ("onnx", "vnnlib")] for row in rows]
    with timed(f"RepairRL, {len(rows)} processes"):
        ours = [json.loads(measured([*REPAIRRL, *pair, "--json"]).printed) for pair in files]
    with timed(f"Marabou alone, {len(rows)} processes"):
        theirs = [measured([*MARABOU, *pair, "--verbosity", "0"]).printed.split() for pair in files]
    right = sum(
        found["result"] == row["expected"]
        and (not found["witness"] or witness_holds(*pair, found["witness"]))
        for found, row, pair in zip(ours, rows, files, strict=True)
    )
    marabou_right = sum(row["expected"] in words for words, row in zip(theirs, rows, strict=True))
    print(f"Right verdicts: RepairRL {right} (witnesses run), Marabou {marabou_right}")
    return right == len(rows)


def prove() -> FlightProof:
    with tempfile.TemporaryDirectory() as folder:
        peak = 0
        with timed("repairrl verify flight"):
            process = psutil.Popen([*REPAIRRL, "flight", "--out", folder])
            while process.poll() is None:
                with suppress(psutil.Error):
                    peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(True))))
                time.sleep(0.2)
        print(f"Peak memory, summed over its processes: {peak >> 20} MB")
        return FlightProof.load(folder)


def flight(proof: FlightProof) -> bool:
    random, cells = np.random.default_rng(0), proof.cells
    chosen = random.choice(cells.having(Status.PROVED), STATES)
    states = random.uniform(cells.lower[chosen], cells.upper[chosen])
    session = onnxruntime.InferenceSession(SHIPPED)
    actions = (
        session.run(None, {"observation": (states / SCALES).astype("f")})[0][:, 0].clip(-1, 1).astype(float)
    )
    violations = as_state(states).collides(MAX_ACCELERATION * actions).sum()
    drift = np.abs(actions - accelerations(proof.policy, states) / MAX_ACCELERATION).max()
    print(
        f"{STATES:,} states of proved cells: {violations} violations; float32 moved the action by {drift:.1e}"
    )
    in_loop = collides(proof.policy, states[:ENCOUNTERS], held=False).sum()
    print(
        f"Of the first {ENCOUNTERS:,}, {in_loop} collide in closed loop, about which the proof says nothing"
    )
    return not violations


def z3(proof: FlightProof) -> bool:
    cells, decided, agreed, spent = proof.cells, 0, True, 0.0
    population = cells.having(Status.PROVED, Status.CONFIRMED, Status.FLAGGED)
    for cell in np.random.default_rng(0).choice(population, Z3_CELLS, replace=False):
        query = cell_query(proof.policy, cells.lower[cell].astype(float), cells.upper[cell].astype(float))
        start = time.process_time()
        verdict = solve(query, "z3", Z3_SECONDS, plain=True).verdict
        spent += time.process_time() - start
        decided += verdict != "unknown"
        agreed &= verdict in ("unknown", "unsat" if cells.status[cell] == Status.PROVED else "sat")
    print(f"RepairRL: {1000 * proof.seconds / len(population):.3f} ms a cell over {len(population):,} cells")
    print(f"Plain Z3: {1000 * spent / Z3_CELLS:.0f} ms of CPU a cell", end="; ")
    print(f"decided {decided} of {Z3_CELLS} within {Z3_SECONDS} s each; verdicts agree: {agreed}")
    return agreed


def guard(proof: FlightProof) -> bool:
    envs = [FlightGuard(FlightEnv(), proof) for _ in range(1000)]
    starts, collisions, steps, overrides, in_proved = [], 0, 0, 0, 0
    for first in range(0, ENCOUNTERS, len(envs)):
        flying = {env: env.reset(seed=seed)[0] for seed, env in enumerate(envs, start=first)}
        starts += [env.get_wrapper_attr("state") for env in envs]
        while flying:
            actions = proof.policy(np.array(list(flying.values()), dtype=float)).astype("f")
            for env, action in zip(list(flying), actions, strict=True):
                flying[env], _, over, _, info = env.step(action)
                steps, collisions = steps + 1, collisions + info["collision"]
                overrides += info["shield"]["overridden"]
                in_proved += info["shield"]["overridden"] and info["shield"]["proved"]
                if over:
                    del flying[env]
    unguarded = collides(proof.policy, np.array(starts), held=False).sum()
    print(
        f"{ENCOUNTERS:,} avoidable encounters: {collisions} collisions with the guard, {unguarded:,} without"
    )
    print(f"Overridden: {overrides / steps:.2%} of {steps:,} steps, {in_proved} of them in proved cells")
    return not collisions and not in_proved


def main() -> None:
    on_proof = {"flight": flight, "z3": z3, "guard": guard}
    parts = argument_parser(__doc__, ["vnn", *on_proof]).parse_args().parts
    passed = [vnn()] if "vnn" in parts else []
    if on_proof.keys() & parts:
        proof = prove()
        passed += [measure(proof) for name, measure in on_proof.items() if name in parts]
    sys.exit(0 if all(passed) else 1)
