"""The repair of a shield that was solved on a model: a margin, in place of an edit to a formula."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from repairrl.errors import NoRepairError
from repairrl.models.margins import HEADROOMS, ObservedStep, Widening, describe, least_widening, widened
from repairrl.models.shields import ModelGame, transitions_of, verdicts_of, winning_moves
from repairrl.models.transitions import Integers, Transitions
from repairrl.repair.result import Breach, Change, RegionChange, Repair, given_up
from repairrl.runtime import Shield, Violation
from repairrl.runtime.tables import MODEL, WINNING, Preferences
from repairrl.spec import Specification
from repairrl.variables import Window

_STATEMENT = "the next cell is one that the model lists"
_LOST = (
    "With this margin no shield can promise it from the start. The shield goes on keeping it by the earlier "
    "model, and steers to where it can best afford the steps that that model misses."
)


def repair_model(
    specification: Specification,
    original: Shield,
    current: Shield,
    evidence: Sequence[Window],
    windows: Sequence[Window],
    weaken: Callable[[Specification, Sequence[Window]], Repair],
) -> Repair:
    """Widen the original's model until it admits all the evidence, and solve it.

    `windows` are the new part of it, which `current` forbids. The model is widened even if some guarantees
    can then not be promised: a shield that knows the truth keeps them for longer than one that does not.
    Written assumptions have no part in the game, so `weaken` repairs those without the guarantees.
    """
    began, base = time.perf_counter(), transitions_of(original)
    broken = [v for window in windows for v in current._broken_by(window)]
    specification, changes = weakened_assumptions(specification, original, broken, evidence, weaken)
    steps = list(observed_steps(base, evidence))
    widening, game = _choose(specification, base, verdicts_of(original), steps)
    first, before = original._tables.monitor.model, current._tables.monitor.model
    assert first is not None and before is not None
    after = "; ".join(filter(None, [first.widening, *describe(base, widening)]))
    if after != before.widening:
        old, new = (
            f"{_STATEMENT}, except that {text}" if text else _STATEMENT for text in (before.widening, after)
        )
        changes.append(Change("assumption", MODEL, old, new, f"{_reason(widening)} {before.basis}"))
    unkept = game.unkept()
    changes += [given_up(specification, name, _LOST) for name in unkept if name not in current.best_effort]
    tables = game.shield(before.basis, after).with_actions(original.actions)._tables
    shield = Shield(tables, Preferences(original._tables, tuple(unkept), {}))
    if any(shield._broken_by(window) for window in windows):
        raise NoRepairError("No margin admits the step.")
    return Repair(
        changes=tuple(changes),
        violations=tuple(Breach(v.name, v.step, v.values) for v in broken),
        seconds=time.perf_counter() - began,
        region=_region_change(current, game),
        specification=specification,
        shield=shield,
    )


def weakened_assumptions(
    specification: Specification,
    original: Shield,
    broken: Sequence[Violation],
    evidence: Sequence[Window],
    weaken: Callable[[Specification, Sequence[Window]], Repair],
) -> tuple[Specification, list[Change]]:
    """The specification whose written assumptions admit the evidence, and the changes to those `broken`."""
    changes: list[Change] = []
    if written := [w for w in evidence if any(v.name != MODEL for v in original._broken_by(w))]:
        weakened = weaken(
            specification.edited(dict.fromkeys(g.name for g in specification.guarantees)), written
        )
        kept = {constraint.name: constraint for constraint in weakened.specification.assumptions}
        specification = specification.edited({a.name: kept.get(a.name) for a in specification.assumptions})
        changes += [change for change in weakened.changes if change.name in {v.name for v in broken}]
    return specification, changes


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
    before, after = winning_moves(current), game.solved.winning
    lost, example = before & ~after, None
    if lost.any():
        action, cell = divmod(int(lost.argmax()), game.transitions.space.size)
        example = game.transitions.space.state(cell) | dict(game.transitions.actions[action])
    counts = (int(np.count_nonzero(moves)) for moves in (before, after, lost, after & ~before))
    return RegionChange(next(counts), next(counts), next(counts), next(counts), example)
