"""The repair of a shield that was solved on a model: a margin, in place of an edit to a formula."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from repairrl.methods.grid.filter import WINNING
from repairrl.methods.grid.margins import HEADROOMS, ObservedStep, Widening, describe, least_widening, widened
from repairrl.methods.grid.shields import ModelGame, grid_of, transitions_of, verdicts_of
from repairrl.methods.interfaces import Repairer
from repairrl.methods.repairing import Request
from repairrl.models.transitions import Integers, Transitions
from repairrl.repair.result import Change, RegionChange, Repair
from repairrl.runtime import Shield
from repairrl.runtime.tables import MODEL
from repairrl.spec import Specification
from repairrl.variables import Window

_STATEMENT = "the next cell is one that the model lists"
_LOST = (
    "With this margin no shield can promise it from the start. The shield goes on keeping it by the earlier "
    "model, and steers to where it can best afford the steps that that model misses."
)


class MarginRepairer(Repairer):
    def repair(self, request: Request, secure: Callable[[Repair], None]) -> Repair:
        """Widen the original's model until it admits all the evidence, and solve it.

        The model is widened even if some guarantees can then not be promised: a shield that knows the truth
        keeps them for longer than one that does not.
        """
        original, before = request.original, grid_of(request.current)
        base = transitions_of(original)
        steps = list(observed_steps(base, request.evidence))
        widening, game = _choose(request.monitored[0], base, verdicts_of(original), steps)
        after = "; ".join(filter(None, [grid_of(original).widening, *describe(base, widening)]))
        change = amended(_STATEMENT, before.widening, after, f"{_reason(widening)} {before.basis}")
        shield = game.shield(before.basis, after)
        repair = request.answer(shield, change if after != before.widening else None, game.unkept(), _LOST)
        return replace(repair, region=_region_change(request.current, game))


REPAIRER = MarginRepairer()


def amended(statement: str, before: str, after: str, reason: str) -> Change:
    """The change from one exception to a statement about the model to another."""
    old, new = (f"{statement}, except that {text}" if text else statement for text in (before, after))
    return Change("assumption", MODEL, old, new, reason)


def observed_steps(base: Transitions, windows: Sequence[Window]) -> Iterator[ObservedStep]:
    for window in windows:
        if len(window.states) > 1:
            before, after = window.states[-2:]
            action = {name: before[name] for name in base.actions[0]}
            if action in base.actions:
                yield (
                    base.actions.index(action) * base.space.size + base.space.cell(before),
                    base.space.cell(after),
                )


def _choose(
    specification: Specification, base: Transitions, verdicts: Integers, steps: Sequence[ObservedStep]
) -> tuple[Widening, ModelGame]:
    """The most cautious margins that lose least: with headroom, without, or for single actions."""
    visited = [move % base.space.size for move, _ in steps]
    options = [least_widening(base, steps, headroom=factor) for factor in HEADROOMS]
    options += [least_widening(base, steps, headroom=1, by_action=True)] * (len(base.actions) > 1)
    had_visited, best = bool((verdicts[:, visited] == WINNING).any()), None
    for widening in {tuple(describe(base, option)): option for option in options}.values():
        game = ModelGame(specification, widened(base, widening), (base, verdicts))
        # With no initial assumption, a region that is left only where the agent never was is lost too.
        stranded = game.objectives.starts is None and had_visited and not game.solved.region[visited].any()
        losses = len(game.unkept()), game.lost_starts(game.solved.winning) is not None, stranded
        if best is None or losses < best[0]:
            best = losses, widening, game
        if not any(losses):
            break
    assert best is not None
    return best[1:]


def _reason(widening: Widening) -> str:
    if not widening.margins:
        return "The model knew nothing about these moves."
    reason = "This is the least margin that admits what was seen."
    if widening.headroom > 1:
        reason = f"The model has missed more than once, so the margin is {widening.headroom} times the need."
    reason += " It applies to the cells not yet visited too."
    if any(kind.action is not None for kind in widening.margins):
        reason += " No shield wins if other actions share it, and it may be wishful that they do not."
    return reason


def _region_change(current: Shield, game: ModelGame) -> RegionChange:
    before, after = verdicts_of(current) == WINNING, game.solved.winning
    lost, example = before & ~after, None
    if lost.any():
        action, cell = divmod(int(lost.argmax()), game.transitions.space.size)
        example = game.transitions.space.state(cell) | dict(game.transitions.actions[action])
    counts = (int(np.count_nonzero(moves)) for moves in (before, after, lost, after & ~before))
    return RegionChange(next(counts), next(counts), next(counts), next(counts), example)
