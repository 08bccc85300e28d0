"""Random specifications, and their shields worked out state by state with no code of the package."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

DECLARATIONS = "module Random\nenv boolean a;\nenv Int(0..2) n;\nsys {L, M, R} move;\nsys boolean flag;\n"
INPUTS = [{"a": a, "n": n} for a in (False, True) for n in range(3)]
MOVES = ["L", "M", "R"]


class State(NamedTuple):
    a: bool
    n: int
    move: str
    flag: bool
    was: bool  # PREV(a)


def _atom(rng, names, state):
    """A formula in Spectra and in Python. The state `t` is the one after `s`."""
    name = rng.choice(names)
    text = f"next({name})" if state == "t" else name
    if name == "n":
        sign, bound = rng.choice(["=", "!=", "<", ">"]), rng.choice([0, 1, 1, 2])
        if state == "t" and rng.random() < 0.5:
            offset = rng.choice(["", " + 1", " - 1"])
            return f"{text} {sign} n{offset}", f"t.n {'==' if sign == '=' else sign} s.n{offset}"
        return f"{text} {sign} {bound}", f"{state}.n {'==' if sign == '=' else sign} {bound}"
    if name == "move":
        value = rng.choice(MOVES)
        return f"{text} = {value}", f"{state}.move == {value!r}"
    text = "(PREV(a))" if name == "was" else text
    return rng.choice([(text, f"{state}.{name}"), (f"!{text}", f"not {state}.{name}")])


def _clause(rng, names, state, size):
    atoms = [_atom(rng, names, state) for _ in range(size)]
    spectra, python = rng.choice([(" & ", " and "), (" | ", " or "), (" | ", " or ")])
    return f"({spectra.join(a for a, _ in atoms)})", f"({python.join(p for _, p in atoms)})"


@dataclass(frozen=True, eq=False)
class Formula:
    side: str
    name: str
    kind: str
    text: str
    test: object
    protected: bool

    def allows(self, before, now):
        if self.kind == "G" or (self.kind == "ini" and before is None):
            return self.test(now, None)
        return self.kind != "step" or before is None or self.test(before, now)


def _formula(rng, side, number):
    everything = ["a", "n", "move", "flag", "was"]
    own = ["a", "n"] if side == "assumption" else ["move", "move", "flag", "n"]
    kind = rng.choice(["ini", "G", "step", "step", "step", "GF"])
    if kind == "ini":
        text, python = _clause(rng, own[:3], "s", 1)
    elif kind == "GF":
        text, python = _clause(rng, everything, "s", rng.choice([1, 2]))
    else:
        when, effect = (
            _clause(rng, everything, "s", rng.choice([1, 2])),
            _clause(rng, own, "st"[kind == "step"], 1),
        )
        text, python = f"({when[0]} -> {effect[0]})", f"not {when[1]} or {effect[1]}"
    text = f"{'G' if kind == 'step' else kind} {text}"
    protected = side == "guarantee" and rng.random() < 0.4
    return Formula(side, f"{side[:3]}{number}", kind, text, eval(f"lambda s, t: {python}"), protected)


def random_formulas(rng):
    sides = ["assumption"] * rng.randint(1, 4) + ["guarantee"] * rng.randint(1, 4)
    return [_formula(rng, side, number) for number, side in enumerate(sides)]


def spectra_text(formulas):
    lines = (f"{'// @protected' * f.protected}\n{f.side} {f.name}: {f.text};\n" for f in formulas)
    return DECLARATIONS + "".join(lines)


def _fixpoint(step, states):
    while (following := step(states)) != states:
        states = following
    return states


class Naive:
    """The shield's game when the actions set `move` to one of `moves`, and `flag` is hidden."""

    def __init__(self, formulas, moves):
        self.formulas, self.moves = formulas, moves
        self.assumptions = [f for f in formulas if f.side == "assumption"]
        self.guarantees = [f for f in formulas if f.side == "guarantee"]
        values = itertools.product((False, True), range(3), MOVES, (False, True), (False, True))
        self.states = {State(*state) for state in values}
        self._after = {s: {t for t in self.states if t.was == s.a} for s in self.states}
        self._allowed = {
            f: {s: {t for t in self._after[s] if f.allows(s, t)} for s in self.states} for f in formulas
        }
        self._go_on = {}
        self.viable = {f: self.go_on([f]) for f in formulas}
        self.alive = self.go_on(self.assumptions)
        self.region = self._solve()

    def completions(self, before, inputs):
        was = before is not None and before.a
        return {State(inputs["a"], inputs["n"], move, flag, was) for move in MOVES for flag in (False, True)}

    def _successors(self, formulas):
        return {s: self._after[s].intersection(*(self._allowed[f][s] for f in formulas)) for s in self.states}

    def go_on(self, formulas):
        """The states from which the safety formulas can be kept together, and each goal met on its own."""
        if tuple(formulas) not in self._go_on:
            self._go_on[tuple(formulas)] = self._endless(formulas)
        return self._go_on[tuple(formulas)]

    def _endless(self, formulas):
        states = {s for s in self.states if all(f.test(s, None) for f in formulas if f.kind == "G")}
        for goal in (f for f in formulas if f.kind == "GF"):
            # Every state is within two steps of every other, so a goal is lost only if no state meets it.
            states = states if any(goal.test(s, None) for s in self.states) else set()
        after = self._successors(formulas)
        return _fixpoint(lambda z: {s for s in z if after[s] & z}, states)

    def _answers(self, before):
        """For each input that the environment may play, the system's legal answers."""
        options = (self.completions(before, inputs) for inputs in INPUTS)
        return [
            self._legal(before, states, self.guarantees) & self.alive
            for states in options
            if any(all(f.allows(before, t) for f in self.assumptions) for t in states & self.alive)
        ]

    def _legal(self, before, states, guarantees):
        return {t for t in states if t.move in self.moves and all(f.allows(before, t) for f in guarantees)}

    def _solve(self):
        invariants = [f for f in self.guarantees if f.kind == "G"]
        answers = {s: self._answers(s) for s in self._legal(None, self.alive, invariants)}

        def goals(formulas):
            return [{s for s in answers if f.test(s, None)} for f in formulas if f.kind == "GF"] or [
                set(answers)
            ]

        def cpre(target):
            return {s for s in answers if all(options & target for options in answers[s])}

        def attract(goal, z):
            def widen(y):
                start = (goal & cpre(z)) | cpre(y)
                stalls = (
                    _fixpoint(lambda x, j=j: start | (cpre(x) - j), set(answers))
                    for j in goals(self.assumptions)
                )
                return set().union(*stalls)

            return _fixpoint(widen, set())

        return _fixpoint(
            lambda z: z.intersection(*(attract(g, z) for g in goals(self.guarantees))), set(answers)
        )

    @property
    def realizable(self):
        return all(options & self.region for options in self._answers(None))

    def doomed(self, formulas, before, states):
        """Whether none of these states lets the formulas go on together."""
        hopeful = self.viable[formulas[0]] if len(formulas) == 1 else self.go_on(formulas)
        return not any(all(f.allows(before, t) for f in formulas) for t in states & hopeful)

    def winning(self, before, inputs):
        return self._legal(before, self.completions(before, inputs), self.guarantees) & self.region

    def shortest_ways_back(self, before, inputs):
        careful = self._legal(before, self.completions(before, inputs), [])
        keepable = [f for f in self.guarantees if f.protected and self._legal(before, careful, [f])]
        careful = self._legal(before, careful, keepable)
        for keeps_all, layers, unless in self._ways:
            first = keeping_most(self.guarantees, before, careful) if keeps_all else careful
            for layer in () if first & unless else layers:
                if first & layer:
                    return first & layer
        return set()

    @cached_property
    def _ways(self):
        everything, protected = self.guarantees, [f for f in self.guarantees if f.protected]
        playable = {s for s in self.states if s.move in self.moves}
        lawful = {s: {t for t in self._after[s] if self._lawful(s, t)} for s in playable}
        stated = {s: self._stated(s, lawful[s]) for s in playable}

        def steps(after, kept):
            return {s: self._legal(s, after[s], kept) for s in playable}

        def forced(kept):
            after = steps(lawful, kept)
            return lambda z: {s for s in playable if set() != _inputs(lawful[s]) == _inputs(after[s] & z)}

        def hoped(moves, kept):
            after = steps(moves, kept)
            return lambda z: {s for s in playable if after[s] & z}

        sheltered = _fixpoint(hoped(stated, protected), playable) if protected else set()
        careful = [everything] + [protected] * (0 < len(protected) < len(everything))
        kinds = [(kept, forced(kept)) for kept in careful] + [(k, hoped(stated, k)) for k in careful]
        kinds += [(None, forced([])), (None, hoped(stated, []))]
        ways, reached = [], self.region
        for kept, before in kinds:
            layers = [reached]
            while (wider := layers[-1] | before(layers[-1])) != layers[-1]:
                layers.append(wider)
            ways.append((kept is everything, layers, sheltered if kept is None else set()))
            if kept is not None:
                kept_so_far = layers[-1]
            reached = layers[-1]

        def possible(kept, start):
            before = hoped(lawful, kept)
            return _fixpoint(lambda z: z | before(z), start)

        waiting = possible(careful[-1], kept_so_far)
        intact = {s for s in playable if all(f.test(s, None) for f in protected if f.kind == "G")}
        ways.append((careful[-1] is everything, [waiting & intact & sheltered, waiting & intact], set()))
        return [*ways, (False, [possible([], reached | waiting) & intact], sheltered)]

    def _lawful(self, s, t):
        steps = (f for f in self.assumptions if f.kind == "step" and s in self.viable[f])
        return all(f.test(s, t) for f in steps) and (t in self.alive or s not in self.alive)

    def _stated(self, s, after):
        """The steps on which each input stays, or takes a value that the assumptions single out."""
        flags, numbers = {t.a for t in after}, {t.n for t in after}

        def is_stated(n):
            far_end, near_end = (2, 0) if n > s.n else (0, 2)
            short = abs(n - s.n) == 1 and (s.n not in numbers or (n == far_end and near_end not in numbers))
            return n == s.n or far_end not in numbers or short

        numbers = set(filter(is_stated, numbers)) or numbers
        return {t for t in after if t.n in numbers and t.a in (flags & {s.a} or flags)}


def _inputs(states):
    return {(t.a, t.n) for t in states}


def keeping_most(guarantees, before, states):
    for guarantee in sorted(guarantees, key=lambda f: not f.protected):
        states = {t for t in states if guarantee.allows(before, t)} or states
    return states
