"""A report's pictures, as the bytes of PNG and GIF files."""

from __future__ import annotations

import io
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from repairrl.experiments.cases import minepump, seaquest
from repairrl.experiments.cases.case import get_case
from repairrl.experiments.recorder import Env, EpisodeLog
from repairrl.experiments.records import RunRecord, RunSettings
from repairrl.experiments.reporting.tables import ArmResults
from repairrl.experiments.running.evaluation import evaluate
from repairrl.experiments.running.settings import Sweep
from repairrl.plot import add_legend, png

_BINS = 25
_FATES = {
    "oxygen": "runs out of oxygen",
    "surfaced": "reaches the surface",
    "collision": "collides",
    "time": "survives",
}
_LOST, _BEFORE, _BOTH = "#f2f2f2", "#f0a860", "#3b7ea1"


def learning_curves(sweep: Sweep, results: Sequence[ArmResults]) -> bytes:
    """Training reward and success: the mean over seeds, in a band of one standard error."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    both = figure.subplots(1, 2)
    edges = np.linspace(0, sweep.timesteps, _BINS + 1)
    # Arms that share a model share a curve.
    trained = {r.train[0].run.arm: r for r in results if r.train and r.arm.algorithm != "symbolic"}
    for axes, measure in zip(both, ("reward", "success"), strict=True):
        for (name, result), marker in zip(trained.items(), itertools.cycle("osx+^")):
            curves = np.ma.masked_invalid([_binned(record, measure, edges) for record in result.train])
            seen = curves.count(0) > 0
            mean = curves.mean(0)[seen]
            error = (curves.std(0, ddof=1) / np.sqrt(curves.count(0)))[seen].filled(0)
            label = get_case(sweep.case).arm(name).label
            # Hollow markers keep curves that coincide apart.
            axes.plot(edges[1:][seen], mean, label=label, marker=marker, fillstyle="none", linewidth=1)
            axes.fill_between(edges[1:][seen], mean - error, mean + error, alpha=0.2)
        axes.set(xlabel="steps", ylabel=f"training {measure}")
        axes.locator_params(axis="x", nbins=5)
        axes.grid(alpha=0.3)
    if trained:
        add_legend(figure, {}, *both[0].lines, columns=3)
    figure.suptitle(f"{sweep.case.capitalize()}: {sweep.label}")
    return png(figure)


def _binned(record: RunRecord, measure: str, edges: NDArray[Any]) -> NDArray[Any]:
    steps = [episode.step - 1 for episode in record.episodes]
    values = [float(getattr(episode, measure)) for episode in record.episodes]
    counts = np.histogram(steps, edges)[0]
    totals = np.histogram(steps, edges, weights=values)[0]
    return np.asarray(totals / np.where(counts, counts, np.nan))


def minepump_regions(run: RunSettings) -> bytes:
    """The winning inputs before and after a live repair."""
    repaired = evaluate(run, minepump.CASE.script, 1).shield
    figure = Figure(figsize=(7, 3), layout="constrained")
    shields = {"Before the repair": minepump.shield("minepump"), "After the repair": repaired}
    for axes, (title, shield) in zip(figure.subplots(1, 2), shields.items(), strict=True):
        assert shield is not None
        flags = (False, True)
        wins = [[shield.is_winning({"methane": m, "highwater": h}) for h in flags] for m in flags]
        axes.pcolormesh(wins, cmap=ListedColormap([_LOST, _BOTH]), vmin=0, vmax=1, edgecolors="white")
        axes.set_xticks([0.5, 1.5], ["low water", "high water"])
        axes.set_yticks([0.5, 1.5], ["no methane", "methane"])
        axes.set_title(title)
    add_legend(figure, {"winning": _BOTH, "outside the region": _LOST})
    return png(figure)


class Dive:
    """One deployment episode of the scripted diver: its frames, its path and its last shield."""

    def __init__(self, run: RunSettings) -> None:
        self.frames: list[Image.Image] = []
        self.path: list[tuple[int, int]] = []
        self.repaired_at: tuple[int, int] | None = None
        self._name = run.arm
        evaluation = evaluate(run, seaquest.CASE.script, 1, on_step=self._watch)
        assert evaluation.shield is not None
        self.shield = evaluation.shield
        self.ending = evaluation.record.episodes[0].ending
        if self.ending == "surfaced":
            # The last step only shows the game taking a life for bringing up no diver.
            del self.frames[-1], self.path[-1]
        _caption(self.frames[-1], f"{run.arm}: {_FATES[self.ending]}")

    def _watch(self, env: Env, log: EpisodeLog) -> None:
        labels = env.get_wrapper_attr("labels")
        self.path.append((labels["oxygen"], labels["depth"]))
        frame = Image.fromarray(np.asarray(env.render())).resize((320, 210), Image.Resampling.NEAREST)
        if env.get_wrapper_attr("repairs"):
            self.repaired_at = self.repaired_at or self.path[-1]
        status = "repaired" if self.repaired_at else "original"
        _caption(frame, f"{self._name}: oxygen {labels['oxygen']}, {status} specification")
        self.frames.append(frame)


def _caption(frame: Image.Image, text: str) -> None:
    draw = ImageDraw.Draw(frame)
    draw.rectangle((0, 188, *frame.size), fill="black")
    draw.text((18, 192), text, fill="white", font_size=12)


def seaquest_regions(static: Dive, adaptive: Dive) -> bytes:
    """The winning region before and after the live repair, under the two dives."""
    before, after = (np.array(seaquest.winning_region(dive.shield)) for dive in (static, adaptive))
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    colours = ListedColormap([_LOST, _BEFORE, _BOTH])
    axes.imshow(np.where(after, 2, before), cmap=colours, vmin=0, vmax=2, aspect="auto")
    for dive, name, style in ((static, "static", "--"), (adaptive, "adaptive", "-")):
        label = f"{name} shield: {_FATES[dive.ending]}"
        axes.plot(*zip(*dive.path, strict=True), style, color="black", label=label)
    axes.set(xlabel="oxygen", ylabel="depth", title="Seaquest: a diver that only ever steers down")
    axes.set_ylim(len(before) - 0.5, -0.5)
    if adaptive.repaired_at:
        arrow = {"arrowstyle": "->", "color": "white"}
        note = "oxygen falls faster:\nthe shield is repaired"
        axes.annotate(note, adaptive.repaired_at, (34, 6), color="white", arrowprops=arrow)
    regions = {"winning after the repair": _BOTH, "winning only before it": _BEFORE}
    add_legend(figure, regions, *axes.lines, columns=2)
    return png(figure)


def dive_animation(dives: Sequence[Dive]) -> bytes:
    """The dives side by side. One that has ended stays on its last frame."""
    length = max(len(dive.frames) for dive in dives)
    frames = [
        Image.fromarray(np.hstack([np.asarray(dive.frames[min(i, len(dive.frames) - 1)]) for dive in dives]))
        for i in range(length)
    ]
    file = io.BytesIO()
    durations = [130] * (length - 1) + [2000]
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return file.getvalue()
