"""Writes a flight proof's folder: JSON, the map, counterexamples and the proof itself."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from repairrl._support.files import write_atomically
from repairrl.envs.flight import CONFLICT, MARGIN, MAX_TIME, STEP, FlightState
from repairrl.plot import add_legend, png
from repairrl.verify.flight.cells import Status
from repairrl.verify.flight.geometry import is_critical
from repairrl.verify.flight.proof import FILE_NAME, VERSION, FlightProof
from repairrl.verify.flight.replay import trajectory

COUNTEREXAMPLES = 20
_DRAWN = 4
_RATES = (-80, -40, -10, 10, 40, 80)
_PROVED, _UNSAFE, _UNKNOWN, _OUTSIDE = "#56b4e9", "#d55e00", "#222222", "#f2f2f2"
_COLOURS = {Status.PROVED: _PROVED, Status.CONFIRMED: _UNSAFE, Status.OUTSIDE: _OUTSIDE}


def write_report(proof: FlightProof, folder: Path) -> dict[str, Any]:
    """Write the files into an existing folder, and return the summary that `result.json` holds."""
    summary, examples = proof.to_json(), counterexamples(proof)
    proof.save(folder / FILE_NAME)
    write_atomically(folder / "result.json", json.dumps(summary, indent=2) + "\n")
    write_atomically(
        folder / "counterexamples.json", json.dumps({"version": VERSION, "encounters": examples})
    )
    write_atomically(folder / "map.png", png(_map(proof, summary["volume"])))
    write_atomically(folder / "counterexamples.png", png(_trajectories(examples[:_DRAWN])))
    return summary


def counterexamples(proof: FlightProof) -> list[dict[str, Any]]:
    """Encounters from a sample of confirmed cells, alternately colliding in closed loop and not."""
    cells = proof.cells
    confirmed = np.random.default_rng(0).permutation(cells.having(Status.CONFIRMED))
    in_loop = cells.collides_in_loop[confirmed]
    place_in_kind = np.where(in_loop, in_loop.cumsum(), (~in_loop).cumsum())
    return [
        {
            "lower": cells.lower[cell].tolist(),
            "upper": cells.upper[cell].tolist(),
            "held": trajectory(proof.policy, cells.witness[cell].astype(float), held=True),
            "closed_loop": trajectory(proof.policy, cells.witness[cell].astype(float), held=False),
        }
        for cell in confirmed[np.argsort(place_in_kind, kind="stable")[:COUNTEREXAMPLES]]
    ]


def _map(proof: FlightProof, volume: dict[str, float]) -> Figure:
    figure = Figure(figsize=(12, 7), layout="constrained")
    times, misses = np.meshgrid(np.linspace(-CONFLICT, MAX_TIME, 450), np.linspace(-330, 330, 400))
    colours = ListedColormap([_COLOURS.get(status, _UNKNOWN) for status in Status])
    for axes, rate in zip(figure.subplots(2, 3, sharex=True, sharey=True).flat, _RATES, strict=True):
        heights = misses - rate * (times + CONFLICT / 2)
        states = np.column_stack([heights.ravel(), np.full(times.size, rate), times.ravel()])
        status = np.where(is_critical(states), proof.cells.status_at(states), Status.OUTSIDE)
        axes.pcolormesh(
            times, misses, status.reshape(times.shape), cmap=colours, vmin=0, vmax=len(Status) - 1
        )
        axes.set_title(f"v = {rate} ft/s")
        axes.set_xlabel("t1: time to the conflict (s)")
        axes.set_ylabel("coasting height at mid-conflict (ft)")
        axes.label_outer()
    figure.suptitle("Slices of the critical set: does the policy's acceleration clear the intruder, if held?")
    labels = {
        f"proved ({volume['proved']:.1%} of the volume)": _PROVED,
        f"confirmed unsafe ({volume['confirmed_unsafe']:.1%})": _UNSAFE,
        f"unknown ({volume['unknown']:.2%})": _UNKNOWN,
        "not critical": _OUTSIDE,
    }
    add_legend(figure, labels)
    return figure


def _trajectories(examples: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(10, 7), layout="constrained")
    figure.suptitle("Counterexamples near the conflict" if examples else "No counterexample was confirmed")
    for index, example in enumerate(examples, start=1):
        axes = figure.add_subplot(2, 2, index)
        z, v, t1 = example["held"]["states"][0]
        axes.fill_between(
            [max(t1, 0), t1 + CONFLICT], -MARGIN, MARGIN, color="#dddddd", label="collision zone"
        )
        for kind, colour, style in (("held", _UNSAFE, "-"), ("closed_loop", "#0072b2", "--")):
            label = f"{kind.replace('_', ' ')}: {'collides' if example[kind]['collision'] else 'clears'}"
            axes.plot(*_curve(example[kind]), color=colour, linestyle=style, label=label)
        axes.set_title(f"z = {z:.0f} ft, v = {v:.1f} ft/s, t1 = {t1:.1f} s")
        axes.set(xlabel="time (s)", ylabel="relative height (ft)", ylim=(-4 * MARGIN, 4 * MARGIN))
        axes.set_xlim(max(t1 - 2 * CONFLICT, 0), t1 + CONFLICT + STEP)
        axes.legend(fontsize="small")
    return figure


def _curve(flown: dict[str, Any]) -> tuple[Any, Any]:
    within = np.linspace(0, STEP, 9)
    steps = zip(flown["states"], flown["accelerations"], strict=False)
    heights = [FlightState(*state).after(acceleration, within).z for state, acceleration in steps]
    return (STEP * np.arange(len(heights))[:, None] + within).ravel(), np.ravel(heights)
