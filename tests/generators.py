"""Seeded random specifications, small enough for the explicit-state solver in `naive`."""

import math
import random
from functools import cache

from repairrl.spec import Specification

TYPES = {"boolean": 2, "Int(0..2)": 3, "Int(1..4)": 4, "{RED, GREEN, BLUE}": 3}


class _Writer:
    def __init__(self, rng, types):
        self.rng, self.types = rng, types
        self.past = f"(PREV({self.atom(list(types))}))" if rng.random() < 0.3 else None

    def atom(self, now, later=()):
        rng = self.rng
        terms = [(name, name) for name in now] + [(name, f"next({name})") for name in later]
        name, term = rng.choice(terms)
        kind = self.types[name]
        if kind == "boolean":
            return rng.choice([term, f"!{term}"])
        if kind.startswith("{"):
            return f"{term} {rng.choice(['=', '!='])} {rng.choice(['RED', 'GREEN', 'BLUE'])}"
        other = rng.choice([text for name, text in terms if self.types[name].startswith("Int")])
        right = rng.choice(["1", "2"] if other == term else ["2", other, f"{other} + 1", f"{other} - 1"])
        return f"{term} {rng.choice(['=', '!=', '<', '>='])} {right}"

    def formula(self, now, later=(), past=True):
        atoms = [self.atom(now, later) for _ in range(self.rng.choice([1, 1, 2]))]
        if past and self.past and self.rng.random() < 0.3:
            atoms[0] = self.past
        return "(" + self.rng.choice([" & ", " | ", " | "]).join(f"({atom})" for atom in atoms) + ")"

    def constraint(self, own, later, justice):
        everything = list(self.types)
        kinds = ["ini", "step", "step", "step", "latch", "G", "alw"] + [
            "GF",
            "GF",
            "GF",
            "GF",
            "response",
        ] * justice
        match self.rng.choice(kinds):
            case "ini":
                return self.formula(later, past=False)
            case "step":
                return f"G({self.formula(everything)} -> {self.formula([], own, past=False)})"
            case "latch":
                held = self.formula(own, past=False)
                return f"G({held} -> next{held})"
            case "G":
                return f"G({self.formula(everything)} | {self.formula(own)})"
            case "alw":
                return f"alw {self.formula(later, past=False)} | {self.formula(own, past=False)}"
            case "GF":
                return f"GF {self.formula(everything)}"
        return f"G({self.formula(everything, past=False)} -> F({self.formula(own, past=False)}))"


def random_text(seed, *, justice=True, booleans_only=False):
    """A specification with assumptions `a0`, `a1`... and guarantees `g0`, `g1`... over `x0`... and `y0`..."""
    rng = random.Random(seed)
    inputs = [f"x{i}" for i in range(rng.choice([1, 2]))]
    outputs = [f"y{i}" for i in range(rng.choice([1, 1, 2]))]
    choices = ["boolean"] if booleans_only else ["boolean"] * 3 + list(TYPES)
    types = {name: rng.choice(choices) for name in inputs + outputs}
    writer = _Writer(rng, types)
    lines = ["module Random"]
    lines += [f"{'env' if name in inputs else 'sys'} {kind} {name};" for name, kind in types.items()]
    lines += [f"asm a{i}: {writer.constraint(inputs, inputs, justice)};" for i in range(rng.randint(0, 4))]
    lines += [
        f"gar g{i}: {writer.constraint(outputs, list(types), justice)};" for i in range(rng.randint(2, 5))
    ]
    return "\n".join(lines) + "\n"


@cache
def random_spec(seed, *, max_states=48, **options):
    """The seed's first specification with at most `max_states` states, auxiliary ones included."""
    for attempt in range(1000):
        spec = Specification.parse(random_text(f"{seed}/{attempt}", **options))
        if math.prod(len(variable.values) for variable in spec.variables) <= max_states:
            return spec
    raise AssertionError(f"no specification with at most {max_states} states")


def random_actions(seed, spec):
    """Some of the outputs of the first system variable. Any other one is left to the shield."""
    rng = random.Random(seed)
    variable = next(v for v in spec.variables if v.owner == "sys")
    values = rng.sample(list(variable.values), rng.randint(1, len(variable.values)))
    return [{variable.name: value} for value in values]
