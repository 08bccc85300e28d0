"""Solving a sure shield on a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from repairrl.methods.grid.filter import WINNING, GridData, GridFilter
from repairrl.methods.grid.noise import is_uniform
from repairrl.methods.grid.shields import (
    ModelGame,
    checked_shield,
    grid_of,
    solved_once,
    transitions_of,
    verdicts_of,
)
from repairrl.methods.interfaces import Method, Options, Tabulated
from repairrl.methods.noise import under_noise
from repairrl.models.model import Model, ModelView
from repairrl.models.objectives import start_rules
from repairrl.models.sampled import Sampled
from repairrl.runtime import Shield
from repairrl.spec import Specification
from repairrl.variables import State

# How the basis of a sampled model ended while its boxes were not tested. The same simulator gives more now.
_UNTESTED = "for each cell and action: it is evidence, not proof."


class GridMethod(Method):
    def solve(
        self, specification: Specification, actions: Sequence[State] | None, options: Options, *, ranks: bool
    ) -> Shield:
        def exactly(model: Model, distinct: Sequence[State] | None) -> Shield:
            game = ModelGame(specification, ModelView(model, specification.variables).transitions(distinct))
            return checked_shield(game, model.basis)

        def solved(model: Model, distinct: Sequence[State] | None) -> Shield:
            return under_noise(specification, lambda: exactly(model, distinct))

        return solved_once(specification, options["model"], actions, None, solved)

    def is_uniform(self, shield: Shield, specification: Specification, reaches: Mapping[str, int]) -> bool:
        """Only where the cell alone decides, and no queue of commands or budget of risk."""
        return isinstance(shield.tables.solution, GridData) and is_uniform(shield, specification, reaches)

    def needs_one_start(self, specification: Specification) -> bool:
        return not start_rules(specification.kernel)

    def started_alike(self, stored: Shield, given: Shield | None, options: Options) -> bool:
        if super().started_alike(stored, given, options):
            return True
        source = sampled_for(stored, given, options)
        return (
            source is not None
            and _UNTESTED in grid_of(stored).basis
            and source.grew_from(transitions_of(stored))
        )

    def origin(self, stored: Shield) -> str:
        return "with another model"

    def tabulated(self, shield: Shield) -> Tabulated:
        own = shield.strategy.filter
        assert isinstance(own, GridFilter)
        rows = [own.grid.rows[code] for code in shield.strategy.codes]
        return Tabulated(transitions_of(shield), rows, verdicts_of(shield)[rows] == WINNING)


def sampled_for(stored: Shield, given: Shield | None, options: Options) -> Sampled | None:
    """The samples of the model in the options, if its shield is of the stored one's method and actions."""
    if given is None or "model" not in options or given.tables.method != stored.tables.method:
        return None
    source = ModelView(options["model"], stored.variables).source
    return (
        source if isinstance(source, Sampled) and grid_of(stored).actions == grid_of(given).actions else None
    )


METHOD = GridMethod()
