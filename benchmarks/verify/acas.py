"""Measures `repairrl verify` on the ten ACAS Xu properties, and beside Marabou's own command.

Every property is put to every ACAS Xu network in the folder, and to N seeded copies of each whose weights are
moved by about 2%. The folder's other instances in `expected.csv` are run too. Each run is a process of its
own, and times are CPU seconds, summed over its processes, start-up included. The properties are those of Katz
et al., "Reluplex" (2017), most of which were stated for other networks, so some are far harder here.

A witness is run in ONNX Runtime, and an "unsat" must survive 100,000 samples. Exits with 1 on a wrong
verdict.
"""

from __future__ import annotations

import csv
import json
import math
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common import SHARED, argument_parser, measured
from benchmarks.verify.networks import MARABOU, REPAIRRL, witness_holds
from repairrl.verify.engine.attack import scattered
from repairrl.verify.flight.policy import to_onnx
from repairrl.verify.network import Layer, Network
from repairrl.verify.readers.onnx_reader import read_onnx
from repairrl.verify.readers.vnnlib import parse_vnnlib

PI = 3.141592
MEANS, RANGES = np.array([19791.091, 0, 0, 650, 600]), np.array([60261, 2 * math.pi, 2 * math.pi, 1100, 1200])


def lowest(output: int, among: tuple[int, ...] = (0, 1, 2, 3, 4)) -> str:
    return "(and " + " ".join(f"(<= Y_{output} Y_{other})" for other in among if other != output) + ")"


def not_lowest(output: int) -> str:
    return "(or " + " ".join(lowest(other, (output,)) for other in range(5) if other != output) + ")"


FAR = [(55947.691, 60760), (-PI, PI), (-PI, PI), (1145, 1200), (0, 60)]
# The boxes of (distance, bearing, heading, own speed, intruder's speed), and the bad outcome.
PROPERTIES = {
    1: ([FAR], f"(>= Y_0 {(1500 - 7.5188840201005975) / 373.94992})"),
    2: ([FAR], "(and " + " ".join(f"(>= Y_0 Y_{other})" for other in range(1, 5)) + ")"),
    3: ([[(1500, 1800), (-0.06, 0.06), (3.1, PI), (980, 1200), (960, 1200)]], lowest(0)),
    4: ([[(1500, 1800), (-0.06, 0.06), (0, 0), (1000, 1200), (700, 800)]], lowest(0)),
    5: ([[(250, 400), (0.2, 0.4), (-PI, 0.005 - PI), (100, 400), (0, 400)]], not_lowest(4)),
    6: (
        [
            [(12000, 62000), side, (-PI, 0.005 - PI), (100, 1200), (0, 1200)]
            for side in ((0.7, PI), (-PI, -0.7))
        ],
        not_lowest(0),
    ),
    7: (
        [[(0, 60760), (-PI, PI), (-PI, PI), (100, 1200), (0, 1200)]],
        f"(or {lowest(3, (0, 1, 2))} {lowest(4, (0, 1, 2))})",
    ),
    8: (
        [[(0, 60760), (-PI, -0.75 * PI), (-0.1, 0.1), (600, 1200), (600, 1200)]],
        "(or " + " ".join(lowest(output, (0, 1)) for output in (2, 3, 4)) + ")",
    ),
    9: ([[(2000, 7000), (-0.4, -0.14), (-PI, 0.01 - PI), (100, 150), (0, 150)]], not_lowest(3)),
    10: ([[(36000, 60760), (0.7, PI), (-PI, 0.01 - PI), (900, 1200), (600, 1200)]], not_lowest(0)),
}


def property_text(number: int) -> str:
    boxes, bad = PROPERTIES[number]
    lines = [f"(declare-const {letter}_{index} Real)" for letter in "XY" for index in range(5)]
    bounds = [
        [
            f"({relation} X_{index} {(end - MEANS[index]) / RANGES[index]:.9f})"
            for index, ends in enumerate(box)
            for relation, end in zip((">=", "<="), ends, strict=True)
        ]
        for box in boxes
    ]
    either = ["(or " + " ".join(f"(and {' '.join(box)})" for box in bounds) + ")"]
    return (
        "\n".join([*lines, *(f"(assert {x})" for x in [*(either if boxes[1:] else bounds[0]), bad])]) + "\n"
    )


def instances(source: Path, folder: Path, seeds: int) -> Iterator[tuple[Path, Path]]:
    networks = sorted(source.glob("ACASXU*.onnx"))
    for path in list(networks):
        for seed in range(seeds):
            random, layers = np.random.default_rng(seed), read_onnx(path).network.layers
            moved = (x.weight * random.normal(1, 0.02, x.weight.shape) for x in layers)
            copy = [Layer(w.astype("f").astype(float), x.bias) for w, x in zip(moved, layers, strict=True)]
            networks.append(folder / f"{path.stem}_seed{seed}.onnx")
            networks[-1].write_bytes(to_onnx(Network(tuple(copy))))
    for number in PROPERTIES:
        (property := folder / f"prop_{number}.vnnlib").write_text(property_text(number))
        yield from ((network, property) for network in networks)
    if (source / "expected.csv").exists():
        for row in csv.DictReader((source / "expected.csv").read_text().splitlines()):
            if not row["onnx"].startswith("ACASXU"):
                yield source / row["onnx"], source / row["vnnlib"]


def survives_samples(model: Path, property: Path) -> bool:
    network, random = read_onnx(model).network, np.random.default_rng(0)
    queries = parse_vnnlib(property.read_text(), network)
    for query in queries:
        corners = (
            corner.repeat(100_000 // len(queries), axis=0) for corner in (query.box.lower, query.box.upper)
        )
        points = scattered(*corners, random)
        if (query.rows.at(points, network(points)) <= 0).all(axis=1).any():
            return False
    return True


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--networks", type=Path, default=SHARED / "vnn")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--timeout", default="60", help="RepairRL's limit on the clock.")
    parser.add_argument("--marabou", type=int, help="Run Marabou too, for this many CPU seconds an instance.")
    parser.add_argument("--only", default="", help="Run the instances with this in their names.")
    options = parser.parse_args()
    wrong, times, verdicts, ratios, missed = 0, [], [], [], 0
    with tempfile.TemporaryDirectory() as folder:
        for model, property in instances(options.networks, Path(folder), options.seeds):
            if options.only not in (name := f"{model.stem} {property.stem}"):
                continue
            files = [str(model), str(property)]
            ours = measured([*REPAIRRL, *files, "--json", "--timeout", options.timeout])
            found, seconds = json.loads(ours.printed or "{}"), ours.cpu
            verdict = found.get("result", "crash")
            right = verdict == "unknown" or (verdict == "unsat" and survives_samples(model, property))
            right = right or (verdict == "sat" and witness_holds(*files, found["witness"]))
            line = f"{name:<52}{verdict:<8}{seconds:6.2f} s of CPU,{ours.wall:6.2f} s"
            if options.marabou:
                theirs = measured([*MARABOU, *files, "--verbosity", "0"], options.marabou)
                said = next((word for word in ("sat", "unsat") if word in theirs.printed.split()), "unknown")
                line += f"   Marabou: {said:<8}{theirs.cpu:6.2f} s of CPU"
                right &= (verdict, said) != ("unsat", "sat")
                missed += verdict == "unknown" != said
                if theirs.cpu > 2:
                    ratios.append(theirs.cpu / seconds)
            print(line, "" if right else "WRONG", flush=True)
            wrong += not right
            times.append(seconds)
            verdicts.append(verdict)
    if not times:
        parser.error(f"no instance has {options.only!r} in its name")
    counts = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in sorted(set(verdicts)))
    print(f"{counts}; {wrong} wrong. CPU: median {statistics.median(times):.2f} s, most {max(times):.2f} s.")
    if ratios:
        print(f"Marabou took over 2 s on {len(ratios)}. Counting its limit as its time, RepairRL is", end=" ")
        print(f"{statistics.geometric_mean(ratios):.1f} times as fast. Only Marabou decided {missed}.")
    sys.exit(1 if wrong else 0)
