"""Choosing a BDD library. Only the one in use is imported."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec

from repairrl._support.limits import work_elsewhere
from repairrl.errors import InputError, ToolError
from repairrl.symbolic.engine import Bdd as Bdd
from repairrl.symbolic.engine import Engine

ENGINE_VARIABLE = "REPAIRRL_BDD"


def available_engines() -> tuple[str, ...]:
    """The names of the installed engines, best first."""
    dd = find_spec("dd")
    cudd = dd is not None and PathFinder.find_spec("cudd", dd.submodule_search_locations) is not None
    return tuple(name for name, found in (("oxidd", find_spec("oxidd")), ("cudd", cudd)) if found)


def engine_name() -> str:
    """The engine in use: the one that `REPAIRRL_BDD` names, or the best that is installed."""
    return _choose(os.environ.get(ENGINE_VARIABLE, ""))


def _after_fork() -> None:
    """The user's program has forked. The child lacks OxiDD's threads, and may crash if it starts more."""
    if getattr(sys.modules.get("repairrl.symbolic.oxidd"), "has_managers", bool)():
        work_elsewhere()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@cache
def _choose(wanted: str) -> str:
    if wanted not in ("", "cudd", "oxidd"):
        raise InputError(f"{ENGINE_VARIABLE} is {wanted!r}: use 'cudd' or 'oxidd'.")
    for name in available_engines():
        if wanted in ("", name):
            return name
    if wanted == "cudd":
        raise ToolError(f"{ENGINE_VARIABLE} asks for CUDD, but no `dd` with CUDD is installed. Unset it.")
    raise ToolError("The BDD library OxiDD is missing. Run: pip install oxidd")


def preload() -> None:
    """Import the engine now, so that no solve has to."""
    _engine_class(engine_name())


def new_engine(pairs: int) -> Engine:
    """A manager whose tables suit about this many pairs of bits."""
    return _engine_class(engine_name())(pairs)


@cache
def _engine_class(name: str) -> Callable[[int], Engine]:
    if name == "cudd":
        from repairrl.symbolic.cudd import CuddEngine, library

        library()
        return CuddEngine
    from repairrl.symbolic.oxidd import OxiddEngine

    return OxiddEngine
