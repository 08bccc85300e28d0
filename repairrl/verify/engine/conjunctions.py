"""Shows that several constraints cannot all hold on a box, where none of them alone is ruled out.

If every row is at most 0 then so is any mixture of them, so a positive bound on a mixture refutes them all.
The mixture, and the slope of the line below each unstable ReLU, are free choices. A few steps of subgradient
ascent improve both (as in alpha-CROWN). Every choice gives a sound bound, so the search needs no care about
rounding.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from repairrl.verify.engine.bounds import Indices, Planes, Relaxation, Rows
from repairrl.verify.network import Floats

# The slack in the bounds covers the rounding of a mixture of this many rows.
MOST_MIXED = 64
MIXING_STEPS = 8
SLOPE_STEPS = (0.5, 0.35, 0.25)


@dataclass(frozen=True, eq=False)
class Remainder:
    """What is left open of some pairs of a box and a conjunction. `pairs` are their places among those given.

    Each conjunction can hold only between `lower` and `upper`. Its best bound is `least`, which is lowest at
    `corner`. `blame` says how much of that bound's looseness is owed to the width of each input.
    """

    pairs: Indices
    lower: Floats
    upper: Floats
    least: Floats
    corner: Floats
    blame: Floats


def refute(relaxation: Relaxation, owners: Indices, rows: Rows) -> Remainder:
    """Try to show, for each `i`, that no point of the box `owners[i]` has all of `rows[:, i]` at most 0."""
    single = relaxation.planes(owners, rows)
    pairs = np.flatnonzero(~(single.least > 0).any(axis=0))
    owners, rows = owners[pairs], rows[:, pairs]
    single = Planes(single.slopes[:, pairs], single.offsets[:, pairs], single.least[:, pairs])
    mixed, blame = _ascend(relaxation, owners, rows, _mixture(single, relaxation.radius[owners]))
    slopes, least = np.vstack([single.slopes, mixed.slopes[None]]), np.vstack([single.least, mixed.least])
    ends = relaxation.boxes.lower[owners], relaxation.boxes.upper[owners]
    lower, upper = _shrunk(*ends, slopes, least)
    left = ~((mixed.least > 0) | (lower > upper).any(axis=1))
    corner = np.where(mixed.slopes > 0, lower, upper)
    blame *= (upper - lower) / np.maximum(ends[1] - ends[0], 1e-300)
    return Remainder(pairs[left], lower[left], upper[left], mixed.least[left], corner[left], blame[left])


def _mixture(planes: Planes, radius: Floats) -> Floats:
    """For each pair, weights whose mixture of the planes has a high minimum, by multiplicative updates."""
    count = len(planes.least)
    best, weights = planes.least.max(axis=0), np.eye(count)[:, planes.least.argmax(axis=0)]
    if not 1 < count <= MOST_MIXED:
        return weights
    slopes = planes.slopes * radius
    swing = np.abs(slopes).sum(axis=2)
    scale = 1 / (swing + 1e-30)
    middle, slopes = (planes.least + swing) * scale, slopes * scale[..., None]
    trial = np.full(weights.shape, 1 / count)
    for step in range(MIXING_STEPS):
        slope, total = np.einsum("rp,rpx->px", trial, slopes), (trial * scale).sum(axis=0)
        least = ((trial * middle).sum(axis=0) - np.abs(slope).sum(axis=1)) / total
        weights, best = np.where(least > best, trial * scale / total, weights), np.fmax(least, best)
        at_corner = middle - np.einsum("rpx,px->rp", slopes, np.sign(slope))
        trial *= np.exp((at_corner - at_corner.max(axis=0)) * 3 / (2 + step))
        trial /= trial.sum(axis=0)
    return weights


def _ascend(relaxation: Relaxation, owners: Indices, rows: Rows, weights: Floats) -> tuple[Planes, Floats]:
    """The best plane found below each mixture, and the blame for its looseness."""
    layers = relaxation.layers
    # Each row pays for rounding by its own sizes, in which nothing has cancelled.
    constants = (weights * relaxation.constants(owners, rows)).sum(axis=0)
    of_inputs = np.einsum("rp,rpx->px", weights, rows.of_inputs)
    of_last = np.einsum("rp,rpy->py", weights, rows.of_outputs) @ relaxation.last_weight
    tables = [layer.table.take(owners, axis=1) for layer in layers]
    unstable = [layer.unstable[owners] for layer in layers]
    # How much steeper than the first choice each line below is. It turns about the ReLU's corner.
    turns = [np.zeros(table.shape[1:]) for table in tables]
    best = Planes(np.zeros(of_inputs.shape), *np.full((2, len(owners)), -np.inf))
    looseness: list[tuple[Floats, Floats]] = []
    steps = SLOPE_STEPS if any(map(np.any, unstable)) else ()
    for index, step in enumerate([*steps, 0.0]):
        slopes, offsets, chosen = of_last, constants.copy(), []
        for layer, (below, floor, steeper, higher), turn in reversed(
            [*zip(layers, tables, turns, strict=True)]
        ):
            negative = slopes < 0
            slope = below + np.where(negative, steeper, turn)
            intercept = floor + np.where(negative, higher, turn * layer.bias)
            chosen.append((slope, intercept, negative))
            offsets += np.einsum("pn,pn->p", slopes, intercept)
            if index == 0:
                looseness.append((np.abs(slopes) * layer.gap[owners], layer.shares[owners]))
            slopes = (slopes * slope) @ layer.weight
        slopes = slopes + of_inputs
        least = relaxation.least(owners, slopes) + offsets
        better = least > best.least
        best.slopes[better], best.offsets[better], best.least[better] = (
            slopes[better],
            offsets[better],
            least[better],
        )
        if not step:
            break
        values = relaxation.centre[owners] - np.sign(slopes) * relaxation.radius[owners]
        for layer, table, turn, free in zip(layers, tables, turns, unstable, strict=True):
            slope, intercept, negative = chosen.pop()
            sums = values @ layer.weight.T
            values = sums * slope + intercept
            turn += np.copysign(step, sums + layer.bias) * (free & ~negative)
            np.clip(turn, -table[0], 1 - table[0], out=turn)
    return best, _blame(looseness[::-1], np.abs(best.slopes) * relaxation.radius[owners])


def _blame(layers: list[tuple[Floats, Floats]], swing: Floats) -> Floats:
    """Trace what each neuron's lines cost the bound back to the inputs, given that cost and its `shares`.

    What the inputs do not explain of a neuron's interval comes from earlier lines, so it is blamed as they
    are. Where no line costs anything, the bound's own `swing` along each input decides.
    """
    blame = np.zeros(swing.shape)
    for cost, shares in layers:
        direct = np.einsum("pn,pnx->px", cost, shares)
        inherited = np.maximum(cost.sum(axis=1) - direct.sum(axis=1), 0)
        blame += blame / (blame.sum(axis=1, keepdims=True) + 1e-300) * inherited[:, None] + direct
    return blame + 1e-9 * swing


def _shrunk(lower: Floats, upper: Floats, slopes: Floats, least: Floats) -> tuple[Floats, Floats]:
    """Each box without the slices on which one of its planes is already positive."""
    # How far from its best corner one input can move before the plane reaches 0. Rounded outwards.
    room = np.maximum(-least, 0)[..., None] / np.abs(slopes) * (1 + 1e-9)
    rising = np.where(slopes > 0, room, np.inf).min(axis=0)
    falling = np.where(slopes < 0, room, np.inf).min(axis=0)
    return np.fmax(lower, np.nextafter(upper - falling, -np.inf)), np.fmin(
        upper, np.nextafter(lower + rising, np.inf)
    )
