"""The repair of a model's shield: other successors for the faults, and a margin for the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest

import numpy as np

from repairrl.evidence.faults import Fault, burst
from repairrl.methods.delays import CommandQueue, are_plain, unused_name
from repairrl.methods.grid.filter import WINNING, GridData
from repairrl.methods.grid.margins import HEADROOMS, ObservedStep, Widening, describe, least_widening, widened
from repairrl.methods.grid.queues import LateCells, LateData, queues
from repairrl.methods.grid.reserves import ModelReserves
from repairrl.methods.grid.rewiring import cells_where, queued, shifted, slipping
from repairrl.methods.grid.shields import compact, exported, finite, grid_of, transitions_of, verdicts_of
from repairrl.methods.interfaces import Repairer
from repairrl.methods.planning import Plan, plan, rare, reserve_changes
from repairrl.methods.repairing import Request
from repairrl.models.transitions import Flags, Transitions
from repairrl.repair.result import Change, RegionChange, Repair
from repairrl.runtime import Shield
from repairrl.runtime.monitor import packed_states
from repairrl.runtime.tables import MODEL
from repairrl.spec import Specification
from repairrl.synthesis.shields import with_solution
from repairrl.variables import Window

_STATEMENT = "the next cell is one that the model lists"
_LOST = "Under these faults no shield can promise it. The shield keeps as great a reserve as it can."


class MarginRepairer(Repairer):
    rescores = True

    def rewires(self, specification: Specification, original: Shield) -> bool:
        outputs = [variable for variable in original.variables if variable.name in original.actions[0]]
        return are_plain(outputs) and not isinstance(original.tables.solution, LateData)

    def repair(self, request: Request, secure: Callable[[Repair], None]) -> Repair:
        """Change the original's model until it admits all the evidence, and plan for that.

        The model is changed even if some guarantees can then not be promised: a shield that knows the truth
        keeps them for longer than one that does not.
        """
        original, before = request.original, grid_of(request.current)
        laws = [fault for fault in request.faults if fault.always and fault.offsets]
        base, (spec, late) = shifted(transitions_of(original), laws), _with_queue(request)
        widenings = _widenings(request, base, laws)
        if any(_is_in_force(request, _exceptions(request, base, laws, each)) for each in widenings):
            return replace(request.answer(request.current, None), specification=spec)
        widening, faulty, games, chosen = _best(request, base, late, widenings)
        after = _exceptions(request, base, laws, widening)
        change = amended(_STATEMENT, before.widening, after, f"{_reason(widening)} {before.basis}")
        verdicts, distances = games.tables(chosen)
        by_cell = (len(base.actions), -1, base.space.size)
        grid = exported(
            spec,
            faulty,
            before.basis,
            after,
            verdicts.reshape(by_cell).max(axis=1),
            [each.reshape(by_cell).min(axis=1) for each in distances],
        )
        if late is None:
            shield = with_solution(spec, base.actions, "grid", grid)
        else:
            whole = iter(distances)
            tables = tuple(compact(finite(next(whole))) if len(each) else each for each in grid.distances)
            solution = replace(late, grid=grid, verdicts=compact(verdicts), distances=tables)
            shield = with_solution(spec, base.actions, "late", solution)
        repair = request.answer(shield, change if after != before.widening else None, chosen.unkept, _LOST)
        reserve = chosen.reserve if chosen.effort is None else chosen.effort
        changes = (*repair.changes, *reserve_changes(request.current_report.reserve, reserve))
        region = _region_change(request.current, base, grid)
        return replace(
            repair, changes=changes, specification=spec, reserve=reserve, region=region, afresh=bool(laws)
        )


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


def _best(
    request: Request, base: Transitions, late: LateData | None, widenings: Sequence[Widening]
) -> tuple[Widening, Transitions, ModelReserves, Plan]:
    """The first margin that loses least. Headroom is given up before a sure shield is."""
    everything, best = [guarantee.name for guarantee in request.specification.guarantees], None
    for widening, following in zip_longest(widenings, widenings[1:]):
        faulty, games = _games(request, base, widened(base, widening), late)
        if widening.headroom > 1 and following is not None and not games.wins(None, everything):
            continue
        chosen = plan(request.specification, games, request.faults)
        if best is None or len(chosen.unkept) < len(best[-1].unkept):
            best = widening, faulty, games, chosen
        if not chosen.unkept:
            break
    assert best is not None
    return best


def _exceptions(request: Request, base: Transitions, laws: Sequence[Fault], widening: Widening) -> str:
    causes = [f.describe(figures=False).rstrip(".") for f in request.faults if f.in_commands or f in laws]
    clauses = [*(cause[0].lower() + cause[1:] for cause in causes), *describe(base, widening)]
    return "; ".join(filter(None, [grid_of(request.original).widening, *clauses]))


def _is_in_force(request: Request, exceptions: str) -> bool:
    """Whether a new score gives the model of a sure shield that has no reason to be planned anew."""
    report, current = request.current_report, request.current
    was_rare, is_rare = (any(map(burst, faults)) for faults in (report.faults, request.faults))
    is_sure = report.reserve is None and not current.best_effort
    return not request.windows and exceptions == grid_of(current).widening and is_sure and was_rare >= is_rare


def _widenings(request: Request, base: Transitions, laws: Sequence[Fault]) -> list[Widening]:
    """The margins that admit the steps, the most cautious first. The diagnosis says where they apply."""
    windows = request.unexplained if request.stands_alone else request.evidence
    if laws and request.diagnosis is not None:
        windows = [*request.diagnosis.lawless, *request.diagnosis.extremes]
    if isinstance(dynamics := request.original.strategy.checker.dynamics, LateCells):
        windows = [each for window in windows for each in _as_acted(request.original, dynamics, window)]
    steps = list(observed_steps(base, windows))
    process = [fault for fault in request.faults if not fault.in_commands and fault not in laws]
    options = [least_widening(base, steps, headroom=factor) for factor in HEADROOMS]
    options += [least_widening(base, steps, headroom=1, by_action=True)] * (len(base.actions) > 1)
    numbers = {variable.name for variable in base.space.variables if variable.kind in ("integer", "real")}
    # A bound on a number is only as far as the steps have gone, so it is relied on last.
    bounded = any(fault.where and fault.where[0] in numbers for fault in process)
    if (lasting := [f for f in process if f.offsets and f.rate > 1 / 2]) and len(steps) > 1 and not bounded:
        by_action = all(fault.action for fault in lasting)
        options.insert(
            0, least_widening(base, steps, headroom=HEADROOMS[0], by_action=by_action, faults=lasting)
        )
    if len(process) == 1 and process[0].where is not None:
        inside = cells_where(base.space, process[0])
        if all(inside[move % base.space.size] for move, _ in steps):
            confined = [replace(option, cells=inside, condition=process[0].condition) for option in options]
            options = options + confined[-1:] if bounded else confined
    return list({tuple(describe(base, option)): option for option in options}.values())


def _as_acted(original: Shield, dynamics: LateCells, window: Window) -> Iterator[Window]:
    """The step with the command that came out of the original's queue, if its model misses the step."""
    checker = original.strategy.checker
    if len(window.states) > 1 and any(violation.name == MODEL for violation in original.broken_by(window)):
        before = packed_states(checker, Window(window.step - 1, window.states[:-1]))[-1] or 0
        source = dynamics.acting(before << checker.layout.width)[0] >> checker.layout.width
        yield Window(window.step, (checker.layout.unpack(source), window.states[-1]))


def _with_queue(request: Request) -> tuple[Specification, LateData | None]:
    """The specification to monitor and, if the commands are late, their queue with the original's tables."""
    spec, original = request.monitored[0], request.original
    if isinstance(original.tables.solution, LateData):
        return spec, original.tables.solution
    grid = grid_of(original)
    outputs = [variable for variable in original.variables if variable.name in grid.actions[0]]
    queue = CommandQueue(outputs, request.faults, fresh := partial(unused_name, spec))
    if not (fault := queue.fault).steps:
        return spec, None
    kept = " & ".join(f"{name} = {name}" for name in (*queue.acting(fault.steps).values(), queue.age) if name)
    text = f"{spec.text.rstrip()}\n\n// {fault.describe(figures=False)} The model reads them here.\n"
    text += f"{queue.declarations()}asm {fresh('remembers')}: G({kept});\n"
    start = None if fault.start is None else grid.actions.index(fault.start)
    late = LateData(grid, tuple(queue.sent[1:]), queue.age, start, not fault.always, grid.verdicts, ())
    return Specification.parse(text, path=spec.path, imports=spec.imports), late


def _games(
    request: Request, base: Transitions, wide: Transitions, late: LateData | None
) -> tuple[Transitions, ModelReserves]:
    """What each action may do once it acts, and the games."""
    faults: Sequence[Fault] = request.faults
    lasting = [fault for fault in faults if fault not in rare(faults)]
    acting = faulty = slipping(wide, faults)
    usual = slipping(
        wide if any(not fault.in_commands for fault in lasting) or not rare(faults) else base, lasting
    )
    first: Flags = np.ones(base.space.size, bool)
    if late is not None:
        every = queues(len(base.actions), len(late.sent), late.start)
        pauses = late.on_time and any(fault.kind == "late" for fault in rare(faults))
        faulty = queued(acting, every, late=True, on_time=late.on_time)
        usual = queued(usual, every, late=not pauses, on_time=late.on_time)
        first = np.array([queue == (late.start,) * len(late.sent) for queue in every]).repeat(base.space.size)
    return acting, ModelReserves(request.specification.kernel, faulty, usual, first)


def _reason(widening: Widening) -> str:
    if not widening.margins:
        return (
            "The model knew nothing about these moves."
            if widening.added
            else "This explains every step seen."
        )
    reason = "This is the least margin that admits what was seen."
    if widening.headroom > 1:
        reason = f"The model has missed more than once, so the margin is {widening.headroom} times the need."
    return reason + " It applies to the cells not yet visited too."


def _region_change(current: Shield, base: Transitions, grid: GridData) -> RegionChange:
    before = verdicts_of(current) == WINNING
    after = np.reshape(grid.verdicts, before.shape) == WINNING
    lost, example = before & ~after, None
    if lost.any():
        action, cell = divmod(int(lost.argmax()), base.space.size)
        example = base.space.state(cell) | dict(base.actions[action])
    counts = (int(np.count_nonzero(moves)) for moves in (before, after, lost, after & ~before))
    return RegionChange(next(counts), next(counts), next(counts), next(counts), example)
