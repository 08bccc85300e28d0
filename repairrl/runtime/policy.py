"""What a shield allows on a packed step, and how it sets its hidden variables. Holds no episode."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from repairrl.runtime.decision import Decision
from repairrl.runtime.diagrams import NONE, Choices, contains, least, only
from repairrl.runtime.judge import Finding, Judge
from repairrl.runtime.labels import Packer
from repairrl.runtime.memo import remember
from repairrl.runtime.tables import ShieldTables
from repairrl.variables import State, Value, Variable

MOST_LISTED_ACTIONS = 4096
RARE_LIMIT = 1 << 12


@dataclass(frozen=True, slots=True, eq=False)
class Move:
    """The answer to a step's inputs. Steps with the same answer share one.

    `allowed` is over the outputs and the hidden variables, and `spotless` is its part that breaks nothing.
    `settled` maps the packed outputs that leave one spotless choice to that choice, outputs included.
    """

    decision: Decision
    allowed: Choices
    spotless: Choices
    findings: tuple[Finding, ...]
    settled: dict[int, int] = field(default_factory=dict)


class Policy:
    def __init__(self, tables: ShieldTables) -> None:
        self.tables = tables
        self.judge = judge = Judge(tables.monitor)
        self._diagrams = judge.diagrams
        layout = judge.layout
        self.outputs = Packer(layout, list(tables.actions[0]) if tables.actions else layout.owned_by("sys"))
        self.actions = tables.actions or _every_action(
            [layout.variables[name] for name in self.outputs.names]
        )
        self.codes = tuple(self.outputs.pack(action) for action in self.actions)
        self._free = layout.inputs.free
        self.hidden = self._free & self.outputs.free
        obeyed = [tables.playable, *judge.rules(judge.definitions)]
        self._keeps_all = judge.conjunction([*obeyed, *judge.rules(judge.guarantees)], self._free)
        self._obeys = judge.conjunction(obeyed, self._free)
        self._region = judge.conjunction([tables.region], self._free)
        self._spotless = judge.spotless(self._free)
        self.goal_bits = self._diagrams.support(*(goal.met for goal in tables.goals))
        self.moves: dict[int, Move] = {}
        self.met: dict[int, int] = {}
        self._shared: dict[tuple[object, ...], Move] = {}
        self._rows: dict[int, Choices] = {}
        self._pursuits: dict[tuple[Move, int, int], Move] = {}
        self._choices: dict[tuple[Move, int, tuple[int, ...]], tuple[int, bool]] = {}

    def decide(self, step: int) -> Move:
        """Work out a move that `moves` lacks."""
        return remember(self.moves, step, self._move(step))

    def _move(self, step: int) -> Move:
        return self._move_of(step, *self._allowed(step))

    def _move_of(self, step: int, allowed: Choices, winning: bool) -> Move:
        spotless = self._diagrams.both(allowed, self._spotless.at(step))
        findings = self.judge.on_inputs(step) if spotless is NONE else self.judge.of_model(step)
        key = (allowed, spotless, winning, findings)
        move = self._shared.get(key)
        if move is None:
            stuck = allowed is NONE
            decision = Decision(self._mask(allowed), winning, not winning and not stuck, stuck)
            move = remember(self._shared, key, Move(decision, allowed, spotless, findings), RARE_LIMIT)
        return move

    def _allowed(self, step: int) -> tuple[Choices, bool]:
        """The winning choices and True or, if there are none, those that recover and False."""
        both, model = self._diagrams.both, self.judge.model
        if model is None:
            allowed = both(self._keeps_all.at(step), self._region.at(step))
            return (allowed, True) if allowed is not NONE else (self._recover(step), False)
        rows, winning = model.allowed(step)
        if winning and (allowed := both(self._keeps_all.at(step), self._of_rows(rows))) is not NONE:
            return allowed, True
        return both(self.obeying(step), self._of_rows(rows)), False

    def _of_rows(self, rows: int) -> Choices:
        """The choices with the outputs of these of the model's actions."""
        model, known = self.judge.model, self._rows.get(rows)
        if known is None:
            assert model is not None
            codes = (code for row, code in enumerate(model.codes) if rows >> row & 1)
            known = remember(self._rows, rows, self._diagrams.any_of(codes, model.outputs), RARE_LIMIT)
        return known

    def among(self, step: int, available: Sequence[bool]) -> tuple[bool, ...]:
        """The mask of the best of the available actions that the shield allows when it pursues no goal."""
        codes = itertools.compress(self.codes, available)
        playable = self._diagrams.any_of(codes, self._free & ~self.hidden)
        return tuple(map(operator.and_, self._mask(self._best_of(playable, step)), map(bool, available)))

    def _best_of(self, playable: Choices, step: int) -> Choices:
        return self._diagrams.both(self._allowed(step)[0], playable)

    def _mask(self, allowed: Choices) -> tuple[bool, ...]:
        return tuple(contains(allowed, code, self.hidden) for code in self.codes)

    def _recover(self, step: int) -> Choices:
        """The first steps of the shortest ways back, of the most trustworthy kind that has any."""
        diagrams, judge = self._diagrams, self.judge
        careful = self._careful(step)
        best = diagrams.prefer(careful, judge.rules(judge.guarantees), step, self._free)
        for recovery in self.tables.recovery:
            legal = best if recovery.keeps == "all" else careful
            if diagrams.both(legal, diagrams.at(recovery.unless, step, self._free)) is not NONE:
                continue
            shortest = diagrams.nearest(legal, recovery.layers, step, self._free)
            if shortest is not NONE:
                return diagrams.prefer(shortest, judge.rules(judge.guarantees), step, self._free)
        return NONE

    def obeying(self, step: int) -> Choices:
        """The choices that the actions have, and that keep the definitions of the auxiliary variables."""
        return self._obeys.at(step)

    def _careful(self, step: int) -> Choices:
        """The choices that keep each protected guarantee that the inputs have not broken already."""
        diagrams = self._diagrams
        careful = obeying = self.obeying(step)
        for rule in self.judge.rules(check for check in self.judge.guarantees if check.protected):
            if (keeping := diagrams.both(obeying, diagrams.at(rule, step, self._free))) is not NONE:
                careful = diagrams.both(careful, keeping)
        return careful

    def pursue(self, move: Move, step: int, index: int) -> Move:
        """The move, narrowed to the choices that come nearest to one goal if it is a winning one."""
        if not move.decision.in_winning_region:
            return move
        key = (move, step & self.judge.layout.everything, index)
        known = self._pursuits.get(key)
        if known is None:
            goal = self.tables.goals[index]
            if (model := self.judge.model) is None:
                allowed = self._diagrams.nearest(move.allowed, goal.ranks, step, self._free)
            else:
                rows = sum(contains(move.allowed, c, self.hidden) << row for row, c in enumerate(model.codes))
                allowed = self._diagrams.both(move.allowed, self._of_rows(model.nearest(step, rows, index)))
            decision = replace(move.decision, mask=self._mask(allowed), pursuing=goal.name)
            narrowed = Move(decision, allowed, self._diagrams.both(allowed, move.spotless), move.findings)
            known = remember(self._pursuits, key, narrowed, RARE_LIMIT)
        return known

    def choose(self, move: Move, step: int, urgent: tuple[int, ...]) -> tuple[int, bool]:
        """A step's outputs with values for its hidden variables, and whether the step is then spotless.

        Where several values are as safe, they serve the goals in the order of `urgent`.
        """
        key = (move, step, urgent)
        known = self._choices.get(key)
        if known is not None:
            return known
        code = step & self._free
        choices = self._diagrams.fix(move.spotless, step, self.hidden)
        spotless = choices is not NONE
        if not spotless:
            choices = self._least_harm(move, step)
        elif (single := only(choices, self.hidden)) is not None:
            return remember(move.settled, code, code | single, 64), True
        for goal in (self.tables.goals[index] for index in urgent):
            choices = self._diagrams.prefer(choices, [goal.met], step, self.hidden)
            nearer = self._diagrams.nearest(choices, goal.ranks, step, self.hidden)
            choices = choices if nearer is NONE else nearer
        return remember(self._choices, key, (code | least(choices), spotless), RARE_LIMIT)

    def _least_harm(self, move: Move, step: int) -> Choices:
        choices = self._diagrams.fix(move.allowed, step, self.hidden)
        if choices is NONE:
            choices = self.judge.valid(self.hidden)
        return self._diagrams.prefer(choices, [*self.judge.wishes, self.tables.region], step, self.hidden)

    def goals_met(self, state: int) -> int:
        """Work out the bits of the goals that a state meets, which `met` lacks."""
        goals = enumerate(self.tables.goals)
        met = sum(1 << index for index, goal in goals if self._diagrams.holds(goal.met, state))
        return remember(self.met, state & self.goal_bits, met)

    def nearest(self, move: Move, code: int) -> int:
        """The allowed outputs that change the fewest variables of these; without a list, none needlessly."""
        masks = [self.judge.layout.mask([name]) for name in self.outputs.names]
        if self.codes:
            allowed = itertools.compress(self.codes, move.decision.mask)
            return min(allowed, key=lambda other: sum(1 for mask in masks if (other ^ code) & mask))
        free = self._free
        for mask in masks:
            if contains(move.allowed, code, free & ~mask):
                free &= ~mask
        return (code & ~free | least(self._diagrams.fix(move.allowed, code, free))) & ~self.hidden


def _every_action(outputs: Sequence[Variable]) -> tuple[State, ...]:
    if math.prod(len(variable.values) for variable in outputs) > MOST_LISTED_ACTIONS:
        return ()
    domains: list[Sequence[Value]] = [variable.values for variable in outputs]
    names = [variable.name for variable in outputs]
    return tuple(dict(zip(names, values, strict=True)) for values in itertools.product(*domains))
