import os
import subprocess
import sys

from repairrl.spec import Specification
from repairrl.spec.kernel import Kernel
from repairrl.symbolic import oxidd, sifting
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


def test_every_process_finds_the_same_order():
    program = """
from repairrl.spec import Specification
from repairrl.symbolic.order import first_order
rules = "".join(f"gar G(x[{i}] | x[{i + 8}] | x[{i + 16}] | x[{i + 24}]);" for i in range(8))
print(first_order(Specification.parse(f"module M sys boolean[32] x; {rules}").kernel))"""
    orders = {
        subprocess.check_output([sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "012"
    }
    assert len(orders) == 1


def test_wide_integers_that_are_compared_have_their_bits_interleaved():
    kernel = Specification.parse(
        "module M env Int(0..255) x; env Int(0..255) z; sys Int(0..127) y; gar G(next(y) = x - 1);"
    ).kernel
    order = first_order(kernel)
    assert [bit for bit in order if bit[0] != "z"][:5] == [("x", 7), ("x", 6), ("y", 6), ("x", 5), ("y", 5)]
    assert abs(order.index(("z", 7)) - order.index(("z", 0))) == 7


def test_sifting_finds_a_better_order():
    order = [4, 0, 5, 1, 2, 3]

    def disorder(moved):
        for place, item in zip(sorted(map(order.index, moved)), moved, strict=True):
            order[place] = item
        return 1000 + sum(a > b for i, a in enumerate(order) for b in order[i:])

    found = sift([(4,), (0,), (5,), (1, 2), (3,)], dict.fromkeys(order, 1), disorder, allowance=10**6)
    assert (found.order, found.before, found.after) == ([0, 1, 2, 3, 4, 5], 1007, 1000)


def test_a_clique_does_not_part_its_members_from_their_partners():
    apart = " ".join(f"gar G !(give[{i}] & give[{j}]);" for i in range(40) for j in range(i))
    kernel = Specification.parse(
        f"module M env boolean[40] ask; sys boolean[40] give; {apart}"
        "gar G forall i in Int(0..39). give[i] -> ask[i];"
    ).kernel
    names = [name for name, _ in first_order(kernel)]
    assert all(abs(names.index(f"ask[{i}]") - names.index(f"give[{i}]")) == 1 for i in range(40))


def test_inputs_that_share_a_total_stay_together_unless_they_are_state():
    def places(flow):
        kernel = Specification.parse(
            "module M env Int(0..3)[5] flow; sys Int(0..7)[5] tank; asm alw flow.sum = 3;"
            f"gar G forall i in Int(0..4). next(tank[i]) = tank[i] + {flow};"
        ).kernel
        return [place for place, (name, _) in enumerate(first_order(kernel)) if name.startswith("flow")]

    assert places("next(flow[i])") == list(range(10)) != places("flow[i]")


def test_an_engine_recovers_from_a_bad_order_and_keeps_its_functions(engine, monkeypatch):
    monkeypatch.setattr(sifting, "_LARGE_CONJUNCTION", 500)
    monkeypatch.setattr(oxidd, "_FIRST_SWEEP_NODES", 1000)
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
