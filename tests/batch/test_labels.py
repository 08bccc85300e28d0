"""Packing a batch of labels gives what packing each row gives, and refuses the same rows."""

import enum

import numpy as np
import pytest

from repairrl.batch.labels import BatchPacker, columns_of
from repairrl.batch.table import HashTable
from repairrl.errors import InputError
from repairrl.runtime.labels import Layout
from repairrl.variables import BOOLEAN, Grid, Variable

Colour = enum.Enum("Colour", ["RED", "BLUE"])
GRIDS = [
    Grid(-0.3, 0.3, 0.002),
    Grid(0, 0.7, 0.3),
    Grid(1000, 1000.01, 1e-5),
    Grid(-5, 1e6, 1),
    Grid(0, 1e-9, 1e-11),
]
NUMBERS = [-4, -3, -1, 0, 1, 2, 5, 6, 100]
COLUMNS = [
    *(np.array(NUMBERS).astype(kind) for kind in ("i1", "u1", "i8", "u8", "f2", "f4", "f8", "?", "O", "U")),
    np.array([0.5, np.nan, np.inf, -np.inf, 1.0, -0.0], np.float32),
    np.array([[0], [1], [7]]),
    np.array([[0, 1], [1, 0]]),
    np.array(["RED", "BLUE", "red"]),
    [Colour.BLUE, "RED", None, True, 1, 0.7, np.float32(0.7), [1]],
]


def assert_same(variables, labels):
    layout, copies = Layout(variables), len(next(iter(labels.values())))
    expected = []
    for copy in range(copies):
        try:
            expected.append(
                Layout(variables).inputs.pack({name: each[copy] for name, each in labels.items()})
            )
        except InputError:
            expected.append(-1)
    packed = BatchPacker(layout).pack(columns_of(labels, copies, layout.inputs.names), copies)
    assert np.maximum(packed, -1).tolist() == expected
    return expected


@pytest.mark.parametrize("kind", ["f2", "f4", "f8"])
@pytest.mark.parametrize("grid", GRIDS, ids=str)
def test_floats_on_and_beside_the_edges(grid, kind):
    rng = np.random.default_rng(0)
    edges = [grid.low, grid.high, *(grid[at] for at in rng.integers(len(grid), size=60).tolist())]
    with np.errstate(over="ignore"):
        on = np.array([*edges, *np.float32(edges), *rng.uniform(grid.low, grid.high, 60)]).astype(kind)
    column = np.concatenate([on, *(np.nextafter(on, np.array(side, kind)) for side in (-np.inf, np.inf))])
    assert -1 in assert_same([Variable("x", "env", grid)], {"x": column}) or kind == "f2"


@pytest.mark.parametrize("values", [BOOLEAN, range(-3, 6), ("RED", "BLUE"), Grid(0, 5, 0.1)], ids=str)
def test_every_type_of_column(values):
    variables = [Variable("before", "env", range(3)), Variable("x", "env", values)]
    for column in COLUMNS:
        assert_same(variables, {"before": np.arange(len(column)) % 3, "x": column})


def test_tensors_and_arrays_given_whole():
    torch = pytest.importorskip("torch")
    variables = [Variable(f"a[{i}][{j}]", "env", Grid(0, 1, 0.1)) for i in range(2) for j in range(2)]
    cells = np.random.default_rng(0).integers(12, size=(30, 2, 2)) / 10
    for whole in (cells, cells.tolist(), torch.tensor(cells, dtype=torch.float32, requires_grad=True)):
        assert max(assert_same(variables, {"a": whole})) > 0
    assert set(assert_same(variables, {"a": cells[:, :1]})) == {-1}


@pytest.mark.parametrize("widths", [(3, 4), (20, 30), (40, 40, 5)])
def test_a_table_works_out_each_key_once_and_forgets_when_full(widths, monkeypatch):
    rng, table, asked = np.random.default_rng(0), HashTable(*widths), []
    keys = np.array([rng.integers(1 << width, size=3000) for width in widths])

    def look_up(parts):
        def fill(at):
            asked.append(tuple(parts[:, at]))
            return int(parts[:, at].sum())

        assert (table.get(list(parts), fill) == parts.sum(axis=0)).all()

    for _ in range(4):
        look_up(keys[:, rng.integers(3000, size=2000)])
    assert len(asked) == len(set(asked))
    monkeypatch.setattr("repairrl.batch.table._MOST_KEYS", 50)
    look_up(np.array([rng.integers(1 << width, size=3000) for width in widths]))
    assert len(table._known) <= 128
