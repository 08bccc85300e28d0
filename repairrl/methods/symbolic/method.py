"""Solving written assumptions."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence

from repairrl._support.limits import run_bounded
from repairrl.errors import UnrealizableError
from repairrl.methods.interfaces import Method, Options
from repairrl.methods.noise import under_noise
from repairrl.methods.shields import shield_for, specification_of
from repairrl.runtime import Shield
from repairrl.spec import Specification
from repairrl.variables import State

logger = logging.getLogger(__name__)


class SymbolicMethod(Method):
    def solve(
        self, specification: Specification, actions: Sequence[State] | None, options: Options, *, ranks: bool
    ) -> Shield:
        from repairrl.synthesis.cache import cached_shield

        assert actions is not None
        return under_noise(specification, lambda: cached_shield(specification, actions, ranks=ranks))

    def refit(self, shield: Shield, actions: Sequence[State], *, ranks: bool) -> Shield:
        logger.info("The shield was built for other actions, or without liveness ranks: solving again.")
        solved = self.solve(specification_of(shield), actions, {}, ranks=ranks)
        if shield.preferences is None:
            return solved
        try:
            original = shield_for(Shield(shield.preferences.original), actions, ranks=ranks)
        except UnrealizableError:
            logger.warning(
                "The original specification has no shield for these actions, so none is preferred."
            )
            return solved
        return self.resumed(solved, original)

    def is_uniform(self, shield: Shield, specification: Specification, reaches: Mapping[str, int]) -> bool:
        from repairrl.methods.symbolic.noise import is_uniform

        return run_bounded(lambda _: is_uniform(shield.strategy, reaches))

    def started_alike(self, stored: Shield, given: Shield | None, options: Options) -> bool:
        return given is None or given.tables.method == stored.tables.method

    def origin(self, stored: Shield) -> str:
        return "without a model"

    def resumed(self, stored: Shield, original: Shield) -> Shield:
        """Journals of format 1 kept no preferences."""
        if stored.preferences is not None:
            return stored
        from repairrl.synthesis.preferences import with_preferences

        return with_preferences(stored, specification_of(stored), original, specification_of(original))


METHOD = SymbolicMethod()
