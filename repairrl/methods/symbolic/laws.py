"""Writes faults into a specification. The laws that read the outputs are said once, as a predicate.

predicate acts({DOWN, HOLD, UP} drive): (drive = UP -> next(speed) = speed + 1) & ...;
// Commands are lost, and the world acts as if `drive = HOLD`.
asm commands: G(acts(drive) | acts(HOLD));
// @reserve 4
asm usually: G(acts(drive));
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter

from repairrl.evidence.faults import Fault
from repairrl.methods.delays import CommandQueue, are_plain, type_of, unused_name
from repairrl.spec import Specification
from repairrl.spec.kernel import Formula
from repairrl.spec.syntax.nodes import Binary, Constraint, Expr, Name, Op, Quantified, Unary, Var
from repairrl.spec.syntax.printer import format_expr, format_name
from repairrl.spec.syntax.tree import is_past, mapped, substituted, walk
from repairrl.variables import Grid, State, Variable, format_value

Does = Callable[[Mapping[str, str]], str]
"""From a term for each output to the formula for what they do."""
Amounts = dict[str, tuple[float, float]]
"""The least and the greatest offset of some inputs."""


class Laws:
    """The assumptions of a specification that say what the outputs do, and how the `shifted` inputs move."""

    def __init__(
        self, specification: Specification, outputs: Collection[str], shifted: Collection[str] = ()
    ) -> None:
        self.specification = specification
        self.outputs = [variable for variable in specification.variables if variable.name in outputs]
        self._shifted = [variable for variable in specification.variables if variable.name in shifted]
        self._names = {*outputs, *shifted}
        self.fresh = partial(unused_name, specification)
        self._acts = self.fresh("acts")

        def concerned(formula: Formula) -> bool:
            read = (
                n
                for rule in formula.rules
                if rule.kind == "step"
                for n in walk(rule.expr)
                if isinstance(n, Var)
            )
            return any(node.name in (shifted if node.primed else outputs) for node in read)

        self._formulas = list(filter(concerned, specification.kernel.assumptions))
        self.bodies = {each.name: self.body(specification.constraint(each.name)) for each in self._formulas}

    @property
    def can_be_rewired(self) -> bool:
        """Whether another command can be put in: the laws read plain outputs, of their own step alone."""
        past = (node for body in self.bodies.values() for node in walk(body) if is_past(node))
        return (
            bool(self._formulas)
            and are_plain(self.outputs)
            and not any("[" in variable.name for variable in self._shifted)
            and not any(formula.defines for formula in self._formulas)
            and not any(self._reads(node, {variable.name for variable in self.outputs}) for node in past)
        )

    def body(self, constraint: Constraint) -> Expr:
        """What it says of each step, with the defines that read its variables written out."""
        body = self._unfolded(constraint.body)
        for binder in reversed(constraint.parameters):
            body = Quantified("forall", binder, body)
        return body

    def _unfolded(self, expr: Expr) -> Expr:
        meaning = self.specification.unfold(expr)
        if meaning is not None and self._reads(meaning := self._unfolded(meaning), self._names):
            return meaning
        return mapped(expr, self._unfolded)

    def _reads(self, expr: Expr, names: Collection[str]) -> bool:
        return any(isinstance(node, Name) and node.name in names for node in walk(expr))

    def rewired(
        self, faults: Sequence[Fault], rare: Sequence[Fault], usual: Sequence[Expr]
    ) -> tuple[str, str]:
        """The statements that replace the laws, and what holds with `usual` while the `rare` faults pause."""
        queue, extras = (
            CommandQueue(self.outputs, faults, self.fresh),
            {v.name: self._extra(v) for v in self._shifted},
        )
        laws = "\n  & ".join(f"({format_expr(_less(body, extras))})" for body in self.bodies.values())
        offsets = [f"Int(0..{len(v.values) - 1}) {extras[v.name]}" for v in self._shifted]
        text = f"predicate {self._acts}({', '.join([*self._parameters(), *offsets])}):\n  {laws};\n"
        commands = [fault for fault in faults if fault.in_commands]
        process = [fault for fault in faults if fault.offsets] * bool(self._shifted)
        statement, does = self._process(process, "drifts")
        text += statement + queue.declarations() + _causes(commands)
        label = self.fresh("commands" if commands else "motion")
        text += f"asm {label}: G({self._motion(commands, queue, does)});\n"
        arguments = {name: Name(value) for name, value in queue.acting().items()}
        parts = [format_expr(substituted(each, arguments)) for each in usual]
        if any(fault in rare for fault in (*commands, *process)):
            if any(fault in rare for fault in process):
                statement, does = self._process(
                    [fault for fault in process if fault not in rare], "keeps_drifting"
                )
                text += statement
            parts.append(self._motion([fault for fault in commands if fault not in rare], queue, does))
        return text, parts[0] if len(parts) == 1 else " & ".join(f"({part})" for part in parts)

    def _extra(self, variable: Variable) -> str:
        return self.fresh(f"extra_{variable.name}")

    def _parameters(self) -> list[str]:
        return [f"{type_of(variable)} {format_name(variable.name)}" for variable in self.outputs]

    def _call(self, name: str, outputs: Mapping[str, str], extras: Mapping[str, str] | None) -> str:
        offsets = [] if extras is None else [extras.get(variable.name, "0") for variable in self._shifted]
        return f"{name}({', '.join([*(outputs[variable.name] for variable in self.outputs), *offsets])})"

    def _process(self, faults: Sequence[Fault], wish: str) -> tuple[str, Does]:
        """The predicate for what some outputs do under these gains and offsets, and how to call it."""
        if not faults:
            return "", partial(self._call, self._acts, extras={})
        own, name = {v.name: format_name(v.name) for v in self.outputs}, self.fresh(wish)
        options, replaced = [], []
        for fault in faults:
            for commands, amounts in _amounts(fault):
                scope = " & ".join(
                    filter(None, [fault.condition, _is_one_of(commands, own) if commands else None])
                )
                options.append(_given(scope or None, self._moved(own, amounts, alone=fault.always)))
                replaced += [scope] * fault.always
        options[:0] = [_unless(replaced, self._call(self._acts, own, {}))] * all(replaced)
        body = "\n  | ".join(options)
        statement = f"{_causes(faults)}predicate {name}({', '.join(self._parameters())}):\n  {body};\n"
        return statement, partial(self._call, name, extras=None)

    def _moved(self, outputs: Mapping[str, str], amounts: Amounts, *, alone: bool) -> str:
        """The laws with these offsets, which fall short where a range ends. Unless `alone`, 0 is covered."""
        binders, guards, extras = "", "", dict[str, str]()
        for variable in (variable for variable in self._shifted if variable.name in amounts):
            values, name, n = variable.values, format_name(variable.name), self.fresh(f"n{len(extras) or ''}")
            width = values.width if isinstance(values, Grid) else 1
            low, high = (round(amount / width) for amount in amounts[variable.name])
            near, far = sorted([abs(low), abs(high)])
            if far == 1 and low == high and not alone:
                extras[variable.name] = f"{low * width}"
                continue
            cells = f"{n} - {-low}" if low < 0 < high else n
            binders += f"exists {n} in Int(0..{high - low if low < 0 < high else far}). "
            size = cells if width == 1 else f"{width} * {cells if cells == n else f'({cells})'}"
            extras[variable.name] = f"-{size}" if high < 0 else size
            if low * high > 0:
                top, bottom = f"next({name}) >= {values[-1]}", f"next({name}) < {values[1]}"
                cut = (
                    f"next({name}) + {size} >= {values[-1]}"
                    if high < 0
                    else f"next({name}) - {size} < {values[1]}"
                )
                guards += f"({n} >= {near} | {bottom if high < 0 else top} | {cut}) & "
        call = self._call(self._acts, outputs, extras)
        return f"({binders}{guards}{call})" if binders else call

    def _motion(self, faults: Sequence[Fault], queue: CommandQueue, does: Does) -> str:
        """What the commands do under these faults."""
        sent = queue.acting()
        replaced = [
            _given(f.condition, _is_one_of([a for a, _ in f.acts], sent))
            for f in faults
            if f.always and f.acts
        ]
        options = [_unless(replaced, does(sent))]
        for fault in faults:
            if fault.kind == "late" and not fault.always:
                options.append(does(queue.acting(fault.steps)))
            targets: dict[str, list[State]] = {}
            for given, acting in fault.acts:
                effect = (
                    self._standstill()
                    if acting is None
                    else does({n: format_value(v) for n, v in acting.items()})
                )
                targets.setdefault(effect, []).append(given)
            for effect, commands in targets.items():
                anyway = fault.kind == "lost"
                options.append(
                    _given(fault.condition, effect if anyway else _given(_is_one_of(commands, sent), effect))
                )
        if early := queue.early():
            binders = "".join(f"exists {format_name(v.name)} in {type_of(v)}. " for v in self.outputs)
            options.append(f"{early} & ({binders}{does(queue.acting(0))})")
        return "\n  | ".join(options) if len(options) > 2 else " | ".join(options)

    def _standstill(self) -> str:
        rules = (rule for formula in self._formulas for rule in formula.rules)
        moved = {
            node.name for rule in rules for node in walk(rule.expr) if isinstance(node, Var) and node.primed
        }
        return " & ".join(
            f"next({v.name}) = {v.name}" for v in self.specification.variables if v.name in moved
        )


def shifted_by(faults: Sequence[Fault]) -> set[str]:
    """The inputs that these faults move."""
    return {name for fault in faults for _, name, _, _ in fault.offsets}


def _amounts(fault: Fault) -> list[tuple[list[State], Amounts]]:
    """The commands that have the same offsets, with those. An empty list stands for all commands."""
    groups: list[tuple[list[State], Amounts]] = []
    for outputs, offsets in groupby(fault.offsets, key=itemgetter(0)):
        amounts = {name: (low, high) for _, name, low, high in offsets}
        if amounts not in (known := [each for _, each in groups]):
            groups.append(([outputs] * bool(outputs), amounts))
        else:
            groups[known.index(amounts)][0].append(outputs)
    return groups


def _less(expr: Expr, extras: Mapping[str, str]) -> Expr:
    """The formula with an extra amount taken off the next value of some inputs."""
    if not isinstance(expr, Unary) or expr.op is not Op.NEXT:
        return mapped(expr, partial(_less, extras=extras))
    if isinstance(expr.operand, Name) and expr.operand.name in extras:
        return Binary(Op.SUB, expr, Name(extras[expr.operand.name]))
    less = {name: Binary(Op.SUB, Name(name), Name(extra)) for name, extra in extras.items()}
    return Unary(Op.NEXT, substituted(expr.operand, less))


def _causes(faults: Sequence[Fault]) -> str:
    return "".join(f"// {fault.describe(figures=False)}\n" for fault in faults)


def _is_one_of(commands: Sequence[State], sent: Mapping[str, str]) -> str:
    cases = [" & ".join(f"{sent[n]} = {format_value(v)}" for n, v in command.items()) for command in commands]
    return cases[0] if len(cases) == 1 else f"({' | '.join(cases)})"


def _given(condition: str | None, formula: str) -> str:
    return formula if condition is None else f"{condition} & {formula}"


def _unless(scopes: Sequence[str], formula: str) -> str:
    return "".join(f"!({scope}) & " for scope in scopes) + formula
