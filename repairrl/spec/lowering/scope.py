"""What each name means: a file's declarations, those of its imports, and local bindings."""

from __future__ import annotations

import functools
import itertools
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path

from repairrl._support.files import read_text
from repairrl.errors import InputError
from repairrl.spec.syntax import declarations as d
from repairrl.spec.syntax import nodes as s
from repairrl.spec.syntax.parser import parse_module
from repairrl.spec.syntax.source import (
    MAX_DEPTH,
    MAX_IMPORT_DEPTH,
    TOO_DEEP,
    UNSUPPORTED,
    Source,
    span_of,
    suggestion,
)
from repairrl.variables import Domain, Owner, Variable


@dataclass(frozen=True, slots=True)
class Shape:
    """A type with its sizes worked out."""

    values: Domain
    sizes: tuple[int, ...] = ()

    def cells(self, name: str, owner: Owner) -> Iterator[Variable]:
        for indices in itertools.product(*map(range, self.sizes)):
            yield Variable(name + "".join(f"[{i}]" for i in indices), owner, self.values)


@dataclass(eq=False)
class Namespace:
    """One file. Its own names hide those of its imports."""

    source: Source
    module: d.Module
    names: dict[str, tuple[d.Declaration, Namespace]] = field(default_factory=dict)
    types: dict[str, tuple[d.TypeAlias, Namespace]] = field(default_factory=dict)
    literals: set[str] = field(default_factory=set)
    missing: list[str] = field(default_factory=list)

    def unknown(self, node: s.Node, name: str, what: str = "name") -> InputError:
        if name in ("GE", "GEF"):
            return self.source.error(node, UNSUPPORTED[name])
        known = self.types if what == "type" else [*self.names, *self.literals]
        lost = "".join(f" The import '{path}' was not found." for path in self.missing)
        return self.source.error(node, f"Unknown {what} '{name}'.{lost or suggestion(name, known)}")


@dataclass(frozen=True, slots=True)
class Argument:
    """What was passed to a predicate or a pattern. It is expanded where it is used, perhaps under `next`."""

    expr: s.Expr
    scope: Scope


@dataclass(frozen=True, slots=True)
class Local:
    """A variable of one instance of a pattern."""

    name: str
    shape: Shape


@dataclass(frozen=True, slots=True)
class Scope:
    namespace: Namespace
    bound: Mapping[str, s.Const | Argument | Local] = field(default_factory=dict)

    def binding(self, name: str, value: s.Const) -> Scope:
        return Scope(self.namespace, {**self.bound, name: value})

    def error(self, node: s.Node, message: str) -> InputError:
        return self.namespace.source.error(node, message)


def nodes(root: s.Node) -> Iterator[tuple[s.Node, int]]:
    """Every node in a statement, types and members included, with its depth."""
    stack: list[tuple[object, int]] = [(root, 0)]
    while stack:
        item, depth = stack.pop()
        if isinstance(item, tuple):
            stack += [(part, depth) for part in item]
        elif isinstance(item, s.Node):
            yield item, depth
            kind: type = type(item)
            stack += [(getattr(item, name), depth + 1) for name in _parts(kind)]


@functools.cache
def _parts(kind: type) -> tuple[str, ...]:
    return tuple(f.name for f in fields(kind) if f.compare and f.type not in ("str", "Op", "Value"))


class Loader:
    """Reads a file and all that it imports. `texts` is keyed by path, relative to the first file."""

    def __init__(self, folder: Path, given: Mapping[str, str] | None) -> None:
        self.texts: dict[str, str] = {}
        self._folder = folder
        self._given = given
        self._loaded: dict[str, Namespace] = {}

    def load(self, source: Source, chain: tuple[str, ...]) -> Namespace:
        """`chain` holds the paths of the files being read, ending with this one."""
        module = _parse_import(source.text, source.label) if len(chain) > 1 else parse_module(source)
        namespace = Namespace(source, module)
        for statement in namespace.module.imports:
            imported = self._imported(statement, source, chain)
            if imported is None:
                namespace.missing.append(statement.path)
                continue
            namespace.names = imported.names | namespace.names
            namespace.types = imported.types | namespace.types
            namespace.literals |= imported.literals
        _declare(namespace)
        return namespace

    def _imported(self, statement: d.Import, source: Source, chain: tuple[str, ...]) -> Namespace | None:
        written = statement.path.replace("\\\\", "/").replace("\\", "/")
        key = posixpath.normpath(posixpath.join(posixpath.dirname(chain[-1]), written))
        if key in chain:
            raise source.error(statement, f"The imports form a cycle: {' -> '.join([*chain, key])}.")
        if len(chain) > MAX_IMPORT_DEPTH:
            raise source.error(statement, f"Imports go more than {MAX_IMPORT_DEPTH} deep: is there a cycle?")
        if key not in self._loaded:
            text = self._read(key)
            if text is None:
                return None
            self.texts[key] = text
            self._loaded[key] = self.load(Source(text, str(self._folder / key)), (*chain, key))
        return self._loaded[key]

    def _read(self, key: str) -> str | None:
        if self._given is not None:
            return self._given.get(key)
        path = self._folder / key
        return read_text(path) if posixpath.isfile(path) else None


@functools.lru_cache(maxsize=8)
def _parse_import(text: str, label: str) -> d.Module:
    # A library of patterns is often far longer than the files that import it.
    return parse_module(Source(text, label))


def _declare(namespace: Namespace) -> None:
    module = namespace.module
    counters = {c.name for c in module.declarations if isinstance(c, d.Counter)}
    seen: dict[tuple[str, bool], s.Node] = {}
    for statement in module.statements:
        name = statement.label if isinstance(statement, s.Constraint) else getattr(statement, "name", None)
        if name and not isinstance(statement, d.Header | d.TypeAlias):
            # Spectra lets a constraint have a counter's name, and no other.
            first = seen.setdefault(
                (name, isinstance(statement, s.Constraint) and name in counters), statement
            )
            if first is not statement:
                line = span_of(first).line
                raise namespace.source.error(statement, f"The name '{name}' is already used on line {line}.")
    # Of two types of one name, Spectra takes the first.
    for declaration in reversed(module.declarations):
        if isinstance(declaration, d.TypeAlias):
            namespace.types[declaration.name] = (declaration, namespace)
        else:
            namespace.names[declaration.name] = (declaration, namespace)
        typed = declaration.parameters if isinstance(declaration, d.Predicate) else (declaration,)
        for kind in (getattr(item, "type", None) for item in typed):
            element = kind.element if isinstance(kind, s.ArrayType) else kind
            namespace.literals.update(element.values if isinstance(element, s.EnumType) else ())


def check_declarations(namespace: Namespace) -> None:
    """Refuse unknown names and deep nesting even in declarations that no constraint uses."""
    for declaration in namespace.module.declarations:
        if isinstance(declaration, d.VariableDeclaration):
            continue
        found = list(nodes(declaration))
        local = set(declaration.parameters if isinstance(declaration, d.Pattern) else ())
        for node, depth in found:
            if depth > MAX_DEPTH:
                raise namespace.source.error(declaration, TOO_DEEP)
            if isinstance(node, s.Binder | s.EnumType):
                local.update([node.name] if isinstance(node, s.Binder) else node.values)
        for node, _ in found:
            if isinstance(node, s.Name | s.Call) and node.name not in namespace.names:
                known = node.name in local or node.name in namespace.literals or node.name == "F"
                if not known:
                    raise namespace.unknown(node, node.name)
