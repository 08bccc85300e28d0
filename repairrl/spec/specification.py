"""A checked specification, and cheap edits of it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType

from repairrl._support.files import StrPath, read_text
from repairrl.errors import InputError
from repairrl.migrations import pickles
from repairrl.spec.kernel import Kernel
from repairrl.spec.lowering.expansion import Expander
from repairrl.spec.lowering.rules import Lowered, Lowering
from repairrl.spec.lowering.scope import Loader, Namespace, Scope
from repairrl.spec.printing.layout import format_module
from repairrl.spec.printing.rewriting import edited_text, is_portable, portable_text
from repairrl.spec.sensors import by_declaration, by_variable, declaration_of, fault
from repairrl.spec.syntax import declarations as d
from repairrl.spec.syntax.nodes import (
    Call,
    Const,
    Constraint,
    Expr,
    Name,
    Op,
    Table,
    Trigger,
    Type,
    Unary,
)
from repairrl.spec.syntax.sensors import declared_sensors
from repairrl.spec.syntax.source import TOO_DEEP, Source, span_of, suggestion
from repairrl.spec.syntax.tree import mapped, substituted
from repairrl.variables import Continuum, Sensor, Side, Value, Variable

_CALLS_F = re.compile(r"\bF\b")


@dataclass(frozen=True, eq=False)
class ParsedFile:
    """The file as it was parsed, which all its edits share."""

    path: Path | None
    imports: Mapping[str, str]
    namespace: Namespace
    lowering: Lowering
    parts: Mapping[str, Lowered]
    sensors: Mapping[str, Sensor]


class Specification:
    """A Spectra specification whose names and types have been checked. It never changes.

    A specification declares the variables of a world and of an agent. Its *assumptions* say what the world
    does, and its *guarantees* what the agent must do in return. Get one from `load` or `parse`. Every
    function and wrapper that takes a specification takes the path of a file too.

    Examples:
        >>> spec = Specification.parse("module M env boolean rain; sys boolean roof; gar dry: G roof;")
        >>> [guarantee.name for guarantee in spec.guarantees]
        ['dry']
        >>> [(variable.owner, variable.name) for variable in spec.variables]
        [('env', 'rain'), ('sys', 'roof')]
    """

    def __init__(
        self, origin: ParsedFile, parts: Mapping[str, Lowered], sensors: Mapping[str, Sensor]
    ) -> None:
        self._origin = origin
        self._parts = parts
        self._sensors = sensors

    @classmethod
    def load(cls, path: StrPath) -> Specification:
        """Read a file, and the files that it imports.

        Args:
            path: A Spectra file, in UTF-8.

        Returns:
            The specification.

        Raises:
            InputError: The file cannot be read, or has a mistake. The message gives its line and column.

        Examples:
            >>> Specification.load("examples/lake.spectra")
            <Specification Lake: 7 assumptions, 2 guarantees>
        """
        return cls.parse(read_text(path), path=path)

    @classmethod
    def parse(
        cls, text: str, *, path: StrPath | None = None, imports: Mapping[str, str] | None = None
    ) -> Specification:
        """Read a specification from a string.

        Args:
            text: Spectra text, from its `module` line on.
            path: The file that it stands for. Errors name it, and imports are looked for beside it.
            imports: The text of each imported file, by its path. With this, no file is read.

        Returns:
            The specification.

        Raises:
            InputError: The text has a mistake. The message gives its line and column.

        Examples:
            >>> spec = Specification.parse("module Room env Real(0..40, 0.5) heat; gar G heat < 25;")
            >>> spec.variables[0].kind
            'real'
        """
        file = None if path is None else Path(path)
        loader = Loader(file.parent if file else Path(), imports)
        source = Source(text.removeprefix("\ufeff"), str(file or "<specification>"))
        namespace = loader.load(source, (file.name if file else "",))
        namespace.module = _with_eventually(namespace)
        lowering = Lowering(namespace)
        parts = {c.name: lowering.lower(c, span_of(c).line) for c in namespace.module.constraints}
        sensors = _checked_sensors(namespace, lowering.declared)
        specification = cls(
            ParsedFile(file, loader.texts, namespace, lowering, parts, sensors), parts, sensors
        )
        specification.variables  # noqa: B018 - the last checks are made here
        return specification

    @property
    def name(self) -> str:
        """The name on the `module` line."""
        return self._origin.namespace.module.name

    @property
    def path(self) -> Path | None:
        """The file that it was read from, if any."""
        return self._origin.path

    @property
    def imports(self) -> Mapping[str, str]:
        """The texts of the imported files, by their paths relative to this one."""
        return dict(self._origin.imports)

    @property
    def module(self) -> d.Module:
        """The syntax tree of `text`."""
        return self._reread._origin.namespace.module

    @cached_property
    def text(self) -> str:
        """The user's file, in which only the edited formulas and annotations are rewritten."""
        if self._is_as_parsed:
            return self._origin.namespace.source.text
        return edited_text(self._origin, self._parts, self._sensors)

    @property
    def _is_as_parsed(self) -> bool:
        return self._parts is self._origin.parts and self._sensors == self._origin.sensors

    @cached_property
    def constraints(self) -> tuple[Constraint, ...]:
        """The assumptions and guarantees, in the order of the file. Each has a `name` and a `side`."""
        return tuple(part.constraint for part in self._parts.values())

    @property
    def assumptions(self) -> tuple[Constraint, ...]:
        """What the world is taken to do."""
        return tuple(c for c in self.constraints if c.side == "assumption")

    @property
    def guarantees(self) -> tuple[Constraint, ...]:
        """What the agent must do."""
        return tuple(c for c in self.constraints if c.side == "guarantee")

    def constraint(self, name: str) -> Constraint:
        """Look up an assumption or a guarantee.

        Args:
            name: Its name.

        Returns:
            Its syntax tree.

        Raises:
            InputError: There is none of that name.
        """
        return self._parts[self._key(name)].constraint

    @cached_property
    def _keys(self) -> Mapping[str, str]:
        """A part is filed under the name that it has in the file, whatever an edit has called it since."""
        return {part.constraint.name: key for key, part in self._parts.items()}

    def _key(self, name: str) -> str:
        if name not in self._keys:
            label, hint = self._origin.namespace.source.label, suggestion(name, self._keys)
            raise InputError(f"{label} has no assumption or guarantee named '{name}'.{hint}")
        return self._keys[name]

    @cached_property
    def kernel(self) -> Kernel:
        """The specification as the solver reads it: scalar variables and plain rules.

        Raises:
            InputError: A real variable has no cells.
        """
        namespace = self._origin.namespace
        for variable in self.variables if self._origin.lowering.symbols.exact else ():
            if isinstance(variable.values, Continuum):
                name = declaration_of(variable.name)
                raise namespace.source.error(
                    namespace.names[name][0],
                    f"'{name}' needs the width of its cells, as in Real(-1..1, 0.05). Only a wrapper with "
                    "lookahead= and a simulator does without.",
                )
        return self._lowered

    @cached_property
    def _lowered(self) -> Kernel:
        return self._origin.lowering.kernel(self._parts.values())

    @cached_property
    def exact_kernel(self) -> Kernel:
        """A kernel in which no comparison of reals is rounded to cells."""
        if self._origin.lowering.symbols.exact:
            return self._lowered
        lowering = Lowering(self._origin.namespace, exact=True)
        return lowering.kernel(lowering.lower(p.constraint, p.formula.line) for p in self._parts.values())

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The declared variables, with one for each cell of an array, and then the auxiliary ones."""
        return self._lowered.variables

    @cached_property
    def sensors(self) -> tuple[Sensor, ...]:
        """How inputs may be misread: one for each variable with `@noise`, `@outliers` or `@sticks`."""
        return by_variable(self._sensors, self._origin.lowering.declared)

    def with_sensors(self, sensors: Iterable[Sensor]) -> Specification:
        """Replace the annotations `@noise`, `@outliers` and `@sticks`, and keep the rest of the text.

        Args:
            sensors: All the sensors that err. The cells of an array all get the widest of theirs.

        Returns:
            A new specification.

        Raises:
            InputError: A name is not that of an input, or the input cannot have that noise.

        Examples:
            >>> spec = Specification.parse("module Tank env Int(0..60) level; // @noise 2")
            >>> spec.with_sensors([]).text
            'module Tank env Int(0..60) level;'
        """
        return Specification(
            self._origin, self._parts, by_declaration(sensors, self._origin.lowering.declared)
        )

    def edited(self, changes: Mapping[str, Constraint | None]) -> Specification:
        """Replace or delete some constraints.

        Nothing is parsed again, and the other constraints keep their `Formula` objects.

        Args:
            changes: For each constraint's name, its replacement, or None to delete it.

        Returns:
            A new specification.

        Raises:
            InputError: A name is unknown, or a replacement has a mistake.

        Examples:
            >>> Specification.load("examples/lake.spectra").edited({"arrive": None})
            <Specification Lake: 7 assumptions, 1 guarantees>
        """
        parts = dict(self._parts)
        for name, new in changes.items():
            key, old = self._key(name), self.constraint(name)
            if new is None:
                del parts[key]
            elif new is not old:
                kept = replace(new, side=old.side, label=old.label, span=old.span)
                parts[key] = self._origin.lowering.lower(kept, parts[key].formula.line)
        return Specification(self._origin, parts, self._sensors)

    def protecting(self, names: Iterable[str]) -> Specification:
        """Mark more guarantees as `@protected`, so that no repair weakens them.

        Args:
            names: The guarantees.

        Returns:
            A new specification.

        Raises:
            InputError: A name is unknown, or is that of an assumption.

        Examples:
            >>> spec = Specification.load("examples/lake.spectra").protecting(["arrive"])
            >>> spec.constraint("arrive").protected
            True
        """
        parts = dict(self._parts)
        for name in [names] if isinstance(names, str) else names:
            if self.constraint(name).side != "guarantee":
                raise InputError(f"'{name}' is an assumption. Only a guarantee can be protected.")
            part = parts[self._key(name)]
            constraint, formula = (
                replace(part.constraint, protected=True),
                replace(part.formula, protected=True),
            )
            parts[self._key(name)] = replace(part, constraint=constraint, formula=formula)
        return Specification(self._origin, parts, self._sensors)

    def expand(
        self, expr: Expr, bindings: Mapping[str, Value] = MappingProxyType({}), side: Side = "guarantee"
    ) -> Expr:
        """Write a formula or a term over scalar variables, with `next` pushed into them.

        Past operators and `F` stay, and `next` stays only in front of a past operator. A comparison with
        `true` or `false` is simplified.

        Args:
            expr: A part of one of this specification's constraints.
            bindings: The values of the parameters and quantified variables that it mentions.
            side: Comparisons of reals are rounded to cells as if `expr` were a whole formula on this side.

        Returns:
            The expanded syntax tree.
        """
        scope = Scope(self._origin.namespace, {name: Const(value) for name, value in bindings.items()})
        expander = Expander(self._origin.lowering.symbols)
        return expander.rounded(expander.expand(expr, scope), side)

    def unfold(self, expr: Expr) -> Expr | None:
        """Look inside a define or a predicate.

        Args:
            expr: A part of one of this specification's constraints.

        Returns:
            The body of a define, or of a predicate with its arguments put in. None for anything else.
        """
        root = self._origin.namespace
        if not isinstance(expr, Name | Call) or expr.name not in root.names:
            return None
        declaration, home = root.names[expr.name]
        if any(root.names[name] != meaning for name, meaning in home.names.items() if home is not root):
            return None  # The body's names would mean something else in this file.
        if isinstance(declaration, d.Predicate) and isinstance(expr, Call):
            names = [parameter.name for parameter in declaration.parameters]
            return substituted(declaration.body, dict(zip(names, expr.arguments, strict=True)))
        if not isinstance(declaration, d.Define) or not isinstance(expr, Name):
            return None
        body = declaration.body
        for index in expr.indices:
            if not (isinstance(body, Table) and isinstance(index, Const)):
                return None
            body = body.items[int(index.value)]
        return body

    def values(self, type: Type) -> Sequence[Value]:
        """List the values of a quantified variable or a parameter.

        Args:
            type: Its type, as written.

        Returns:
            The values, in order.
        """
        return Expander(self._origin.lowering.symbols).domain(type, Scope(self._origin.namespace))

    def is_formula(self, constraint: Constraint) -> bool:
        """Tell whether a constraint's body can be expanded.

        Args:
            constraint: One of this specification's constraints.

        Returns:
            False for a trigger and for an instance of a pattern.
        """
        body = constraint.body
        found = self._origin.namespace.names.get(body.name) if isinstance(body, Call) else None
        return not isinstance(body, Trigger) and not (found and isinstance(found[0], d.Pattern))

    @property
    def portable(self) -> bool:
        """Whether Spectra itself reads `text` as RepairRL does."""
        return is_portable(self._reread._origin, self._reread.kernel)

    def portable_text(self) -> str:
        """Official Spectra with the same verdict and no imports. Only what has to change is rewritten."""
        return portable_text(self._reread._origin, self._reread.kernel)

    def formatted(self) -> str:
        """`text` in a standard layout, with all its comments."""
        namespace = self._reread._origin.namespace
        return format_module(namespace.module, namespace.source)

    @cached_property
    def _reread(self) -> Specification:
        if self._is_as_parsed:
            return self
        return Specification.parse(self.text, path=self.path, imports=self.imports)

    def as_text(self) -> tuple[str, Path | None, list[str]]:
        """Give it as plain data, since in `text` a deletion renumbers the unnamed formulas.

        Returns:
            A text to parse, its path, and the names of the formulas to delete from it.
        """
        deleted = [name for name in self._origin.parts if name not in self._parts]
        parts = {**self._origin.parts, **self._parts}
        whole = Specification(self._origin, parts, self._sensors) if deleted else self
        return whole.text, self.path, deleted

    def __reduce__(self) -> tuple[object, ...]:
        origin = self._origin
        changes = {
            name: self._parts[name].constraint if name in self._parts else None
            for name, part in origin.parts.items()
            if self._parts.get(name) is not part
        }
        text = origin.namespace.source.text
        return _restore, (text, origin.path, dict(origin.imports), changes, tuple(self._sensors.values()))

    def __deepcopy__(self, memo: object) -> Specification:
        return self

    def __repr__(self) -> str:
        counts = f"{len(self.assumptions)} assumptions, {len(self.guarantees)} guarantees"
        return f"<Specification {self.name}: {counts}>"


def _restore(
    text: str,
    path: Path | None,
    imports: Mapping[str, str],
    changes: Mapping[str, Constraint | None],
    sensors: Sequence[Sensor] | None = None,
) -> Specification:
    specification = Specification.parse(text, path=path, imports=imports)
    if sensors is not None:
        specification = specification.with_sensors(sensors)
    pickles.complete_constraints(changes.values())
    return specification.edited(changes) if changes else specification


def _checked_sensors(namespace: Namespace, variables: Sequence[Variable]) -> dict[str, Sensor]:
    sensors = declared_sensors(namespace.module, namespace.source)
    for variable in variables:
        name = declaration_of(variable.name)
        if name in sensors and (reason := fault(sensors[name], variable)):
            raise namespace.source.error(namespace.names[name][0], reason)
    return sensors


def _with_eventually(namespace: Namespace) -> d.Module:
    """The module in whose constraints `F(x)` is an operator, unless the file has a predicate of that name."""

    def converted(expr: Expr) -> Expr:
        if isinstance(expr, Call) and expr.name == "F" and len(expr.arguments) == 1:
            return Unary(Op.EVENTUALLY, converted(expr.arguments[0]), span=expr.span)
        return mapped(expr, converted)

    def statement(old: d.Statement) -> d.Statement:
        span = span_of(old)
        if not isinstance(old, Constraint) or not _CALLS_F.search(
            namespace.source.text, span.start, span.end
        ):
            return old
        try:
            return replace(old, body=converted(old.body))
        except RecursionError:
            raise namespace.source.error(old, TOO_DEEP) from None

    if isinstance(namespace.names.get("F", (None,))[0], d.Predicate | d.Pattern):
        return namespace.module
    return d.Module(tuple(map(statement, namespace.module.statements)))
