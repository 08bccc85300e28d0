"""Each run's breaches under repair, against those under the static shield."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.drift.faults import STEPS
from benchmarks.drift.play import Case
from benchmarks.drift.report import Runs


def plot(results: Sequence[tuple[Case, Runs]], path: Path) -> None:
    axes = Figure(figsize=(7, 3.6), layout="constrained").subplots()
    for method, label in {"written": "written", "table": "on a table", "simulator": "on a simulator"}.items():
        own = [runs for case, runs in results if case.plant.method == method]
        static, repair = ([runs[arm]["breaches"] for runs in own] for arm in ("static", "repair"))
        axes.scatter(static, repair, s=14, alpha=0.55, linewidths=0, label=label)
    axes.plot([0, STEPS], [0, STEPS], color="grey", linewidth=1, linestyle="--", label="no better")
    axes.set(xscale="symlog", yscale="symlog", xlim=(-0.3, STEPS), ylim=(-0.3, STEPS))
    axes.set(xlabel="breaches under a static shield", ylabel="breaches with repair")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.set_title(f"{len(results)} generated plants with faults, {STEPS:,} steps each")
    axes.legend(loc="upper center")
    axes.figure.savefig(path, dpi=110)
