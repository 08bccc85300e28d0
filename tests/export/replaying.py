"""Compiling an export, and playing the same trace in C and in the Python runtime."""

import csv
import io
import itertools
import math
import os
import random
import shutil
import subprocess
from dataclasses import dataclass, field

import numpy as np
import pytest

import repairrl
from repairrl.variables import Grid

COMPILER = shutil.which(os.environ.get("CC", "cc")) or shutil.which("gcc")
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wconversion", "-Wshadow"]
SANITIZED = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


def built(program, *sources, flags=SANITIZED):
    if COMPILER is None:
        pytest.skip("needs a C compiler")
    done = subprocess.run(
        [COMPILER, *STRICT, *flags, *sources, "-o", program], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return program


def replayer(shield, folder, **options):
    _, *sources = repairrl.export_shield(shield, folder, **options)
    return built(folder / "replay", *sources)


def run(program, trace=b"", *arguments):
    """Nothing is allocated, and the search for leaks would take longer than the run."""
    return subprocess.run(
        [program, *arguments],
        input=trace.encode() if isinstance(trace, str) else trace,
        capture_output=True,
        env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0"},
        timeout=120,
    )


def printed(program, trace=b"", *arguments):
    done = run(program, trace, *arguments)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().splitlines()


@dataclass
class Play:
    """A trace, and the line that the runtime's answers make of each row."""

    shield: repairrl.Shield
    rows: list = field(default_factory=list)
    lines: list = field(default_factory=list)

    @property
    def trace(self):
        text = io.StringIO()
        writer = csv.DictWriter(text, list(self.rows[0]))
        writer.writeheader()
        writer.writerows(self.rows)
        return text.getvalue()

    def record(self, number, episode, decision, inputs, outputs):
        """Complete the observed step."""
        nearest = -1 if decision.stuck else self._position(episode.nearest(outputs))
        found = [*decision.violations, *episode.commit(outputs)]
        status = "stuck" if decision.stuck else "recovering" if decision.recovering else "winning"
        status = "lost" if episode.befores is None else status
        names = ({v.name for v in found if v.side == side} for side in ("assumption", "guarantee"))
        broken = [sorted(" ".join(each).split()) for each in names]
        self.rows.append({"episode": number, **inputs, **outputs})
        self.lines.append(
            ("".join("01"[each] for each in decision.mask), broken[0], status, nearest, broken[1])
        )

    def _position(self, outputs):
        packer = self.shield.strategy.outputs
        return packer.codes.index(packer.pack(outputs))

    def differences(self, program, *arguments):
        found = printed(program, self.trace, "--details", *arguments)
        pairs = zip(map(parsed, found), self.lines, strict=True)
        return [(row, ours, theirs) for row, (ours, theirs) in enumerate(pairs) if ours != theirs]


def parsed(line):
    head, status, nearest, guarantees = line.split(" |", 3)
    mask, *assumptions = head.split()
    return mask, sorted(assumptions), status.strip(), int(nearest), sorted(guarantees.split())


def label(rng, variable, code, kind):
    """A value with this code. A real one is mostly on an edge of its cell, or next to one."""
    values = variable.values
    if not isinstance(values, Grid):
        return values[code]
    low, high = (kind(edge) for edge in values.span(code))
    near = [
        low,
        np.nextafter(low, kind(math.inf)),
        np.nextafter(high, kind(-math.inf)),
        high,
        (low + high) / 2,
    ]
    return rng.choice([each for each in near if each in values and values.index(each) == code])


def play(shield, seed, *, episodes=30, steps=25, missing=True, kind=np.float64):
    """Each episode has its own rates of missing readings, broken assumptions and forbidden actions."""
    rng, played, checker = random.Random(seed), Play(shield), shield.strategy.checker
    layout, axes = checker.layout, shield.strategy.tracker.reader.axes
    outputs = [layout.variables[name] for name in shield.actions[0]]
    for number in range(episodes):
        gaps, faults, defiance = (rng.choice([0, 0, 0.1, 0.4]) for _ in range(3))
        episode, before, codes = shield.start(), layout.first, {}
        for _ in range(steps):
            truth = _truth(rng, checker, axes, before, faults)
            for axis in axes:
                code = (truth & axis.field) >> axis.offset
                if axis.sensor.outliers and rng.random() < 0.15:
                    code = rng.randint(0, axis.top)
                if not (axis.sensor.sticks and axis in codes and rng.random() < 0.3):
                    codes[axis] = min(max(code + rng.randint(-axis.reach, axis.reach), 0), axis.top)
            inputs = {
                axis.variable.name: None
                if missing and rng.random() < gaps
                else label(rng, axis.variable, code, kind)
                for axis, code in codes.items()
            }
            left = [axis.top + 1 for axis in axes if inputs[axis.variable.name] is None]
            if math.prod(left) > 400:  # The runtime would take seconds.
                inputs = {axis.variable.name: label(rng, axis.variable, codes[axis], kind) for axis in axes}
            decision = episode.observe(inputs)
            allowed = [*itertools.compress(shield.actions, decision.mask)]
            action = rng.choice(shield.actions if rng.random() < defiance else allowed or shield.actions)
            if rng.random() < defiance / 3:  # A fallback that is not listed.
                action = {variable.name: rng.choice(variable.values) for variable in outputs}
            action = {v.name: label(rng, v, v.values.index(action[v.name]), kind) for v in outputs}
            played.record(number, episode, decision, inputs, action)
            if episode.befores is None:  # The runtime goes on from a guess, which the export does not trust.
                break
            step = before | truth | shield.strategy.outputs.pack(action)
            before = (checker.complete(step, shield.strategy.hidden) & layout.everything) << layout.width
    return played


def _truth(rng, checker, axes, before, faults):
    lawful = [*itertools.islice(checker.alternatives(before, sum(axis.field for axis in axes)), 200)]
    truth = rng.choice(lawful) if lawful else None
    for axis in axes if truth is None else rng.sample(axes, 1) * (rng.random() < faults):
        truth = (truth or 0) & ~axis.field | rng.randint(0, axis.top) << axis.offset
    return truth
