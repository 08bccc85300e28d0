import random
import subprocess
import sys
from itertools import product

import pytest

from repairrl.errors import InputError
from repairrl.spec.kernel import Kernel
from repairrl.spec.syntax.nodes import Binary, Const, Op, Unary, Var
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import ENGINE_VARIABLE, engine_name
from repairrl.variables import BOOLEAN, Variable
from tests.naive import predicate

X, Y = Variable("x", "env", range(2, 8)), Variable("y", "sys", range(-2, 3))
LIGHT, FLAG = Variable("light", "sys", ("RED", "GREEN", "BLUE")), Variable("flag", "env", BOOLEAN)


@pytest.fixture
def arena(engine):
    return Arena(Kernel((X, Y, LIGHT, FLAG), ()))


def term(rng, depth):
    if depth == 0:
        return rng.choice([Var("x"), Var("y"), Const(rng.randint(-5, 9))])
    op = rng.choice([Op.ADD, Op.SUB, Op.MUL, Op.MOD, Op.NEGATE])
    if op is Op.NEGATE:
        return Unary(op, term(rng, depth - 1))
    divisors = [Var("x"), Unary(Op.NEGATE, Var("x")), Const(rng.choice([-3, 1, 2, 4, 5]))]
    return Binary(op, term(rng, depth - 1), rng.choice(divisors) if op is Op.MOD else term(rng, depth - 1))


def test_arithmetic_is_exact(arena):
    rng = random.Random(0)
    for _ in range(300):
        op = rng.choice([Op.EQ, Op.NE, Op.LT, Op.LE, Op.GT, Op.GE])
        expr = Binary(op, term(rng, rng.randint(0, 3)), term(rng, rng.randint(0, 1)))
        compiled, holds = arena.compile(expr), predicate([expr], ["x", "y"])
        for x, y in product(X.values, Y.values):
            assert (arena.restrict(compiled, {"x": x, "y": y}) == arena.true) == holds((x, y)), expr


def test_quantifiers_and_counts_ignore_unused_codes(arena):
    named = arena.any(arena.compile(Binary(Op.EQ, Var("light"), Const(name))) for name in LIGHT.values)
    assert named != arena.true
    assert arena.exists(~named, ["light"]) == arena.false
    assert arena.count(arena.true, ["x", "light"]) == 18
    assert arena.count(~named, ["x"]) == 0
    assert arena.count(arena.compile(Binary(Op.LT, Var("x"), Var("x", True))), ["x"], primed=["x"]) == 15


def test_counts_stay_exact_past_the_precision_of_a_float(engine):
    flags = [Variable(f"b{i}", "env", BOOLEAN) for i in range(70)]
    arena = Arena(Kernel(tuple(flags), ()))
    assert arena.count(arena.any(arena.bit(v.name, 0) for v in flags), arena.variables) == 2**70 - 1


def test_pick_takes_the_least_values_or_the_nearest(arena):
    states = arena.compile(Binary(Op.EQ, Binary(Op.ADD, Var("x"), Var("y")), Const(5)))
    assert arena.pick(states, ["x", "y", "flag"]) == {"x": 3, "y": 2, "flag": False}
    assert arena.pick(states, ["y", "x"]) == {"y": -2, "x": 7}
    assert arena.pick(states, ["x", "y"], near={"x": 2, "y": 0}) == {"x": 5, "y": 0}
    assert arena.pick(arena.prime(states), ["x"], primed=True) == {"x": 3}
    with pytest.raises(ValueError, match="empty"):
        arena.pick(arena.cube({"x": 9}), ["x"])


def test_an_export_decides_like_its_functions(arena):
    less = arena.compile(Binary(Op.LT, Var("x"), Binary(Op.ADD, Var("y", True), Const(4))))
    bits, nodes, roots = arena.export([less, ~less, arena.true])
    assert all(low < id_ and high < id_ for id_, (_, low, high) in enumerate(nodes, 2))
    for x, y in product(X.values, Y.values):
        codes = {("x", False): X.values.index(x), ("y", True): Y.values.index(y)}
        for node, expected in zip(roots, [x < y + 4, x >= y + 4, True], strict=True):
            while node > 1:
                level, low, high = nodes[node - 2]
                name, index, primed = bits[level]
                node = high if codes[name, primed] >> index & 1 else low
            assert node == expected


def test_variables_can_be_added_later(arena):
    before = arena.prime(arena.cube({"x": 4}))
    arena.declare([X, Variable("late", "aux", range(3))])
    assert arena.unprime(before & arena.cube({"late": 2}, True)) == arena.cube({"x": 4, "late": 2})
    assert arena.support(arena.cube({"late": 2, "flag": True})) == ["flag", "late"]
    with pytest.raises(ValueError, match="other values"):
        arena.declare([Variable("x", "env", BOOLEAN)])


def test_the_environment_variable_chooses_the_engine(engine, monkeypatch):
    assert engine_name() == engine
    monkeypatch.setenv(ENGINE_VARIABLE, "buddy")
    with pytest.raises(InputError, match="'cudd' or 'oxidd'"):
        engine_name()


def run_python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_without_dd_the_solver_runs_on_oxidd(monkeypatch):
    monkeypatch.delenv(ENGINE_VARIABLE, raising=False)
    assert run_python(
        "import sys; sys.modules['dd'] = None\n"
        "from repairrl.game import verdict\nfrom repairrl.symbolic import bdd\n"
        "from repairrl.spec import Specification\n"
        "print(bdd.engine_name(), verdict.check(Specification.load('specs/minepump.spectra')))"
    ) == ["oxidd", "realizable"]


def test_a_users_fork_of_a_process_with_oxidd_managers_starts_none_of_its_own(monkeypatch):
    monkeypatch.delenv(ENGINE_VARIABLE, raising=False)
    assert run_python("""
import os, sys, warnings
warnings.simplefilter("ignore")
import gymnasium, logging, repairrl
from repairrl.symbolic.bdd import new_engine
logging.disable()
engine = new_engine(4)
if os.fork() == 0:
    sys.modules["repairrl.symbolic.oxidd"]._new_manager = None
    env = repairrl.ShieldWrapper(
        gymnasium.make("FrozenLake-v1"),
        "examples/lake.spectra",
        label_state=lambda obs, info: {"row": obs // 4, "col": obs % 4},
        label_action=lambda action: {"move": ["LEFT", "DOWN", "RIGHT", "UP"][action]},
    )
    env.reset(seed=0)
    while not (info := env.step(1)[4]["shield"])["violations"]:
        pass
    print(repairrl.check("specs/minepump.spectra"), info["repaired"], flush=True)
    os._exit(0)
os.wait()
""") == ["realizable", "True"]


def test_arenas_in_reference_cycles_end_silently_and_leave_networkx_alone(engine):
    assert run_python(
        "import gc, sys\n"
        "from repairrl.symbolic.arena import Arena\n"
        "from repairrl.spec import Specification\n"
        "kernel = Specification.load('specs/minepump.spectra').kernel\n"
        "for turn in range(4):\n"
        "    gc.collect()\n"
        "    arena = Arena(kernel)\n"
        "    rules = [arena.rule(rule) for formula in kernel.formulas for rule in formula.rules]\n"
        "    cycle = [arena, *rules]; cycle.append(cycle)\n"
        "    del arena, rules\n"
        "print('networkx' in sys.modules)"
    ) == ["False"]
