"""The text of an edited specification, and of a portable one."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from repairrl.spec.kernel import Kernel
from repairrl.spec.lowering.plans import ClausePlan
from repairrl.spec.lowering.rules import Lowered
from repairrl.spec.lowering.scope import Namespace, nodes
from repairrl.spec.printing import editing
from repairrl.spec.printing.editing import Patch
from repairrl.spec.printing.layout import format_statement
from repairrl.spec.printing.official import Flat, flatten, has_refused_names, official
from repairrl.spec.printing.sensors import annotating, retagged
from repairrl.spec.sensors import by_declaration, by_variable
from repairrl.spec.syntax import declarations as d
from repairrl.spec.syntax import nodes as s
from repairrl.spec.syntax.naming import name_comment
from repairrl.spec.syntax.parser import parse_module
from repairrl.spec.syntax.source import UNSUPPORTED, Source, span_of
from repairrl.variables import Grid, Sensor

if TYPE_CHECKING:
    from repairrl.spec.specification import ParsedFile

# Typed by accident, and white space to everyone but Spectra.
_ODD_SPACE = re.compile(r"[^\S \t\r\n]")


def edited_text(origin: ParsedFile, parts: Mapping[str, Lowered], sensors: Mapping[str, Sensor]) -> str:
    source, module = origin.namespace.source, origin.namespace.module
    dialect = any(part.plan.dialect for part in origin.parts.values())
    changed = {name for name in {*sensors, *origin.sensors} if sensors.get(name) != origin.sensors.get(name)}
    patches = list(annotating(source, module, {name: sensors.get(name, Sensor(name)) for name in changed}))
    for position, old in enumerate(module.statements):
        if not isinstance(old, s.Constraint):
            continue
        if old.name not in parts:
            patches += editing.deleting(source, module, position)
            continue
        new, plan = parts[old.name].constraint, parts[old.name].plan
        if new.protected and not old.protected:
            patches.append(editing.above(source, old, ["// @protected"]))
        if (new.temporal, new.body) == (old.temporal, old.body):
            continue
        # A file that Spectra took must stay one that it takes. Any other keeps the plainer spelling.
        newly_foreign = plan.dialect or (plan.foreign and not origin.parts[old.name].plan.foreign)
        if newly_foreign and not dialect and _fits_in_place(plan):
            patches += _spelt_out(origin, old, parts[old.name])
        else:
            patches += editing.rewriting(source, old, new.temporal, new.body)
    return editing.patched(source, patches)


def _fits_in_place(plan: ClausePlan) -> bool:
    """Whether constraints and Boolean monitors can say it. Spectra is unreliable with other monitors."""
    own = all(
        [v.name for v in h.variables] == [h.name] and h.variables[0].kind == "boolean" for h in plan.helpers
    )
    clauses = [*plan.clauses, *(clause for helper in plan.helpers for clause in helper.clauses)]
    unnamed = any(isinstance(n, s.Const) and s.is_numeral(n.value) for c in clauses for n, _ in nodes(c.body))
    names = [n.name for clause in plan.clauses for n, _ in nodes(clause.body) if isinstance(n, s.Var)]
    return own and not unnamed and not plan.variables and not any("." in name for name in names)


def _spelt_out(origin: ParsedFile, old: s.Constraint, part: Lowered) -> Iterator[Patch]:
    """Replace a constraint's formula by its plan's first clause, and put the rest of the plan below it."""
    source, variables = origin.namespace.source, origin.lowering.symbols.variables
    new = part.constraint

    def safe(clause: d.Clause) -> d.Clause:
        return d.Clause(clause.temporal, official(clause.body, variables))

    first, *others = map(safe, part.plan.clauses)
    if old.parameters or isinstance(old.span, s.LooseSpan):
        yield from _reprinted(source, replace(old, temporal=first.temporal, body=first.body, parameters=()))
    else:
        yield from editing.rewriting(source, old, first.temporal, first.body)
    lines = []
    for number, clause in enumerate(others, start=2):
        name = origin.lowering.planner.fresh(old.name, f"part {number}")
        lines += ["// @protected"] * new.protected + [f"// @priority {new.priority}"] * bool(new.priority)
        lines.append(format_statement(s.Constraint(old.side, name, clause.temporal, clause.body, label=name)))
    for helper in part.plan.helpers:
        lines.append(
            format_statement(
                d.MonitorDeclaration(helper.name, s.BooleanType(), tuple(map(safe, helper.clauses)))
            )
        )
    yield editing.below(source, old, "\n".join(lines).splitlines())


def _reprinted(source: Source, statement: d.Statement) -> Iterator[Patch]:
    span = span_of(statement)
    comment = name_comment(statement, source) if isinstance(statement, s.Constraint) else None
    others = [other.text for other in source.comments(span.start, span.end) if other != comment]
    yield editing.above(source, statement, others)
    text = format_statement(statement, comment.text if comment else None)
    yield Patch(span.start, span.end, text.replace("\n", source.newline))


def _is_loose(statement: d.Statement) -> bool:
    for node, _ in nodes(statement):
        words = node.values if isinstance(node, s.EnumType) else [getattr(node, "name", "")]
        if isinstance(node.span, s.LooseSpan) or not UNSUPPORTED.keys().isdisjoint(words):
            return True
    return False


def _uses_f(statement: d.Statement, namespace: Namespace) -> bool:
    return any(
        (isinstance(node, s.Unary) and node.op is s.Op.EVENTUALLY)
        or (isinstance(node, s.Call) and node.name not in namespace.names)
        for node, _ in nodes(statement)
    )


def _fails_type_check(statement: d.Statement, namespace: Namespace) -> bool:
    """Whether it passes a whole array or calculates with a monitor, which Spectra refuses."""

    def meaning(expr: s.Expr) -> d.Declaration | None:
        found = namespace.names.get(expr.name) if isinstance(expr, s.Name) and not expr.indices else None
        return found[0] if found else None

    def is_array(declaration: d.Declaration | None) -> bool:
        kind = getattr(declaration, "type", None)
        if isinstance(kind, s.NamedType) and (alias := namespace.types.get(kind.name)):
            return alias[0] is not declaration and is_array(alias[0])
        return isinstance(kind, s.ArrayType)

    for node, _ in nodes(statement):
        if isinstance(node, s.Call) and any(is_array(meaning(argument)) for argument in node.arguments):
            return True
        terms = (node.left, node.right) if isinstance(node, s.Binary) and node.op in s.ARITHMETIC else ()
        if any(isinstance(meaning(term), d.MonitorDeclaration) for term in terms):
            return True
    return False


def _imported(root: Namespace) -> list[tuple[d.Declaration, Namespace]]:
    """The imported declarations that the file refers to, directly or not."""
    found: dict[int, tuple[d.Declaration, Namespace]] = {}
    waiting: list[tuple[d.Statement, Namespace]] = [(statement, root) for statement in root.module.statements]
    while waiting:
        statement, namespace = waiting.pop()
        inside = [node for node, _ in nodes(statement)]
        local = {node.name for node in inside if isinstance(node, s.Binder)}
        local.update(statement.parameters if isinstance(statement, d.Pattern) else ())
        for node in inside:
            meaning: tuple[d.Declaration, Namespace] | None = None
            if isinstance(node, s.NamedType):
                meaning = namespace.types.get(node.name)
            elif isinstance(node, s.Name | s.Call) and node.name not in local:
                meaning = namespace.names.get(node.name)
            if meaning and meaning[1] is not root and id(meaning[0]) not in found:
                found[id(meaning[0])] = meaning
                waiting.append(meaning)
    return sorted(found.values(), key=lambda pair: (pair[1].source.label, span_of(pair[0]).start))


def _plans(origin: ParsedFile) -> list[ClausePlan]:
    used = {formula.name for part in origin.parts.values() for formula in part.auxiliaries}
    return [plan for name, plan in origin.lowering.trackers.items() if name in used]


def _needs_plain_form(origin: ParsedFile, kernel: Kernel) -> bool:
    """Whether the file has a name that Spectra refuses, a decimal or a real type, even an unused one."""
    module = origin.namespace.module
    declared = (node for declaration in module.declarations for node, _ in nodes(declaration))
    return (
        origin.lowering.symbols.reals
        or has_refused_names(module.name, kernel.variables)
        or any(isinstance(node, s.RealType) or type(getattr(node, "value", 0)) is float for node in declared)
    )


def is_portable(origin: ParsedFile, kernel: Kernel) -> bool:
    root = origin.namespace
    plans = [*_plans(origin), *(part.plan for part in origin.parts.values())]
    statements = [*root.module.statements, *(declaration for declaration, _ in _imported(root))]
    return not (
        _needs_plain_form(origin, kernel)
        or any(plan.foreign for plan in plans)
        or any(_is_loose(each) or _uses_f(each, root) or _fails_type_check(each, root) for each in statements)
        or _plain_spaces(root.source) != root.source.text
    )


def _plain_spaces(source: Source) -> str:
    kept = (Patch(c.start, c.end, c.text) for c in source.comments(0, len(source.text)))
    return editing.patched(Source(_ODD_SPACE.sub(" ", source.text), source.label), kept)


def _needs_flattening(origin: ParsedFile, imported: list[tuple[d.Declaration, Namespace]]) -> bool:
    root = origin.namespace
    labels = {constraint.label for constraint in root.module.constraints}
    for declaration, _ in imported:
        visible = root.types if isinstance(declaration, d.TypeAlias) else root.names
        hidden = visible[declaration.name][0] is not declaration or declaration.name in labels
        if hidden or isinstance(declaration, d.VariableDeclaration):
            return True
    declarations: list[d.Statement] = [
        *root.module.declarations,
        *(declaration for declaration, _ in imported),
    ]
    return (
        any(plan.foreign for plan in _plans(origin))
        or any(part.plan.foreign and not _fits_in_place(part.plan) for part in origin.parts.values())
        or any(_uses_f(declaration, root) for declaration in declarations)
        or any(_fails_type_check(each, root) for each in [*declarations, *root.module.constraints])
    )


def portable_text(origin: ParsedFile, kernel: Kernel) -> str:
    source, module = origin.namespace.source, origin.namespace.module
    imported = _imported(origin.namespace)
    if _needs_plain_form(origin, kernel) or _needs_flattening(origin, imported):
        return _flat_text(origin, kernel)
    patches: list[Patch] = []
    for statement in module.statements:
        span = span_of(statement)
        if isinstance(statement, d.Import):
            patches.append(editing.removing(source, span.start, span.end))
        elif isinstance(statement, s.Constraint) and origin.parts[statement.name].plan.foreign:
            patches += _spelt_out(origin, statement, origin.parts[statement.name])
        elif _is_loose(statement):
            patches += _reprinted(source, statement)
    text = _plain_spaces(Source(editing.patched(source, patches), source.label))
    copies = "".join(f"\n\n{format_statement(declaration)}" for declaration, _ in imported)
    return text.rstrip() + (copies + "\n").replace("\n", source.newline) if copies else text


def _flat_text(origin: ParsedFile, kernel: Kernel) -> str:
    """The kernel, under the file's comments: the statements that they stood beside are gone."""
    source = origin.namespace.source
    notes = [text for comment in source.comments(0, len(source.text)) if (text := retagged(comment))]
    notes += [
        f"// {v.name} = k is the cell of {v.values} from {v.values.low} + {v.values.width} k."
        for v in kernel.variables
        if isinstance(v.values, Grid)
    ]
    flat = flatten(origin.namespace.module.name, kernel, reader="person")
    return re.sub(r"\r?\n", source.newline, "\n".join([*notes, _with_sensors(flat, origin, kernel)]))


def _with_sensors(flat: Flat, origin: ParsedFile, kernel: Kernel) -> str:
    """A real variable has become the number of its cell, so its noise is counted in cells."""
    if not origin.sensors:
        return flat.text
    variables = {variable.name: variable for variable in kernel.variables}
    sensors = [
        replace(sensor, name=flat.variables[sensor.name].name, noise=sensor.reach(variables[sensor.name]))
        for sensor in by_variable(origin.sensors, kernel.variables)
    ]
    source, declared = Source(flat.text, ""), by_declaration(sensors, list(flat.variables.values()))
    return editing.patched(source, annotating(source, parse_module(source), declared))
