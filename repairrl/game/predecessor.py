"""The controllable predecessor, where a solver spends nearly all its time.

    cpre(target) = forall inputs'. env_steps -> exists outputs'. sys_steps & target'

Most outputs of a real specification are monitors: the state and the next inputs leave them one value at most.
For such an output `exists` and `forall` agree, so it is handed to the environment's side. There the inputs
can be quantified before the monitors' definitions bring in the current state, which keeps the diagrams small.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd
from repairrl.symbolic.relation import Conjunct, Relation, grouped, is_small, readers_of, whole

_MONITOR_BITS = 12
_LARGE_NODES = 20_000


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
        self._latest = arena.false, arena.false
        single = whole(arena, sys_steps)
        if single is not None:
            self._env = Relation(arena, env_steps, inputs)
            self._answers = Relation(arena, [single], outputs)
            return
        parts = grouped(arena, sys_steps, frozenset(outputs))
        checks = [part for part in parts if part.reads.isdisjoint(outputs)]
        # A large set of next inputs, such as a map, would multiply the size of the set of states.
        cheap = (p.function for p in checks if p.reads.isdisjoint(inputs) or is_small(arena, p.function))
        checked = arena.narrow(states, cheap)
        monitors, choices, free = _split(arena, parts, frozenset(outputs), checked)
        fixed = [bit for bit in outputs if bit not in free]
        self._env = Relation(arena, [*env_steps, *(part.function for part in monitors)], [*inputs, *fixed])
        self._answers = Relation(arena, choices, free)
        # What does not depend on the target is settled once: where a check fails, or a monitor has no value.
        self._stuck = _stuck(arena, Relation(arena, env_steps, inputs), inputs, [*monitors, *checks], fixed)

    def __call__(self, target: Bdd) -> Bdd:
        unanswerable = ~self._answers.product(self._arena.prime(target))
        large = self._arena.engine.size(unanswerable) > _LARGE_NODES
        return ~(self._stuck | (self._playable_by_difference if large else self._env.product)(unanswerable))

    def _playable_by_difference(self, moves: Bdd) -> Bdd:
        """As a fixpoint shrinks, the environment's winning moves only grow, and the last ones are few."""
        size, (before, known) = self._arena.engine.size, self._latest
        if before | moves == moves and 2 * size(new := moves & ~before) < size(moves):
            states = known | self._env.product(new)
        else:
            states = self._env.product(moves)
        self._latest = moves, states
        return states


def _stuck(
    arena: Arena, moves: Relation, inputs: Sequence[int], parts: Sequence[Conjunct], bits: Sequence[int]
) -> Bdd:
    """The states with one of the environment's `moves` after which no values of `bits` meet the parts.

    Parts that share none of the bits fail independently, so their conjunction is never built.
    """
    needs = (
        Relation(arena, (part.function for part in group), bits).product(arena.true)
        for group in _connected(parts, frozenset(bits))
    )
    stuck = of_state = arena.false
    for need in grouped(arena, (need for need in needs if need != arena.true), frozenset()):
        if need.reads.isdisjoint(inputs):
            of_state |= ~need.function
        else:
            stuck |= moves.product(~need.function)
    return stuck if of_state == arena.false else stuck | (of_state & moves.product(arena.true))


def _connected(parts: Sequence[Conjunct], bits: frozenset[int]) -> Iterator[list[Conjunct]]:
    """The parts in groups, so that no two groups read the same one of `bits`."""
    readers, seen = readers_of(parts), set[Conjunct]()
    for first in parts:
        group = [] if first in seen else [first]
        seen.add(first)
        for part in group:
            for bit in sorted(part.reads & bits):
                group += (found := [other for other in readers.pop(bit, ()) if other not in seen])
                seen.update(found)
        if group:
            yield group


def _split(
    arena: Arena, parts: Sequence[Conjunct], outputs: frozenset[int], states: Bdd
) -> tuple[list[Conjunct], list[Bdd], frozenset[int]]:
    """The parts that determine outputs, the other parts that read outputs, and the outputs left to choose."""
    monitors: list[Conjunct] = []
    choices = dict.fromkeys(part for part in parts if part.reads & outputs)
    readers = readers_of(choices)
    free, found = set(outputs), True
    tried: set[tuple[Conjunct, ...]] = set()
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
                    monitors.append(part)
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
