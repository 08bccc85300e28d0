"""GR(1) games, and the two ways to read a specification as one: Spectra's and a shield's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from repairrl.game.predecessor import Predecessor
from repairrl.game.reach import Graph
from repairrl.spec.kernel import Formula, Kernel, RuleKind
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd
from repairrl.symbolic.relation import Relation
from repairrl.variables import State


@dataclass(frozen=True, eq=False)
class Game:
    """The environment picks inputs, then the system, having seen them, picks outputs and auxiliary values.

    Each player's steps are the conjuncts of its transition relation, and keep its variables in their domains.
    A side with no justice has the one goal `true`. `alive` holds the states from which the assumptions can
    still be met, and a state outside `legal` is lost. Spectra's reading puts every state in both.
    `care`, if given, holds every successor of a legal state, so that a target matters only there.
    """

    arena: Arena
    kernel: Kernel
    env_initial: Bdd
    sys_initial: Bdd
    env_steps: tuple[Bdd, ...]
    sys_steps: tuple[Bdd, ...]
    env_goals: tuple[Bdd, ...]
    sys_goals: tuple[Bdd, ...]
    alive: Bdd
    legal: Bdd
    care: Bdd | None = None

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return self.kernel.names("env")

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """The system's variables, auxiliary ones included."""
        return self.kernel.names("sys", "aux")

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.kernel.names()

    @cached_property
    def graph(self) -> Graph:
        """The steps that keep both players' safety formulas."""
        return Graph(self.arena, self.names, (*self.env_steps, *self.sys_steps))

    @cached_property
    def _env(self) -> Relation:
        return Relation(self.arena, self.env_steps, self.arena.bit_numbers(self.inputs, True))

    @cached_property
    def _sys(self) -> Relation:
        return Relation(self.arena, self.sys_steps, self.arena.bit_numbers(self.outputs, True))

    @cached_property
    def _predecessor(self) -> Predecessor:
        inputs, outputs = (self.arena.bit_numbers(names, True) for names in (self.inputs, self.outputs))
        return Predecessor(self.arena, self.env_steps, self.sys_steps, inputs, outputs, self.legal)

    def answerable(self, target: Bdd) -> Bdd:
        """The pairs of a state and next inputs that the system can answer with a step into `target`."""
        return self._sys.product(self.arena.prime(target))

    def playable(self, moves: Bdd) -> Bdd:
        """The states where the environment may play one of these pairs of a state and next inputs."""
        return self._env.product(moves)

    def controllable(self, target: Bdd) -> Bdd:
        """Among legal states: those from which the system can make the next state one of `target`."""
        return self._predecessor(
            target if self.care is None else self.arena.engine.simplify(target, self.care)
        )

    def confined(self, states: Bdd) -> Game:
        """The same game on a set of states that holds the initial ones and that no play can leave."""
        env_steps, sys_steps = (
            tuple(self.arena.engine.simplify(part, states) for part in steps)
            for steps in (self.env_steps, self.sys_steps)
        )
        return replace(self, env_steps=env_steps, sys_steps=sys_steps, legal=self.legal & states, care=states)

    def lost_starts(self, region: Bdd) -> Bdd:
        """The first inputs that the system cannot answer with a state in `region`."""
        return self.env_initial & ~self.arena.and_exists(self.sys_initial, region, self.outputs)


def rules(arena: Arena, formulas: Iterable[Formula], *kinds: RuleKind) -> list[Bdd]:
    """These formulas' rules of these kinds, compiled."""
    return [arena.rule(rule) for formula in formulas for rule in formula.rules if rule.kind in kinds]


def _parts(arena: Arena, formulas: Iterable[Formula], *kinds: RuleKind) -> list[Bdd]:
    return [
        part for f in formulas for rule in f.rules if rule.kind in kinds for part in arena.conjuncts(rule)
    ]


def _domains(arena: Arena, names: Iterable[str]) -> list[Bdd]:
    return [domain for name in names if (domain := arena.domain([name])) != arena.true]


def spectra_game(arena: Arena, kernel: Kernel) -> Game:
    """The game as Spectra reads it: `G p` binds the source of each step, and a stuck player loses."""
    arena.declare(kernel.variables)

    def player(formulas: Sequence[Formula], names: Sequence[str]) -> tuple[Bdd, tuple[Bdd, ...]]:
        invariants = [*_domains(arena, names), *_parts(arena, formulas, "invariant")]
        steps = (*map(arena.prime, invariants), *_parts(arena, formulas, "step", "state"))
        return arena.narrow(arena.all(rules(arena, formulas, "initial")), invariants), steps

    system = _system(kernel)
    env_initial, env_steps = player(kernel.assumptions, kernel.names("env"))
    sys_initial, sys_steps = player(system, kernel.names("sys", "aux"))
    states = arena.domain(kernel.names())
    goals = _goals(arena, kernel.assumptions), _goals(arena, system)
    return Game(arena, kernel, env_initial, sys_initial, env_steps, sys_steps, *goals, states, states)


def shield_game(
    arena: Arena, kernel: Kernel, actions: Sequence[State] | None = None, *, forced: bool = False
) -> Game:
    """The game that a shield plays: `G p` binds every state, and nobody may doom the assumptions.

    The system is held to the outputs of `actions`. With `forced` it may leave `alive`, and wins there.
    """
    arena.declare(kernel.variables)
    alive = alive_states(arena, kernel)
    system, helpers = _system(kernel), needed(kernel, kernel.assumptions)
    outputs = kernel.names("sys", "aux")

    env_initial = arena.all(rules(arena, kernel.assumptions, "initial"))
    env_initial &= arena.and_exists(alive, arena.all(rules(arena, helpers, "initial")), outputs)
    completion = Relation(arena, _parts(arena, helpers, "step"), arena.bit_numbers(outputs, True))
    env_steps = [completion.product(arena.prime(alive)), *_parts(arena, kernel.assumptions, "step")]

    bounds = [*_domains(arena, kernel.names()), *_parts(arena, system, "invariant", "state")]
    if actions is not None:
        bounds.append(arena.any(arena.cube(action) for action in actions))
    (env_steps if forced else bounds).append(alive)
    legal = arena.all(bounds)
    sys_initial = legal & arena.all(rules(arena, system, "initial"))
    sys_steps = (*map(arena.prime, bounds), *_parts(arena, system, "step"))
    goals = _goals(arena, kernel.assumptions), _goals(arena, system)
    return Game(arena, kernel, env_initial, sys_initial, tuple(env_steps), sys_steps, *goals, alive, legal)


def needed(kernel: Kernel, formulas: Iterable[Formula]) -> list[Formula]:
    """The auxiliary formulas that these formulas depend on."""
    names = {name for formula in formulas for name in formula.needs}
    return [formula for formula in kernel.auxiliaries if formula.name in names] if names else []


def assumption_graph(arena: Arena, kernel: Kernel, assumptions: Sequence[Formula]) -> tuple[Graph, Bdd]:
    """The steps and the states that these assumptions allow, with any outputs and whatever the guarantees."""
    formulas = [*assumptions, *needed(kernel, assumptions)]
    names = kernel.names()
    states = arena.all([arena.domain(names), *rules(arena, formulas, "invariant", "state")])
    return Graph(arena, names, _parts(arena, formulas, "step")), states


def viable_states(arena: Arena, kernel: Kernel, assumptions: Sequence[Formula]) -> Bdd:
    """The states from which some continuation meets all these assumptions, justice included."""
    graph, states = assumption_graph(arena, kernel, assumptions)
    return graph.fair_states(rules(arena, assumptions, "justice"), states)


def alive_states(arena: Arena, kernel: Kernel) -> Bdd:
    """The states from which the safety assumptions can be met together, and each other one on its own."""
    graph, states = assumption_graph(arena, kernel, kernel.assumptions)
    for assumption in kernel.assumptions:
        if any(rule.kind == "justice" for rule in assumption.rules):
            states &= viable_states(arena, kernel, [assumption])
    return graph.fair_states((), states)


def _goals(arena: Arena, formulas: Iterable[Formula]) -> tuple[Bdd, ...]:
    return tuple(rules(arena, formulas, "justice")) or (arena.true,)


def _system(kernel: Kernel) -> list[Formula]:
    return [formula for formula in kernel.formulas if formula.side != "assumption"]
