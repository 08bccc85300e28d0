"""The controllable predecessor, where a solver spends nearly all its time.

    cpre(target) = forall inputs'. env_steps -> exists outputs'. sys_steps & target'

Most outputs of a real specification are monitors: the state and the next inputs leave them one value at most.
For such an output `exists` and `forall` agree, so it is handed to the environment's side. There the inputs
can be quantified before the monitors' definitions bring in the current state, which keeps the diagrams small.
"""

from __future__ import annotations

from collections.abc import Sequence

from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd
from repairrl.symbolic.relation import Part, Relation, grouped, readers_of, whole

_MONITOR_BITS = 12


class Predecessor:
    """Exact on `states`. `inputs` and `outputs` are the bits of the next step."""

    def __init__(
        self,
        arena: Arena,
        env_steps: Sequence[Bdd],
        sys_steps: Sequence[Bdd],
        inputs: Sequence[int],
        outputs: Sequence[int],
        states: Bdd,
    ) -> None:
        self._arena = arena
        self._stuck = arena.false
        single = whole(arena, sys_steps)
        if single is not None:
            self._env, self._sys = Relation(arena, env_steps, inputs), Relation(arena, [single], outputs)
            return
        parts = grouped(arena, sys_steps, frozenset(outputs))
        checks = [part.function for part in parts if part.reads.isdisjoint(outputs)]
        monitors, choices, free = _split(arena, parts, frozenset(outputs), arena.narrow(states, checks))
        fixed = [bit for bit in outputs if bit not in free]
        self._env = Relation(arena, [*env_steps, *monitors], [*inputs, *fixed])
        self._sys = Relation(arena, choices, free)
        # What does not depend on the target is settled once: where a check fails, or a monitor has no value.
        possible = Relation(arena, [*monitors, *checks], fixed).product(arena.true)
        self._stuck = Relation(arena, env_steps, inputs).product(~possible)

    def __call__(self, target: Bdd) -> Bdd:
        unanswerable = ~self._sys.product(self._arena.prime(target))
        return ~(self._stuck | self._env.product(unanswerable))


def _split(
    arena: Arena, parts: Sequence[Part], outputs: frozenset[int], states: Bdd
) -> tuple[list[Bdd], list[Bdd], frozenset[int]]:
    """The parts that determine outputs, the other parts that read outputs, and the outputs left to choose."""
    monitors: list[Bdd] = []
    choices = dict.fromkeys(part for part in parts if part.reads & outputs)
    readers = readers_of(choices)
    free, found = set(outputs), True
    tried: set[tuple[Part, ...]] = set()
    while found:
        found = False
        for bits in sorted(
            {part.reads & free for part in choices}, key=lambda bits: (len(bits), sorted(bits))
        ):
            if not 0 < len(bits) <= _MONITOR_BITS or not bits <= free:
                continue
            own = tuple(
                dict.fromkeys(p for bit in sorted(bits) for p in readers[bit] if p.reads & free <= bits)
            )
            if own not in tried and _determines(arena, arena.all(p.function for p in own), bits, states):
                for part in own:
                    monitors.append(part.function)
                    del choices[part]
                free -= bits
                found = True
            tried.add(own)
    return monitors, [part.function for part in choices], frozenset(free)


def _determines(arena: Arena, relation: Bdd, bits: frozenset[int], states: Bdd) -> bool:
    engine, quantified = arena.engine, arena.engine.bit_set(bits)
    for bit in map(engine.bit, bits):
        either = engine.and_exists(relation, bit, quantified) & engine.and_exists(relation, ~bit, quantified)
        if either & states != arena.false:
            return False
    return True
