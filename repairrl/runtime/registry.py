"""The methods by name. Their parts are imported on first use, so that a filter loads no solver."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Collection, Mapping
from typing import Any, Literal

from repairrl.errors import InputError
from repairrl.runtime.labels import suggestion

PACKAGES: dict[str, str] = {}
_OPTIONS: dict[str, str] = {}


def register(name: str, package: str, *options: str) -> None:
    """Add a method. Any of its `options` selects it, and of two selected methods the later one counts."""
    PACKAGES[name] = package
    _OPTIONS.update(dict.fromkeys(options, name))


DEFAULT = "symbolic"

register(DEFAULT, "repairrl.methods.symbolic")
register("grid", "repairrl.methods.grid", "model")
register("late", "repairrl.methods.late")
register("risk", "repairrl.methods.risk", "risk", "horizon", "confidence")
register("lookahead", "repairrl.methods.lookahead", "lookahead", "backup")


def chosen(options: Mapping[str, Any], others: Collection[str] = ()) -> dict[str, Any]:
    """Those of the methods' options that are set. `others` are what else a misspelt one may have meant."""
    for option in options:
        if option not in _OPTIONS:
            hint = f" Did you mean {close}?" if (close := suggestion(option, [*_OPTIONS, *others])) else ""
            raise TypeError(f"There is no option {option!r}.{hint}")
    return {name: value for name, value in options.items() if value is not None}


def selected(options: Collection[str]) -> str:
    """The method that these `chosen` options select."""
    return max((_OPTIONS[option] for option in options), key=list(PACKAGES).index, default=DEFAULT)


def part(method: str, name: Literal["filter", "method", "repairer", "batch", "export"]) -> Any:
    """What the module of this name in a method's folder has under the same name in capitals."""
    if method not in PACKAGES:
        raise InputError(f"This shield needs the method {method!r}, which is not registered.")
    return getattr(importlib.import_module(f"{PACKAGES[method]}.{name}"), name.upper())


def has_part(method: str, name: str) -> bool:
    return importlib.util.find_spec(f"{PACKAGES[method]}.{name}") is not None
