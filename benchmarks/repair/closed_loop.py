"""A world that obeys the true specification plays against the shield, until it breaks no assumption."""

from __future__ import annotations

import itertools
import json
import logging
import random
import re
import statistics
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import repairrl
from benchmarks.common import SHARED, argument_parser, print_heading, print_row
from repairrl.game.explain.cores import minimal_subset
from repairrl.game.game import Game, shield_game
from repairrl.game.solver import Solution, solve
from repairrl.repair.edits.formulas import constant, join, reference
from repairrl.repair.problem import without
from repairrl.repair.properties import same_assumptions
from repairrl.runtime.monitor import Monitor
from repairrl.spec import Specification
from repairrl.spec.syntax.nodes import Binary, Const, Expr, Op, Unary
from repairrl.spec.syntax.tree import walk
from repairrl.supervisor.relearning import Relearning, keeps_guarantees
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd
from repairrl.synthesis.monitors import build_monitor, scan
from repairrl.variables import State, Value

CASES = SHARED / "repair" / "cases"
QUIET_STEPS, STEPS, MOST_REPAIRS = 600, 20, 25

_LINE = "env Int(0..{top}) x; sys {{BACK, STAY, ON}} act; asm x = {middle}; gar G(x > 0 & x < {top});"
_QUEUE = "env boolean ask; sys boolean grant; gar G(grant -> ask); gar GF(!ask | grant);"
TEMPLATES = {
    "another rate": _LINE
    + """asm G(act = ON & x < {top} - 2 -> next(x) = x + 1 [[| next(x) = x + {by}]]);
    asm G(act = STAY -> next(x) = x); asm G(act = BACK & x > 0 -> next(x) = x - 1);""",
    "lost commands": _LINE
    + """asm G(act = ON & x < {top} -> next(x) = x + 1 [[| next(x) = x]]); asm G(act = STAY -> next(x) = x);
    asm G(act = BACK & x > 0 -> next(x) = x - 1 [[| next(x) = x]]);""",
    "delay": _LINE
    + """define late := PREV(act = ON) & (x < {top} -> next(x) = x + 1) | PREV(act = STAY) & next(x) = x
    | PREV(act = BACK) & (x > 0 -> next(x) = x - 1);
    asm G(act = ON & x < {top} -> next(x) = x + 1 [[| late]]); asm G(act = STAY -> next(x) = x [[| late]]);
    asm G(act = BACK & x > 0 -> next(x) = x - 1 [[| late]]);""",
    "slips in one weather": _LINE
    + """asm G(act = ON & x < {top} -> next(x) = x + 1 [[| weather = {mode} & next(x) = x]]);
    asm G(act = STAY -> next(x) = x); asm G(act = BACK & x > 0 -> next(x) = x - 1);""",
    "another value": """env {{IDLE, BUSY, DONE, DOWN}} job; sys boolean go; asm job = IDLE; gar GF(go);
    asm G(job = IDLE & go -> next(job) = BUSY [[| next(job) = DOWN]]); asm G(job = DONE -> next(job) = IDLE);
    asm G(job = BUSY -> next(job) = BUSY | next(job) = DONE);""",
    "exception by enum": _QUEUE + "asm G(ask & !grant [[& weather != {mode}]] -> next(ask));",
    "exception by threshold": _QUEUE + "asm G(ask & !grant [[& load < {load}]] -> next(ask));",
}

Trace = list[State]
Method = Callable[[Specification, Specification, list[Trace]], Specification]
"""From the original, the specification in force and all episodes so far, to the next specification."""


@dataclass(frozen=True)
class Run:
    repairs: int
    quiet: bool
    guarantees_lost: int
    ideal: bool
    spec: Specification


def shielded(arena: Arena, spec: Specification) -> Solution:
    solution = solve(shield_game(arena, spec.kernel))
    return solution if solution.realizable else solve(shield_game(arena, spec.kernel, forced=True))


def episode(world: Game, shield: Solution, rng: random.Random) -> Iterator[State]:
    """Random inputs that the ideal assumptions allow, and random outputs that the shield allows."""

    def choose(game: Game, options: Bdd, names: tuple[str, ...]) -> dict[str, Value]:
        arena = game.arena
        for name in (name for name in names if arena.variables[name].kind != "boolean"):
            narrowed = (options & arena.cube({name: value}) for value in arena.variables[name].values)
            options = rng.choice([option for option in narrowed if option != arena.false])
        wish: dict[str, Any] = {name: rng.choice(arena.variables[name].values) for name in names}
        return game.arena.pick(options, rng.sample(names, len(names)), near=wish)

    def after(game: Game, steps: tuple[Bdd, ...], state: State) -> Bdd:
        arena, here = game.arena, game.arena.cube(state)
        return arena.unprime(arena.all(arena.and_exists(step, here, tuple(state)) for step in steps))

    game, declared = shield.game, [v.name for v in world.kernel.variables if v.owner != "aux"]
    moves, completions, answers = world.env_initial, world.sys_initial, game.sys_initial
    for _ in range(STEPS):
        if moves == world.arena.false:
            return
        inputs = choose(world, moves, world.inputs)
        answers &= game.arena.cube(inputs)
        # Outside the winning region, the shield still keeps what it can.
        tiers = (answers & shield.region, answers, game.arena.cube(inputs))
        own = choose(game, next(tier for tier in tiers if tier != game.arena.false), game.names)
        state = {name: own[name] for name in declared}
        completions &= world.arena.cube(state)
        if completions == world.arena.false:
            return  # The outputs have made the ideal assumptions impossible to meet.
        yield state
        seen = world.arena.pick(completions, world.names)
        moves, completions = (after(world, steps, seen) for steps in (world.env_steps, world.sys_steps))
        answers = after(game, game.sys_steps, own)


def play(world: Game, spec: Specification, rng: random.Random) -> Iterator[tuple[Trace, bool]]:
    """Episodes under this specification's shield, each with whether it ends in a violation."""
    arena = Arena(spec.kernel)
    shield, monitor = shielded(arena, spec), build_monitor(spec, arena=arena)
    while True:
        monitor.reset()
        trace, broken = [], False
        for state in episode(world, shield, rng):
            trace.append(state)
            if broken := breaks(monitor, state):
                break
        yield trace, broken


def breaks(monitor: Monitor, state: State) -> bool:
    return any(v.side == "assumption" and not v.jointly for v in monitor.step(state))


def learn(original: Specification, current: Specification, traces: list[Trace]) -> Specification:
    """As in a wrapper, only a violation makes do with a search that was cut short."""
    repair = repairrl.repair_specification(original, traces)
    return repair.specification if repair.best or violated(current, traces[-1]) else current


def learn_in(checkout: Path, original: Specification, _: Specification, traces: list[Trace]) -> Specification:
    """The repair that another checkout finds."""
    program = """import json, sys, repairrl
text, traces = json.load(sys.stdin)
print(repairrl.repair_specification(repairrl.Specification.parse(text), traces).specification.text)"""
    given = json.dumps([original.text, [trace for trace in traces if trace]])
    command = [sys.executable, "-c", program]
    return Specification.parse(subprocess.check_output(command, input=given, cwd=checkout, text=True))


def delete_violated(_: Specification, current: Specification, traces: list[Trace]) -> Specification:
    return winnable(without(current, violated(current, traces[-1])))


def admit_the_step(_: Specification, current: Specification, traces: list[Trace]) -> Specification:
    def cube(state: State, names: list[str]) -> Expr:
        return join(Op.AND, [Binary(Op.EQ, reference(name), written(state[name])) for name in names])

    def written(value: Value) -> Expr:
        return Const(value) if isinstance(value, bool) else constant(value)

    trace, changes = traces[-1], {}
    inputs = [v.name for v in current.variables if v.owner == "env"]
    for name in violated(current, trace):
        old = current.constraint(name)
        if len(trace) > 1 and any(getattr(node, "op", None) is Op.NEXT for node in walk(old.body)):
            step = join(Op.AND, [cube(trace[-2], list(trace[-2])), Unary(Op.NEXT, cube(trace[-1], inputs))])
        else:
            step = cube(trace[-1], list(trace[-1]) if old.temporal.value in ("G", "alw") else inputs)
        changes[name] = replace(old, body=join(Op.OR, [old.body, step]))
    return winnable(current.edited(changes))


def violated(spec: Specification, trace: Trace) -> set[str]:
    return {v.name for v in scan(spec, [trace]) if v.side == "assumption" and not v.jointly}


def winnable(spec: Specification) -> Specification:
    """The baselines delete a minimal set of guarantees when the game is lost."""
    arena, names = Arena(spec.kernel), [guarantee.name for guarantee in spec.guarantees]
    return without(spec, minimal_subset(names, lambda gone: shielded(arena, without(spec, gone)).realizable))


def closed_loop(
    original: Specification, ideal: Specification, method: Method, seed: int = 0, *, relearn: bool = True
) -> Run:
    """With `relearn` the method also runs between violations, when a wrapper's learner would.

    Quiet is counted in steps and not in episodes, because in some cases most episodes end at once.
    """
    environment = ideal.kernel.without([guarantee.name for guarantee in ideal.guarantees])
    world, first = shield_game(Arena(environment), environment), build_monitor(original)
    rng, spec, relearning = random.Random(seed), original, Relearning()
    episodes, traces, repairs, steps, quiet = play(world, spec, rng), [], 0, 0, 0
    while quiet < QUIET_STEPS:
        trace, broken = next(episodes)
        traces.append(trace)
        steps, quiet = steps + len(trace), 0 if broken else quiet + max(len(trace), 1)
        if broken:
            if repairs == MOST_REPAIRS:
                break
            if not repairs:
                relearning.begin(steps)
            relearning.postpone(steps)
            repairs += 1
        elif relearn and repairs:
            first.reset()
            relearning.has_failed = relearning.has_failed or any(breaks(first, state) for state in trace)
        if broken or (relearning.take_turn(steps) and keeps_guarantees(original, spec)):
            found = method(original, spec, traces)
            if broken or (found.text != spec.text and keeps_guarantees(original, found)):
                spec, episodes = found, play(world, found, rng)
    before, after = (Counter((g.temporal, g.body) for g in s.guarantees) for s in (original, spec))
    lost = (before - after).total()
    return Run(repairs, quiet >= QUIET_STEPS, lost, same_assumptions(spec, ideal), spec)


def pairs(pattern: str) -> dict[str, list[tuple[Specification, Specification]]]:
    """The distinct pairs of a strong and an ideal specification over the same variables, by family."""
    families, seen = defaultdict(list), set()
    for folder in sorted(CASES.iterdir()):
        if re.search(pattern, folder.name) and (folder / "ideal.spectra").exists():
            strong, ideal = (Specification.load(folder / f"{kind}.spectra") for kind in ("strong", "ideal"))
            variables = [{v for v in spec.variables if v.owner != "aux"} for spec in (strong, ideal)]
            if (strong.text, ideal.text) not in seen and variables[0] == variables[1]:
                seen.add((strong.text, ideal.text))
                families[folder.name.removeprefix("seams_").split("_")[0]].append((strong, ideal))
    return families


def generated(pattern: str) -> dict[str, list[tuple[Specification, Specification]]]:
    """Four seeded pairs of each family. In a template, `[[...]]` stands in the true specification only."""
    families = defaultdict(list)
    for (family, template), seed in itertools.product(TEMPLATES.items(), range(4)):
        rng = random.Random(f"{family} {seed}")
        top, mode = rng.randint(6, 12), rng.choice(["CALM", "WINDY", "STORMY"])
        others = ["env boolean power;", "env {CALM, WINDY, STORMY} weather;", "env Int(0..5) load;"]
        text = template.format(top=top, middle=top // 2, mode=mode, load=rng.randint(2, 4), by=2 + seed % 2)
        text = f"module M {' '.join(rng.sample(others, 3))} {text}"
        if re.search(pattern, family):
            versions = (re.sub(r"\[\[(.*?)\]\]", kept, text, flags=re.DOTALL) for kept in ("", r"\1"))
            families[family].append(
                (Specification.parse(next(versions)), Specification.parse(next(versions)))
            )
    return families


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--filter", default="", help="only the cases that match this regular expression")
    parser.add_argument("--generated", action="store_true", help="the families with integers and enums")
    parser.add_argument("--baselines", action="store_true", help="run the two simple methods instead")
    parser.add_argument("--other", type=Path, metavar="DIR", help="run this checkout's repair instead")
    parser.add_argument("--only-at-violations", action="store_true", help="never learn again in between")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    methods: dict[str, Method] = {"RepairRL": learn}
    if arguments.baselines:
        methods = {"delete what was violated": delete_violated, "admit only that step": admit_the_step}
    if arguments.other:
        methods = {arguments.other.name: partial(learn_in, arguments.other)}
    families = (generated if arguments.generated else pairs)(arguments.filter)
    relearn = not arguments.only_at_violations
    print_heading("Family", "Method", "Quiet", "Mean repairs", "Guarantees changed", "True assumptions")
    for title, method in methods.items():
        every = []
        for family, cases in families.items():
            runs = [closed_loop(*case, method, arguments.seed, relearn=relearn) for case in cases]
            show(family, title, runs)
            every += runs
        show("all", title, every)


def show(family: str, method: str, runs: list[Run]) -> None:
    print_row(
        family,
        method,
        f"{sum(run.quiet for run in runs)}/{len(runs)}",
        f"{statistics.mean(run.repairs for run in runs):.1f}",
        sum(run.guarantees_lost for run in runs),
        f"{sum(run.ideal for run in runs)}/{len(runs)}",
    )
