"""A reader of `.las` files and ILASP's semantics, independent of the code that writes them."""

import re
from dataclasses import dataclass
from itertools import combinations

import clingo

_EXAMPLE = re.compile(r"#(pos|neg)\(\{(.*?)\}, \{\}, \{(.*?)\}\)\.", re.DOTALL)
_RULE = re.compile(r"^(\d+) ~ (.*)$", re.MULTILINE)
_PENALTY = re.compile(r"#max_penalty\((\d+)\)\.")


def satisfiable(program):
    control = clingo.Control(["--warn=none"])
    control.add("base", [], program)
    control.ground([("base", [])])
    return control.solve().satisfiable


@dataclass
class Task:
    background: str
    costs: dict
    examples: list
    max_penalty: int

    @classmethod
    def parse(cls, text):
        background = _PENALTY.sub("", _RULE.sub("", _EXAMPLE.sub("", text)))
        costs = {rule: int(cost) for cost, rule in _RULE.findall(text)}
        return cls(background, costs, _EXAMPLE.findall(text), int(_PENALTY.search(text)[1]))

    def cost(self, rules):
        return sum(self.costs[rule] for rule in rules)

    def covered_by(self, rules):
        """Some answer set extends each positive example, and none extends a negative one."""
        return all(
            satisfiable(f"{self.background}\n{' '.join(rules)}\n{context}\n:- not {inclusion}.")
            == (sign == "pos")
            for sign, inclusion, context in self.examples
        )

    def best_of_at_most(self, size):
        subsets = (rules for n in range(size + 1) for rules in combinations(self.costs, n))
        affordable = sorted(
            (rules for rules in subsets if self.cost(rules) <= self.max_penalty), key=self.cost
        )
        return next(filter(self.covered_by, affordable), None)
