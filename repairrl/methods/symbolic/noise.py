"""Whether the steps that noisy readings cannot tell apart always share an allowed action."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from repairrl.runtime.strategy import Strategy
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.arithmetic import Arithmetic, Number
from repairrl.symbolic.bdd import Bdd
from repairrl.symbolic.memory import memory_as_limit
from repairrl.synthesis.steps import StepSets


@memory_as_limit()
def is_uniform(strategy: Strategy, reaches: Mapping[str, int]) -> bool:
    """Two steps look alike if they agree on all that is known, and fit the same two readings."""
    readings = {name: f"{name} as read" for name in reaches}
    steps = StepSets(strategy, readings)
    arena, layout, outputs = steps.arena, strategy.checker.layout, strategy.outputs.names
    hidden = [name for name in layout.variables if name not in (*layout.inputs.names, *outputs)]
    uncertain = _uncertain(steps, hidden, reaches)
    for possible, allowed in zip((steps.winning[0], steps.lawful[1]), steps.allowed, strict=True):
        refused = arena.exists(possible & ~arena.exists(allowed, hidden, primed=True), uncertain)
        for name, reach in reaches.items():
            near = _near(arena, name, readings[name], reach)
            refused = arena.and_exists(refused, near, [name])
            refused = arena.and_exists(refused, arena.prime(near), [name], primed=True)
        if arena.and_exists(steps.playable, ~refused, outputs, primed=True) != arena.true:
            return False
    return True


def _uncertain(steps: StepSets, hidden: Collection[str], noisy: Collection[str]) -> list[str]:
    """The hidden variables whose values do not follow from the exact inputs and the actions."""
    arena = steps.arena
    uncertain: list[str] = []

    def varies(name: str, taken: Bdd) -> bool:
        choices = arena.exists(taken, [other for other in hidden if other != name], primed=True)
        bits = (arena.bit(name, index, primed=True) for index in range(arena.variables[name].bits))
        sides = ([arena.and_exists(choices, each, [name], primed=True) for each in (b, ~b)] for b in bits)
        return any(high & low != arena.false for high, low in sides)

    if not hidden:
        return uncertain
    pairs = zip(steps.lawful, steps.allowed, strict=True)
    seen = [arena.exists(arena.and_exists(*pair, noisy, primed=True), noisy) for pair in pairs]
    while more := [n for n in hidden if n not in uncertain and any(varies(n, each) for each in seen)]:
        uncertain += more
        seen = [arena.exists(each, more) for each in seen]
    return uncertain


def _near(arena: Arena, name: str, reading: str, reach: int) -> Bdd:
    arithmetic, count = Arithmetic(arena.engine), arena.variables[name].bits
    truth, read = (tuple(arena.bit(each, index) for index in range(count)) for each in (name, reading))
    beyond = min(reach, 1 << count) + 1
    return arithmetic.less(Number(truth), Number(read, beyond)) & arithmetic.less(
        Number(read), Number(truth, beyond)
    )
