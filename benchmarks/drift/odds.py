"""Worlds of chance whose slip doubles. `python -m benchmarks risk.shields drift` plays them."""

from dataclasses import replace

from benchmarks.risk.worlds import colour_bomb, lake

ONSET = 2_000
SLIPS = (
    (replace(lake(4, 0.9, 0.15), name="Icy lake"), lake(4, 0.8, 0.15)),
    (colour_bomb(0.1), colour_bomb(0.2)),
)
