"""An explicit-state solver that shares neither code nor algorithm with the symbolic one.

It lists every state, turns the GR(1) game into a parity game, and solves that with Zielonka's algorithm.
A state is a tuple of values in the order of `kernel.variables`.
"""

from collections import defaultdict
from functools import lru_cache
from itertools import product

from repairrl.spec.syntax.nodes import Const, Junction, Op, Unary, Var

SYSTEM, ENVIRONMENT = 0, 1

_PYTHON = {
    Op.AND: "({} and {})",
    Op.OR: "({} or {})",
    Op.IMPLIES: "(not {} or {})",
    Op.IFF: "({} == {})",
    Op.EQ: "({} == {})",
    Op.XOR: "({} != {})",
    Op.MOD: "({} % abs({}))",
    Op.DIV: "int({} / {})",
}


def _source(expr, names):
    if isinstance(expr, Const):
        return f"({expr.value!r})"
    if isinstance(expr, Var):
        return f"{'t' if expr.primed else 's'}[{names.index(expr.name)}]"
    if isinstance(expr, Unary):
        return f"({'not ' if expr.op is Op.NOT else '-'}{_source(expr.operand, names)})"
    if isinstance(expr, Junction):
        word = " and " if expr.op is Op.AND else " or "
        return "(" + word.join(_source(operand, names) for operand in expr.operands) + ")"
    form = _PYTHON.get(expr.op, f"({{}} {expr.op.value} {{}})")
    return form.format(_source(expr.left, names), _source(expr.right, names))


@lru_cache(maxsize=4096)
def _function(source):
    return eval(f"lambda s, t=None: {source}")


def predicate(exprs, names):
    """The conjunction of expanded formulas, as a function of a state and perhaps the next one."""
    return _function(" and ".join(_source(expr, names) for expr in exprs) or "True")


def endless(states, successors, goals=()):
    """The states with an endless path inside `states` that visits each set in `goals` again and again."""
    later = {s: closure(successors[s] & states, successors, states) for s in states}
    cycles = {s: {t for t in later[s] if s in later[t]} for s in states}
    good = {s for s in states if cycles[s] and all(cycles[s] & goal for goal in goals)}
    return {s for s in states if later[s] & good}


def closure(start, successors, within):
    seen, frontier = set(start), set(start)
    while frontier:
        frontier = (set().union(*(successors[s] for s in frontier)) & within) - seen
        seen |= frontier
    return seen


class NaiveGame:
    """`moves[state][inputs]` is the set of states that the system may answer with. `starts` is step 0's."""

    def __init__(self, kernel, *, shield=False, actions=None, forced=False):
        self.kernel = kernel
        self.names = [v.name for v in kernel.variables]
        self.states = set(product(*(v.values for v in kernel.variables)))
        self._input_positions = [i for i, v in enumerate(kernel.variables) if v.owner == "env"]
        self._with_inputs = defaultdict(set)
        for state in self.states:
            self._with_inputs[self.inputs(state)].add(state)
        self._system = kernel.guarantees + kernel.auxiliaries
        self.env_goals = self._goals(kernel.assumptions) or [self.states]
        self.sys_goals = self._goals(self._system) or [self.states]
        if shield:
            self._read_as_shield(actions, forced)
        else:
            self._read_as_spectra()

    def inputs(self, state):
        return tuple(state[i] for i in self._input_positions)

    def named(self, state):
        return dict(zip(self.names, state, strict=True))

    def _rules(self, formulas, *kinds):
        return predicate([r.expr for f in formulas for r in f.rules if r.kind in kinds], self.names)

    def _where(self, formulas, *kinds):
        return set(filter(self._rules(formulas, *kinds), self.states))

    def _goals(self, formulas):
        exprs = [r.expr for f in formulas for r in f.rules if r.kind == "justice"]
        return [set(filter(predicate([expr], self.names), self.states)) for expr in exprs]

    def _steps(self, formulas, kinds, targets):
        holds = self._rules(formulas, *kinds)
        return {s: {t for t in targets if holds(s, t)} for s in self.states}

    def _offers(self, by_environment, by_system):
        return {x: self._with_inputs[x] & by_system for x in set(map(self.inputs, by_environment))}

    def _read_as_spectra(self):
        sides = self.kernel.assumptions, self._system
        self.legal = self.alive = self.states
        self.starts = self._offers(*(self._where(side, "initial", "invariant") for side in sides))
        env, sys = (self._steps(side, ["step", "state"], self._where(side, "invariant")) for side in sides)
        self.moves = {s: self._offers(env[s], sys[s]) for s in self.states}

    def _with_helpers(self, assumptions):
        wanted = {name for f in assumptions for name in f.needs}
        return [*assumptions, *(f for f in self.kernel.auxiliaries if f.name in wanted)]

    def viable(self, assumptions):
        """The states from which some continuation meets all of these assumptions."""
        formulas = self._with_helpers(assumptions)
        states = self._where(formulas, "state", "invariant")
        return endless(states, self._steps(formulas, ["step"], states), self._goals(assumptions))

    def satisfiable(self):
        assumptions = self.kernel.assumptions
        return bool(self.viable(assumptions) & self._where(self._with_helpers(assumptions), "initial"))

    def _read_as_shield(self, actions, forced):
        world = self._with_helpers(self.kernel.assumptions)
        states = self._where(world, "state", "invariant")
        for assumption in self.kernel.assumptions:
            states &= self.viable([assumption])
        env = self._steps(world, ["step"], states)
        self.alive = endless(states, env)
        self.legal = {
            s
            for s in self._where(self._system, "state", "invariant")
            if (forced or s in self.alive)
            and (actions is None or any(a.items() <= self.named(s).items() for a in actions))
        }
        sys = self._steps(self._system, ["step"], self.legal)
        self.starts = self._offers(
            self._where(world, "initial") & self.alive, self._where(self._system, "initial") & self.legal
        )
        self.moves = {
            s: self._offers(env[s] & self.alive, sys[s]) if s in self.alive else {} for s in self.legal
        }

    def region(self):
        """The states that the system wins from."""
        edges = {"won": {"won"}, "lost": {"lost"}}
        owner, priority = {"won": SYSTEM, "lost": SYSTEM}, defaultdict(int, won=2, lost=1)
        m, n = len(self.env_goals), len(self.sys_goals)
        for s, i, j in product(self.legal, range(m), range(n)):
            met, achieved = s in self.env_goals[i], s in self.sys_goals[j]
            node, counters = (s, i, j), ((i + met) % m, (j + achieved) % n)
            priority[node] = 2 if achieved and j == 0 else 1 if met and i == 0 else 0
            owner[node] = ENVIRONMENT
            edges[node] = {(frozenset(answers), counters) for answers in self.moves[s].values()} or {"won"}
            for choice in edges[node] - edges.keys():
                owner[choice] = SYSTEM
                edges[choice] = {(t, *counters) for t in choice[0]} or {"lost"}
        won = _zielonka(set(edges), edges, owner, priority)[SYSTEM]
        return {s for s in self.legal if (s, 0, 0) in won}

    def realizable(self):
        region = self.region()
        return all(answers & region for answers in self.starts.values())

    def reachable(self):
        successors = {s: set().union(*self.moves[s].values()) for s in self.legal}
        return closure(set().union(*self.starts.values()), successors, self.legal)


def _zielonka(nodes, edges, owner, priority):
    if not nodes:
        return [set(), set()]
    top = max(priority[node] for node in nodes)
    player = top % 2
    seen = _attractor({node for node in nodes if priority[node] == top}, player, nodes, edges, owner)
    lost = _zielonka(nodes - seen, edges, owner, priority)[1 - player]
    if not lost:
        return [nodes, set()] if player == SYSTEM else [set(), nodes]
    lost = _attractor(lost, 1 - player, nodes, edges, owner)
    regions = _zielonka(nodes - lost, edges, owner, priority)
    regions[1 - player] |= lost
    return regions


def _attractor(target, player, nodes, edges, owner):
    target = set(target)
    while more := {
        node
        for node in nodes - target
        if (edges[node] & target if owner[node] == player else edges[node] & nodes <= target)
    }:
        target |= more
    return target


def listed(arena, naive, states):
    """A symbolic set of states as an explicit one."""
    return {s for s in naive.states if arena.restrict(states, naive.named(s)) == arena.true}


def replay(play, naive):
    """Assert that the play follows the rules, and that the environment wins it."""
    states = [tuple(state[name] for name in naive.names) for state in play.states]
    offers = naive.starts
    for state in states if play.loop is None else [*states, states[play.loop]]:
        assert state in offers[naive.inputs(state)]
        offers = naive.moves[state]
    if play.loop is None:
        assert offers[tuple(play.stuck_on.values())] == set()
    else:
        cycle = set(states[play.loop :])
        assert play.stuck_on is None
        assert all(cycle & goal for goal in naive.env_goals)
        assert not all(cycle & goal for goal in naive.sys_goals)
