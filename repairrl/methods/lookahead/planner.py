"""The live part of looking ahead: where each copy is, what it may do, and whether the simulator was right."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from repairrl.evidence.faults import LONGEST_DELAY
from repairrl.methods.interfaces import Alarm
from repairrl.methods.lookahead import choices
from repairrl.methods.lookahead.choices import Choice, Places, plans
from repairrl.methods.lookahead.detours import rescue
from repairrl.methods.lookahead.evidence import Evidence
from repairrl.methods.lookahead.explanations import Explanation, Steps
from repairrl.methods.lookahead.outlook import FURTHEST, Looker
from repairrl.methods.lookahead.solutions import World
from repairrl.methods.planners import Planner, Sight, Surroundings
from repairrl.models.running.simulation import fixed, ranges_of
from repairrl.models.transitions import Flags, Floats, Integers
from repairrl.runtime import Shield, Violation
from repairrl.variables import State

_PROBES = 2
_ARRAYS = (
    "states",
    "labels",
    "features",
    "recent",
    "ages",
    "expected",
    "is_exact",
    "lengths",
    "probes",
    "had_plan",
    "detours",
)


class LookingAhead(Planner):
    """Each array has a row for each copy.

    `states` has one for each scenario, and they differ only while a reading is missing. `recent` has the
    latest commands, the last first, of which `ages` are of this episode. `expected` has the outcomes of the
    step under way. For its next so many `probes`, a copy takes the backup's action. `detours` has the
    rest of its last detour. `lengths` has the steps for which its last proposal was played, if it passed.
    """

    _looker: Looker

    def __init__(self, world: World, around: Surroundings) -> None:
        simulation, copies = world.simulation, around.copies
        self.world, self.clips, self._simulation = world, around.clips, simulation
        self.inputs, self.controls, self.remote = simulation.inputs, simulation.controls, simulation.remote
        self.reads_state = not simulation.is_batched
        self._low, self._high = ranges_of(self.inputs)
        self._evidence = Evidence(simulation, copies)
        self.states = np.zeros((copies, 1, simulation.size or 1), dtype=float if simulation.size else object)
        self.labels, self.features = np.zeros((copies, len(self.inputs))), np.zeros((copies, 0))
        self.recent = np.zeros((copies, LONGEST_DELAY + 1, self.controls.size))
        self._refused = np.full(copies, np.nan)
        """The choice that has failed its check since the last observation, if any."""
        self.detours = np.zeros((copies, 1 + self.controls.size))
        self.ages, self.probes, self.lengths = np.zeros((3, copies), int)
        self.expected = np.zeros((copies, 1, len(simulation.names)))
        self.is_exact, self.had_plan = np.zeros((2, copies), bool)

    @property
    def memory(self) -> Any:
        return [getattr(self, name) for name in _ARRAYS], self._evidence.memory, self._looker.steps

    @memory.setter
    def memory(self, memory: Any) -> None:
        vars(self).update(zip(_ARRAYS, memory[0], strict=True))
        self._evidence.memory, self._looker = memory[1], replace(self._looker, steps=memory[2])

    def follow(self, shield: Shield) -> None:
        self._looker = self.world.looker(shield.tables.solution)
        self._physics, self.had_plan[:] = self._looker.scenarios.physics, False
        self._refused[:] = np.nan
        self._evidence.follow(shield.tables.solution, is_repaired=shield.preferences is not None)
        rows = np.arange(len(self._looker.scenarios))
        self.states = self.states[:, rows % self.states.shape[1]]
        self.expected = self.expected[:, rows % self.expected.shape[1]]

    def state_of(self, env: Any) -> Any:
        return self._simulation.state_of(env)

    # Observations

    def see(self, copy: int, observation: Any, labels: Floats, state: Any, *, follows: bool | None) -> Sight:
        simulation, rows, sight = self._simulation, slice(copy, copy + 1), Sight()
        if follows is None:
            self.ages[copy], self.recent[copy], self.lengths[copy] = 0, self.controls.idle, 0
        states, features = simulation.seen(observation, labels, state)
        is_exact = not np.isnan(labels.sum())
        if not is_exact:
            foreseen = self.expected[copy, :, -len(labels) :] * (1 if follows else np.nan)
            possible = np.where(np.isnan(labels), foreseen, labels)
            sight = Sight(possible=possible, is_known=self.reads_state or bool(follows))
            labels = possible.mean(axis=0)
            states, features = (states, features) if self.reads_state else (possible, labels)
        elif follows:
            outcome = simulation.outcomes(states, labels)
            if len(wrong := np.flatnonzero(~self._judged(rows, outcome[None])[0]).tolist()):
                simulation.check_labels()
                sight = Sight({f"next({simulation.names[at]})": float(f"{outcome[at]:.6g}") for at in wrong})
        if self.features.shape[1] != len(features):
            self.features = np.zeros((len(self.features), len(features)))
        self.states[copy], self.labels[copy], self.features[copy] = states, labels, features
        self.is_exact[copy], self._refused[copy] = is_exact, np.nan
        self.had_plan[copy] &= bool(follows) and is_exact and not sight.misfit
        return sight

    def see_ordinary(self, copies: Integers, labels: Floats) -> Flags:
        low, high = self._evidence.envelope(self.expected[copies], labels)
        are = ((np.maximum(low, self._low) <= labels) & (labels <= np.minimum(high, self._high))).all(axis=1)
        are &= self.is_exact[copies] & self.world.aims.all_hold(labels.T)
        copies, labels = (copies, labels) if are.all() else (copies[are], labels[are])
        if self._evidence.is_repaired and len(copies):
            self._judged(copies, labels)
        self.states[copies], self.labels[copies], self.features[copies] = labels[:, None], labels, labels
        return np.asarray(are)

    def _judged(self, copies: Any, outcomes: Floats) -> Flags:
        """Whether each entry of each outcome was expected. Unless the original expected all, they count."""
        low, high = self._evidence.envelope(self.expected[copies], outcomes)
        fits = (low <= outcomes) & (outcomes <= high)
        if not self._evidence.is_repaired and fits.all():
            return fits
        # A step says nothing if it is not known where it began, or what command acted on it.
        counts = self.is_exact[copies] & (self.ages[copies] > self._physics.delay)
        bits = self._evidence.bits(outcomes, high - low, fits)
        steps = Steps(self.states[copies, 0], self.recent[copies], self.ages[copies] - 1, outcomes, bits)
        self._evidence.add(steps.some(counts))
        return np.asarray(fits | ~counts[:, None])

    def truths(self, labels: Floats) -> State:
        return self.world.aims.truths(labels)

    # Actions

    def _places(self, copies: Any) -> Places:
        queues = self.recent[copies, : self._physics.delay][:, ::-1].transpose(1, 0, 2)
        return Places(self.states[copies], self.labels[copies], queues)

    def _backups(self, copies: Integers) -> Floats:
        """What the backup does once the commands on their way have acted."""
        features, places = self.features[copies].T, self._places(copies)
        if len(places.queues):
            run = self._simulation.run(places.states[:, 0], self._physics.calm(len(copies)))
            for actions in places.queues:
                features = run.advance(fixed(actions), 1).features[:, 0]
        actions = self._looker.backup(features, copies * 0)
        return self.controls.rounded(np.where(np.isnan(actions), 0, actions))

    def check(self, copies: Integers, actions: Floats) -> Flags:
        expected = int(self.lengths[copies].min())
        self._checked = outlook = choices.checked(self._looker, self._places(copies), actions, expected)
        self.expected[copies] = outlook.first
        if outlook.margins.ndim == 2:
            self.lengths[copies] = (outlook.margins < np.inf).sum(axis=0) * outlook.passes
        self._checked_copies, self._refused[copies] = copies, np.where(outlook.passes, np.nan, actions[:, 0])
        self.had_plan[copies] |= outlook.passes
        return np.asarray(outlook.passes & (self.probes[copies] <= 0))

    def nearest(self, copies: Integers, actions: Floats) -> tuple[Floats, Flags]:
        looker, places, backups = self._looker, self._places(copies), self._backups(copies)
        actions = np.where(self.probes[copies, None] > 0, backups, actions)
        margins = self._checked.margins[:, self._checked_copies.searchsorted(copies)]
        found = choices.nearest(looker, places, actions, backups, margins)
        for at in np.flatnonzero(~found.passes):
            rows = slice(at, at + 1)
            found.actions[rows], found.passes[rows], found.first[rows] = self._rescue(copies[rows])
        self.expected[copies] = found.first
        self.had_plan[copies] = found.passes
        return found.actions, found.passes

    def _rescue(self, copy: Integers, permitted: Flags | None = None) -> Choice:
        """If a plan has passed, and a breach only now comes into view, the look ahead was too short."""
        at, rng = copy[0], np.random.default_rng([self.ages[copy[0]], 1])
        given = self._places(copy), self._backups(copy), self.detours[at], permitted, rng
        choice, self.detours[at], is_late = rescue(self._looker, *given, is_promised=self.had_plan[at])
        if is_late and self.had_plan[at]:
            steps = min(self._looker.steps * 3 // 2 + 1, FURTHEST * self.world.steps)
            self._looker = replace(self._looker, steps=steps)
        return choice

    def masks(self, copies: Integers, permitted: Flags | None = None) -> tuple[Flags, Flags]:
        assert self.controls.choices is not None
        every = np.arange(len(self.controls.choices))
        masks = (every != self._refused[copies, None]) & (True if permitted is None else permitted)
        rows, asked = masks.nonzero()
        if len(rows):
            given = plans(self._places(copies[rows]), asked[:, None, None].astype(np.float64))
            masks[rows, asked] = self._looker.look(*given).passes
        for at in np.flatnonzero(self.probes[copies] > 0):
            only = masks[at] & (every == self._backups(copies[at : at + 1])[0, 0])
            masks[at] = only if only.any() else masks[at]
        for at in np.flatnonzero(~(are_safe := np.asarray(masks.any(axis=1)))):
            found = self._rescue(copies[at : at + 1], None if permitted is None else permitted[at])
            masks[at, int(found.actions[0, 0])], are_safe[at] = True, found.passes[0]
        self.had_plan[copies] = are_safe
        return masks, are_safe

    def is_winning(self, copy: int) -> bool:
        copies = np.array([copy])
        if self.controls.choices is not None:
            return bool(self.masks(copies)[1][0])
        backups = self._backups(copies)
        return bool(self.check(copies, backups)[0] or self.nearest(copies, backups)[1][0])

    def commit(self, copies: Any, actions: Floats, *, is_checked: bool) -> None:
        if not is_checked:
            self.expected[copies] = self._looker.whole(*plans(self._places(copies), actions[:, None]), 1)[0]
        self.recent[copies] = np.concatenate([actions[:, None], self.recent[copies, :-1]], axis=1)
        self.ages[copies] += 1
        self.probes[copies] -= 1

    def truths_of_move(self, copy: int, action: Floats) -> State:
        return self.world.aims.truths_of_move(self.labels[copy], action)

    @property
    def reads_moves(self) -> bool:
        return self.world.aims.moves is not None

    # Evidence

    def tests(self) -> Sequence[bool | None]:
        return self._evidence.tests()

    @property
    def due(self) -> bool:
        return self._evidence.is_due

    def report(self) -> Alarm | None:
        found = self._evidence.rescored() if self.due else None
        return None if found is None else Alarm({}, tuple(found))

    def statistics(self, alarms: Sequence[tuple[tuple[Violation, ...], object]]) -> object:
        broken = [violation for violations, _ in alarms for violation in violations]
        if all(scored for _, scored in alarms):  # That of a step that was not foreseen is empty.
            return self.world, Explanation(*cast("Any", alarms[-1][1])) if alarms else None, broken
        found = self._evidence.explained()
        # Steps of one action cannot tell a gain from a push, and it is the backup's that a plan rests on.
        if found.steps < _PROBES:
            self.probes[:] = _PROBES
        return self.world, found, broken
