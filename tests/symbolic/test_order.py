from repairrl.spec import Specification
from repairrl.spec.kernel import Kernel
from repairrl.symbolic import bdd
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.order import first_order
from repairrl.symbolic.sifting import sift
from repairrl.variables import BOOLEAN, Variable


def test_partners_are_placed_side_by_side_however_they_were_declared(engine):
    kernel = Specification.parse(
        "module M env boolean[40] ask; sys boolean[40] give; gar G forall i in Int(0..39). ask[i] = give[i];"
    ).kernel
    names = [name for name, _ in first_order(kernel)]
    assert all(abs(names.index(f"ask[{i}]") - names.index(f"give[{i}]")) == 1 for i in range(40))
    arena = Arena(kernel)
    assert arena.engine.size(arena.rule(kernel.guarantees[0].rules[0])) < 200


def test_wide_integers_that_are_compared_have_their_bits_interleaved():
    kernel = Specification.parse(
        "module M env Int(0..255) x; env Int(0..255) z; sys Int(0..127) y; gar G(next(y) = x - 1);"
    ).kernel
    order = first_order(kernel)
    assert [bit for bit in order if bit[0] != "z"][:5] == [("x", 7), ("x", 6), ("y", 6), ("x", 5), ("y", 5)]
    assert abs(order.index(("z", 7)) - order.index(("z", 0))) == 7


def test_sifting_finds_a_better_order():
    def disorder(order):
        return 1000 + sum(a > b for i, a in enumerate(order) for b in order[i:])

    assert sift([3, 0, 4, 1, 2], range(5), disorder) == [0, 1, 2, 3, 4]


def test_an_engine_recovers_from_a_bad_order_and_keeps_its_functions(engine, monkeypatch):
    monkeypatch.setattr(bdd, "_FIRST_SIFT_NODES", 500)
    monkeypatch.setattr(bdd, "_FIRST_SWEEP_NODES", 1000)
    arena = Arena(
        Kernel(tuple(Variable(f"{side}{i}", "env", BOOLEAN) for side in "ab" for i in range(18)), ())
    )
    early = arena.cube({"a3": True, "b9": False})
    same = arena.narrow(arena.true, (arena.bit(f"a{i}", 0).equiv(arena.bit(f"b{i}", 0)) for i in range(18)))
    assert arena.engine.size(same) < 2**14
    assert arena.count(same & early, arena.variables) == 2**16
    assert arena.unprime(arena.prime(same)) == same


def test_a_selector_goes_above_what_it_selects_between():
    kernel = Specification.parse(
        "module M env Int(0..7)[6] cells; sys Int(0..7) held; sys Int(0..5) at;"
        "gar G forall i in Int(0..5). at = i -> held = cells[i];"
    ).kernel
    assert [name for name, _ in first_order(kernel)[:3]] == ["at"] * 3
