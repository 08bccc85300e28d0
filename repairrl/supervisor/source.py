"""From what the user gave (a path, a specification or a shield) to a shield for their actions."""

from __future__ import annotations

import logging
import math
import os
from array import array
from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from repairrl._support.files import StrPath, read_text
from repairrl.errors import InputError, UnrealizableError
from repairrl.runtime import Shield
from repairrl.variables import State

if TYPE_CHECKING:
    from repairrl.models.model import Model
    from repairrl.models.risk.shields import Promise
    from repairrl.spec import Specification

logger = logging.getLogger(__name__)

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


def specification_of(loaded: Loaded) -> Specification:
    from repairrl.spec import Specification

    if isinstance(loaded, Shield):
        return Specification.parse(loaded.specification_text, imports=loaded.imports)
    return loaded


def texts_of(loaded: Loaded) -> list[list[str]]:
    """The lines of the specification and of its imports, to tell whether two are the same."""
    text = loaded.specification_text if isinstance(loaded, Shield) else loaded.text
    return [part.splitlines() for part in (text, *(loaded.imports[name] for name in sorted(loaded.imports)))]


def solved_on(model: Model, loaded: Loaded, actions: Sequence[State], promise: Promise | None) -> Shield:
    from repairrl.models.shields import synthesize

    return synthesize(specification_of(loaded), model, actions, promise)


def same_model(shield: Shield, loaded: Loaded) -> bool:
    """Whether both were solved on the same model and for the same bound, or neither has a model."""
    models = (each._tables.monitor.model if isinstance(each, Shield) else None for each in (shield, loaded))
    return _same(*(model and replace(model, basis="") for model in models))


def _same(ours: Any, theirs: Any) -> bool:
    """Equality of whole tables, but for the last digits of floats, which depend on the machine."""
    if type(ours) is not type(theirs):
        return False
    if is_dataclass(ours):
        return all(_same(getattr(ours, field.name), getattr(theirs, field.name)) for field in fields(ours))
    if isinstance(ours, array) and ours.typecode == "d" and len(ours) == len(theirs):
        return ours == theirs or all(map(math.isclose, ours, theirs))
    return bool(ours == theirs)


def solved_by_earlier_release(stored: Shield, model: Model, solved: Shield) -> bool:
    """Whether the release before made the stored shield from this model, which now gives the `solved` one."""
    from repairrl.models.earlier import made_from

    return made_from(stored, model, solved)


def shield_for(loaded: Loaded, actions: Sequence[State], *, ranks: bool) -> Shield:
    """A shield for exactly these actions, in this order. A given one is solved again only if it must be."""
    if isinstance(loaded, Shield):
        fitted = with_actions(loaded, actions)
        if fitted is not None and (fitted.has_ranks or not ranks or fitted.risk is not None):
            return fitted
        if loaded.model_basis is not None:
            raise InputError(
                "The shield was solved on a model with other actions than this environment's. Pass the "
                "specification and model=, to solve it for these."
            )
        logger.info("The shield was built for other actions, or without liveness ranks: solving again.")
    from repairrl.synthesis.cache import cached_shield

    specification = specification_of(loaded)
    shield = cached_shield(specification, actions, ranks=ranks)
    if not isinstance(loaded, Shield) or loaded._preferences is None:
        return shield
    from repairrl.synthesis.preferences import with_preferences

    original = Shield(loaded._preferences.original)
    try:
        original = shield_for(original, actions, ranks=ranks)
    except UnrealizableError:
        logger.warning("The original specification has no shield for these actions, so none is preferred.")
        return shield
    return with_preferences(shield, specification, original, specification_of(original))


def with_actions(shield: Shield, actions: Sequence[State]) -> Shield | None:
    """The shield over this list of actions, or None if its game was played with other outputs."""
    try:
        return shield.with_actions(actions)
    except InputError:
        return None
