"""Who decides realizability: the embedded solver, or anything else that answers the same questions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from repairrl.game.explain.cores import unrealizable_core
from repairrl.game.explain.counter import counter_strategy
from repairrl.game.explain.vacuity import well_separated
from repairrl.game.game import spectra_game
from repairrl.game.solver import is_realizable
from repairrl.symbolic.arena import Arena

if TYPE_CHECKING:
    from repairrl.game.plays import Play
    from repairrl.spec import Specification


class Oracle(Protocol):
    """Answers about a specification in Spectra's reading."""

    @property
    def name(self) -> str: ...

    def realizable(self, spec: Specification) -> bool: ...

    def counter_play(self, spec: Specification) -> Play | None:
        """A play that the environment wins, or None if the specification is realizable."""

    def core(self, spec: Specification) -> tuple[str, ...]:
        """The names of a minimal unrealizable set of guarantees. A realizable specification has none."""

    def well_separated(self, spec: Specification) -> bool: ...


class EmbeddedOracle:
    """RepairRL's own solver."""

    name = "embedded"

    def realizable(self, spec: Specification) -> bool:
        return is_realizable(spectra_game(Arena(spec.kernel), spec.kernel))

    def counter_play(self, spec: Specification) -> Play | None:
        game = spectra_game(Arena(spec.kernel), spec.kernel)
        return None if is_realizable(game) else counter_strategy(game).play()

    def core(self, spec: Specification) -> tuple[str, ...]:
        arena = Arena(spec.kernel)
        if is_realizable(spectra_game(arena, spec.kernel)):
            return ()
        return unrealizable_core(arena, spec.kernel)

    def well_separated(self, spec: Specification) -> bool:
        return well_separated(Arena(spec.kernel), spec.kernel)
