"""Breaches and work in generated plants with faults: no shield, a static one, repair, or foreknowledge.

A seed gives a plant, an agent and a fault. Seeds 0 to 299 are for development, and results are reported on
seeds from 1000 up. Each finished run is kept in the output folder, so an interrupted benchmark resumes.
"""

import hashlib
import json
import logging
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

from tqdm import tqdm

import repairrl
from benchmarks.common import argument_parser
from benchmarks.drift.plants import Plant
from benchmarks.drift.play import ARMS, Case, play
from benchmarks.drift.plot import plot
from benchmarks.drift.report import Runs, judge, report
from benchmarks.drift.shields import original_shield, specification


def _path(folder: Path, case: Case, name: str) -> Path:
    """The case is part of the name, so a change to the generator never meets a stale result."""
    described = repr(case) + str(case.misreading or "")
    return folder / f"{case.seed}-{hashlib.sha256(described.encode()).hexdigest()[:8]}.{name}"


def _original(path: Path, plant: Plant) -> repairrl.Shield:
    """Only a sampled model is slow enough to keep."""
    if plant.method != "simulator":
        return original_shield(plant)
    if not path.exists():
        original_shield(plant).save(path)
    return repairrl.Shield.load(path)


def run(folder: Path, arms: tuple[str, ...], case: Case) -> Runs:
    logging.disable(logging.CRITICAL)
    runs, build = {}, cache(partial(_original, _path(folder, case, "shield"), case.plant))
    for arm in arms:
        path = _path(folder, case, f"{arm}.json")
        if not path.exists():
            path.with_suffix(".tmp").write_text(json.dumps(play(case, arm, lambda plant: build())))
            path.with_suffix(".tmp").replace(path)
        runs[arm] = json.loads(path.read_text())
    return runs


def show(folder: Path, case: Case) -> None:
    print(specification(case.plant), f"Seed {case.seed}: {case}", sep="\n", flush=True)
    _path(folder, case, "repair.json").unlink(missing_ok=True)
    runs = run(folder, ARMS, case)
    for step, version, explanation in runs["repair"]["swaps"]:
        print(f"  step {step}: version {version}: {explanation or 'the original'}")
    if runs["repair"]["version"]:
        print("", runs["repair"].get("specification"), f"Faults: {runs['repair'].get('faults')}", sep="\n")
    for arm, record in runs.items():
        figures = {
            key: round(value, 2) for key, value in (record or {}).items() if isinstance(value, int | float)
        }
        print(f"{arm}: {record and (record['error'] or figures)}")
    print("Marks:", judge(case, runs, "repair").marks)


def seeds(text: str) -> range:
    first, last = map(int, text.split(":"))
    return range(first, last)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument(
        "--seeds", type=seeds, default="0:120", metavar="A:B", help="from A up to B, without B"
    )
    parser.add_argument("--sensors", action="store_true", help="give the plants faulty sensors")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("runs/drift"))
    parser.add_argument("--again", action="store_true", help="forget these seeds' runs of the repair arm")
    parser.add_argument("--baselines", action="store_true", help="play every arm but repair")
    parser.add_argument("--show", type=int, metavar="SEED", help="play one repair run, and print each swap")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    cases = [Case.of(seed) for seed in (given.seeds if given.show is None else [given.show])]
    cases = [case.with_misreading() if given.sensors else case for case in cases]
    if given.show is not None:
        return show(given.out, cases[0])
    for case in cases if given.again else ():
        _path(given.out, case, "repair.json").unlink(missing_ok=True)
    arms = tuple(arm for arm in ARMS if arm != "repair" or not given.baselines)
    with ProcessPoolExecutor(given.jobs) as pool:
        results = list(tqdm(pool.map(partial(run, given.out, arms), cases), total=len(cases), disable=None))
    if not given.baselines:
        plot(
            list(zip(cases, results, strict=True)),
            given.out / ("sensors.png" if given.sensors else "drift.png"),
        )
    return report(list(zip(cases, results, strict=True)), "static" if given.baselines else "repair")
