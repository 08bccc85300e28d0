"""What a shield allows, reports and remembers, as functions of a step."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from repairrl.errors import LimitError
from repairrl.export import findings
from repairrl.export.circuit import Circuit, Steps
from repairrl.runtime.shield import Shield
from repairrl.runtime.tables import Goal, Preferences
from repairrl.symbolic.bdd import Bdd

MOST_OPEN_BITS = 12


@dataclass(frozen=True)
class Pursuit:
    """Where the values of the hidden variables depend on which of the `goals` has waited longest.

    Then each setting of the `open` places is tried, and the best of those among the `choices` is taken.
    """

    choices: Bdd
    open: list[int]
    goals: list[Goal]


@dataclass(frozen=True)
class Logic:
    """`allowed` reads a step's inputs and outputs. So does `memory`, which gives each hidden place its value.

    A step that is `clean` has nothing to report, and `breaches` are those of the original guarantees.
    """

    circuit: Circuit
    allowed: Bdd
    winning: Bdd
    memory: dict[int, Bdd]
    pursuit: Pursuit | None
    clean: Bdd
    breaches: dict[str, Bdd]

    def doubted(self, inputs: Iterable[int]) -> set[int]:
        """The places of a state that are in doubt if these inputs always are."""
        doubted, always = set[int](), set(inputs)
        while doubted != (doubted := self._following(doubted, always)):
            pass
        return doubted

    def _following(self, before: set[int], inputs: set[int]) -> set[int]:
        reads = self.circuit.reads
        if self.pursuit and before | inputs:
            return inputs | {*self.memory}
        memory = self.memory.items()
        return inputs | {place for place, f in memory if reads(f) & inputs or reads(f, now=False) & before}

    def forgets_after(self, erring: Iterable[int]) -> int | None:
        """After how many whole readings nothing depends on those that were missing. None: maybe never."""
        functions = (self.allowed, self.winning, *self.memory.values())
        needed = {place for function in functions for place in self.circuit.reads(function, now=False)}
        doubted, always, steps = self.doubted(self.circuit.own.inputs), set(erring), 0
        while self.pursuit or doubted & needed:
            if doubted == (doubted := self._following(doubted, always)):
                return None
            steps += 1
        return steps


def logic_of(shield: Shield) -> Logic:
    circuit = Circuit(shield.strategy)
    own, judge = circuit.own, (circuit.advisers or [circuit.own])[0]
    choices, winning = own.allowed
    compliant = circuit.all([choices, *findings.soft_rules(own)])
    if shield.preferences is not None:
        choices = _preferred(circuit, shield.preferences)
        compliant &= choices
    hidden, goals = _hidden(own, choices, compliant), []
    if own.hidden:
        goals = [goal for goal in _goals(own) if _serving(own, hidden, [goal]) != hidden]
    pursuit = None
    # The game on sets of states is played with no regard to goals, so it needs the plain choice as well.
    if len(goals) > 1 or (goals and shield.strategy.tracker.looks_ahead):
        pursuit = Pursuit(hidden, _open(own, hidden), goals)
    memory = _memory(own, hidden if pursuit else _serving(own, hidden, goals))
    for adviser in (each for each in circuit.advisers if each.hidden):
        advice = adviser.allowed[0]
        hidden = _hidden(adviser, advice, circuit.all([advice, *findings.soft_rules(adviser)]))
        memory |= _memory(adviser, _serving(adviser, hidden, _goals(adviser)))
    breaches, clean = findings.breaches(judge), circuit.exists(compliant, own.hidden)
    if shield.best_effort:
        clean &= ~circuit.any(breaches.values())
    return Logic(circuit, circuit.exists(choices, own.hidden), winning, memory, pursuit, clean, breaches)


def _preferred(circuit: Circuit, preferences: Preferences) -> Bdd:
    """The choices of a repaired shield, as `RepairedStrategy` narrows them."""
    own, (original, *others), ite = circuit.own, circuit.advisers, circuit.engine.ite
    keepers, (choices, winning) = dict(zip(preferences.keepers, others, strict=True)), own.allowed
    wished, efforts = circuit.exists(original.allowed[0], original.hidden), []
    for name in preferences.best_effort:
        check = original.checker.checks[name]
        keeping = original.prefer(original.obeying, [original.rule(check), original.root(check.viable)])
        efforts.append(circuit.exists(keeping, original.hidden))
        if keeper := keepers.get(name):
            efforts.append(circuit.exists(keeper.allowed[0], keeper.hidden))
    narrowed = own.prefer(choices, efforts if preferences.outdated else [*efforts, wished])
    narrowed = ite(own.some(choices), narrowed, own.careful & wished)
    return narrowed if preferences.best_effort else ite(winning, choices, narrowed)


def _hidden(steps: Steps, choices: Bdd, compliant: Bdd) -> Bdd:
    """The values that `Strategy.choose` leaves for the hidden variables, before it turns to the goals."""
    circuit, hidden = steps.circuit, steps.hidden
    if not hidden:
        return circuit.engine.true
    rules = [*findings.soft_rules(steps), steps.root(steps.strategy.filter.region)]
    # Most allowed actions leave one value anyway. Leaving those out keeps the BDDs small on the way.
    least = circuit.all(circuit.bit(place).equiv(value) for place, value in _memory(steps, choices).items())
    harmful = circuit.exists(choices & ~least, hidden) & ~circuit.exists(compliant, hidden)
    allowed = compliant | steps.prefer(choices & harmful, rules, hidden)
    allowed = circuit.engine.ite(circuit.exists(allowed, hidden), allowed, choices)
    forbidden = steps.prefer(steps.valid(hidden), rules, hidden)
    return circuit.engine.ite(circuit.exists(choices, hidden), allowed, forbidden)


def _goals(steps: Steps) -> list[Goal]:
    return [goal for goal in steps.strategy.tables.goals if goal.side == "guarantee"]


def _serving(steps: Steps, choices: Bdd, goals: Sequence[Goal]) -> Bdd:
    for goal in goals:
        choices = steps.prefer(choices, [steps.root(goal.met)], steps.hidden)
        nearer = steps.nearest(choices, goal.ranks, steps.hidden)
        choices = steps.circuit.engine.ite(steps.circuit.exists(nearer, steps.hidden), nearer, choices)
    return choices


def _memory(steps: Steps, choices: Bdd) -> dict[int, Bdd]:
    return dict(zip(steps.hidden, steps.circuit.extreme(choices, steps.hidden), strict=True))


def _open(steps: Steps, choices: Bdd) -> list[int]:
    circuit, places = steps.circuit, []
    for place in steps.hidden:
        high, low = (
            circuit.exists(choices & b, steps.hidden) for b in (circuit.bit(place), ~circuit.bit(place))
        )
        places += [place] * (high & low != circuit.engine.false)
    if len(places) > MOST_OPEN_BITS:
        names = ", ".join(name for name, field in steps.fields.items() if {*field} & {*places})
        raise LimitError(
            f"This shield cannot be exported: on each step it chooses {len(places)} bits of {names} by the "
            f"goal that has waited longest, and the limit is {MOST_OPEN_BITS}. Have the actions set them."
        )
    return places
