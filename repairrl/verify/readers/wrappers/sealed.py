"""Runs a wrapper's own code so that its result can depend on its argument and on constants alone.

Samples cannot show that a function has no memory and draws no random numbers. So all that the function can
name is replaced by a stand-in, which gives out constants and known functions, and lets nothing be changed.
This is for honest code, and is no defence against hostile code.
"""

from __future__ import annotations

import builtins
import collections
import copy
import dis
import math
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

import gymnasium
import numpy as np

from repairrl.verify.readers.wrappers import tracing
from repairrl.verify.readers.wrappers.constants import Constants
from repairrl.verify.readers.wrappers.tracing import Traced, Unreadable

_CONSTANTS = (type(None), type(...), int, float, str, slice, range, np.generic)
_PURE = (
    *(abs, all, any, bool, dict, divmod, enumerate, int, len, list, max, min, range, reversed, round, slice),
    *(sorted, str, sum, tuple, zip, collections.OrderedDict),
)
_MODULES = (np, math, copy, gymnasium, gymnasium.spaces, gymnasium.spaces.utils)
# All else about an environment may change from step to step.
_OF_ENVIRONMENTS = ("observation_space", "action_space", "env", "unwrapped")
_FORBIDDEN = {
    "STORE_GLOBAL": "changes a global variable",
    "IMPORT_NAME": "imports inside a function",
    "PUSH_EXC_INFO": "catches exceptions",
}


class _Scope(NamedTuple):
    wrapper: object
    constants: Constants


def sealed_method(wrapper: object, name: str, constants: Constants) -> Any:
    return getattr(_StandIn(wrapper, type(wrapper).__name__, _Scope(wrapper, constants)), name)


def reads_only(function: Any, argument: Any, constants: Constants) -> bool:
    """Whether a function of an observation and its info uses nothing but the observation, on this one."""
    scope = _Scope(None, constants)
    try:
        _StandIn(function, "", scope)(copy.deepcopy(argument), _StandIn(object(), "info", scope))
    except Exception:  # the user's code can raise anything
        return False
    return True


def _sealed(value: Any, name: str, scope: _Scope) -> Any:
    if isinstance(value, _CONSTANTS) or any(value is each for each in _PURE):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        frozen = value.view()
        frozen.flags.writeable = False
        return frozen
    if type(value) in (tuple, list):
        parts = (_sealed(part, name, scope) for part in value)
        return tuple(parts) if isinstance(value, tuple) else _FixedList(parts)
    if type(value) in (dict, collections.OrderedDict):
        return types.MappingProxyType({key: _sealed(part, name, scope) for key, part in value.items()})
    return _StandIn(value, name, scope)


def _refuse_change(*_: Any, **__: Any) -> NoReturn:
    raise Unreadable("keeps a state from one call to the next")


class _FixedList(list[Any]):
    append = extend = insert = pop = remove = clear = sort = reverse = _refuse_change
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse_change


class _StandIn:
    """Stands for any other object, which the code reached as `name`."""

    _parts: tuple[Any, str, _Scope]

    def __init__(self, target: Any, name: str, scope: _Scope) -> None:
        vars(self)["_parts"] = target, name, scope

    __setattr__ = __delattr__ = __setitem__ = _refuse_change

    def __getattr__(self, attribute: str) -> Any:
        target, name, scope = self._parts
        if attribute.startswith("__array"):
            raise AttributeError(attribute)
        if attribute == "dtype" and isinstance(target, type | np.dtype):  # NumPy asks this of any dtype.
            return np.dtype(target)
        is_other = isinstance(target, gymnasium.Env) and target is not scope.wrapper
        is_unknown = isinstance(target, types.ModuleType) and target not in _MODULES
        if (is_other and attribute not in _OF_ENVIRONMENTS) or is_unknown or attribute == "np_random":
            raise Unreadable(f"reads {name}.{attribute}, which may change")
        found = getattr(type(target), attribute, None)
        if isinstance(found, property) and not found.fget.__module__.startswith("gymnasium."):
            return _function(found.fget, scope, target)(self)
        scope.constants.read(target, attribute, value := getattr(target, attribute), f"{name}.{attribute}")
        return _sealed(value, f"{name}.{attribute}", scope)

    def __getitem__(self, key: Any) -> Any:
        target, name, scope = self._parts
        if not isinstance(target, gymnasium.Space):
            raise Unreadable(f"reads {name}, which may change")
        return _sealed(target[key], name, scope)  # type: ignore[index]

    def __bool__(self) -> bool:
        raise Unreadable(f"branches on {self._parts[1]}, which may change")

    def __eq__(self, other: object) -> bool:
        return (
            bool(self._parts[0] == _plain(other))
            if isinstance(self._parts[0], type | np.dtype)
            else bool(self)
        )

    def __call__(self, *args: Any, **kw: Any) -> Any:
        target, name, scope = self._parts
        is_type = isinstance(target, type) and issubclass(target, np.generic)
        if is_type or isinstance(target, np.ufunc) or any(target is each for each in tracing.FUNCTIONS):
            return tracing.call(target, *map(_plain, args), **{key: _plain(v) for key, v in kw.items()})
        if target is isinstance:
            value, kinds = map(_plain, args)
            return isinstance(
                np.ones(value.shape, value.dtype)[()] if type(value) is Traced else value, kinds
            )
        if target is copy.copy or target is copy.deepcopy:
            return _copied(args[0], deep=target is copy.deepcopy)
        if getattr(target, "__module__", None) == "math":
            return target(*args)
        if isinstance(target, types.MethodType) and isinstance(target.__func__, types.FunctionType):
            owner = _StandIn(target.__self__, name.rpartition(".")[0], scope)
            return _function(target.__func__, scope, target.__self__)(owner, *args, **kw)
        if isinstance(target, types.FunctionType):
            return _function(target, scope)(*args, **kw)
        raise Unreadable(f"calls {name}")


def _plain(value: Any) -> Any:
    """Types and spaces as they are, for a known function."""
    if type(value) is tuple:
        return tuple(map(_plain, value))
    if isinstance(value, _StandIn) and isinstance(value._parts[0], type | np.dtype | gymnasium.Space):
        return value._parts[0]
    return value


def _copied(value: Any, *, deep: bool) -> Any:
    if isinstance(value, Mapping):
        return {key: _copied(part, deep=True) if deep else part for key, part in value.items()}
    return value.moved(np.copy) if isinstance(value, Traced) else copy.deepcopy(value)


def _function(function: Any, scope: _Scope, owner: object = None) -> Any:
    """The function with stand-ins for its globals, its closure and its defaults."""
    code, names = function.__code__, {}
    known = vars(builtins) | function.__globals__

    def variable(name: str, value: Any) -> Any:
        scope.constants.read(function, name, value, name)
        return _sealed(value, name, scope)

    for instruction in _instructions(code):
        if instruction.opname in _FORBIDDEN:
            raise Unreadable(_FORBIDDEN[instruction.opname])
        if instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars:
            _refuse_change()
        if instruction.opname == "LOAD_GLOBAL" and instruction.argval in known:
            names[instruction.argval] = variable(instruction.argval, known[instruction.argval])
    closed = dict(
        zip(code.co_freevars, (cell.cell_contents for cell in function.__closure__ or ()), strict=True)
    )
    if "__class__" in closed:
        names["super"] = lambda *_: _StandIn(super(closed["__class__"], owner), "super()", scope)
    cells = tuple(types.CellType(variable(name, value)) for name, value in closed.items())
    defaults = function.__defaults__ and variable("a default", function.__defaults__)
    sealed = types.FunctionType(code, names | {"__builtins__": builtins}, None, defaults, cells)
    sealed.__kwdefaults__ = function.__kwdefaults__ and dict(variable("a default", function.__kwdefaults__))
    return sealed


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _instructions(inner)
