"""A shield as the tables that the C walks, with the room and the time that it needs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from repairrl.export import findings
from repairrl.export.circuit import Circuit
from repairrl.export.corridors import winning_sets
from repairrl.export.diagram import Diagram, Node
from repairrl.export.logic import Logic, logic_of
from repairrl.export.model import Boxes, boxes_of
from repairrl.runtime.estimator import MOST_LISTED, MOST_STATES
from repairrl.runtime.shield import Shield
from repairrl.runtime.tables import MODEL
from repairrl.symbolic.bdd import Bdd

MOST_TRIES = 1 << 16
"""After one state, C tries at most so many true inputs."""


@dataclass(frozen=True)
class Program:
    """`roots` has lists of nodes, by the names that the templates explain.

    `key` has the bits of a step that tell those of a set apart. While no reading is missing, a set has at
    most `usual_room` steps, and never over `most_room`. `forgets` is as `Logic.forgets_after` gives it.
    """

    logic: Logic
    diagram: Diagram
    roots: Mapping[str, list[Node]]
    assumptions: list[str]
    boxes: Boxes | None
    key: int
    usual_room: int
    most_room: int
    forgets: int | None

    @property
    def worst_step(self) -> int:
        """The most nodes that a step visits while the state is known."""
        return self._tests + self._findings + self._decision + self._commit + self._visits("goals")

    @property
    def worst_state(self) -> int:
        """The same for each state that there is room for, while it is not."""
        strategy = self.logic.circuit.own.strategy
        axes, actions = strategy.tracker.reader.axes, len(strategy.codes)
        tries = min(math.prod(axis.top + 1 for axis in axes), MOST_TRIES)
        search = self._visits("least", "most", "acting", "lists") + tries * self._tests
        # One search lists the steps, with one more for each set of suspected outliers. Then either two find
        # the likeliest inputs, or one the nearest miss.
        searches = 4 + sum(axis.sensor.outliers for axis in axes)
        misses = (min(tries, MOST_LISTED) + 2) * self._findings
        return searches * search + misses + actions * self._visits("memory", "corridors") + self.worst_step

    def _visits(self, *names: str) -> int:
        return self.diagram.depth(*(root for name in names for root in self.roots.get(name, ())))

    @property
    def _tests(self) -> int:
        return self._visits("lawful", "acting", "lists")

    @property
    def _findings(self) -> int:
        return self._visits("on_inputs", "acting", "lists")

    @property
    def _decision(self) -> int:
        return len(self.logic.circuit.own.strategy.codes) * self._visits("winning", "recovering")

    @property
    def _commit(self) -> int:
        visits = self._visits("memory", "clean", "clean_if_usual", "breaches", "on_states", "acting", "lists")
        if pursuit := self.logic.pursuit:
            rank = max(map(self.diagram.depth, self.roots["ranks"]), default=0)
            ranking = sum(len(goal.ranks).bit_length() * rank for goal in pursuit.goals)
            visits += self._visits("choices") + 2 * (self._visits("goals") + ranking) << len(pursuit.open)
        return visits


def program_of(shield: Shield, *, monitors: bool) -> Program:
    logic, diagram = logic_of(shield), Diagram()
    circuit, own, strategy = logic.circuit, logic.circuit.own, shield.strategy
    # With no monitor, no assumption need be met for a step to have nothing to report.
    clean = logic.clean if monitors else logic.clean | ~circuit.any(logic.breaches.values())
    usual = logic.allowed & logic.winning & own.valid(own.inputs)
    functions = {"winning": [logic.allowed & logic.winning], "recovering": [logic.allowed & ~logic.winning]}
    functions |= {
        "clean": [clean],
        "memory": [*logic.memory.values()],
        "breaches": [*logic.breaches.values()],
    }
    if pursuit := logic.pursuit:
        functions |= {"choices": [pursuit.choices], "goals": [own.root(goal.met) for goal in pursuit.goals]}
        functions["ranks"] = [own.root(rank) for goal in pursuit.goals for rank in goal.ranks]
    assumptions, boxes = [], None
    if monitors:
        assumptions = [check.name for check in own.checker.assumptions]
        functions |= _monitor(circuit)
        usual &= functions["lawful"][0]
        if moves := own.exporter.moves(own):
            assumptions.append(MODEL)
            functions["acting"] = [*moves.acting]
            axes = strategy.tracker.reader.axes
            bits = [[circuit.before + place for place in own.fields[axis.variable.name]] for axis in axes]
            boxes = boxes_of(moves, diagram, [axis.top + 1 for axis in axes], bits)
    # Most shields have nothing to report on any usual step, and then that takes no walk at all.
    is_always = _completed(logic) & usual & ~clean == circuit.engine.false
    functions["clean_if_usual"] = [circuit.engine.true if is_always else clean]
    made = circuit.stored([function for each in functions.values() for function in each], diagram)
    roots = {name: [made[function] for function in each] for name, each in functions.items()}
    roots["lists"] = boxes.lists if boxes else []

    layout, kept = own.checker.layout, strategy.tracker.estimator.kept
    dropped = circuit.placed(~kept >> layout.width) << circuit.before | 1 << circuit.start
    key = (1 << 2 * circuit.before) - 1 & ~dropped
    forgets = logic.forgets_after(own.places(sensor.name for sensor in shield.sensors))
    return Program(logic, diagram, roots, assumptions, boxes, key, *_rooms(logic, key), forgets)


def _completed(logic: Logic) -> Bdd:
    """The whole steps in which those that are consulted have the memory that they choose."""
    circuit = logic.circuit
    places = (place for adviser in circuit.advisers for place in adviser.hidden)
    return circuit.all(circuit.bit(place).equiv(logic.memory[place]) for place in places)


def _monitor(circuit: Circuit) -> dict[str, list[Bdd]]:
    own, lawful = circuit.own, findings.lawful(circuit.own)
    functions = {"lawful": [lawful]}
    for name, free in (("on_inputs", own.free), ("on_states", [])):
        functions[name] = [*findings.violations(own, free).values()]
    tracker = own.strategy.tracker
    # Few inputs are simply all tried.
    if math.prod(axis.top + 1 for axis in tracker.reader.axes) > MOST_LISTED:
        functions["least"], functions["most"] = [], []
        for field in (own.fields[axis.variable.name] for axis in tracker.reader.axes):
            alone = circuit.exists(lawful & own.valid(own.inputs), {*own.inputs} - {*field})
            functions["least"] += circuit.extreme(alone, field)
            functions["most"] += circuit.extreme(alone, field, greatest=True)
    if tracker.looks_ahead:
        places = [place for place in range(circuit.before) if circuit.has(place)]
        sets = (map(circuit.placed, states) for states in winning_sets(own.strategy))
        functions["corridors"] = [
            circuit.any(circuit.equal(places, state) for state in each) for each in sets
        ]
    return functions


def _rooms(logic: Logic, key: int) -> tuple[int, int]:
    """Bounds on the size of a set: while no reading is missing, and at any time. Outputs are always known."""
    circuit = logic.circuit
    axes, fields = circuit.own.strategy.tracker.reader.axes, circuit.own.fields

    def room(sizes: Mapping[str, int]) -> int:
        doubted = logic.doubted(circuit.own.places(name for name, size in sizes.items() if size > 1))
        kept = (size for name, size in sizes.items() if key >> circuit.before + fields[name][0] & 1)
        return min(math.prod([*sizes.values(), *kept]) << len(doubted & {*logic.memory}), MOST_STATES)

    usual = {
        variable.name: top + 1 if sensor.outliers or sensor.sticks else min(2 * reach + 1, top + 1)
        for variable, sensor, _, _, top, reach in axes
    }
    return room(usual), room({axis.variable.name: axis.top + 1 for axis in axes})
