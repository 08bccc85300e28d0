"""Recognising the model of a shield in format 2, so that the journal which holds it still resumes.

That release did not test its boxes, and counted odds from random places with many draws in a call. So the
same simulator now gives other tables, and the old ones have to be made again to be compared.
"""

from __future__ import annotations

import numpy as np

from repairrl.models.counting import averaged
from repairrl.models.model import Model
from repairrl.models.risk.counts import odds_of
from repairrl.models.risk.shields import odds_in
from repairrl.models.sampled import Sampled
from repairrl.models.shields import transitions_of
from repairrl.runtime import Shield

_ENDINGS = (
    "for each cell and action: it is evidence, not proof.",
    "the bound on risk holds with a confidence of",
)


def made_from(stored: Shield, model: Model, solved: Shield) -> bool:
    """`solved` is what the model gives today, for the options that are asked for now."""
    source, old, new = model._source, stored._tables.monitor.model, solved._tables.monitor.model
    if not isinstance(source, Sampled) or old is None or new is None or old.actions != new.actions:
        return False
    if not any(ending in old.basis for ending in _ENDINGS) or (old.risk is None) != (new.risk is None):
        return False
    if old.risk is None or new.risk is None:
        return source.grew_from(transitions_of(stored))
    if any(getattr(old.risk, name) != getattr(new.risk, name) for name in ("bound", "horizon", "confidence")):
        return False
    rows = [source.transitions.actions.index(action) for action in old.actions]
    ours = odds_of(averaged(source), old.risk.confidence, model._pools).for_actions(rows, old.actions)
    theirs = odds_in(stored)
    return np.array_equal(ours.keys(), theirs.keys()) and np.allclose(ours.weight, theirs.weight, 1e-9, 0)
