"""Reads a VNN-LIB property. Its assertions describe the bad outcome, so "unsat" means that it holds."""

from __future__ import annotations

import itertools
import logging
import math
import os
import re
from dataclasses import dataclass, field
from fractions import Fraction

from repairrl._support.files import StrPath, is_gzipped, read_bytes, read_text
from repairrl.errors import InputError
from repairrl.verify.engine.query import Inequality, Query
from repairrl.verify.network import Network

logger = logging.getLogger(__name__)

MAX_CASES = 10_000
MAX_NUMBER = 10**100

_TOKEN = re.compile(r";.*|[()]|[^\s();]+")
_NUMBER = re.compile(r"[+-]?(\d{1,999}\.?\d{0,999}|\.\d{1,999})([eE][+-]?\d{1,3})?", re.ASCII)
_VARIABLE = re.compile(r"([XY])_(0|[1-9]\d{0,8})", re.ASCII)
_SIGNS = {"<=": [1], "<": [1], ">=": [-1], ">": [-1], "=": [1, -1]}
_IGNORED = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "exit")

# A linear term: the factor of each variable's index, and the constant under _ONE.
_Term = dict[int, Fraction]
_ONE = -1
# A formula as a disjunction of conjunctions.
_Cases = list[list[Inequality]]


@dataclass(frozen=True)
class _Node:
    """A word, or a parenthesised list whose `word` is "("."""

    word: str
    line: int
    items: list[_Node] = field(default_factory=list)


def read_property(property: StrPath) -> tuple[str, str]:
    """The text of a property, given as a file or as text, and the name for it in messages."""
    if isinstance(property, str) and "(declare-" in property:
        return property, "the property"
    if is_gzipped(property):  # a byte that is not UTF-8 is harmless in a comment, and refused elsewhere
        return read_bytes(property).decode("utf-8-sig", "replace"), os.fspath(property)
    return read_text(property), os.fspath(property)


def parse_vnnlib(text: str, network: Network, source: str = "the property") -> list[Query]:
    """The queries whose disjunction is the property. Messages name the text as `source`."""
    try:
        return _PropertyReader(network, source).read(text)
    except RecursionError:
        raise InputError(f"{source}: a formula is nested too deeply.") from None


class _PropertyReader:
    def __init__(self, network: Network, source: str) -> None:
        self.network, self.source = network, source
        self.variables: dict[str, int] = {}

    def read(self, text: str) -> list[Query]:
        assertions = []
        for command in self._commands(text):
            head, arguments = self._call(command, "a command such as (assert ...)")
            if head == "assert":
                assertions.append(self._formula(self._exactly(1, command)[0], negated=False))
            elif head in ("declare-const", "declare-fun"):
                self._declare(command, arguments, is_function=head == "declare-fun")
            elif head not in _IGNORED:
                raise self._error(command, f"unsupported command '{head}'. The reader takes VNN-LIB 1.0")
        for letter, count in (("X", self.network.inputs), ("Y", self.network.outputs)):
            if missing := [name for i in range(count) if (name := f"{letter}_{i}") not in self.variables]:
                raise InputError(f"{self.source}: {missing[0]} is not declared, but {self._sizes()}.")
        cases = self._conjunction(assertions, _Node("", 0))
        queries = [query for case in cases if (query := self._query(case))]
        if not queries:
            logger.warning(
                "%s: the assertions contradict each other, whatever the network does.", self.source
            )
        elif not any(query.rows.of_outputs.any() for query in queries):
            logger.warning("%s: no assertion is about an output.", self.source)
        return queries

    def _commands(self, text: str) -> list[_Node]:
        stack = [_Node("(", 0)]
        for line, content in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
            for word in _TOKEN.findall(content):
                node = _Node(word, line)
                if word == ")":
                    if len(stack) == 1:
                        raise self._error(node, "this ')' closes nothing")
                    stack.pop()
                elif not word.startswith(";"):
                    stack[-1].items.append(node)
                    if word == "(":
                        stack.append(node)
        if len(stack) > 1:
            raise self._error(stack[1], "this '(' is never closed")
        return stack[0].items

    def _declare(self, command: _Node, arguments: list[_Node], *, is_function: bool) -> None:
        words = [node.word for node in arguments if not node.items]
        if len(words) != len(arguments) or words[1:] != (["(", "Real"] if is_function else ["Real"]):
            raise self._error(command, "a declaration must read like (declare-const X_0 Real)")
        match = _VARIABLE.fullmatch(name := words[0])
        if not match:
            raise self._error(command, f"'{name}' must be named X_0, X_1, ... (inputs) or Y_0, ... (outputs)")
        if name in self.variables:
            raise self._error(command, f"{name} is declared twice")
        is_input, index = match[1] == "X", int(match[2])
        if index >= (self.network.inputs if is_input else self.network.outputs):
            raise self._error(command, f"{name} is declared, but {self._sizes()}")
        self.variables[name] = index if is_input else self.network.inputs + index

    def _formula(self, node: _Node, *, negated: bool) -> _Cases:
        if node.word in ("true", "false"):
            return [[]] if (node.word == "true") != negated else []
        head, arguments = self._call(node, "a formula")
        if head == "not":
            return self._formula(self._exactly(1, node)[0], negated=not negated)
        if head == "=>":
            premise, conclusion = self._exactly(2, node)
            parts = [self._formula(premise, negated=not negated), self._formula(conclusion, negated=negated)]
        elif head in ("and", "or") and arguments:
            parts = [self._formula(argument, negated=negated) for argument in arguments]
        elif head in _SIGNS and len(arguments) >= 2:
            parts = [
                _comparison(self._in_range(_plus(left, right, -1), node), sign, head in ("<", ">"), negated)
                for left, right in itertools.pairwise(map(self._term, arguments))
                for sign in _SIGNS[head]
            ]
        else:
            raise self._error(node, f"'{head}' with {len(arguments)} arguments is not a supported formula")
        if (head in ("or", "=>")) == negated:
            return self._conjunction(parts, node)
        self._check_size(sum(map(len, parts)), node)
        return [case for part in parts for case in part]

    def _conjunction(self, parts: list[_Cases], node: _Node) -> _Cases:
        self._check_size(math.prod(map(len, parts)), node)
        return [list(itertools.chain(*choice)) for choice in itertools.product(*parts)]

    def _term(self, node: _Node) -> _Term:
        if node.word in self.variables:
            return {self.variables[node.word]: Fraction(1)}
        if _NUMBER.fullmatch(node.word):
            return self._in_range({_ONE: Fraction(node.word)}, node)
        if node.word != "(":
            raise self._error(node, f"'{node.word}' is neither a declared variable nor a number")
        head, arguments = self._call(node, "a term")
        if head not in ("+", "-", "*", "/") or len(arguments) < (1 if head in ("+", "-") else 2):
            raise self._error(node, f"'{head}' with {len(arguments)} arguments is not a supported term")
        result, *others = (self._term(argument) for argument in arguments)
        if head == "-" and not others:
            return _plus({}, result, -1)
        for other in others:
            result = self._in_range(self._combine(head, result, other, node), node)
        return result

    def _combine(self, operator: str, left: _Term, right: _Term, node: _Node) -> _Term:
        if operator in ("+", "-"):
            return _plus(left, right, 1 if operator == "+" else -1)
        if operator == "*" and left.keys() <= {_ONE}:
            left, right = right, left
        if not right.keys() <= {_ONE}:
            raise self._error(node, "this term is not linear")
        factor = right.get(_ONE, Fraction(0))
        if operator == "/" and not factor:
            raise self._error(node, "division by zero")
        return _plus({}, left, factor if operator == "*" else 1 / factor)

    def _query(self, case: list[Inequality]) -> Query | None:
        """None when the bounds on some input leave no value."""
        inputs = range(self.network.inputs)
        lower: dict[int, Fraction] = {}
        upper: dict[int, Fraction] = {}
        others = []
        for constraint in case:
            (index, factor), *more = constraint.terms.items()
            is_bound = not more and index in inputs
            if is_bound:
                limit = -constraint.constant / factor
                limits, tighter = (upper, min) if factor > 0 else (lower, max)
                limits[index] = tighter(limits.get(index, limit), limit)
            if constraint.strict or not is_bound:
                others.append(constraint)
        if any(lower[index] > upper[index] for index in lower.keys() & upper.keys()):
            return None
        for side, limits in (("lower", lower), ("upper", upper)):
            if missing := [index for index in inputs if index not in limits]:
                raise InputError(
                    f"{self.source}: X_{missing[0]} has no {side} bound. Every input needs both."
                )
        box = (tuple(limits[index] for index in inputs) for limits in (lower, upper))
        return Query(self.network, next(box), next(box), tuple(others))

    def _call(self, node: _Node, expected: str) -> tuple[str, list[_Node]]:
        if not node.items or node.items[0].word == "(":
            found = node.word if node.word != "(" else "((" if node.items else "()"
            raise self._error(node, f"expected {expected}, found {found[:40]!r}")
        return node.items[0].word, node.items[1:]

    def _exactly(self, count: int, node: _Node) -> list[_Node]:
        head, *arguments = node.items
        if len(arguments) != count:
            raise self._error(node, f"'{head.word}' has {len(arguments)} arguments and takes {count}")
        return arguments

    def _in_range(self, term: _Term, node: _Node) -> _Term:
        if any(x and not (abs(x) <= MAX_NUMBER and abs(x) * MAX_NUMBER >= 1) for x in term.values()):
            raise self._error(node, "a number other than 0 must be between 1e-100 and 1e100 in size")
        return term

    def _check_size(self, cases: int, node: _Node) -> None:
        if cases > MAX_CASES:
            raise self._error(node, f"the disjunctions multiply out to more than {MAX_CASES:,} cases")

    def _sizes(self) -> str:
        return f"the network has {self.network.inputs} inputs and {self.network.outputs} outputs"

    def _error(self, node: _Node, message: str) -> InputError:
        return InputError(f"{self.source}{f':{node.line}' if node.line else ''}: {message}.")


def _plus(left: _Term, right: _Term, factor: Fraction | int) -> _Term:
    total = {key: left.get(key, 0) + factor * right.get(key, Fraction(0)) for key in {**left, **right}}
    return {key: value for key, value in total.items() if value}


def _comparison(difference: _Term, sign: int, strict: bool, negated: bool) -> _Cases:
    """`sign * difference <= 0`, or `< 0`, or the negation of either."""
    if negated:
        sign, strict = -sign, not strict
    terms = _plus({}, difference, sign)
    constant = terms.pop(_ONE, Fraction(0))
    constraint = Inequality(terms, constant, strict)
    if terms:
        return [[constraint]]
    return [[]] if constraint.holds(()) else []
