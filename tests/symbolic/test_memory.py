import subprocess
import sys

import pytest

from repairrl.errors import LimitError
from repairrl.symbolic.memory import memory_as_limit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these caps")

PREAMBLE = """
import resource, psutil
from repairrl import Specification, check
from repairrl.errors import LimitError
from repairrl.game.game import spectra_game
from repairrl.game.solver import solve
from repairrl.spec.kernel import Kernel
from repairrl.symbolic import bdd, cudd, sifting
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.memory import memory_as_limit
from repairrl.variables import BOOLEAN, Variable

pump = Specification.load("specs/minepump.spectra")
bdd.preload()
cap = psutil.Process().memory_info().{used} + ({megabytes} << 20)
resource.setrlimit(resource.{limit}, (cap, cap))
"""
CAPS = pytest.mark.parametrize(("limit", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])


def capped(program, megabytes, limit="RLIMIT_AS", used="vms"):
    """What the program prints if it may reserve this much more once it has started."""
    text = PREAMBLE.format(limit=limit, used=used, megabytes=megabytes) + program
    done = subprocess.run([sys.executable, "-c", text], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@CAPS
def test_managers_work_side_by_side_and_one_after_another_under_a_cap(engine, limit, used):
    program = """
kept = [Arena(pump.kernel) for _ in range(4)]
print(all(solve(spectra_game(arena, pump.kernel)).realizable for arena in kept))
print(all(check(pump) for _ in range(40)))
"""
    assert capped(program, 1000, limit, used) == ["True", "True"]


def test_bits_are_reordered_under_a_cap(engine):
    program = """
sifting._LARGE_CONJUNCTION = 500
arena = Arena(Kernel(tuple(Variable(f"{s}{i}", "env", BOOLEAN) for s in "ab" for i in range(18)), ()))
same = arena.narrow(arena.true, (arena.bit(f"a{i}", 0).equiv(arena.bit(f"b{i}", 0)) for i in range(18)))
print(arena.engine.size(same) < 2**14)
"""
    assert capped(program, 1000) == ["True"]


@pytest.mark.parametrize("megabytes", [8, 60])
def test_a_diagram_that_outgrows_the_cap_is_a_limit_and_the_process_lives_on(engine, megabytes):
    program = """
@memory_as_limit()
def grow():
    cudd._MANY_PAIRS, cudd._NODES_PER_PAIR = 0, 10**9
    arena = Arena(Kernel(tuple(Variable(f"{s}{i}", "env", BOOLEAN) for s in "ab" for i in range(40)), ()))
    same = arena.true
    for i in range(40):
        same &= arena.bit(f"a{i}", 0).equiv(arena.bit(f"b{i}", 0))
try:
    grow()
except LimitError as error:
    print(error.exit_code)
"""
    assert capped(program, megabytes) == ["3"]


def test_other_errors_are_not_taken_for_a_lack_of_memory():
    with pytest.raises(ValueError, match="empty set"), memory_as_limit():
        raise ValueError("cannot pick from the empty set")
    with pytest.raises(LimitError), memory_as_limit():
        raise MemoryError
