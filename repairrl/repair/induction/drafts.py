"""From trees to assumptions as a person would write them, each checked against the logs."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from repairrl.repair.edits.cost import DOUBT
from repairrl.repair.edits.formulas import join, negate, reference
from repairrl.repair.induction.log import Cube, Log, among, between, cubes_formula, is_number
from repairrl.repair.induction.outcomes import Effect, Target
from repairrl.repair.induction.tree import DecisionRule, Tree, grow, rules_of
from repairrl.spec.syntax.nodes import Binary, Expr, Op, Temporal, Unary
from repairrl.spec.syntax.printer import format_expr
from repairrl.spec.syntax.tree import TRUE, mapped
from repairrl.variables import Value, Variable

logger = logging.getLogger(__name__)

_MOST_STARTS = 4
_MOST_TENTATIVE = 12
_RECURRENCES = 8


@dataclass(frozen=True)
class Draft:
    """An assumption that says `claim` wherever `guard` holds.

    With `everywhere` it is an equal claim about each state, which holds in unseen situations too.
    """

    name: str
    temporal: Temporal
    guard: Expr
    claim: Expr
    support: int
    evidence: str
    tentative: bool = False
    everywhere: Expr | None = None

    def body(self, unseen: Expr | None) -> Expr:
        guards = [] if self.guard == TRUE else [self.guard]
        if unseen is None and self.everywhere is not None:
            return self.everywhere
        if unseen is not None and self.temporal is not Temporal.NONE and (guards or not self.tentative):
            guards.append(negate(unseen))
        return Binary(Op.IMPLIES, join(Op.AND, guards), self.claim) if guards else self.claim


Trees = list[tuple[Target, Tree]]


def trees_of(log: Log) -> Trees:
    """A tree for each input. One may read the next values of those before it, so two orders are tried."""
    settled: dict[Variable, tuple[Target, Tree]] = {}

    def in_order(variables: Sequence[Variable]) -> Trees:
        found = []
        for at, variable in enumerate(variables):
            logger.info("learning how %s moves", variable.name)
            if variable not in settled:
                target = Target(log, variable, [v.name for v in variables[:at]], [v.name for v in settled])
                found.append((target, grow(target, len(log))))
                if _is_determined(*found[-1], len(log)):
                    settled[variable] = found[-1]
            else:
                found.append(settled[variable])
        return found

    orders = [in_order(log.inputs)]
    if len(settled) < len(log.inputs) > 1:
        backward = in_order([*settled, *(v for v in reversed(log.inputs) if v not in settled)])
        if sum(tree.bits for _, tree in backward) + DOUBT < sum(tree.bits for _, tree in orders[0]):
            orders.append(backward)
    return sorted(orders[-1], key=lambda pair: log.inputs.index(pair[0].variable))


def _is_determined(target: Target, tree: Tree, size: int) -> bool:
    """Whether this step alone fixes the next value, so that no other order could do better."""
    rules = rules_of(target, tree, size)
    return sum(len(rule.rows) for rule in rules) == size and all(
        target.is_exact(rule.outcome)
        and not any(term.ahead for term, _ in rule.outcome.base)
        and not any(feature.time is Op.NEXT for cube in rule.cubes for feature in cube)
        for rule in rules
    )


def start_draft(log: Log) -> Iterator[Draft]:
    """The starts that were logged, if they are few, or else the range of each input over them."""
    starts = np.unique(np.array([log.codes[v.name][log.starts] for v in log.inputs]).T, axis=0).tolist()
    if not starts or not log.inputs:
        return
    hull = [
        between(min(codes), max(codes)) if is_number(variable) else sum(1 << code for code in set(codes))
        for variable, codes in zip(log.inputs, zip(*starts, strict=True), strict=True)
    ]
    few = len(starts) <= _MOST_STARTS and len(log.starts) >= _RECURRENCES * len(starts)
    listed = few and len(starts) < math.prod(codes.bit_count() for codes in hull)
    cases = []
    for case in [[1 << code for code in start] for start in starts] if listed else [hull]:
        parts = [
            among(reference(v.name), v, log.behind(v, codes))
            for v, codes in zip(log.inputs, case, strict=True)
        ]
        cases += [join(Op.AND, kept)] if (kept := [part for part in parts if part != TRUE]) else []
    if cases:
        count = len(log.starts)
        evidence = (
            f"It held at the start of {'the one episode' if count == 1 else f'all {count:,} episodes'}."
        )
        yield Draft("start", Temporal.NONE, TRUE, join(Op.OR, cases), count, evidence)


def rule_drafts(log: Log, rules: Sequence[DecisionRule]) -> Iterator[Draft]:
    """What the cells of an array do under one guard is one assumption."""
    groups: dict[tuple[str, Expr], list[tuple[DecisionRule, Expr]]] = {}
    for rule in rules:
        if (claim := rule.target.formula(rule.target.behind(rule.outcome), rule.cubes)) != TRUE:
            array = reference(rule.target.variable.name).name
            groups.setdefault((array, _guard(log, rule.cubes)), []).append((rule, claim))
    for (array, guard), group in groups.items():
        rule, claim = group[0][0], join(Op.AND, [claim for _, claim in group])
        name = f"{array if len(group) > 1 else _stem(rule.target.variable)}_{_verb(rule)}"
        as_read = join(Op.AND, [rule.target.formula(rule.outcome, rule.cubes) for rule, _ in group])
        body = Binary(Op.IMPLIES, guard, as_read)
        # The trees are not taken at their word: they leave out a step whose past a gap hides.
        if (broken := log.truth(body)[1]).any():
            logger.warning(
                "Left out a rule for %s, since %s breaks it.", array, log.place(int(broken.argmax()))
            )
            continue
        count = len(rule.rows)
        evidence = f"It held in all {count:,} steps that put it to the test."
        draft = Draft(name, Temporal.G, guard, claim, count, evidence)
        ahead = all(f.time is Op.NEXT and not f.change for cube in rule.cubes for f in cube)
        if ahead and not any(rule.outcome.base or rule.target.error(()) for rule, _ in group):
            plain = _now(draft.body(None))
            draft = draft if log.truth(plain)[1].any() else replace(draft, everywhere=plain)
        yield draft


def _guard(log: Log, cubes: Sequence[Cube]) -> Expr:
    """With the actions first."""
    return cubes_formula([{f: cube[f] for f in log.features if f in cube} for cube in cubes])


def _now(expr: Expr) -> Expr:
    return expr.operand if isinstance(expr, Unary) and expr.op is Op.NEXT else mapped(expr, _now)


def _verb(rule: DecisionRule) -> str:
    target, base, offsets = rule.target, rule.outcome.base, rule.target.behind(rule.outcome).offsets
    variable = target.variable
    if not base:
        word = "limited"
        if len(offsets) == 1:
            values: Sequence[Value] = variable.values
            word = "resets" if is_number(variable) else _word(values[int(offsets[0])])
    elif base != ((target.own, 1),):
        word = "follows"
    elif not any(offsets):
        word = "stays"
    elif not is_number(variable):
        word = "flips"
    else:
        word = "rises" if offsets[0] >= 0 else "falls" if offsets[-1] <= 0 else "varies"
    return word


def _word(value: Value) -> str:
    return ("off", "on")[value] if isinstance(value, bool) else str(value).lower()


def _stem(variable: Variable) -> str:
    return variable.name.replace("[", "_").replace("]", "")


def tentative_drafts(log: Log, trees: Trees, rules: Sequence[DecisionRule]) -> list[Draft]:
    """Assumptions that fit the logs but that no log could prove, best first within each kind."""
    kinds = (_recurrences(log, trees), _successes(log, rules), _exclusions(log))
    best = (sorted(kind, key=lambda draft: -draft.support)[:_MOST_TENTATIVE] for kind in kinds)
    return list(itertools.chain.from_iterable(best))


def _literals(variable: Variable) -> Iterator[tuple[int, str, Expr]]:
    values: Sequence[Value] = () if is_number(variable) else variable.values
    for code, value in enumerate(values):
        yield code, f"{_stem(variable)}_{_word(value)}", among(reference(variable.name), variable, 1 << code)


def _recurrences(log: Log, trees: Trees) -> Iterator[Draft]:
    """An input on which the agent has no influence takes a value again and again."""
    reads = {target.variable.name: tree.reads() | _copied(log, target, tree) for target, tree in trees}
    swayed = {variable.name for variable in log.outputs}
    while more := {name for name, read in reads.items() if read & swayed} - swayed:
        swayed |= more
    for variable in (variable for variable in log.inputs if variable.name not in swayed):
        column = log.codes[variable.name]
        for code, name, literal in _literals(variable):
            count = int(((column[log.sources] != code) & (column[log.sources + 1] == code)).sum())
            if count >= _RECURRENCES:
                evidence = f"It came about {count:,} times, and the agent had no influence that shows."
                yield Draft(f"{name}_recurs", Temporal.JUSTICE, TRUE, literal, count, evidence, True)


def _copied(log: Log, target: Target, tree: Tree) -> set[str]:
    return {term.variable.name for rule in rules_of(target, tree, len(log)) for term, _ in rule.outcome.base}


def _successes(log: Log, rules: Sequence[DecisionRule]) -> Iterator[Draft]:
    """A command that usually has one effect does not fail for ever."""
    for rule in rules:
        target, base = rule.target, rule.outcome.base
        commanded = any(feature.variable.owner == "sys" for cube in rule.cubes for feature in cube)
        if (
            commanded
            and not target.error(base)
            and target.variable.kind == "integer"
            and len(set(rule.outcome.offsets)) > 1
        ):
            rows = rule.rows[target.free(base, rule.rows)]
            offsets, counts = np.unique(target.residuals(base, rows), return_counts=True)
            count = int(counts.max())
            if count >= _RECURRENCES and 2 * count > len(rows):
                usual = Effect(base, (float(offsets[counts.argmax()]),))
                guard, claim = _guard(log, rule.cubes), target.formula(usual, rule.cubes)
                evidence = f"This was the outcome of {count:,} of {len(rows):,} steps."
                name = f"{_stem(target.variable)}_{_verb(rule)}_often"
                yield Draft(name, Temporal.JUSTICE, guard, claim, count, evidence, True)


def _exclusions(log: Log) -> Iterator[Draft]:
    """Two values that both occurred, but never together."""
    for one, other in itertools.combinations(log.inputs, 2):
        for left, right in itertools.product(_literals(one), _literals(other)):
            here, there = log.codes[one.name] == left[0], log.codes[other.name] == right[0]
            if here.any() and there.any() and not (here & there).any():
                count, rarer = min(
                    (int(here.sum()), left[2]), (int(there.sum()), right[2]), key=itemgetter(0)
                )
                evidence = f"It held in every step, but `{format_expr(rarer)}` held in only {count:,}."
                claim = join(Op.OR, [negate(left[2]), negate(right[2])])
                yield Draft(
                    f"{_stem(one)}_excludes_{_stem(other)}", Temporal.G, TRUE, claim, count, evidence, True
                )
