"""From what the user gave (a path, a specification or a shield) to a shield for their actions."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from repairrl._support.files import StrPath, read_text
from repairrl.errors import InputError
from repairrl.methods.interfaces import method_named, method_of
from repairrl.runtime import Shield, registry
from repairrl.variables import State

if TYPE_CHECKING:
    from repairrl.spec import Specification


Loaded: TypeAlias = "Specification | Shield"
ShieldSource: TypeAlias = "StrPath | Specification | Shield"


def load_source(source: ShieldSource) -> Loaded:
    if isinstance(source, Shield):
        return source
    if isinstance(source, str | os.PathLike):
        return _load_file(source)
    from repairrl.spec import Specification

    if not isinstance(source, Specification):
        raise InputError(f"Expected a path, a Specification or a Shield, not {source!r}.")
    return source


def _load_file(path: StrPath) -> Loaded:
    if "\n" in str(path):
        raise InputError("A string is read as a path. For Spectra text, pass Specification.parse(text).")
    # A shield file may have any name. It is a JSON object, which Spectra text never looks like.
    if Path(path).suffix == ".shield" or read_text(path).startswith("{"):
        return Shield.load(path)
    from repairrl.spec import Specification

    return Specification.load(path)


def specification_of(
    loaded: Loaded, stored: tuple[str, Path | None, list[str]] | None = None
) -> Specification:
    """`stored` is what a shield's specification gave `as_text`, if that is known."""
    from repairrl.spec import Specification

    if isinstance(loaded, Shield):
        text, path, deleted = stored or (loaded.specification_text, None, [])
        whole = Specification.parse(text, path=path, imports=loaded.imports)
        return whole.edited(dict.fromkeys(deleted)) if deleted else whole
    return loaded


def texts_of(loaded: Loaded) -> list[list[str]]:
    """The lines of the specification and of its imports, to tell whether two are the same."""
    text = loaded.specification_text if isinstance(loaded, Shield) else loaded.text
    return [part.splitlines() for part in (text, *(loaded.imports[name] for name in sorted(loaded.imports)))]


def shield_for(loaded: Loaded, actions: Sequence[State], *, ranks: bool) -> Shield:
    """A shield for exactly these actions, in this order. A given one is solved again only if it must be."""
    if not isinstance(loaded, Shield):
        return method_named(registry.DEFAULT).solve(loaded, actions, {}, ranks=ranks)
    fitted = with_actions(loaded, actions)
    if fitted is not None and (fitted.has_ranks or not ranks):
        return fitted
    return method_of(loaded).refit(loaded, actions, ranks=ranks)


def with_actions(shield: Shield, actions: Sequence[State]) -> Shield | None:
    """The shield over this list of actions, or None if its game was played with other outputs."""
    try:
        return shield.with_actions(actions)
    except InputError:
        return None
