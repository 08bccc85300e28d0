"""The conditions that exceptions are made of."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from repairrl.errors import InputError
from repairrl.repair.edits import ranking
from repairrl.repair.edits.formulas import OPPOSITE, constant, negate, operands, reference
from repairrl.repair.edits.sites import FailedInstance, Reader, Site
from repairrl.spec.syntax.nodes import Binary, Call, Expr, Junction, Membership, Name, Op, Unary, Var
from repairrl.spec.syntax.printer import format_expr
from repairrl.spec.syntax.tree import is_past, walk
from repairrl.variables import Value, Variable

_ARITHMETIC = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MOD, Op.NEGATE)
_MOST_PHRASES = 64
_MOST_VALUES_TO_DENY = 8


@dataclass(frozen=True, slots=True)
class Condition:
    """`rank` is its kind's place in the ranking, and `preference` orders conditions of one rank.

    A `selector` reads no variable, only a parameter or a quantified one: it picks out instances.
    """

    text: str
    expr: Expr = field(compare=False)
    rank: int = field(compare=False)
    preference: int = field(compare=False)
    selector: bool = field(default=False, compare=False)


class Vocabulary:
    """Variables, the comparisons and defines that the specification already uses, and constants seen.

    `hidden` outputs, which no action sets, cannot be the cause of anything in the world.
    Conditions about `suspects` are preferred, if there are any.
    """

    def __init__(self, reader: Reader, hidden: Collection[str], suspects: Collection[str] = ()) -> None:
        self._reader = reader
        self._suspects = set(suspects)
        self._variables = {
            v.name: v for v in reader.spec.variables if v.owner != "aux" and v.name not in hidden
        }
        self._pairs: dict[tuple[Site, Expr, Op | None, int, bool], tuple[Condition, Condition] | None] = {}
        self._terms = [(reference(name), variable) for name, variable in self._variables.items()]

    def true_at(self, failure: FailedInstance) -> list[Condition]:
        site = failure.site
        if site.kind == "opaque":
            return []
        times: list[Op | None] = [None]
        times += [Op.NEXT] if site.kind == "step" else []
        times += [Op.PREV] if site.kind != "initial" else []
        found = [
            condition
            for time in times
            for atom, rank in self._atoms(failure, time)
            if (condition := self._condition(failure, atom, time, rank))
        ]
        # Where `p | q` fails, `!p` is bound to hold: as an exception it would only delete the formula.
        implied = _implied(site)
        return [c for c in dict.fromkeys([*found, *_selectors(failure)]) if c.text not in implied]

    def _atoms(self, failure: FailedInstance, time: Op | None) -> Iterator[tuple[Expr, int]]:
        """Statements about one state. Each is then taken as it is or negated, whichever is true."""
        for phrase in self._phrases:
            yield phrase, ranking.CONDITION
        for term, variable in (*self._terms, *self._cells(failure.site)):
            if variable.kind == "boolean":
                yield term, ranking.CONDITION
            elif variable.kind == "enum":
                yield from _enum_atoms(failure, term, variable, time)
            elif time is not Op.PREV:
                seen = failure.value(term if time is None else Unary(time, term))
                yield from ((atom, ranking.LIFTED) for atom in _bounds(term, seen, variable.values))

    def _condition(self, failure: FailedInstance, atom: Expr, time: Op | None, rank: int) -> Condition | None:
        key = failure.site, atom, time, rank, time is Op.PREV and failure.t == 0
        if key not in self._pairs:
            self._pairs[key] = self._pair(*key)
        pair = self._pairs[key]
        holds = pair and failure.value(pair[True].expr)
        return None if pair is None or holds is None else pair[bool(holds)]

    def _pair(
        self, site: Site, atom: Expr, time: Op | None, rank: int, before_start: bool
    ) -> tuple[Condition, Condition] | None:
        """The atom's negation and the atom, or None if this site may not mention it."""
        read = {variable.name for variable in self._reader.variables(atom, site.binders)}
        if not read or not read <= self._variables.keys():
            return None
        if any(self._variables[name].owner == "sys" for name in read):
            if site.constraint.side == "guarantee":
                if not self._reads_outputs(site):
                    return None  # "Not dry, unless it is draining" would order a dry tank to be drained.
                rank = max(rank, ranking.OWN_EXCUSE)
            elif time is Op.NEXT or site.kind == "initial":
                return None
            elif time is None and site.kind == "state" and not self._reads_outputs(site):
                rank = max(rank, ranking.UNSUPPORTED)  # The inputs of a step are chosen before its outputs.
        chosen = Op.NEXT if site.kind == "step" else None
        if site.constraint.side == "assumption" and time is chosen and atom in self._promised:
            rank = max(rank, ranking.WISHFUL)
        rank = max(rank, ranking.UNSUPPORTED) if before_start else rank
        unrelated = bool(self._suspects) and not read & self._suspects
        preference = {None: 0, Op.NEXT: 2, Op.PREV: 4}[time] + 3 * unrelated
        expr = atom if time is None else Unary(time, atom)
        denial = negate(expr)
        return (
            Condition(format_expr(denial), denial, rank, preference + 1),
            Condition(format_expr(expr), expr, rank, preference),
        )

    def _reads_outputs(self, site: Site) -> bool:
        read = self._reader.variables(site.formula, site.binders)
        return any(v.name in self._variables and self._variables[v.name].owner == "sys" for v in read)

    def _cells(self, site: Site) -> Iterator[tuple[Expr, Variable]]:
        """`a[i]`, for each of the site's binders and each array that has a cell for all its values."""
        for binder in site.binders:
            indices = self._reader.spec.values(binder.type)
            suffix = f"[{indices[0]}]"
            for name, variable in self._variables.items():
                array = name.removesuffix(suffix)
                if array != name and all(f"{array}[{index}]" in self._variables for index in indices):
                    row = reference(array)
                    yield Name(row.name, (*row.indices, Name(binder.name))), variable

    @cached_property
    def _promised(self) -> set[Expr]:
        """The phrases that the guarantees are written in."""
        spec = self._reader.spec
        nodes = {
            node for guarantee in filter(spec.is_formula, spec.guarantees) for node in walk(guarantee.body)
        }
        return nodes.intersection(self._phrases)

    @cached_property
    def _phrases(self) -> list[Expr]:
        """The user's own comparisons, defines and predicates that speak of one state."""
        spec = self._reader.spec
        phrases: dict[Expr, None] = {}
        integers = {name for name, variable in self._variables.items() if variable.kind == "integer"}
        for node in (
            node for constraint in filter(spec.is_formula, spec.constraints) for node in walk(constraint.body)
        ):
            compares = isinstance(node, Membership) or (isinstance(node, Binary) and node.op in OPPOSITE)
            named = isinstance(node, Name | Call) and spec.unfold(node) is not None
            if len(phrases) < _MOST_PHRASES and (named or (compares and integers)) and node not in phrases:
                try:
                    expanded = self._reader.expand(node)
                except InputError:  # It mentions a quantified variable.
                    continue
                read = {part.name for part in walk(expanded) if isinstance(part, Var)}
                if _is_statement(expanded) and (named or read & integers):
                    phrases[node] = None
        return list(phrases)


def _implied(site: Site) -> set[str]:
    """The conditions that the site's failure plainly entails."""
    premises, rest = list(site.guards), site.expr
    while isinstance(rest, Binary) and rest.op is Op.IMPLIES:
        premises.append(rest.left)
        rest = rest.right
    premises += map(negate, operands(Op.OR, rest))
    facts = (fact for premise in premises for fact in operands(Op.AND, premise))
    return {format_expr(fact) for fact in facts if not isinstance(fact, Junction)}


def _is_statement(expanded: Expr) -> bool:
    """Whether this is true or false of one state, and more than a variable under another name."""
    if any(is_past(node) or (isinstance(node, Var) and node.primed) for node in walk(expanded)):
        return False
    return isinstance(expanded, Junction) or (
        isinstance(expanded, Unary | Binary) and expanded.op not in _ARITHMETIC
    )


def _enum_atoms(
    failure: FailedInstance, term: Expr, variable: Variable, time: Op | None
) -> Iterator[tuple[Expr, int]]:
    for value in variable.values:
        atom = Binary(Op.EQ, term, constant(value))
        if failure.satisfies(atom if time is None else Unary(time, atom)):
            yield atom, ranking.CONDITION
        elif 2 < len(variable.values) <= _MOST_VALUES_TO_DENY:
            yield atom, ranking.UNSUPPORTED


def _bounds(term: Expr, seen: Value | None, values: Collection[Value]) -> Iterator[Expr]:
    """`term = seen` and, for an integer that is not at an end of its range, the two bounds."""
    if seen is not None:
        yield Binary(Op.EQ, term, constant(seen))
        if isinstance(values, range) and seen not in (values[0], values[-1]):
            yield from (Binary(op, term, constant(seen)) for op in (Op.GE, Op.LE))


def _selectors(failure: FailedInstance) -> Iterator[Condition]:
    for binder, (name, value) in zip(failure.site.binders, failure.bindings, strict=True):
        atoms = _bounds(Name(name), value, failure.reader.spec.values(binder.type))
        for preference, atom in enumerate(atoms):
            yield Condition(format_expr(atom), atom, ranking.UNSUPPORTED, preference, selector=True)
