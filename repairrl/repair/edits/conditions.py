"""The conditions that exceptions are made of, and the bits that each costs."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from repairrl.errors import InputError
from repairrl.repair.edits.cost import DOUBT, SYMBOL, choice
from repairrl.repair.edits.formulas import OPPOSITE, constant, negate, operands, reference
from repairrl.repair.edits.sites import FailedInstance, Site, SiteReader
from repairrl.spec.syntax.nodes import (
    ARITHMETIC,
    Binary,
    Call,
    Expr,
    Junction,
    Membership,
    Name,
    Op,
    Unary,
    Var,
)
from repairrl.spec.syntax.printer import format_expr
from repairrl.spec.syntax.tree import is_past, walk
from repairrl.variables import Domain, Grid, Value, Variable

_TIME_BITS = {None: 0.0, Op.NEXT: SYMBOL / 2, Op.PREV: SYMBOL}
# People tend to name the unusual event, so a cause is more often a variable than its negation.
_SIGN_BITS = choice(5 / 3), choice(5 / 2)


@dataclass(frozen=True, slots=True)
class Condition:
    """The statement `about` one state, made of this step or, by `time`, of the next or the one before.

    A `selector` reads no variable, only a parameter or a quantified one: it picks out instances.
    """

    text: str
    expr: Expr = field(compare=False)
    bits: float = field(compare=False)
    time: Op | None = field(default=None, compare=False)
    about: Expr | None = field(default=None, compare=False)
    selector: bool = field(default=False, compare=False)


class Vocabulary:
    """Variables, the comparisons and defines that the specification already uses, and constants seen.

    `hidden` outputs, which no action sets, cannot be the cause of anything in the world. A guarantee's
    exceptions are cheaper if they are about `suspects`, the variables of the assumptions that failed.
    """

    def __init__(
        self, reader: SiteReader, hidden: Collection[str] = (), suspects: Collection[str] = ()
    ) -> None:
        self._reader = reader
        self._suspects = set(suspects)
        self.variables = {
            v.name: v for v in reader.spec.variables if v.owner != "aux" and v.name not in hidden
        }
        self._terms = [(reference(name), variable) for name, variable in self.variables.items()]
        self._written: dict[tuple[Expr, Op | None], list[tuple[str, Expr, Expr]]] = {}
        self._plain: dict[Expr, tuple[Expr, Expr]] = {}
        self._general: dict[Site, list[Condition]] = {}
        self._odds: dict[Site, dict[str, float]] = {}
        self._owners: dict[Site, set[str]] = {}

    @property
    def usual_bits(self) -> float:
        """What a plain condition costs."""
        return SYMBOL + choice(2 * len(self.variables))

    def general(self, site: Site) -> list[Condition]:
        """The conditions that this site may use and that hold no constant from the steps seen."""
        if site not in self._general:
            atoms = [(phrase, SYMBOL / 2) for phrase in self._phrases]
            for term, variable in (*self._terms, *self._cells(site)):
                if variable.kind == "boolean":
                    atoms.append((term, 0.0))
                elif variable.kind == "enum":
                    values = variable.values[: 1 if len(variable.values) == 2 else None]
                    atoms += [(Binary(Op.EQ, term, constant(v)), choice(len(values) / 2)) for v in values]
            found = [
                condition
                for time in self._times(site)
                for atom, bits in atoms
                for condition in self._both_ways(site, atom, time, bits)
            ]
            # Where `p | q` fails, `!p` is bound to hold: as an exception it would only delete the formula.
            implied = _implied(site)
            self._general[site] = [c for c in dict.fromkeys(found) if c.text not in implied]
        return self._general[site]

    def numbers(self, site: Site) -> Iterator[tuple[Expr, Variable, Op | None]]:
        """The numbers that a condition may compare with a constant, each with its step."""
        for time in self._times(site):
            if time is None or (time is Op.NEXT and site.kind == "step"):
                terms = (*self._terms, *self._cells(site))
                yield from ((term, v, time) for term, v in terms if v.kind in ("integer", "real"))

    def bounds(
        self, site: Site, term: Expr, variable: Variable, time: Op | None, seen: Value
    ) -> list[Condition]:
        """The comparisons with a constant that are just true of a value seen."""
        bits = DOUBT + choice(len(variable.values))
        atoms = _bounds(term, seen, variable.values)
        return [condition for atom in atoms for condition in self._both_ways(site, atom, time, bits)[:1]]

    def selectors(self, failure: FailedInstance) -> Iterator[Condition]:
        """The conditions that pick out this instance of a quantified formula, alone or with others."""
        for binder, (name, value) in zip(failure.site.binders, failure.bindings, strict=True):
            values = self._reader.spec.values(binder.type)
            for count, atom in enumerate(_bounds(Name(name), value, values)):
                bits = self.usual_bits + choice(len(values)) + bool(count)
                yield Condition(format_expr(atom), atom, bits, selector=True)

    def true_at(self, failure: FailedInstance, *, constants: bool) -> list[Condition]:
        site = failure.site
        found = [condition for condition in self.general(site) if failure.satisfies(condition.expr)]
        for term, variable, time in self.numbers(site) if constants else ():
            name = next(iter(self._reader.variables(term, bindings=failure.bindings))).name
            at = failure.t + (time is Op.NEXT)
            if at < len(failure.states) and name in failure.states[at]:
                found += self.bounds(site, term, variable, time, failure.states[at][name])
        return list(dict.fromkeys([*found, *self.selectors(failure)])) if site.kind != "opaque" else []

    def reads_outputs(self, site: Site) -> bool:
        return "sys" in self.owners(site)

    def owners(self, site: Site) -> set[str]:
        """Whose variables the site reads."""
        if site not in self._owners:
            read = self._reader.variables(site.formula, site.binders)
            self._owners[site] = {self.variables[v.name].owner for v in read if v.name in self.variables}
        return self._owners[site]

    def _times(self, site: Site) -> list[Op | None]:
        if site.kind in ("opaque", "initial"):
            return [None] if site.kind == "initial" else []
        ahead = site.kind == "step" or (site.kind == "state" and site.constraint.side == "assumption")
        return [None, Op.NEXT, Op.PREV] if ahead else [None, Op.PREV]

    def _both_ways(self, site: Site, atom: Expr, time: Op | None, bits: float) -> list[Condition]:
        """The atom and its negation, or nothing if this site may not mention it."""
        read = {variable.name for variable in self._reader.variables(atom, site.binders)}
        if not read or not read <= self.variables.keys():
            return []
        doubts = self._doubts(site, atom, time, read)
        if doubts is None:
            return []
        odds = self._odds_at(site)
        bits += SYMBOL + _TIME_BITS[time] + DOUBT * doubts + choice(1 / min(odds[name] for name in read))
        if site.constraint.side == "guarantee" and self._suspects and not read & self._suspects:
            bits += SYMBOL
        if (atom, time) not in self._written:
            expr = atom if time is None else Unary(time, atom)
            plain = self._plain.setdefault(atom, (atom, negate(atom)))
            ways = zip((expr, negate(expr)), plain, strict=True)
            self._written[atom, time] = [(format_expr(way), way, about) for way, about in ways]
        signed = zip(self._written[atom, time], _SIGN_BITS, strict=True)
        return [Condition(text, expr, bits + sign, time, about) for (text, expr, about), sign in signed]

    def _doubts(self, site: Site, atom: Expr, time: Op | None, read: set[str]) -> int | None:
        """How many reasons there are to distrust this condition, or None if it makes no sense here."""
        on_outputs = any(self.variables[name].owner == "sys" for name in read)
        if site.constraint.side == "guarantee":
            # The agent could excuse itself: "not dry, unless draining" would order a dry tank to be drained.
            return (3 if self.reads_outputs(site) else None) if on_outputs else 0
        # The inputs of a step are chosen before its outputs.
        if on_outputs and (
            time is Op.NEXT or (time is None and site.kind != "step" and not self.reads_outputs(site))
        ):
            return None
        # A guarantee's own words about the environment's move: "the ice slips, but never into a hole".
        wishful = time is (Op.NEXT if site.kind == "step" else None) and atom in self._promised
        return 2 * wishful

    def _odds_at(self, site: Site) -> dict[str, float]:
        """How likely each variable is to be named: half evenly, half by the formulas shared with the site."""
        if site not in self._odds:
            own = {variable.name for variable in self._reader.variables(site.formula, site.binders)}
            shared: dict[str, float] = dict.fromkeys(self.variables, 0.0)
            for formula, names in self._companies:
                for name in names if formula != site.constraint.name and not own.isdisjoint(names) else ():
                    shared[name] += len(own & names) / len(names) ** 2
            total, even = sum(shared.values()), 1 / len(shared)
            self._odds[site] = {n: (even + (s / total if total else even)) / 2 for n, s in shared.items()}
        return self._odds[site]

    def _cells(self, site: Site) -> Iterator[tuple[Expr, Variable]]:
        """`a[i]`, for each of the site's binders and each array that has a cell for all its values."""
        for binder in site.binders:
            indices = self._reader.spec.values(binder.type)
            suffix = f"[{indices[0]}]"
            for name, variable in self.variables.items():
                array = name.removesuffix(suffix)
                if array != name and all(f"{array}[{index}]" in self.variables for index in indices):
                    row = reference(array)
                    yield Name(row.name, (*row.indices, Name(binder.name))), variable

    @cached_property
    def _companies(self) -> list[tuple[str, set[str]]]:
        """The variables that stand together in each formula."""
        return [
            (
                formula.name,
                {n.name for n in walk(rule.expr) if isinstance(n, Var) and n.name in self.variables},
            )
            for formula in self._reader.spec.kernel.formulas
            for rule in formula.rules
            if rule.kind != "initial"
        ]

    @cached_property
    def _promised(self) -> set[Expr]:
        """The phrases that the guarantees are written in."""
        spec = self._reader.spec
        if not self._phrases:
            return set()
        nodes = {node for g in filter(spec.is_formula, spec.guarantees) for node in walk(g.body)}
        return nodes.intersection(self._phrases)

    @cached_property
    def _phrases(self) -> list[Expr]:
        """The user's own comparisons, defines and predicates that speak of one state."""
        spec = self._reader.spec
        phrases: dict[Expr, bool] = {}
        numbers = {name for name, v in self.variables.items() if v.kind in ("integer", "real")}
        for node in (n for c in filter(spec.is_formula, spec.constraints) for n in walk(c.body)):
            compares = isinstance(node, Membership) or (isinstance(node, Binary) and node.op in OPPOSITE)
            named = isinstance(node, Name | Call) and spec.unfold(node) is not None
            if (named or (compares and numbers)) and node not in phrases:
                try:
                    expanded = self._reader.expand(node)
                except InputError:  # It mentions a quantified variable, or is a number.
                    continue
                read = {part.name for part in walk(expanded) if isinstance(part, Var)}
                phrases[node] = _is_statement(expanded) and (named or bool(read & numbers))
        return [phrase for phrase, usable in phrases.items() if usable]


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
    for node in walk(expanded):
        if is_past(node) or (
            node.primed if isinstance(node, Var) else getattr(node, "op", None) is Op.EVENTUALLY
        ):
            return False
    return isinstance(expanded, Junction) or (
        isinstance(expanded, Unary | Binary) and expanded.op not in ARITHMETIC
    )


def _bounds(term: Expr, seen: Value, values: Collection[Value] | Domain) -> Iterator[Expr]:
    """`term = seen` and the two bounds, where they say something else. A real has the edges of its cell."""
    if isinstance(values, Grid):
        cell = values.index(seen)
        edges = [(Op.GE, cell), (Op.LT, cell + 1)]
        yield from (Binary(op, term, constant(values[at])) for op, at in edges if 0 < at < len(values))
        return
    yield Binary(Op.EQ, term, constant(seen))
    if isinstance(values, range) and seen not in (values[0], values[-1]):
        yield from (Binary(op, term, constant(seen)) for op in (Op.GE, Op.LE))
