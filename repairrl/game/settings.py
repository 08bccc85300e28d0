"""Inputs that the environment sets once and never changes. No play leaves the states with one such value."""

from __future__ import annotations

from collections.abc import Iterator

from repairrl.game.game import Game
from repairrl.symbolic.bdd import Bdd

_MOST_GROWTH = 1.5


def settings(game: Game) -> Iterator[Bdd]:
    """The bits of inputs that one of the environment's rules holds fixed."""
    engine, bits = game.arena.engine, game.arena.bit_numbers(game.inputs)
    for rule in game.env_steps:
        for bit in sorted(engine.support(rule).intersection(bits)):
            if rule & ~engine.bit(bit).equiv(engine.bit(bit + 1)) == game.arena.false:
                yield engine.bit(bit)


def halves(game: Game, typical: Bdd) -> list[Bdd]:
    """The states with each value of a setting, the simpler first, or nothing if no setting is worth it.

    What the halves have in common is worked out twice. So the setting must cut a `typical` set of states into
    parts that share less than half of its diagram.
    """
    size = game.arena.engine.size
    for bit in settings(game):
        nodes = {half: size(typical & half) for half in (bit, ~bit)}
        if sum(nodes.values()) <= _MOST_GROWTH * size(typical):
            return sorted(nodes, key=nodes.__getitem__)
    return []
