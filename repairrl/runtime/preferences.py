"""A repair gives up a promise, never the effort: a repaired shield follows the original wherever it may.

The original shield runs beside the repaired one, on the actions that are really taken. Its hidden variables
ride in the high bits of the repaired shield's packed states, so a warm step is one look-up for both.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from repairrl.runtime.diagrams import ANY, NONE, Choices
from repairrl.runtime.judge import Finding
from repairrl.runtime.labels import Transcoder
from repairrl.runtime.memo import remember
from repairrl.runtime.monitor import RecentStates
from repairrl.runtime.policy import RARE_LIMIT, Move, Policy
from repairrl.runtime.tables import Preferences, ShieldTables
from repairrl.variables import State, Window

_MARK = "@"


def _prefix(tables: ShieldTables) -> str:
    """What a window puts before the names of this shield's hidden variables while it only advises."""
    return f"{_MARK}{zlib.crc32(tables.specification.encode()):08x}:"


def view_of(window: Window, tables: ShieldTables, *, advising: bool = False) -> Window:
    """The window in one shield's own variables, each from the shield that knows it best.

    The same name may stand for another thing in another version, so a value out of range is left out.
    """
    if not window.states:
        return window
    prefix = _prefix(tables)
    variables = {variable.name: variable for variable in tables.monitor.variables}

    def view(state: State) -> State:
        marked = [(key, key[len(prefix) :]) for key in state if key.startswith(_MARK)]
        others = {name: state[key] for key, name in marked}
        own = {name: state[key] for key, name in marked if key.startswith(prefix)}
        merged = {**state, **others, **own} if advising else {**others, **state, **own}
        return {
            name: value
            for name, value in merged.items()
            if name not in variables or variables[name].owner != "aux" or value in variables[name].values
            if not name.startswith(_MARK)
        }

    return Window(window.step, tuple(map(view, window.states)))


class _Adviser:
    """A shield that is only consulted. Its hidden variables lie from bit `offset` on in the host's states."""

    def __init__(self, tables: ShieldTables, host: Policy, offset: int) -> None:
        self.policy = Policy(tables)
        self.offset = offset
        self.layout = self.policy.judge.layout
        self._host = host
        shared = (*host.judge.layout.inputs.names, *host.outputs.names)
        self.private = [name for name in self.layout.variables if name not in shared]
        self._inward = Transcoder(host.judge.layout, self.layout, shared)
        self._outward = Transcoder(self.layout, host.judge.layout, host.outputs.names)
        self._goals = tuple(index for index, goal in enumerate(tables.goals) if goal.side == "guarantee")
        self._advice: dict[Choices, Choices] = {}
        judge = self.policy.judge
        kept = [*judge.definitions, *judge.guarantees]
        roots = [*judge.rules(kept), *(check.viable for check in kept)]
        self._guarantees = judge.conjunction(roots, self.layout.inputs.free)

    def state(self, state: int) -> int:
        return self._inward(state) | state >> self.offset & self.policy.hidden

    def step(self, step: int) -> int:
        host = self._host.judge.layout
        before = (
            self.layout.first if step & host.first else self.state(step >> host.width) << self.layout.width
        )
        return before | self._inward(step)

    def move(self, step: int) -> Move:
        step = self.step(step)
        return self.policy.moves.get(step) or self.policy.decide(step)

    def allowed(self, step: int) -> Choices:
        """The outputs that it allows. Working out the whole move would cost several times as much."""
        if self.private:
            return self.advice(self.move(step).allowed)
        return self.advice(self.policy._allowed(self.step(step))[0])

    def advice(self, choices: Choices) -> Choices:
        """The outputs of its choices, as the host's."""
        known = self._advice.get(choices)
        if known is None:
            known = self._host.judge.diagrams.project(choices, self._outward)
            remember(self._advice, choices, known, RARE_LIMIT)
        return known

    def keeping(self, name: str, step: int) -> Choices:
        """The outputs with which this step does not break one of its guarantees."""
        judge, step = self.policy.judge, self.step(step)
        check = next(check for check in judge.tables.checks if check.name == name)
        roots = (*judge.rules([check]), check.viable)
        kept = judge.diagrams.prefer(self.policy.obeying(step), roots, step, self.layout.inputs.free)
        return self.advice(kept)

    def unbroken(self, step: int) -> Choices:
        """The outputs with which this step need not break any of its guarantees."""
        return self.advice(self._guarantees.at(self.step(step)))

    def breaches(self, step: int, state: int) -> list[Finding]:
        """Its guarantees that the host's step into this completed state breaks."""
        return self.policy.judge.breaches(self.step(step) | self.state(state))

    def memory(self, move: Move, step: int) -> tuple[int, bool]:
        """Its hidden variables after a whole step, and whether the move and the outputs settle them."""
        step = self.step(step)
        chosen = self.policy.choose(move, step, self._goals)[0]
        return (chosen & self.policy.hidden) << self.offset, step & self.layout.inputs.free in move.settled


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class _AdvisedMove(Move):
    """A move with the moves of those advisers that have hidden variables."""

    advised: tuple[Move, ...]


class PreferringPolicy(Policy):
    """Allows a subset of what its own tables allow, and never an empty one."""

    def __init__(self, tables: ShieldTables, preferences: Preferences) -> None:
        super().__init__(tables)
        self._best_effort = preferences.best_effort
        advisers, offset = [], self.judge.layout.width + 1
        for each in (preferences.original, *preferences.keepers.values()):
            advisers.append(_Adviser(each, self, offset))
            offset += advisers[-1].layout.width
        self._original = advisers[0]
        self._keepers = dict(zip(preferences.keepers, advisers[1:], strict=True))
        self._remembering = [adviser for adviser in advisers if adviser.private]
        self._effort_numbers = [
            number
            for number, goal in enumerate(preferences.original.goals)
            if goal.ranks and goal.name.partition("#")[0] in self._best_effort
        ]
        self.efforts = [preferences.original.goals[number] for number in self._effort_numbers]
        self._advised: dict[tuple[object, ...], Move] = {}
        self._pursued: dict[tuple[int, int | None, int | None], Move] = {}
        self._completed: dict[tuple[Move, int, tuple[int, ...]], tuple[int, bool]] = {}

    def _move(self, step: int) -> Move:
        return self._advise(super()._move(step), self._original.allowed(step), step, None)

    def pursue_both(self, step: int, overdue: int | None, effort: int | None) -> Move:
        """The move towards a promised goal and then, if that leaves a choice, towards a given-up one."""
        known = self._pursued.get((step, overdue, effort))
        if known is None:
            own, wished, pursuing = super()._move(step), self._original.allowed(step), None
            if overdue is not None:
                own = self.pursue(own, step, overdue)
            if effort is not None:
                original, number = self._original, self._effort_numbers[effort]
                towards = original.policy.pursue(original.move(step), original.step(step), number)
                if self._diagrams.both(own.allowed, original.advice(towards.allowed)) is not NONE:
                    wished, pursuing = original.advice(towards.allowed), towards.decision.pursuing
            known = remember(
                self._pursued, (step, overdue, effort), self._advise(own, wished, step, pursuing)
            )
        return known

    def efforts_met(self, state: int) -> int:
        """The bits of the `efforts` that a state meets."""
        policy, state = self._original.policy, self._original.state(state)
        met = policy.met.get(state & policy.goal_bits) or policy.goals_met(state)
        return sum((met >> number & 1) << place for place, number in enumerate(self._effort_numbers))

    def _best_of(self, playable: Choices, step: int) -> Choices:
        return self._preferred(super()._move(step), self._original.allowed(step), step, playable)

    def _preferred(self, own: Move, wished: Choices, step: int, playable: Choices = ANY) -> Choices:
        both = self._diagrams.both
        # With no way back of its own, it is no worse off than the original.
        permitted = both(playable, self._careful(step) if own.decision.stuck else own.allowed)
        allowed = both(permitted, wished)
        if allowed is NONE:
            allowed = both(playable, own.allowed)
            for wish in self._wishes(step):
                allowed = allowed if (narrowed := both(allowed, wish)) is NONE else narrowed
        return allowed

    def _advise(self, own: Move, wished: Choices, step: int, pursuing: str | None) -> Move:
        both, allowed = self._diagrams.both, self._preferred(own, wished, step)
        advised = tuple([adviser.move(step) for adviser in self._remembering])
        pursuing = own.decision.pursuing or pursuing
        # A move remembers the outputs that break nothing, so it can only serve steps that agree on those.
        key = (own, allowed, advised, pursuing, self._best_effort and self._original.unbroken(step))
        move = self._advised.get(key)
        if move is None:
            stuck = allowed is NONE
            recovering = not own.decision.in_winning_region and not stuck
            changes = {"recovering": recovering, "stuck": stuck, "pursuing": pursuing}
            decision = replace(own.decision, mask=self._mask(allowed), **changes)  # type: ignore[arg-type]
            move = _AdvisedMove(decision, allowed, both(allowed, own.spotless), own.findings, advised=advised)
            remember(self._advised, key, move, RARE_LIMIT)
        return move

    def _wishes(self, step: int) -> Iterator[Choices]:
        """For each given-up guarantee in turn: keep it on this step, and then keep it within reach."""
        for name in self._best_effort:
            yield self._original.keeping(name, step)
            if keeper := self._keepers.get(name):
                yield keeper.allowed(step)

    def choose(self, move: Move, step: int, urgent: tuple[int, ...]) -> tuple[int, bool]:
        """The advisers' hidden variables come with the result, above the bits of a state."""
        known = self._completed.get((move, step, urgent))
        if known is None:
            assert isinstance(move, _AdvisedMove)
            chosen, spotless = super().choose(move, step, urgent)
            settled = move.settled.pop(step & self._free, None) is not None
            for adviser, advised in zip(self._remembering, move.advised, strict=True):
                memory, also_settled = adviser.memory(advised, step)
                chosen, settled = chosen | memory, settled and also_settled
            if self._best_effort and self._original.breaches(
                step, step & self.judge.layout.everything | chosen
            ):
                settled = spotless = False
            if settled:
                return remember(move.settled, step & self._free, chosen, 64), spotless
            known = remember(self._completed, (move, step, urgent), (chosen, spotless))
        return known

    def with_memory(self, states: Sequence[int | None], window: Window) -> tuple[int | None, ...]:
        """The window's packed states with the advisers' hidden variables."""
        for adviser in self._remembering:
            policy = adviser.policy
            theirs = RecentStates(policy.judge, view_of(window, policy.tables, advising=True))._states
            states = [
                None if ours is None or their is None else ours | (their & policy.hidden) << adviser.offset
                for ours, their in zip(states, theirs, strict=True)
            ]
        return tuple(states)

    def with_views(self, window: Window, states: Sequence[int | None]) -> Window:
        """The window of these packed states with the advisers' hidden variables, under marked names."""
        views = [dict(state) for state in window.states]
        for adviser in self._remembering:
            prefix = _prefix(adviser.policy.tables)
            for view, state in zip(views, (state for state in states if state is not None), strict=True):
                hidden = adviser.layout.unpack(adviser.state(state), adviser.private)
                view.update({prefix + name: value for name, value in hidden.items()})
        return Window(window.step, tuple(views))
