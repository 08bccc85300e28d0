import random

from repairrl.game.explain.cores import minimal_subset, needed_assumptions, unrealizable_core
from repairrl.symbolic.arena import Arena
from tests.generators import random_spec
from tests.naive import NaiveGame


def test_minimal_subset_finds_one_of_the_minimal_sets():
    rng = random.Random(0)
    for _ in range(300):
        wanted = [set(rng.sample(range(12), rng.randint(0, 4))) for _ in range(3)]
        found = minimal_subset(range(12), lambda kept, wanted=wanted: any(w <= set(kept) for w in wanted))
        assert found == sorted(found)
        assert set(found) in wanted and not any(w < set(found) for w in wanted)


def test_minimal_subset_prefers_earlier_items():
    assert minimal_subset("abcd", lambda kept: "b" in kept or "d" in kept) == ["b"]


def test_cores_and_needed_assumptions_are_minimal(engine):
    sizes = set()
    for seed in range(2000, 2150):
        kernel = random_spec(seed).kernel
        realizable = NaiveGame(kernel).realizable()
        find, side = (
            (needed_assumptions, kernel.assumptions) if realizable else (unrealizable_core, kernel.guarantees)
        )
        found = find(Arena(kernel), kernel)
        part = kernel.without({formula.name for formula in side} - set(found))
        assert NaiveGame(part).realizable() == realizable
        for name in found:
            assert NaiveGame(part.without([name])).realizable() != realizable
        sizes.add((realizable, len(found)))
    assert sizes >= {(False, 1), (False, 2), (True, 0), (True, 1), (True, 2)}
