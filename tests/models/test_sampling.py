"""Sampling a simulator: what the boxes hold, and the mistakes that a simulator can make."""

import logging
import os
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from repairrl import synthesize
from repairrl.errors import InputError, LimitError
from repairrl.models.counting import averaged
from repairrl.models.model import Model, ModelView
from repairrl.models.simulator import Axis, Simulator
from repairrl.spec import Specification
from repairrl.variables import Grid, Variable
from tests.models.helpers import successors

PLANE = Specification.parse("module M env Real(0..4, 0.1) x; env Real(-2..2, 0.1) y; sys boolean go;")
LINE = Specification.parse("module M env Int(1..9) n; env {A, B} mode; env boolean lit; sys boolean go;")
ACTIONS = [{"go": False}, {"go": True}]


def boxes(spec, step, **options):
    return ModelView(Model.from_simulator(spec, step, ACTIONS, **options), spec.variables).transitions(None)


def drifting(state, action, rng):
    noise = rng.uniform(-0.15, 0.15, (len(state["x"]), 2))
    return {"x": state["x"] + 0.3 * action["go"] + noise[:, 0], "y": 0.9 * state["y"] + noise[:, 1]}


def slanting(state, action, rng):
    gust = rng.random(len(state["x"]))
    return {"x": state["x"] / 2 + 2 * gust, "y": state["y"] / 2 + 0.8 * gust}


def wrapping(state, action, rng):
    return {
        "x": (state["x"] + 0.33 + 0.2 * state["y"]) % 4,
        "y": state["y"] * rng.choice([0.9, 1.0], len(state["y"])),
    }


def seldom(state, action, rng):
    return {"x": np.where(rng.random(len(state["x"])) < 0.001, 0.0, state["x"]), "y": state["y"]}


@pytest.mark.parametrize("step", [drifting, slanting, wrapping, seldom])
def test_the_boxes_hold_what_fair_runs_of_the_simulator_do(step):
    model = Model.from_simulator(PLANE, step, ACTIONS)
    listed = successors(ModelView(model, PLANE.variables).transitions(None))
    fair = averaged(replace(model._source, samples=20))
    assert np.bincount(fair.move, fair.weight).tolist() == [20] * 3200
    steps = zip(fair.move.tolist(), fair.cell.tolist(), strict=True)
    assert [s for s in steps if (None if s[1] < 0 else s[1], False) not in listed[divmod(s[0], 1600)]] == []


def test_the_boxes_hold_little_else():
    cell = 20 * 40 + 20  # x in [2, 2.1), y in [0, 0.1)
    assert {divmod(c, 40) for c, _ in successors(boxes(PLANE, drifting), cell)[1, cell]} == {
        (x, y) for x in range(21, 26) for y in range(18, 23)
    }
    assert len(successors(boxes(PLANE, slanting), cell)[0, cell]) < 21 * 9 / 2
    assert successors(boxes(PLANE, seldom), cell)[0, cell] == {(cell, False), (20, False)}
    assert {c // 40 for c, _ in successors(boxes(PLANE, wrapping))[0, 36 * 40 + 20]} == {39, 0}


def test_a_real_output_stands_for_its_whole_cell():
    spec = Specification.parse("module M env Real(0..4, 0.1) x; sys Real(0..1, 0.5) u;")
    model = Model.from_simulator(spec, lambda s, a, rng: {"x": s["x"] + a["u"]}, [{"u": 0.25}])
    assert successors(ModelView(model, spec.variables).transitions(None))[0, 0] == {
        (c, False) for c in range(6)
    }


def test_many_samples_share_calls_and_find_a_rare_draw():
    sizes = []

    def step(state, action, rng):
        sizes.append(len(state["n"]))
        return state | {"lit": abs(rng.random(len(state["n"])) - 0.5) < 0.0005}

    found = boxes(LINE, step, samples=40_000)
    assert all(len(cells) == 2 for cells in successors(found).values())
    assert sum(sizes) >= 40_000 * found.moves and len(sizes) < 2000


def test_a_normal_draw_reaches_at_least_four_deviations():
    found = boxes(PLANE, lambda s, a, rng: {"x": rng.normal(s["x"], 0.11), "y": s["y"]})
    assert {c // 40 for c, _ in successors(found)[0, 20 * 40]} - {14, 26} == set(range(15, 26))


def test_discrete_successors_are_exact():
    def step(state, action, rng):
        jump = rng.integers(-1, 2, len(state["n"])) * 2
        return {"n": state["n"] + jump, "mode": np.where(jump > 0, "B", state["mode"]), "lit": jump == 0}

    found = boxes(LINE, step)

    def after(n):
        cells = successors(found)[0, found.space.cell({"n": n, "mode": "A", "lit": False})]
        return {cell if cell is None else tuple(found.space.state(cell).values()) for cell, _ in cells}

    assert after(5) == {(3, "A", False), (5, "A", True), (7, "B", False)}
    assert after(9) == {(7, "A", False), (9, "A", True), None}
    found = boxes(LINE, step, out_of_range="clip")
    assert after(9) == {(7, "A", False), (9, "A", True), (9, "B", False)}


@pytest.mark.parametrize("ends", [(-15, 15, 0.02), (0, 1, 0.3), (0, 1, 0.9), (-0.2095, 0.2095, 0.01)])
def test_arrays_fall_in_the_same_cells_as_labels(ends):
    grid = Grid(*ends)
    edges = np.array([*grid, grid.high, grid.low - 7, grid.high + 7])
    points = np.concatenate([edges, np.nextafter(edges, 99), np.nextafter(edges, -99), edges + ends[2] * 0.6])
    expected = [grid.index(x) if x in grid else -1 if x < grid.low else len(grid) for x in points.tolist()]
    assert Axis(Variable("x", "env", grid)).codes(points).tolist() == expected


def test_workers_share_the_work_and_give_the_same_model(tmp_path, caplog, capsys):
    spec = Specification.parse("module M env Real(0..4, 0.02) x; env Real(-2..2, 0.02) y; sys boolean go;")

    def step(state, action, rng):
        (tmp_path / str(os.getpid())).touch()
        return {"x": state["x"] + rng.exponential(0.01, len(state["x"])), "y": state["y"]}

    alone, other = (boxes(spec, step, samples=5, seed=seed, workers=1) for seed in (0, 1))
    assert len(list(tmp_path.iterdir())) == 1 and not capsys.readouterr().err
    with caplog.at_level(logging.INFO):
        shared = boxes(spec, step, samples=5, workers=2, progress=True)
    assert np.array_equal(alone.high, shared.high) and not np.array_equal(alone.high, other.high)
    assert "100%" in caplog.text and "100%" in capsys.readouterr().err


def test_a_simulator_may_change_what_it_is_given():
    def step(state, action, rng):
        state["x"] += 0.3 * action.pop("go")
        return state

    pure = boxes(PLANE, lambda s, a, rng: {"x": s["x"] + 0.3 * a["go"], "y": s["y"]})
    assert successors(boxes(PLANE, step)) == successors(pure)


@pytest.mark.parametrize(
    ("spec", "change", "message"),
    [
        (
            PLANE,
            lambda s: s | {"y": np.where((s["x"] == 3.9) & (s["y"] == -2), np.nan, 0)},
            r"y = NaN, .* from x = 3.9, y = -2.0",
        ),
        (PLANE, lambda s: s | {"x": s["x"] + np.inf}, "x = inf"),
        (PLANE, lambda s: s | {"y": s["y"][:, None]}, r"y with the shape \(\d+, 1\)"),
        (PLANE, lambda s: s | {"y": 0.0}, r"y with the shape \(\)"),
        (PLANE, lambda s: {"x": s["x"], "Y": s["y"]}, "lacks the variable y. Is 'Y' meant"),
        (PLANE, lambda s: (s["x"], s["y"]), "must return a dictionary .* not tuple"),
        (PLANE, lambda s: s | {"x": s["x"].astype(str)}, "x = '.*not a number"),
        (LINE, lambda s: s | {"n": s["n"] + 0.5}, r"n = \d.5, which is not an integer"),
        (LINE, lambda s: s | {"mode": s["n"]}, "mode = .*not one of A, B"),
        (LINE, lambda s: s | {"lit": s["n"] + 1}, "lit = .*not a Boolean"),
    ],
)
def test_a_wrong_answer_of_the_simulator_is_named(spec, change, message):
    with pytest.raises(InputError, match=message):
        boxes(spec, lambda state, action, rng: change(state))


def test_the_simulators_own_error_says_what_it_was_given():
    with pytest.raises(ValueError, match=r"(?s)ambiguous.*states at once"):
        boxes(PLANE, lambda state, action, rng: state if state["x"] > 0 else None)


@pytest.mark.parametrize(
    ("width", "options", "message"),
    [
        (0.00001, {}, r"10,000,000,000 cells.* limit .* GB"),
        (0.0002, {"samples": 1000}, r"50,000,000,000 samples.* limit .* GB"),
        (0.1, {"samples": 3}, "at least 4"),
        (0.1, {"samples": 2.5}, "samples must be a whole number"),
        (0.1, {"workers": 0}, "workers must be"),
        (0.1, {"out_of_range": "wrap"}, "'unsafe' or 'clip'"),
    ],
)
def test_what_is_past_a_limit_is_refused_before_sampling(width, options, message):
    spec = Specification.parse(f"module M type U = Real(0..1, {width}); env U x; env U y; sys boolean go;")
    calls = []
    with pytest.raises(InputError, match=message):
        boxes(spec, lambda state, action, rng: calls.append(1) or state, **options)
    assert len(calls) <= len(ACTIONS)


@pytest.mark.parametrize("kind", [np.float32, np.float16])
@pytest.mark.parametrize("ends", [(0, 1, 0.1), (-1.2, 0.6, 0.01), (0, 0.7, 0.3), (1.123456789, 2, 0.05)])
def test_a_short_float_counts_as_the_decimal_that_it_prints_as(kind, ends):
    grid = Grid(*ends)
    edges, axis = np.array([*grid, grid.high], dtype=kind), Axis(Variable("x", "env", grid))
    points = np.concatenate([edges, np.nextafter(edges, kind(99)), np.nextafter(edges, kind(-99))])
    printed = np.array([float(str(point)) for point in points])
    assert axis.codes(axis.readings(points)).tolist() == axis.codes(printed).tolist()


def test_a_float32_at_a_wall_is_inside_the_grid():
    spec = Specification.parse("module M env Real(-1.2..0.6, 0.1) x; sys boolean go;")
    found = boxes(
        spec, lambda s, a, rng: {"x": np.clip(s["x"] + 4 * a["go"] - 2, -1.2, 0.6).astype(np.float32)}
    )
    assert found.low.tolist() == found.high.tolist() == [[0] * 18 + [17] * 18]
    labels = {"label_state": lambda s, _: {"x": np.float32(s)}, "label_action": ACTIONS.__getitem__}
    table = Model.from_table({x: [[(1.0, x, 0, False)]] for x in (-1.2, -0.3, 0.6)}, **labels)
    assert ModelView(table, spec.variables).transitions(None).low.tolist() == [[0, 9, 17]]


def test_limits_on_the_odds_are_checked_before_the_simulator_is_called_again(monkeypatch):
    model = Model.from_simulator(PLANE, drifting, ACTIONS)
    monkeypatch.setattr(Simulator, "run", None)
    with pytest.raises(LimitError, match="100,000 steps on 1,600 cells"):
        synthesize(PLANE, model=model, risk=0.1, horizon=100_000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=100_000))
    with pytest.raises(LimitError, match="this machine's"):
        synthesize(PLANE, model=model, risk=0.1, horizon=10)
    with pytest.raises(LimitError, match="this machine's"):
        Model.from_simulator(PLANE, drifting, ACTIONS)
