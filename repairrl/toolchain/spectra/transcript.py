"""What Spectra's command line prints, and a replay of the counter-strategy in it against the game.

Its exit code says almost nothing.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from repairrl.game.game import Game
from repairrl.game.plays import Play
from repairrl.symbolic.bdd import Bdd
from repairrl.variables import State, Value, Variable, format_value

KEEP = r"Result: |Error: |automaton:|\w+ -> \w+ |(?:Initial )?State \d+ <|\s+With "
"""The lines of stdout that matter. Under --jtlv there can be gigabytes of others."""

START = "INI"

_RESULT = re.compile(r"^Result: Specification is ([a-z-]+)", re.MULTILINE)
_ERROR = re.compile(r"^Error: (.*?)\s*$", re.MULTILINE)
_EDGE = re.compile(r"^(\w+) -> (\w+) (.*);", re.MULTILINE)
_LISTED = re.compile(
    r"^(Initial )?State (\d+) <(.*)>\s+With (?:successors :([\d, ]*)|no successors)", re.MULTILINE
)
_VALUE = re.compile(r"([\w\[\]]+):([^\s,{}]+)")
_NOISE = re.compile(r"log4j:|\s+at |\s+\.\.\. \d+ more|Picked up |WARNING: ")
_UNKNOWN_OPTION = re.compile(r"Unrecognized option: (--[\w-]+)")
_CLASS_VERSION = re.compile(r"UnsupportedClassVersionError.*?class file version (\d+)")
_CLASS_VERSION_OF_JAVA_0 = 44
_UNREALIZABLE = (
    "Cannot synthesize an unrealizable specification",
    "Trying to synthesize an unrealizable specification",
)
_HARMLESS = (*_UNREALIZABLE, "Cannot generate counter-strategy for a realizable specification")


@dataclass(frozen=True, slots=True)
class Edge:
    """One step of a counter-strategy: the values as Spectra spells them, and the state that it leads to."""

    values: Mapping[str, str]
    target: str


@dataclass(frozen=True, slots=True)
class Transcript:
    """What is None was not said. `strategy` has the edges that leave each state, from `START` on.

    `unknown_option` is one that this version of Spectra lacks, and `java_needed` is set if Java is too old.
    """

    realizable: bool | None
    well_separated: bool | None
    strategy: Mapping[str, list[Edge]] | None
    error: str | None
    details: str
    unknown_option: str | None
    java_needed: int | None


def read_transcript(stdout: str, stderr: str, code: int) -> Transcript:
    results, errors = set(_RESULT.findall(stdout)), _ERROR.findall(stdout)
    if any(error in _UNREALIZABLE for error in errors):
        results.add("unrealizable")
    error = next((error for error in errors if error not in _HARMLESS), None)
    if error is None and code != 0:
        error = f"It was killed by signal {-code}" if code < 0 else f"It ended with exit code {code}"
    option, version = _UNKNOWN_OPTION.search(stderr), _CLASS_VERSION.search(stderr)
    return Transcript(
        realizable=_either(results, "realizable", "unrealizable"),
        well_separated=_either(results, "well-separated", "non-well-separated"),
        strategy=_automaton(stdout) if "automaton:" in stdout else _state_list(stdout),
        error=error,
        details="\n".join(line for line in stderr.splitlines() if not _NOISE.match(line)),
        unknown_option=option[1] if option else None,
        java_needed=int(version[1]) - _CLASS_VERSION_OF_JAVA_0 if version else None,
    )


def _either(results: set[str], yes: str, no: str) -> bool | None:
    return None if (yes in results) == (no in results) else yes in results


def _automaton(stdout: str) -> dict[str, list[Edge]]:
    edges: dict[str, list[Edge]] = {}
    for source, target, label in _EDGE.findall(stdout):
        edges.setdefault(source, []).append(Edge(dict(_VALUE.findall(label)), target))
    return edges


def _state_list(stdout: str) -> dict[str, list[Edge]] | None:
    """The other format, which labels states instead of edges."""
    listed = _LISTED.findall(stdout)
    into = {number: Edge(dict(_VALUE.findall(label)), number) for _, number, label, _ in listed}
    edges = {START: [into[number] for initial, number, _, _ in listed if initial]}
    for _, number, _, successors in listed:
        if targets := [into[target] for target in re.findall(r"\d+", successors) if target in into]:
            edges[number] = targets
    return edges if listed else None


class Mismatch(Exception):
    """The counter-strategy is not one of this game."""


def replay(game: Game, strategy: Mapping[str, Sequence[Edge]], declared: Mapping[str, Variable]) -> Play:
    """Follow edges until the play repeats or the system is stuck. `declared` is `Flat.variables`.

    Spectra's label on the edge into a dead end is the last legal step, so the inputs that have no answer,
    and any variables that it hides, are worked out here.
    """
    states: list[State] = []
    seen: dict[tuple[str, tuple[Value, ...]], int] = {}
    node = START
    while edges := strategy.get(node):
        # The system that lasts longest shows best why it loses.
        for edge in sorted(edges, key=lambda edge: edge.target not in strategy):
            if (state := _step(game, states[-1] if states else None, edge, declared)) is not None:
                break
        else:
            raise Mismatch(f"none of its moves at step {len(states)} is legal")
        node = edge.target
        loop = seen.setdefault((node, tuple(state.values())), len(states))
        if loop < len(states):
            return _lasso(game, states, loop)
        states.append(state)
    return _dead_end(game, states)


def _step(game: Game, last: State | None, edge: Edge, declared: Mapping[str, Variable]) -> State | None:
    arena, later = game.arena, last is not None
    shown = {
        variable.name: _value(variable, declared[variable.name], text)
        for variable in game.kernel.variables
        if (text := edge.values.get(declared[variable.name].name)) is not None
    }
    if last is None:
        moves = arena.cube(shown) & game.env_initial & game.sys_initial
    else:
        moves = arena.narrow(arena.cube(last) & arena.cube(shown, True), (*game.env_steps, *game.sys_steps))
    return None if moves == arena.false else arena.pick(moves, game.names, later)


def _value(variable: Variable, declared: Variable, text: str) -> Value:
    """Our value for one that Spectra printed."""
    if isinstance(declared.values, range):
        if text.isascii() and text.isdigit() and int(text) in declared.values:
            return variable.values[declared.values.index(int(text))]
    elif text in (spelt := list(map(format_value, declared.values))):
        return variable.values[spelt.index(text)]
    raise Mismatch(f"it gives {variable.name} the value {text}")


def _lasso(game: Game, states: list[State], loop: int) -> Play:
    arena = game.arena
    cycle = arena.any(map(arena.cube, states[loop:]))

    def all_met(goals: Sequence[Bdd]) -> bool:
        return all(goal & cycle != arena.false for goal in goals)

    if all_met(game.sys_goals) or not all_met(game.env_goals):
        raise Mismatch("the system wins on one of its cycles")
    return Play(tuple(states), loop=loop)


def _dead_end(game: Game, states: list[State]) -> Play:
    arena = game.arena
    if states:
        now = arena.cube(states[-1])
        answered = arena.exists(arena.narrow(now, game.sys_steps), game.outputs, True)
        fatal = arena.narrow(now & ~answered, game.env_steps)
    else:
        fatal = game.lost_starts(arena.true)
    if fatal == arena.false:
        raise Mismatch(f"it ends after {len(states)} steps, where the system can still move")
    return Play(tuple(states), stuck_on=arena.pick(fatal, game.inputs, bool(states)))
