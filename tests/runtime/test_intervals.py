"""The short way for intervals decides as the tracker does on whole sets."""

import random

import pytest

import repairrl
from repairrl import Shield, Specification, UnrealizableError
from repairrl.runtime import intervals
from tests.methods.noisy import ACTIONS, Plant

CART = """module Cart
env boolean windy;
env Real(0..20, 0.5) x;  // @noise 1.5 {}
sys Int(0..2) u;
asm x = 10;
asm G(u = 0 -> next(x) <= x & next(x) >= x - 1);
asm G(u = 1 -> next(x) = x | next(windy) & next(x) = x + 0.5 | x < 5 & next(x) = x + 1);
asm G(u = 2 & (x < 11 | x >= 11.5) -> next(x) >= x & next(x) <= x + 1);
asm G(u = 2 & x >= 11 & x < 11.5 -> next(x) >= 13 & next(x) < 13.5);
asm G(x < 7 -> !next(windy));
gar G(x >= 2 & x < 18);
{}
"""


def compare(shield, first, following, rng):
    """Play with some wrong readings and forbidden actions. Gives the share of steps on the short way."""
    plain = Shield.from_bytes(shield.to_bytes())
    plain.strategy.tracker.intervals = None
    estimator, long = shield.strategy.tracker.estimator, []
    observe = estimator.observe
    estimator.observe = lambda *given: long.append(1) or observe(*given)
    for _ in range(10):
        episodes, truth = (shield.start(), plain.start()), first
        for _ in range(40):
            error = rng.uniform(-1, 1) * shield.sensors[0].noise
            x = truth["x"] + error if rng.random() < 0.96 else rng.choice([None, 0, 5])
            decision, expected = (each.observe({**truth, "x": x}) for each in episodes)
            assert decision == expected
            allowed = [u for u in range(3) if decision.mask[u] or rng.random() < 0.03]
            u = rng.choice(allowed or [0])
            assert episodes[0].commit(u) == episodes[1].commit(u)
            if rng.random() < 0.3:
                assert episodes[0].memory == episodes[1].memory
            truth = following(truth, u)
    return 1 - len(long) / 400


@pytest.mark.parametrize("most", [20, 1 << 17])
@pytest.mark.parametrize(
    ("errors", "guarantee", "is_short"),
    [
        ("", "gar G(windy & x > 12 -> u != 2);", True),
        ("@outliers", "sys boolean high; gar G(high <-> x >= 14); gar G(high -> next(u) != 2);", True),
        ("", "gar G(u = 0 & x > 3 -> next(u) != 2);", False),
        ("", "gar G(u = 0 -> next(u) != 2);", True),
    ],
)
def test_a_cart(errors, guarantee, is_short, most, monkeypatch):
    monkeypatch.setattr(intervals, "_MOST_CACHED", most)
    shield = repairrl.synthesize(Specification.parse(CART.format(errors, guarantee)), actions=ACTIONS)
    rng = random.Random(0)

    def following(state, u):
        x, windy = state["x"], state["x"] >= 7 and rng.random() < 0.3
        moves = [0, windy / 2, x < 5] if u == 1 else [0, (u - 1) / 2, u - 1]
        move = 2 if (u, x) == (2, 11) else rng.choice(moves)
        return {"x": min(max(x + move, 0), 19.5), "windy": windy}

    assert (compare(shield, {"x": 10, "windy": False}, following, rng) > 0.3) == is_short


def share_on(plant):
    try:
        shield = repairrl.synthesize(plant.specification(), actions=ACTIONS, model=plant.model())
    except UnrealizableError:
        return 0

    def following(state, u):
        return dict(zip("xv", plant.rng.choice(plant.following((state["x"], state["v"]), u)), strict=True))

    return compare(shield, dict(zip("xv", plant.starts[0], strict=True)), following, plant.rng)


@pytest.mark.parametrize("kind", ["written", "model", "ending"])
def test_random_plants(kind):
    plants = [Plant(seed, written=kind == "written", ending=kind == "ending") for seed in range(25)]
    assert max(share_on(plant) for plant in plants if not plant.noise[1]) > 0.5
