"""A trigger as a deterministic automaton, built from derivatives of its regular expressions."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from repairrl.spec.lowering.expansion import Expander
from repairrl.spec.lowering.scope import Scope
from repairrl.spec.syntax import declarations as d
from repairrl.spec.syntax import nodes as s
from repairrl.spec.syntax.nodes import Const, Expr, Var
from repairrl.spec.syntax.source import MAX_DEPTH, TOO_DEEP, Fault
from repairrl.spec.syntax.tree import conjunction, disjunction, is_past, negation, walk

MAX_EDGES = 10_000


@dataclass(frozen=True, slots=True)
class _Residual:
    """A regular expression in a normal form, which has finitely many derivatives."""

    kind: s.RegexKind
    parts: tuple[_Residual, ...] | frozenset[_Residual] = ()
    letter: int = -1  # The position of a letter's formula. Any step matches -1.
    low: int = 0
    high: int | None = None


_EMPTY = _Residual("empty")
_NOTHING = _Residual("union", frozenset())
_ANYTHING = _Residual("repetition", (_Residual("letter"),))


def _concatenation(*terms: _Residual) -> _Residual:
    parts = tuple(p for t in terms for p in (t.parts if t.kind in ("concatenation", "empty") else (t,)))
    if _NOTHING in parts:
        return _NOTHING
    return _Residual("concatenation", parts) if len(parts) > 1 else parts[0] if parts else _EMPTY


def _combination(kind: s.RegexKind, terms: list[_Residual]) -> _Residual:
    parts = frozenset(p for t in terms for p in (t.parts if t.kind == kind else (t,)))
    if kind == "intersection" and _NOTHING in parts:
        return _NOTHING
    return next(iter(parts)) if len(parts) == 1 else _Residual(kind, parts)


def _repetition(term: _Residual, low: int, high: int | None) -> _Residual:
    return (
        _EMPTY
        if high == 0
        else _Residual("repetition", (term,), low=0 if _nullable(term) else low, high=high)
    )


def _nullable(term: _Residual) -> bool:
    if term.kind == "repetition":
        return term.low == 0
    inner = map(_nullable, term.parts)
    if term.kind == "union":
        return any(inner)
    return not any(inner) if term.kind == "complement" else term.kind != "letter" and all(inner)


def _leading(term: _Residual) -> list[_Residual]:
    """The parts that can match the first step."""
    parts = list(term.parts)
    if term.kind != "concatenation":
        return parts
    return parts[: next((i + 1 for i, part in enumerate(parts) if not _nullable(part)), len(parts))]


def _first_letters(term: _Residual) -> set[int]:
    if term.kind == "letter":
        return {term.letter} - {-1}
    return {letter for part in _leading(term) for letter in _first_letters(part)}


def _derivative(term: _Residual, holding: set[int]) -> _Residual:
    """What must still match after one step, at which just these letters hold."""
    after = [_derivative(part, holding) for part in _leading(term)]
    parts = list(term.parts)
    match term.kind:
        case "letter":
            return _EMPTY if term.letter == -1 or term.letter in holding else _NOTHING
        case "concatenation":
            return _combination("union", [_concatenation(a, *parts[i + 1 :]) for i, a in enumerate(after)])
        case "repetition":
            fewer = None if term.high is None else term.high - 1
            return _concatenation(after[0], _repetition(parts[0], max(0, term.low - 1), fewer))
        case "complement":
            return _Residual("complement", (after[0],))
        case "empty":
            return _NOTHING
    return _combination(term.kind, after)


@dataclass(frozen=True, slots=True)
class Automaton:
    """State 0 is the first. `edges[q]` maps each successor to its guard. `idle` states owe no effect."""

    edges: tuple[dict[int, Expr], ...]
    idle: tuple[int, ...]


class TriggerBuilder:
    def __init__(self, expander: Expander) -> None:
        self._expander = expander
        self._letters: list[Expr] = []

    def build(self, trigger: s.Trigger, temporal: s.Temporal, scope: Scope) -> Automaton:
        if (trigger.cause is None) == (temporal in (s.Temporal.NONE, s.Temporal.INITIALLY)):
            raise scope.error(trigger, "'regexp(...)' needs G or GF in front of it.")
        cause = _ANYTHING if trigger.cause is None else self._term(trigger.cause, scope, 0)
        effect = self._term(trigger.effect, scope, 0)
        if temporal is s.Temporal.JUSTICE:
            effect = _concatenation(_ANYTHING, effect)
        if _nullable(effect):
            return Automaton(({0: Const(True)},), (0,))
        return self._explore(cause, effect, trigger, scope)

    def _explore(self, cause: _Residual, effect: _Residual, trigger: s.Trigger, scope: Scope) -> Automaton:
        states = [(False, cause)]
        numbers = {states[0]: 0}
        edges, count = [], 0
        for owing, term in states:
            if not owing and _nullable(term):
                owing, term = True, effect
            letters = sorted(_first_letters(term))
            count += 1 << len(letters)
            if count > MAX_EDGES:
                raise scope.error(trigger, f"This needs more than {MAX_EDGES:,} transitions, the limit.")
            guards: dict[int, list[Expr]] = {}
            for truths in itertools.product((True, False), repeat=len(letters)):
                rest = _derivative(term, set(itertools.compress(letters, truths)))
                target = ((False, cause) if owing else (True, effect)) if _nullable(rest) else (owing, rest)
                if numbers.setdefault(target, len(states)) == len(states):
                    states.append(target)
                formulas = [self._letters[letter] for letter in letters]
                guard = conjunction(
                    f if true else negation(f) for f, true in zip(formulas, truths, strict=True)
                )
                guards.setdefault(numbers[target], []).append(guard)
            edges.append({target: disjunction(cases) for target, cases in guards.items()})
        return Automaton(tuple(edges), tuple(i for i, (owing, _) in enumerate(states) if not owing))

    def _term(self, expr: Expr, scope: Scope, depth: int) -> _Residual:
        if depth > MAX_DEPTH:
            raise scope.error(expr, TOO_DEEP)
        if isinstance(expr, s.Name):
            return self._named(expr, scope, depth)
        assert isinstance(expr, s.Regex)
        if expr.kind == "letter":
            return self._letter(expr.operands[0], scope)
        if expr.kind == "repetition":
            low, *high = (self._expander.constant(count, scope) for count in expr.operands[1:])
            if not 0 <= low <= min(high, default=low):
                raise scope.error(expr, "A repetition {n,m} needs 0 <= n <= m.")
            return _repetition(self._term(expr.operands[0], scope, depth + 1), low, high[0] if high else None)
        parts = [self._term(operand, scope, depth + 1) for operand in expr.operands]
        if expr.kind in ("union", "intersection"):
            return _combination(expr.kind, parts)
        return _Residual("complement", tuple(parts)) if expr.kind == "complement" else _concatenation(*parts)

    def _named(self, name: s.Name, scope: Scope, depth: int) -> _Residual:
        regex, home = scope.namespace.names.get(name.name, (None, scope.namespace))
        if not isinstance(regex, d.NamedRegex):
            raise scope.error(
                name, f"'{name.name}' is not a regexp. A formula goes in brackets: [{name.name}]."
            )
        # Spectra takes a regexp's name only as a whole side of a trigger.
        self._expander.foreign |= depth > 0
        try:
            return self._expander.inside(regex, name, lambda: self._term(regex.body, Scope(home), depth + 1))
        except Fault as fault:
            raise scope.error(name, str(fault)) from None

    def _letter(self, written: Expr, scope: Scope) -> _Residual:
        formula = self._expander.formula(written, scope, None)
        if any(is_past(node) or (isinstance(node, Var) and node.primed) for node in walk(formula)):
            raise scope.error(written, "A regular expression cannot hold 'next' or a past operator.")
        if isinstance(formula, Const):
            return _Residual("letter") if formula.value else _NOTHING
        if formula not in self._letters:
            self._letters.append(formula)
        return _Residual("letter", letter=self._letters.index(formula))
