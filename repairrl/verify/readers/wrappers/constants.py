"""Tells whether what a wrapper reads stays as it is while the environment and the other wrappers run.

It goes by names, in all the code that a step or a reset can reach. A few played steps could not tell: a
curriculum may wait for a thousand episodes.
"""

from __future__ import annotations

import ast
import dis
import functools
import gc
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

from repairrl.verify.readers.classes import LIBRARIES, library_name
from repairrl.verify.readers.wrappers.passing import only_reads, parsed
from repairrl.verify.readers.wrappers.tracing import Unreadable

_ENTRIES = {"step", "step_async", "step_wait", "reset", "reward", "__call__"}
# These run only once, or sealed.
_HARMLESS = {"observation", "action", "__init__"}
_SETTERS = {"setattr": 1, "__setattr__": -2, "set_wrapper_attr": 0, "set_attr": 0}
_KNOWN = {*LIBRARIES, "numpy", "scipy", "torch", *sys.stdlib_module_names}
_PLAIN = (int, float, str, bytes, np.generic)
_HOLDING = (functools.partial, staticmethod, classmethod, dict, list, tuple)
_ANY_NAME = "*"

Use = tuple[type | None, str, str]
"""The class whose `self` has the name, or None for any holder; the name; and the function that uses it."""


class Constants:
    """What the wrappers among `layers` have read. `names` has the user's own values among that."""

    def __init__(self, layers: Sequence[Any]) -> None:
        self._layers = layers
        self.names: dict[str, None] = {}

    def read(self, holder: Any, name: str, value: Any, path: str) -> None:
        """Refuse the value of an object's attribute, or of a function's variable, if it may change."""
        assigned, changing = self._changes
        is_own = isinstance(value, (*_PLAIN, np.ndarray, list, tuple, dict)) and (
            _is_users(holder if isinstance(holder, type | types.FunctionType) else type(holder))
        )
        for owner, target, function in assigned:
            is_any = target == _ANY_NAME and is_own and not isinstance(holder, types.FunctionType)
            if (target == name or is_any) and _may_be(holder, owner):
                raise Unreadable(f"reads {path}, which {function} may assign")
        for part in _parts(value):
            memory = _memory(part)
            if function := changing.get(id(memory), ""):
                raise Unreadable(f"reads {path}, which {function} may change in place (if not, use a copy)")
            if not isinstance(memory, np.ndarray | list | dict | bytes | bytearray | memoryview):
                raise Unreadable(f"reads {path}, whose memory another library may change (use a copy)")
        if is_own:
            self.names[path] = None

    @functools.cached_property
    def _changes(self) -> tuple[list[Use], dict[int, str]]:
        """The names that running code assigns, and the memory that it does more with than read."""
        held = list(_held(self._layers))
        waiting = [each for each in held if isinstance(each[2], types.FunctionType) and _is_users(each[2])]
        names, assigned, touched = set(_ENTRIES), list[Use](), dict[str, list[Use]]()
        while reached := [each for each in waiting if each[1] in names]:
            waiting = [each for each in waiting if each[1] not in names]
            for holder, _, function in reached:
                names |= _names(function.__code__) - _HARMLESS
                for is_assigned, use in _uses(function, holder if isinstance(holder, type) else None):
                    (assigned if is_assigned else touched.setdefault(use[1], [])).append(use)
        return assigned, {
            id(_memory(value)): function
            for holder, name, value in held
            for owner, _, function in touched.get(name, ())
            if isinstance(value, np.ndarray | list | dict) and _may_be(holder, owner)
        }


def _is_users(code: Any) -> bool:
    """A library's environments count, since a wrapper may share their arrays."""
    module = code.__module__ or ""
    return code is types.SimpleNamespace or ".envs." in module or module.partition(".")[0] not in _KNOWN


def _may_be(holder: Any, owner: type | None) -> bool:
    return owner is None or isinstance(holder, type) or owner in type(holder).__mro__


def _parts(value: Any) -> Iterator[Any]:
    """The arrays, lists and dictionaries in a value."""
    if isinstance(value, np.ndarray | list | dict):
        yield value
    for part in value.values() if isinstance(value, dict) else value if type(value) in (list, tuple) else ():
        yield from _parts(part)


def _memory(value: Any) -> Any:
    while isinstance(value, np.ndarray) and value.base is not None:
        value = value.base
    return value


def _held(layers: Sequence[Any]) -> Iterator[tuple[Any, str, Any]]:
    """All that the layers can reach, each with a holder and its name there. A container lends its own."""
    stack: list[tuple[Any, str, Any]] = [(None, "", layer) for layer in layers]
    seen = set()
    while stack:
        holder, name, value = entry = stack.pop()
        if value is None or isinstance(value, _PLAIN) or (key := (id(holder), name, id(value))) in seen:
            continue
        seen.add(key)
        yield entry
        if isinstance(value, types.FunctionType):
            used = _names(value.__code__) & value.__globals__.keys() if _is_users(value) else ()
            stack += [(value, each, value.__globals__[each]) for each in used]
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            stack += [(value, *each) for each in cells]
        elif isinstance(value, type | types.ModuleType):
            kinds = getattr(value, "__mro__", ())
            stack += [(kind, *each) for kind in kinds if _is_users(kind) for each in vars(kind).items()]
        elif isinstance(value, _HOLDING) or not type(value).__dictoffset__:
            stack += [(holder, name, part) for part in gc.get_referents(value)]
        elif isinstance(value, gymnasium.Env) or holder is None or not library_name(type(value)):
            stack += [(value, *each) for each in (*vars(value).items(), ("", type(value)))]


def _names(code: types.CodeType) -> set[str]:
    """Strings count, as in `env_method("harder")`."""
    inner = (_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    strings = (each for each in code.co_consts if isinstance(each, str))
    return {*code.co_names, *code.co_freevars, *strings}.union(*inner)


def _uses(function: Any, owner: type | None) -> Iterator[tuple[bool, Use]]:
    """The names that it assigns (True), and those whose values it may change in place (False)."""
    code, title = function.__code__, function.__qualname__.rpartition("<locals>.")[2]
    try:
        tree = parsed(function, is_method=owner is not None)
    except Unreadable:
        stores = (each.argval for each in dis.get_instructions(code) if each.opname.startswith("STORE_"))
        yield from ((True, (None, name, title)) for name in stores if name not in code.co_varnames)
        yield from ((False, (None, name, title)) for name in _names(code))
        return
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}

    def use(receiver: ast.AST, name: str) -> Use:
        text = ast.unparse(receiver)
        is_innermost = text.endswith(".unwrapped") and name == _ANY_NAME
        return owner if text == "self" else None, "" if is_innermost else name, title

    for node in ast.walk(tree):
        match node:
            case ast.Attribute(receiver, "__dict__") | ast.Call(ast.Name("vars"), [receiver]):
                if isinstance(parents[node], ast.Attribute | ast.Subscript) and not only_reads(node, parents):
                    yield True, use(receiver, _ANY_NAME)
            case ast.AugAssign(ast.Attribute(receiver, name) | (ast.Name(name) as receiver)):
                yield False, use(receiver, name)
            case ast.Attribute(receiver, name, context) if not only_reads(node, parents):
                yield not isinstance(context, ast.Load), use(receiver, name)
            case ast.Name(name, context) if name not in (*code.co_varnames, *code.co_cellvars):
                if not only_reads(node, parents):
                    yield not isinstance(context, ast.Load), (None, name, title)
            case ast.Call(ast.Name(word) | ast.Attribute(attr=word), arguments) if word in _SETTERS:
                given = arguments[_SETTERS[word] :][:1]
                name = str(given[0].value) if given and isinstance(given[0], ast.Constant) else _ANY_NAME
                yield True, use(arguments[0] if word == "setattr" else node, name)
            case ast.Constant(str(name)) if isinstance(parents[node], ast.Call):  # As in `getattr`.
                yield False, (None, name, title)
