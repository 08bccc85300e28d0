"""Least risks by Storm, for `risk.shields`. It runs in a process of its own, since stormpy is under the GPL.

Run: python benchmarks/baselines/with_storm.py MODEL.npz MODE OUT.npy

MODE is "exact", "sound" (the default of stormpy) or "unsound".
It prints the CPU seconds of the solving alone.
"""

import sys
import time
from fractions import Fraction

import numpy as np
import stormpy


def build(data: dict[str, np.ndarray], exact: bool) -> object:
    """The rows are in the order of the states and then of the actions. Unsafe states have the label "bad"."""
    number = stormpy.Rational if exact else float
    starts, actions, states = data["starts"].tolist(), int(data["actions"]), len(data["bad"])
    builder = stormpy.datastructures.SparseMatrixBuilder[number](
        force_dimensions=False, has_custom_row_grouping=True
    )
    columns, odds = data["columns"].tolist(), data["odds"].tolist()
    for row in range(states * actions):
        if row % actions == 0:
            builder.new_row_group(row)
        entries = slice(starts[row], starts[row + 1])
        values = odds[entries]
        if exact:
            values = [number(str(Fraction(value) / sum(map(Fraction, values)))) for value in values]
        for column, value in zip(columns[entries], values, strict=True):
            builder.add_next_value(row, column, value)
    labeling = stormpy.models.StateLabeling(states)
    for label, members in (("init", [0]), ("bad", np.flatnonzero(data["bad"]).tolist())):
        labeling.add_label(label)
        labeling.set_states(label, stormpy.datastructures.BitVector(states, members))
    parts = stormpy.models.SparseModelComponents[number](builder.build(), labeling)
    return stormpy.models.SparseMdp[number](parts)


def main(source: str, mode: str, out: str) -> None:
    data = dict(np.load(source))
    model = build(data, mode == "exact")
    bound = f"<={data['horizon']}" if data["horizon"] else ""
    formula = stormpy.parse_property(f'Pmin=? [F{bound} "bad"]')
    environment = stormpy.Environment() if mode == "unsound" else stormpy.environments.default(model)
    print("solving", flush=True)
    began = time.process_time()
    result = stormpy.model_checking(model, formula, only_initial_states=False, environment=environment)
    print(time.process_time() - began, flush=True)
    values = [result.get_value(state) for state in range(len(data["bad"]))]
    np.save(out, np.array(list(map(str, values)) if mode == "exact" else values))


if __name__ == "__main__":
    main(*sys.argv[1:])
