"""From Spectra's just-in-time export to a winning region, and from that to a shield."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from repairrl._support.files import StrPath
from repairrl.errors import InputError, UnrealizableError
from repairrl.game.game import shield_game, spectra_game
from repairrl.game.solver import solve
from repairrl.runtime import Shield
from repairrl.runtime.labels import checked_actions
from repairrl.spec.kernel import Formula, Kernel
from repairrl.spec.lowering.rounding import integer_form
from repairrl.spec.printing.official import SELECTORS, declared_variables, official
from repairrl.spec.syntax.nodes import Var
from repairrl.spec.syntax.tree import walk
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd
from repairrl.synthesis.shields import synthesize
from repairrl.toolchain.spectra.export import Diagram, Domain, Export, read_export
from repairrl.variables import State, Variable, format_value

if TYPE_CHECKING:
    from repairrl.spec import Specification

logger = logging.getLogger(__name__)


def import_shield(
    spec: Specification, folder: StrPath, actions: Sequence[State] | None = None, *, ranks: bool = True
) -> Shield:
    """A shield from the export that `spectra-cli -i SPEC -s -o FOLDER` wrote for this specification."""
    arena = Arena(spec.kernel)
    importer = Importer(read_export(folder, spec.name), arena, spec.kernel)
    importer.check_same_game()
    return shield_within(spec, arena, importer.region(), actions, ranks=ranks)


def shield_within(
    spec: Specification, arena: Arena, region: Bdd, actions: Sequence[State] | None, *, ranks: bool
) -> Shield:
    """The most permissive shield that stays in `region`.

    Spectra's region has states that are won only because `G p` bites late, or with outputs that no action
    has. Solving the shield's game inside it takes those out, and trusts nothing.
    """
    listed = None if actions is None else checked_actions(spec.variables, actions)
    game = shield_game(arena, spec.kernel, listed)
    solution = solve(game, within=region)
    if solution.realizable:
        return synthesize(spec, listed, solution=solution, ranks=ranks)
    whole = solve(game)
    if whole.realizable:
        raise UnrealizableError(
            "No shield stays inside Spectra's winning region, though one exists outside it, because a shield "
            "need not answer inputs that doom the assumptions. The embedded oracle finds that one."
        )
    # There is no honest shield at all: this reports why, or warns of the forced win.
    return synthesize(spec, listed, solution=whole, ranks=ranks)


class _DiagramLoader:
    """Rebuilds an export's BDDs in an arena. Variables that `names` lacks are projected away."""

    def __init__(self, export: Export, arena: Arena, names: Mapping[str, str]) -> None:
        self._export, self._arena = export, arena
        self._bits = {
            domain.first + index + later * domain.bits: arena.bit(names[domain.name], index, later)
            for domain in export.domains.values()
            if domain.name in names
            for index in range(domain.bits)
            for later in (False, True)
        }
        # For each diagram, the nodes that have no selector below them: they are the same in every part.
        self._plain: dict[int, dict[int, Bdd]] = {}

    def part(self, diagram: Diagram, **selection: int) -> Bdd:
        arena, nodes = self._arena, diagram.nodes
        chosen = {
            domain.first + index: selection.get(domain.name, 0) >> index & 1
            for domain in map(self._export.domains.__getitem__, SELECTORS)
            for index in range(domain.bits)
        }
        plain = self._plain.setdefault(id(diagram), {0: arena.false, 1: arena.true})
        selected: dict[int, Bdd] = {}
        stack = [diagram.root]
        while stack:
            node = stack.pop()
            if node in plain or node in selected:
                continue
            bit, *below = nodes[node]
            below = [below[chosen[bit]]] if bit in chosen else below
            if missing := [child for child in below if child not in plain and child not in selected]:
                stack += [node, *missing]
                continue
            built = [plain[child] if child in plain else selected[child] for child in below]
            result = arena.ite(self._bits[bit], built[1], built[0]) if bit in self._bits else arena.any(built)
            is_plain = bit not in chosen and all(child in plain for child in below)
            (plain if is_plain else selected)[node] = result
        return plain[diagram.root] if diagram.root in plain else selected[diagram.root]

    def system(self, step: int) -> Bdd:
        """The system's initial condition (0) or transition relation (1)."""
        return self.part(self._export.transitions, util_0=0, util_Jn=step)

    def environment(self, step: int) -> Bdd:
        return self.part(self._export.transitions, util_0=1, util_In=step)

    def goals(self) -> tuple[list[Bdd], list[Bdd]]:
        """The justice assumptions and the justice guarantees."""
        export = self._export
        return (
            [self.part(export.justice, util_0=1, util_In=i) for i in range(export.assumptions)],
            [self.part(export.justice, util_0=0, util_Jn=j) for j in range(len(export.ranks))],
        )


class Importer:
    """An export, with its variables paired with a kernel's. `declared` has them as Spectra was given them."""

    def __init__(
        self, export: Export, arena: Arena, kernel: Kernel, declared: Mapping[str, Variable] | None = None
    ) -> None:
        self._export, self._arena, self._kernel = export, arena, kernel
        self._names = self._by_name(declared or declared_variables(kernel, reader="person"))
        self._names |= self._by_definition()
        self._reader = _DiagramLoader(export, arena, self._names)

    def region(self) -> Bdd:
        """The winning region in Spectra's reading: the union of the first guarantee's fixpoints."""
        export, arena = self._export, self._arena
        layers = (
            self._reader.part(export.fixpoints, util_Jn=0, util_Rn=rank, util_In=assumption)
            for rank in range(export.ranks[0])
            for assumption in range(export.assumptions)
        )
        region = arena.any(layers)
        if arena.support(region, True):
            raise InputError(f"{export.folder}: its fixpoints are not sets of states.")
        return region & arena.domain(self._kernel.names())

    def check_same_game(self) -> None:
        """Refuse an export that was made from another version of the specification."""
        arena, reader = self._arena, self._reader
        if self._unpaired() or len(self._names) < len(self._kernel.variables):
            logger.warning(
                "Cannot pair every auxiliary variable, so cannot tell whether the export is stale."
            )
            return
        game = spectra_game(arena, self._kernel)
        states = arena.domain(game.names) & arena.domain(game.names, True)

        def goals(functions: Iterable[Bdd]) -> set[Bdd]:
            return {function & states for function in functions} - {states}

        env_goals, sys_goals = reader.goals()
        for what, ours, theirs in (
            ("initial assumptions", [game.env_initial], [reader.environment(0)]),
            ("initial guarantees", [game.sys_initial], [reader.system(0)]),
            ("safety assumptions", [arena.all(game.env_steps)], [reader.environment(1)]),
            ("safety guarantees", [arena.all(game.sys_steps)], [reader.system(1)]),
            ("justice assumptions", game.env_goals, env_goals),
            ("justice guarantees", game.sys_goals, sys_goals),
        ):
            if goals(ours) != goals(theirs):
                raise self._stale(f"its {what} differ")

    def _stale(self, reason: str) -> InputError:
        return InputError(f"{self._export.folder}: this is the export of another specification: {reason}.")

    def _by_name(self, declared: Mapping[str, Variable]) -> dict[str, str]:
        generated = {name for formula in self._kernel.formulas for name in formula.defines}
        names = {}
        for variable in self._kernel.variables:
            given = declared[variable.name]
            own = None if variable.name in SELECTORS else self._export.domains.get(variable.name)
            domain = self._export.domains.get(given.name, own)
            if domain is not None and (_same_type(given, domain) or _same_type(variable, domain)):
                names[domain.name] = variable.name
            elif variable.name not in generated:
                raise self._stale(
                    f"it has no variable {variable.name}{' of the same type' if domain else ''}"
                )
        for domain in self._export.domains.values():
            if domain.is_input and domain.name not in names:
                raise self._stale(f"it has the input {domain.name}")
        return names

    def _unpaired(self) -> list[Domain]:
        return [d for d in self._export.domains.values() if d.name not in (*self._names, *SELECTORS)]

    def _by_definition(self) -> dict[str, str]:
        """Spectra numbers its auxiliary variables, so each of ours is the one that obeys its definition."""
        kernel = integer_form(self._kernel)
        left = [v for v in kernel.variables if v.name not in self._names.values()]
        candidates = {d.name: like for d in self._unpaired() for like in left if _same_type(like, d)}
        if not candidates:
            return {}
        arena = Arena(kernel)
        arena.declare(replace(like, name=f"@{name}") for name, like in candidates.items())
        reader = _DiagramLoader(self._export, arena, self._names | {name: f"@{name}" for name in candidates})
        states = arena.domain(arena.variables) & arena.domain(arena.variables, True)
        allowed = {"initial": reader.system(0) & states, "step": reader.system(1) & states}
        definitions = {name: formula for formula in kernel.formulas for name in formula.defines}
        paired: dict[str, str] = {}

        def obeys(variable: Variable, name: str) -> bool:
            trial = paired | {variable.name: f"@{name}"}
            unknown = {v.name for v in left} - trial.keys()
            return _implied(arena, allowed, definitions[variable.name], trial, unknown)

        while pair := next(
            (
                (variable, name)
                for variable in left
                for name, like in candidates.items()
                if variable.name not in paired and like.values == variable.values and obeys(variable, name)
            ),
            None,
        ):
            paired[pair[0].name] = f"@{pair[1]}"
            del candidates[pair[1]]
        return {theirs[1:]: ours for ours, theirs in paired.items()}


def _implied(
    arena: Arena, allowed: Mapping[str, Bdd], formula: Formula, names: Mapping[str, str], unknown: set[str]
) -> bool:
    """Whether the export's system keeps the formula's rules, once its variables go by these names."""
    rules = [rule for rule in formula.rules if rule.kind in allowed]
    if any(isinstance(node, Var) and node.name in unknown for rule in rules for node in walk(rule.expr)):
        return False
    return all(
        allowed[rule.kind] & ~arena.compile(official(rule.expr, arena.variables, names)) == arena.false
        for rule in rules
    )


def _same_type(variable: Variable, domain: Domain) -> bool:
    if len(variable.values) != len(domain.values) or domain.is_input != (variable.owner == "env"):
        return False
    return tuple(map(format_value, variable.values)) == domain.values
