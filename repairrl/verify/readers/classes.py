"""Recognises other libraries' classes by name, so that those libraries need not be installed."""

from __future__ import annotations

from collections.abc import Collection

LIBRARIES = ("gymnasium", "stable_baselines3", "sb3_contrib", "repairrl")


def library_name(kind: type) -> str | None:
    """The name of a library's class. None for a user's, whatever it is called."""
    return kind.__name__ if kind.__module__.partition(".")[0] in LIBRARIES else None


def is_a(value: object, *names: str) -> bool:
    return any(library_name(kind) in names for kind in type(value).__mro__)


def overridden(value: object, methods: Collection[str]) -> list[str]:
    """Those of the methods that the user has replaced, in a subclass or on the object itself."""
    own = [vars(kind) for kind in type(value).__mro__ if library_name(kind) is None]
    own = [each for each in own if not each.get("__module__", "torch.").startswith("torch.")]
    return [name for name in methods if any(name in each for each in (vars(value), *own))]
