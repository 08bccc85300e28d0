"""The least margin that admits some steps."""

import numpy as np
import pytest

from repairrl.methods.grid.margins import describe, least_widening, widened
from repairrl.models.model import Model, ModelView
from repairrl.spec import Specification
from tests.models.helpers import random_transitions, successors

TANK = Specification.parse("module M env Real(0..10, 0.5) level; sys boolean fill;")


def tank():
    def step(state, action, rng):
        return {"level": np.maximum(0, state["level"] + (1 if action["fill"] else -1))}

    return ModelView(
        Model.from_simulator(TANK, step, [{"fill": False}, {"fill": True}]), TANK.variables
    ).transitions(None)


def cells(transitions, move):
    return {cell for cell, _ in successors(transitions)[move]}


def test_a_margin_is_the_least_and_covers_unvisited_moves_of_the_same_kind():
    model = tank()
    widening = least_widening(model, [(20 + 4, 8)], headroom=1.5)
    repaired = widened(model, widening)
    assert describe(model, widening) == ["where it says that level rises, next(level) may be up to 1 higher"]
    assert (cells(repaired, (1, 11)), cells(repaired, (0, 11))) == ({13, 14, 15}, {9})
    assert cells(repaired, (1, 16)) == {18, 19, None}


def test_a_margin_stops_at_a_floor_and_takes_headroom_when_it_grows_again():
    model = tank()
    steps = [(10, 7), (12, 6)]
    assert cells(widened(model, least_widening(model, steps, headroom=1)), (0, 15)) == set(range(9, 14))
    repaired = widened(model, least_widening(model, steps, headroom=1.5))
    assert (cells(repaired, (0, 15)), cells(repaired, (0, 3))) == (set(range(7, 14)), {0, 1})


@pytest.mark.parametrize("seed", range(10))
def test_a_repair_admits_the_steps_and_all_that_was_admitted_before(seed):
    rng = np.random.default_rng(seed)
    model = random_transitions(rng, [(20,), (6, 5), (3, 4, 3)][seed % 3], ends=0.1)
    unknown = np.flatnonzero(~model.having(slice(None)))
    steps = [
        (int(move), int(rng.integers(model.space.size)))
        for move in [*rng.integers(model.moves, size=5), *unknown]
    ]
    after = successors(
        widened(model, least_widening(model, steps, headroom=1 + seed % 2 / 2, by_action=seed > 6))
    )
    after = {move: {cell for cell, _ in found} for move, found in after.items()}
    assert all(cell in after[divmod(move, model.space.size)] for move, cell in steps)
    assert all({cell for cell, _ in found} <= after[move] for move, found in successors(model).items())


def test_a_second_miss_gives_headroom_to_the_margins_of_a_real_variable():
    model = tank()
    widening = least_widening(model, [(20 + 4, 8), (10, 6)], headroom=1.5)
    assert [clause.rpartition("up to ")[2] for clause in describe(model, widening)] == [
        "1.5 higher",
        "1.5 lower",
    ]


def test_an_enums_margin_is_every_value():
    spec = Specification.parse("module M env {A, B, C, D} mode; sys boolean go;")
    model = ModelView(
        Model.from_simulator(spec, lambda state, action, rng: state, [{"go": True}]), spec.variables
    ).transitions(None)
    widening = least_widening(model, [(1, 2)], headroom=1.5)
    assert describe(model, widening) == ["where it says that mode stays, next(mode) may differ"]
    assert cells(widened(model, widening), (0, 3)) == {0, 1, 2, 3}
