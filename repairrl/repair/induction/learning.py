"""The specification with the learnt assumptions, and whether it has a shield."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from repairrl._support.limits import run_bounded
from repairrl.errors import LimitError
from repairrl.game.explain.cores import minimal_subset, unrealizable_core
from repairrl.game.explain.vacuity import assumptions_satisfiable
from repairrl.game.game import Game, rules, shield_game
from repairrl.game.reach import reachable
from repairrl.game.solver import Solution, solve
from repairrl.repair.induction.coverage import unseen
from repairrl.repair.induction.drafts import Draft, rule_drafts, start_draft, tentative_drafts, trees_of
from repairrl.repair.induction.log import Cube, Log, cubes_formula
from repairrl.repair.induction.losses import losses_of
from repairrl.repair.induction.remarks import remarks
from repairrl.repair.induction.result import Learnt, LearntAssumption
from repairrl.repair.induction.tree import rules_of
from repairrl.spec import Specification
from repairrl.spec.kernel import Kernel, RuleKind
from repairrl.spec.syntax.nodes import Expr, Name, Temporal
from repairrl.spec.syntax.printer import format_clause, format_expr
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.memory import memory_as_limit
from repairrl.traces.gaps import Run
from repairrl.variables import State, format_value

logger = logging.getLogger(__name__)

_KINDS: tuple[tuple[RuleKind, ...], ...] = (("initial",), ("step", "state", "invariant"))
_MOST_COUNTED = 20_000


class _Judgement(NamedTuple):
    kept: list[str]
    realizable: bool | None
    reason: str


def learn_assumptions(
    spec: Specification,
    runs: Sequence[Run],
    *,
    actions: Sequence[State] | None = None,
    extrapolate: bool = False,
    timeout: float | None = None,
    notes: Sequence[str] = (),
) -> Learnt:
    """`timeout` bounds the solving alone, so what was learnt is never lost."""
    log = Log(spec, runs)
    trees = trees_of(log)
    found = [rule for target, tree in trees for rule in rules_of(target, tree, len(log))]
    drafts = [*start_draft(log), *rule_drafts(log, found), *tentative_drafts(log, trees, found)]
    never = unseen(log, actions)
    losses = losses_of(log, never)
    situations = _texts(log, never)
    avoided = _texts(log, [*losses.hiding, *(losses.unseen if extrapolate else [])])
    writers = [
        _Writer(spec, drafts, [] if extrapolate else situations, avoided, len(log), trusted=losses.stray)
    ]
    if losses.stray_at and not extrapolate:
        writers.insert(
            0, _Writer(spec, drafts, situations, [*avoided, *_texts(log, losses.stray_at)], len(log))
        )
    try:
        chosen, (kept, realizable, reason) = run_bounded(
            lambda _: _first_winnable(log, writers, actions), timeout=timeout
        )
    except LimitError as error:
        chosen, kept, realizable, reason = (
            0,
            writers[0].firm,
            None,
            f"{error} Run `repairrl check` on the result.",
        )
    writer = writers[chosen]
    return Learnt(
        specification=writer.specification(kept),
        assumptions=tuple(map(writer.assumption, kept)),
        transitions=len(log),
        unseen=tuple(situations),
        extrapolated=extrapolate,
        realizable=realizable,
        reason=reason,
        notes=(*notes, *losses.notes(trusted=bool(writer.trusted)), *remarks(log, trees, found)),
    )


def _texts(log: Log, cubes: Sequence[Cube]) -> list[str]:
    """The true situations that may be read as these."""
    true = (
        {feature: log.behind(feature.variable, codes) for feature, codes in cube.items()} for cube in cubes
    )
    return list(dict.fromkeys(format_expr(cubes_formula([cube])) for cube in true))


class _Writer:
    """Adds some of the drafts to the end of the user's file, under names that it does not use.

    Nothing is assumed in situations that are `unseen`, or whose results were `lost`. The results of so many
    more steps as are `trusted` are missing too, and are taken to follow the rules.
    """

    def __init__(
        self,
        spec: Specification,
        drafts: Sequence[Draft],
        unseen: Sequence[str],
        lost: Sequence[str],
        steps: int,
        trusted: int = 0,
    ) -> None:
        self.spec, self.unseen, self.lost, self._steps, self.trusted = spec, unseen, lost, steps, trusted
        self._open = [*unseen, *lost]
        self._taken = {word for text in (spec.text, *spec.imports.values()) for word in _names(text)}
        self._define = self._fresh("unseen")
        self.drafts = {self._fresh(draft.name): draft for draft in drafts}
        self.firm = [name for name, draft in self.drafts.items() if not draft.tentative]

    def _fresh(self, stem: str) -> str:
        name, number = stem, 1
        while name in self._taken:
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        return name

    def extrapolating(self) -> _Writer:
        drafts = [replace(draft, name=name) for name, draft in self.drafts.items()]
        return _Writer(self.spec, drafts, [], self.lost, self._steps, self.trusted)

    def _body(self, name: str) -> Expr:
        return self.drafts[name].body(Name(self._define) if self._open else None)

    def assumption(self, name: str) -> LearntAssumption:
        draft = self.drafts[name]
        formula = format_clause(draft.temporal, self._body(name))
        return LearntAssumption(name, formula, draft.support, draft.evidence, draft.tentative)

    def plain(self, names: Sequence[str]) -> Specification:
        return (
            self._extended(names, {name: self.assumption(name).formula for name in names})
            if names
            else self.spec
        )

    def specification(self, names: Sequence[str]) -> Specification:
        """If the user's file is official Spectra, so is the result."""
        plain = self.plain(names)
        if plain.portable or not self.spec.portable:
            return plain
        # An edit is spelt out where Spectra would refuse it, so each formula comes in as one.
        blank = self._extended(names, dict.fromkeys(names, "true"))
        edited = blank.edited({name: plain.constraint(name) for name in names})
        return Specification.parse(edited.text, path=self.spec.path, imports=self.spec.imports)

    def _extended(self, names: Sequence[str], formulas: Mapping[str, str]) -> Specification:
        lines = ["", "", f"// Learnt from {self._steps:,} logged steps."]
        if self.trusted:
            lines.append(
                f"// Tentative. {self.trusted:,} more lack their result, and are taken to be like these."
            )
        if self._open and any(self.drafts[name].temporal is not Temporal.NONE for name in names):
            shown = "these situations, or all their results" if self.lost else "these situations"
            lines.append(f"// The logs never showed {shown}, so nothing is assumed of what follows them.")
            lines += [f"define {self._define} :=", "    " + "\n    | ".join(self._open) + ";"]
        for each in map(self.assumption, names):
            lines += [
                "",
                f"// {'Tentative. ' * each.tentative}{each.evidence}",
                f"asm {each.name}: {formulas[each.name]};",
            ]
        newline = "\r\n" if "\r\n" in self.spec.text else "\n"
        text = self.spec.text.rstrip() + "\n".join([*lines, ""]).replace("\n", newline)
        return Specification.parse(text, path=self.spec.path, imports=self.spec.imports)


def _names(text: str) -> list[str]:
    return re.findall(r"\w+", re.sub(r"//[^\r\n]*", "", text))


def _first_winnable(
    log: Log, writers: Sequence[_Writer], actions: Sequence[State] | None
) -> tuple[int, _Judgement]:
    """The most cautious of the writers that leaves a shield, or else the last."""
    for number, writer in enumerate(writers[:-1]):
        if (judgement := _judge(log, writer, actions)).realizable:
            return number, judgement
    return len(writers) - 1, _judge(log, writers[-1], actions)


@memory_as_limit()
def _judge(log: Log, writer: _Writer, actions: Sequence[State] | None) -> _Judgement:
    """A tentative assumption is kept only if there is a shield with it, and none without."""
    logger.info("solving the game")
    kernel = writer.plain(list(writer.drafts)).kernel
    arena = Arena(kernel)
    firm = [name for name in writer.firm if not _is_implied(arena, kernel, writer, name)]
    tentative = [name for name in writer.drafts if name not in writer.firm]

    def game(arena: Arena, kernel: Kernel) -> Game:
        return shield_game(arena, kernel, actions)

    def solved(kernel: Kernel, extra: Sequence[str]) -> Solution:
        return solve(game(arena, kernel.without(writer.drafts.keys() - {*firm, *extra})))

    def needed(kernel: Kernel) -> tuple[list[str], Solution] | None:
        if (solution := solved(kernel, [])).realizable:
            return [], solution
        goals = [name for name in tentative if writer.drafts[name].temporal is Temporal.JUSTICE]
        for pool in filter(None, dict.fromkeys([tuple(goals), tuple(tentative)])):
            if (solution := solved(kernel, pool)).realizable:
                extra = minimal_subset(pool, lambda some: solved(kernel, some).realizable)
                # An assumption that the agent could break takes moves away, so more is not always better.
                fewest = solved(kernel, extra)
                return (extra, fewest) if fewest.realizable else (list(pool), solution)
        return None

    if not assumptions_satisfiable(arena, kernel.without(tentative)):
        return _Judgement(firm, False, "No environment can meet both your assumptions and the learnt ones.")
    if won := needed(kernel):
        return _Judgement([*firm, *won[0]], True, _reach(log, won[1]))
    logger.info("unrealizable: looking for the reason")
    core = unrealizable_core(arena, kernel.without(writer.drafts.keys() - set(firm)), game)
    lost = f"No shield can keep {', '.join(core) or 'the given assumptions'}{' together' * (len(core) > 1)}"
    if writer.unseen and needed(writer.extrapolating().plain(list(writer.drafts)).kernel):
        return _Judgement(
            firm,
            False,
            f"{lost} without entering a situation that the logs never showed. Log those situations, or "
            "extrapolate if you trust the assumptions there too: a shield then exists.",
        )
    hidden = " Anything may follow the steps whose results are not logged, so log those." * bool(writer.lost)
    return _Judgement(
        firm,
        False,
        f"{lost} against all that these assumptions admit. Either the world can really force that, or it "
        "depends on something that no variable records, or the cells of a real are too wide. "
        f"`repairrl explain` on the result shows how the environment wins.{hidden}",
    )


def _is_implied(arena: Arena, kernel: Kernel, writer: _Writer, name: str) -> bool:
    """Whether the user's own assumptions say this already."""
    given = [formula for formula in kernel.assumptions if formula.name not in writer.drafts]
    new = [formula for formula in kernel.assumptions if formula.name == name]
    names = [variable.name for variable in kernel.variables]
    domain = arena.domain(names) & arena.domain(names, True)
    return bool(given) and all(
        arena.narrow(domain & ~claim, rules(arena, given, *kinds)) == arena.false
        for kinds in _KINDS
        for claim in rules(arena, new, *kinds)
    )


def _reach(log: Log, solution: Solution) -> str:
    """How much of what the shield allows was logged, and how much rests on generalising."""
    arena, variables = solution.game.arena, [*log.inputs, *log.outputs]
    names = [variable.name for variable in variables]
    logged = np.unique(np.array([log.codes[name][log.sources] for name in names]).T, axis=0)
    if len(logged) > _MOST_COUNTED:
        return ""
    allowed = reachable(solution.game, within=solution.region)
    states = (
        {v.name: v.values[code] for v, code in zip(variables, row, strict=True)} for row in logged.tolist()
    )
    rest = allowed & ~arena.any(map(arena.cube, states))
    total, unlogged = arena.count(allowed, names), arena.count(rest, names)
    if not unlogged:
        return f"The logs show all {total:,} pairs of a state and an action that the shield allows."
    example = ", ".join(f"{name} = {format_value(value)}" for name, value in arena.pick(rest, names).items())
    return (
        f"The logs show {total - unlogged:,} of the {total:,} pairs of a state and an action that the shield "
        f"allows. The others, such as {example}, are taken to follow the same rules."
    )
