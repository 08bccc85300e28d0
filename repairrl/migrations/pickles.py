"""Shields, episodes and monitors that were pickled as their inner objects, before those had a version."""

from __future__ import annotations

import math
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, TypeVar

from repairrl.errors import InputError

T = TypeVar("T", bound=type)

VERSION = 1
"""Of the state of an episode or a monitor."""

_SLOTS = {
    "ShieldTables": "monitor specification imports actions playable region recovery goals forced_win",
    "Tables": "variables levels nodes domains checks conflicts model",
    "ModelTables": "basis widening actions starts low high ends verdicts distances risk",
    "RiskTables": "bound horizon confidence starts cell ends weight low high group steps least safest "
    "guessed_least guessed_safest breached usable",
    "Decision": "mask in_winning_region recovering stuck violations warnings pursuing least_risk risk_left",
}
"""These were stored as lists of values. Release 0.1 lacks the last of some."""

_NODES = (
    "Span LooseSpan Op Const Name Var Unary Binary Junction Call Membership Fold BooleanType IntType "
    "EnumType NamedType ArrayType Binder Quantified Table Regex Trigger Temporal Constraint"
)
_FORMER: dict[str, dict[str, str | None]] = {
    "repairrl.runtime.tables": dict.fromkeys(("ShieldTables", "Tables", "ModelTables", "RiskTables")),
    "repairrl.runtime.risk": {"RiskEpisode": "repairrl.runtime:Episode", "Costs": None},
    "repairrl.spec.syntax": {name: f"repairrl.spec.syntax.nodes:{name}" for name in _NODES.split()},
    "repairrl.game.explanation": {
        "Explanation": "repairrl.game.explain.explanation:Explanation",
        "Source": "repairrl.game.explain.explanation:QuotedFormula",
    },
    "repairrl.models.model": {"_Sampled": f"{__name__}:Sampled"},
    # It was the key of a model's cached shield. This equals no key, so the shield is solved again.
    "repairrl.models.risk.shields": {"Promise": "types:SimpleNamespace"},
}
"""Where each class is now. None: it is gone."""


class Stored:
    """The attributes of an object whose class is gone, or the `arguments` that it was made from."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, list):
            state = dict(zip(_SLOTS.get(type(self).__name__, "").split(), state, strict=False))
        vars(self).update(state.get("__dict__", state))  # A pydantic model keeps them one level down.


@cache
def stub(name: str) -> type[Stored]:
    return type(name, (Stored,), {})


def former_names(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module in which pickles look for classes that it no longer has."""

    def find(name: str) -> Any:
        if name not in _FORMER[module]:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return pkgutil.resolve_name(place) if (place := _FORMER[module][name]) else stub(name)

    return find


def shield(tables: Any, preferences: Any) -> tuple[int, dict[str, Any], None]:
    """A shield's state, with the record that a file of format 2 has."""
    return 2, {**_record(tables), "preferences": _record(preferences)}, None


def _record(value: Any) -> Any:
    if hasattr(value, "to_json"):
        return value.to_json()
    if is_dataclass(value):
        value = {f.name: getattr(value, f.name, f.default) for f in fields(value)}
    if isinstance(value := vars(value) if isinstance(value, Stored) else value, dict):
        return {name: _record(each) for name, each in value.items()}
    return tuple(map(_record, value)) if isinstance(value, tuple) else value


def tables_around(monitor: Any) -> Stored:
    """A monitor was stored without its shield. These tables are of one that watches alike, and never wins."""
    tables, model = stub("ShieldTables")(), getattr(monitor, "model", None)
    vars(tables).clear()
    tables.__setstate__([monitor, "", {}, model and model.actions, 1, 0, (), (), None])
    if model is not None:  # A copy, since a shield in the same pickle may share it.
        vars(tables)["monitor"] = {**vars(monitor), "model": {**vars(model), "distances": ()}}
    return tables


def current(state: Any, upgrade: Callable[[dict[str, Any]], tuple[Any, ...]]) -> list[Any]:
    """The state of an episode or a monitor in today's format, without its version."""
    version, *rest = upgrade(state) if isinstance(state, dict) else state
    if version > VERSION:
        raise InputError("This was pickled by a newer RepairRL. Upgrade RepairRL.")
    return rest


def monitor(old: dict[str, Any]) -> tuple[Any, ...]:
    return 1, (old["steps"], old["_states"], old["_observed"])


def episode(old: dict[str, Any]) -> tuple[Any, ...]:
    steps, clocks, own = old["steps"], vars(old["_clocks"]), None
    efforts = old.get("_efforts") and _waits(vars(old["_efforts"]), steps)
    if "_slack" in old:
        own = old["_slack"], old["_carried"], old.get("refuses_start", False) and not steps
    limits = (None if clocks[name] == math.inf else clocks[name] for name in ("_patience", "_warn_after"))
    memory = steps, old["_states"], _waits(clocks, steps), own, old["_observed"], efforts
    return 1, old["shield"], memory, *limits


def _waits(clocks: dict[str, Any], steps: int) -> dict[str, int]:
    began = enumerate(zip(clocks["_names"], clocks["_began"], strict=True))
    return {name: 0 if clocks["met"] >> index & 1 else steps - step for index, (name, step) in began}


class Sampled:
    """Gives today's class of this name, with empty values for what a pickled model lacks."""

    def __new__(cls) -> Any:
        sampled = object.__new__(pkgutil.resolve_name("repairrl.models.sampled:Sampled"))
        vars(sampled).update(untested={}, counts=[])
        return sampled


def with_later_fields(kind: T) -> T:
    """For a frozen dataclass with slots. The last fields get their defaults if a pickle lacks them."""

    def restore(self: Any, state: list[Any]) -> None:
        for at, field in enumerate(fields(self)):
            object.__setattr__(self, field.name, state[at] if at < len(state) else field.default)

    kind.__setstate__ = restore  # type: ignore[attr-defined]
    return kind


def complete_constraints(constraints: Iterable[Any]) -> None:
    """Those of earlier releases lack the last slot."""
    for constraint in constraints:
        if constraint is not None and not hasattr(constraint, "reserve"):
            object.__setattr__(constraint, "reserve", None)
