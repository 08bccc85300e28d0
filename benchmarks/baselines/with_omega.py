"""Decide a specification of Booleans and integers with omega, in Spectra's reading, for comparison."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping

from omega.games import gr1
from omega.symbolic import temporal

from repairrl.spec import Specification
from repairrl.spec.kernel import Formula, Kernel
from repairrl.spec.syntax.nodes import Binary, Const, Expr, Junction, Op, Unary, Var

SPELLING = {Op.AND: "/\\", Op.OR: "\\/", Op.IMPLIES: "=>", Op.IFF: "<=>", Op.XOR: "^", Op.MOD: "%"}


def spell(expr: Expr, names: Mapping[str, str]) -> str:
    match expr:
        case Const(value=bool() | int()):
            return str(expr.value).upper()
        case Var():
            return names[expr.name] + "'" * expr.primed
        case Unary():
            return f"({'~' if expr.op is Op.NOT else '0 -'} {spell(expr.operand, names)})"
        case Junction():
            return "(" + f" {SPELLING[expr.op]} ".join(spell(e, names) for e in expr.operands) + ")"
        case Binary():
            operator = SPELLING.get(expr.op, expr.op.value)
            return f"({spell(expr.left, names)} {operator} {spell(expr.right, names)})"
    sys.exit("omega has no enums.")


def realizable(kernel: Kernel) -> bool:
    names = {variable.name: f"v{index}" for index, variable in enumerate(kernel.variables)}

    def rules(formulas: Iterable[Formula], *kinds: str) -> list[str]:
        return [spell(r.expr, names) for formula in formulas for r in formula.rules if r.kind in kinds]

    game = temporal.Automaton()
    game.declare_variables(
        **{
            names[v.name]: "bool" if v.kind == "boolean" else (v.values[0], v.values[-1])
            for v in kernel.variables
        }
    )
    system = kernel.guarantees + kernel.auxiliaries
    for player, formulas in (("env", kernel.assumptions), ("sys", system)):
        own = [names[v.name] for v in kernel.variables if (v.owner == "env") == (player == "env")]
        always = [game.type_hint_for(own), *rules(formulas, "invariant")]
        steps = [*(f"({text})'" for text in always), *rules(formulas, "step", "state")]
        game.varlist[player] = own
        game.init[player] = " /\\ ".join(f"({text})" for text in [*always, *rules(formulas, "initial")])
        game.action[player] = " /\\ ".join(steps)
    game.win["<>[]"] = [~game.add_expr(goal) for goal in rules(kernel.assumptions, "justice") or ["TRUE"]]
    game.win["[]<>"] = [game.add_expr(goal) for goal in rules(system, "justice") or ["TRUE"]]
    game.moore, game.plus_one, game.qinit = False, False, r"\A \E"
    return bool(gr1.is_realizable(gr1.solve_streett_game(game)[0], game))


if __name__ == "__main__":
    verdict = "realizable" if realizable(Specification.load(sys.argv[1]).kernel) else "unrealizable"
    print(f"{sys.argv[1]}: {verdict}")
