"""How time and memory grow with the size of a specification, as a table and a plot.

AMBA, GenBuf and Cinderella come from the public corpus, and are checked. The grid worlds are written here,
and their shields are synthesised. A family ends at its first size that is not done within the limit.
"""

from __future__ import annotations

import argparse
import random
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import ROOT, SHARED, argument_parser
from benchmarks.solver.check import Run, solved

CORPUS = SHARED / "spectra" / "corpus"
PUBLIC = {
    "amba": ("cimattiAnalyzing/realizable/amba_*", r"ahb_(\d+)\.", "masters"),
    "genbuf": ("cimattiAnalyzing/realizable/gen_buf_*", r"_(\d+)_genbuf", "senders"),
    "cinderella": ("CinderellaStepmother/*_by_5.spectra", r"_n(\d+)c", "buckets"),
}
SIDES = (32, 64, 128, 256, 512, 1024)
HOLES_PER_CELL = 2000 / 256**2

Curve = list[tuple[int, Run]]


def grid_world(side: int) -> str:
    """Cross a square from corner to corner without a step into a hole. A move into a wall does nothing."""
    last, rng = side - 1, random.Random(side)
    cells = [cell for cell in range(side**2) if 2 < sum(divmod(cell, side)) < 2 * last - 2]
    holes = sorted(divmod(cell, side) for cell in rng.sample(cells, round(HOLES_PER_CELL * side**2)))
    lines = ["module Grid", f"env Int(0..{last}) x;", f"env Int(0..{last}) y;"]
    lines += ["sys {WEST, EAST, NORTH, SOUTH} go;", "asm x = 0 & y = 0;"]
    for axis, back, forth in (("x", "WEST", "EAST"), ("y", "NORTH", "SOUTH")):
        falls, rises = f"(go = {back} & {axis} > 0)", f"(go = {forth} & {axis} < {last})"
        lines.append(f"asm G {falls} -> next({axis}) = {axis} - 1;")
        lines.append(f"asm G {rises} -> next({axis}) = {axis} + 1;")
        lines.append(f"asm G !{falls} & !{rises} -> next({axis}) = {axis};")
    lines.append(f"gar G !({' | '.join(f'x = {x} & y = {y}' for x, y in holes)});")
    return "\n".join([*lines, f"gar GF x = {last} & y = {last};"])


def commands(family: str, scratch: Path, sides: list[int]) -> Iterator[tuple[int, list[str]]]:
    if family in PUBLIC:
        pattern, size, _ = PUBLIC[family]
        paths = sorted((int(re.findall(size, path.name)[0]), path) for path in CORPUS.glob(pattern))
        if not paths:
            sys.exit(f"There is no corpus in {CORPUS}: set REPAIRRL_SHARED.")
        yield from ((number, ["check", str(path.resolve())]) for number, path in paths)
        return
    for side in sides:
        (path := scratch / "grid.spectra").write_text(grid_world(side), encoding="utf-8")
        yield side, ["synth", str(path), "-o", str(scratch / "grid.shield")]


def measure(family: str, label: str, checkout: Path, options: argparse.Namespace) -> Curve:
    curve: Curve = []
    with tempfile.TemporaryDirectory() as scratch:
        for size, command in commands(family, Path(scratch), options.side or list(SIDES)):
            run = solved([sys.executable, "-m", "repairrl", *command], options.seconds, checkout)
            figures = f"{run.cpu:7.2f} s of CPU {run.wall:7.2f} s of wall {run.megabytes:5} MB"
            print(f"{family:11} {size:5} {label:9} {run.verdict:12} {figures}", flush=True)
            if run.verdict == "undecided":
                break
            curve.append((size, run))
    return curve


def plot(curves: dict[str, dict[str, Curve]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1 + 3 * len(curves), 5.5), layout="constrained")
    columns = figure.subplots(2, len(curves), squeeze=False, sharex="col").T
    for (family, versions), (time, memory) in zip(curves.items(), columns, strict=True):
        for label, curve in versions.items():
            sizes = [size for size, _ in curve]
            time.plot(sizes, [run.cpu for _, run in curve], "o-", label=label)
            memory.plot(sizes, [run.megabytes for _, run in curve], "o-")
        time.set(title=family, yscale="log", ylabel="CPU seconds")
        memory.set(xlabel=PUBLIC[family][2] if family in PUBLIC else "side", ylabel="MB", ylim=(0, None))
        if family not in PUBLIC:
            memory.set_xscale("log", base=2)
        ticks = sorted({size for curve in versions.values() for size, _ in curve})
        memory.set_xticks(ticks, map(str, ticks))
    columns[0][0].legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    families = [*PUBLIC, "grid"]
    parser = argument_parser(__doc__)
    parser.add_argument("--family", action="append", choices=families, help="only these")
    parser.add_argument("--side", action="append", type=int, help="only grids with these sides")
    parser.add_argument("--seconds", type=int, default=300, help="the limit of CPU time for each size")
    parser.add_argument("--baseline", type=Path, metavar="DIR", help="measure this checkout too")
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "scaling.png", metavar="FILE")
    options = parser.parse_args()
    checkouts = {"current": ROOT} | ({"baseline": options.baseline} if options.baseline else {})
    curves = {
        family: {label: measure(family, label, checkout, options) for label, checkout in checkouts.items()}
        for family in options.family or families
    }
    plot(curves, options.out)
    print(f"Wrote {options.out}.")
