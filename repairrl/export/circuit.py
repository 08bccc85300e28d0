"""All the steps of a shield at once: the runtime's operations on one step's choices, done on BDDs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from numpy.typing import NDArray

from repairrl.export.diagram import Diagram, Node, check_size
from repairrl.runtime import registry
from repairrl.runtime.preferences import RepairedStrategy
from repairrl.runtime.strategy import Strategy
from repairrl.runtime.tables import Check, Root
from repairrl.symbolic.bdd import Bdd, new_engine
from repairrl.symbolic.engine import nodes

WORD = 32

Field = range
"""The places of a variable's bits in a state, from the least significant."""


class Moves(NamedTuple):
    """A model's dynamics. A *move* is one of its actions in one cell, numbered with the last input fastest.

    `acting` holds, for each action, after the states from which it may be the one that acts. Move m has the
    boxes from `starts[m]` to `starts[m + 1]`. `low` and `high` have, for each box and input, the least and
    the greatest change of the code. `ends` tells which boxes end an episode.
    """

    acting: Sequence[Bdd]
    starts: NDArray[Any]
    low: NDArray[Any]
    high: NDArray[Any]
    ends: NDArray[Any]


class Exporter(ABC):
    """How a method's shields are exported. Its folder has one as `EXPORT`, in `export.py`."""

    @abstractmethod
    def allowed(self, steps: Steps) -> tuple[Bdd, Bdd]:
        """What its filter's `allowed` gives: the choices, and the steps on which they keep the promise."""

    def moves(self, steps: Steps) -> Moves | None:
        """Its dynamics, if it has any besides the written assumptions."""
        return None


class Circuit:
    """The bits of a step, for a shield and those that it consults.

    A state has the runtime's bits in the runtime's order, so that states compare alike, but no field crosses
    a word. A step is the state now, and then the state before. Bit `start` marks the one before the first.
    """

    def __init__(self, strategy: Strategy) -> None:
        self._end, layout = 0, strategy.checker.layout
        fields = {name: self._field(variable.bits) for name, variable in layout.variables.items()}
        self.start = self._field(1)[0]
        self._places = dict(enumerate([*(place for field in fields.values() for place in field), self.start]))
        shields = [(strategy, fields)]
        for adviser in strategy.advisers if isinstance(strategy, RepairedStrategy) else ():
            private = {name: self._field(adviser.layout.variables[name].bits) for name in adviser.private}
            for name, field in private.items():
                self._places |= enumerate(field, adviser.offset + adviser.layout.offsets[name])
            shields.append((adviser.strategy, fields | private))
        self.words = -(-self._end // WORD)
        self.before = self.words * WORD

        self._order = self._ordered(shields)
        self.engine = engine = new_engine(len(self._order))
        owners = {place: f"{field[0]}" for _, each in shields for field in each.values() for place in field}
        self._numbers = {place: engine.add_pair(owners.get(place, "")) for place in self._order}
        self.first = self.bit(self.start, now=False)
        self.own, *self.advisers = (Steps(self, *shield) for shield in shields)

    def _field(self, bits: int) -> Field:
        if self._end % WORD + bits > WORD:
            self._end += -self._end % WORD
        self._end += bits
        return range(self._end - bits, self._end)

    def _ordered(self, shields: Sequence[tuple[Strategy, Mapping[str, Field]]]) -> list[int]:
        """The order that synthesis found. Each other bit follows the one that it followed in its shield."""
        order = [self.start]
        for strategy, fields in shields:
            at = 0
            for place in (fields[name][index] for name, index, _ in strategy.tables.monitor.levels):
                if place not in order:
                    order.insert(at + 1, place)
                at = order.index(place)
        rest = (place for _, fields in shields for field in fields.values() for place in reversed(field))
        return [*dict.fromkeys([*order, *rest])]

    def placed(self, state: int) -> int:
        """One of the runtime's packed states, with its bits in the places that they have here."""
        return sum(1 << place for bit, place in self._places.items() if state >> bit & 1)

    def has(self, place: int) -> bool:
        return place in self._numbers

    def bit(self, place: int, *, now: bool = True) -> Bdd:
        return self.engine.bit(self._numbers[place] + now)

    def all(self, parts: Iterable[Bdd]) -> Bdd:
        result = self.engine.true
        for part in parts:
            result = self.engine.conjoin(result, part)
            check_size(self.engine.size(result))
        return result

    def any(self, parts: Iterable[Bdd]) -> Bdd:
        return ~self.all(~part for part in parts)

    def equal(self, places: Iterable[int], bits: int, *, now: bool = True) -> Bdd:
        """Where these places of a state are as in `bits`."""
        literals = ((self.bit(place, now=now), bits >> place & 1) for place in places)
        return self.all(bit if value else ~bit for bit, value in literals)

    def exists(self, function: Bdd, places: Iterable[int]) -> Bdd:
        """Where it holds for some values of these places, in the state now."""
        bits = self.engine.bit_set(self._numbers[place] + 1 for place in places)
        return self.engine.and_exists(function, self.engine.true, bits)

    def extreme(self, choices: Bdd, places: Sequence[int], *, greatest: bool = False) -> list[Bdd]:
        """The least or the greatest choice for these places as a number: a function for each of its bits."""
        functions = []
        for place in reversed(places):
            bit = self.bit(place)
            possible = self.exists(choices & (bit if greatest else ~bit), places)
            functions.append(possible if greatest else ~possible)
            choices = self.all([choices, bit.equiv(functions[-1])])
        return functions[::-1]

    def reads(self, function: Bdd, *, now: bool = True) -> set[int]:
        """The places that it depends on, in the state now or in the one before."""
        return {self._order[number // 2] for number in self.engine.support(function) if number % 2 == now}

    def of_cells(self, flags: NDArray[Any], fields: Sequence[Field]) -> Bdd:
        """Where an array, indexed by the codes in these fields of the state now, is true."""
        axis_of = {self._numbers[place]: axis for axis, field in enumerate(fields) for place in field}
        diagram, made = Diagram(), {0: self.engine.false, 1: self.engine.true}
        root = diagram.of_array(
            flags, fields, [axis_of[n] for n in self.engine.order()[::-1] if n in axis_of]
        )
        for index, (place, low, high) in enumerate(diagram.nodes):
            made[~index] = self.engine.ite(self.bit(place), made[high], made[low])
        return made[root]

    def stored(self, roots: Sequence[Bdd], diagram: Diagram) -> dict[Bdd, Node]:
        """Add these functions to a diagram over the bits of a step."""
        made = {self.engine.false: 0, self.engine.true: 1}
        for node, number, low, high in nodes(self.engine, roots):
            bit = self._order[number // 2] + (0 if number % 2 else self.before)
            made[node] = diagram.node(bit, made[low], made[high])
        return made


class Steps:
    """One shield's formulas on a circuit. Its members are those of `Strategy` and `Diagrams`, for all steps.

    `free` has the places of all that follows a step's inputs: the `outputs`, and the `hidden` variables.
    """

    def __init__(self, circuit: Circuit, strategy: Strategy, fields: Mapping[str, Field]) -> None:
        self.circuit, self.strategy, self.checker = circuit, strategy, strategy.checker
        self.exporter: Exporter = registry.part(strategy.tables.method, "export")
        layout = self.checker.layout
        self.fields = {name: fields[name] for name in layout.variables}
        self.inputs, self.outputs = self.places(layout.inputs.names), self.places(strategy.outputs.names)
        self.hidden = sorted({*self.places(self.fields)} - {*self.inputs, *self.outputs})
        self.free = [*self.outputs, *self.hidden]
        self._roots = {0: circuit.engine.false, 1: circuit.engine.true}

    def places(self, names: Iterable[str]) -> list[int]:
        return [place for name in names for place in self.fields[name]]

    def placed(self, state: int) -> int:
        """One of this shield's packed states, with its bits in their places."""
        return sum(1 << place for bit, place in enumerate(self.places(self.fields)) if state >> bit & 1)

    def root(self, root: Root) -> Bdd:
        tables, made, pending, needed = self.checker.tables, self._roots, [root], set()
        while pending:
            if (node := pending.pop()) not in made and node not in needed:
                needed.add(node)
                pending += tables.nodes[3 * node - 5 : 3 * node - 3]
        for node in sorted(needed):
            level, low, high = tables.nodes[3 * node - 6 : 3 * node - 3]
            name, index, now = tables.levels[level]
            bit = self.circuit.bit(self.fields[name][index], now=now)
            made[node] = self.circuit.engine.ite(bit, made[high], made[low])
        return made[root]

    def rule(self, check: Check) -> Bdd:
        return self.circuit.engine.ite(self.circuit.first, self.root(check.first), self.root(check.later))

    def valid(self, places: Sequence[int]) -> Bdd:
        """Where the variables in these places have codes of values."""
        pairs = zip(self.fields.values(), self.checker.tables.domains, strict=True)
        return self.circuit.all(self.root(domain) for field, domain in pairs if field[0] in places)

    @cached_property
    def obeying(self) -> Bdd:
        rules = map(self.rule, self.checker.definitions)
        return self.circuit.all([self.valid(self.free), self.root(self.strategy.tables.playable), *rules])

    @cached_property
    def keeping(self) -> Bdd:
        return self.circuit.all([self.obeying, *map(self.rule, self.checker.guarantees)])

    @cached_property
    def careful(self) -> Bdd:
        protected = (self.obeying & self.rule(check) for check in self.checker.guarantees if check.protected)
        return self.circuit.all([self.obeying, *(each | ~self.some(each) for each in protected)])

    @cached_property
    def allowed(self) -> tuple[Bdd, Bdd]:
        return self.exporter.allowed(self)

    def some(self, choices: Bdd) -> Bdd:
        """The steps that have any of these choices."""
        return self.circuit.exists(choices, self.free)

    def prefer(self, choices: Bdd, soft_rules: Iterable[Bdd], places: Sequence[int] | None = None) -> Bdd:
        """Narrow the choices for the places by each rule in turn, on the steps on which it leaves any."""
        places = self.free if places is None else places
        for rule in soft_rules:
            if not self.circuit.reads(rule).isdisjoint(places):
                choices = self.circuit.all([choices, rule | ~self.circuit.exists(choices & rule, places)])
        return choices

    def nearest(self, choices: Bdd, layers: Sequence[Root], places: Sequence[int] | None = None) -> Bdd:
        """The choices in the first of these growing sets that has any."""
        found = self.circuit.engine.false
        for layer in layers:
            within = choices & self.root(layer)
            choices &= ~self.circuit.exists(within, self.free if places is None else places)
            found = self.circuit.any([found, within])
        return found
