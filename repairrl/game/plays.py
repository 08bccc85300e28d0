"""A play of a game: its states, and how to show them."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from repairrl.variables import State, format_value

_COLUMNS = 6
_ROWS = 24


@dataclass(frozen=True, slots=True)
class Play:
    """A play that the environment wins. It ends either in a cycle or in inputs that have no answer.

    Attributes:
        states: The steps in order, with the auxiliary variables too.
        loop: The index in `states` to which the last state goes back, or None. Some goal never holds on
            that cycle.
        stuck_on: The inputs that come next and that the system cannot answer, or None.
    """

    states: tuple[State, ...]
    loop: int | None = None
    stuck_on: State | None = None


def play_table(play: Play, inputs: Sequence[str], outputs: Sequence[str]) -> str:
    """One row a step, inputs left of the bar.

    A wide table lists the variables that never change below it, and a long one folds its steady stretches.
    """
    steps = _steps(play)
    constant = _constants(steps, (*inputs, *outputs)) if len(inputs) + len(outputs) > _COLUMNS else {}
    left, right = ([name for name in names if name not in constant] for names in (inputs, outputs))
    rows = [["step", *left, "|", *right]]
    for number, state in enumerate(steps):
        if len(steps) > _ROWS and number != play.loop and _is_steady(steps, number, [*left, *right]):
            if rows[-1][0] != "...":
                rows.append(["...", *[""] * len(left), "|", *[""] * len(right)])
            continue
        cells = [[format_value(state.get(name, "?")) for name in names] for names in (left, right)]
        rows.append([f"{number}{' <-' if number == play.loop else ''}", *cells[0], "|", *cells[1]])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip(" |") for row in rows]
    if constant:
        text = "Throughout: " + ", ".join(_assignments(constant, constant))
        lines += textwrap.wrap(text, 108, initial_indent="  ", subsequent_indent="    ")
    return "\n".join(lines)


def play_dot(play: Play, inputs: Sequence[str], outputs: Sequence[str], broken: Sequence[str]) -> str:
    """The play as a Graphviz graph: one box a step. `broken` names the guarantees that it breaks."""
    lines = ["digraph play {", '  node [shape=box, fontname="monospace"];']
    for number, state in enumerate(_steps(play)):
        stuck = number == len(play.states)
        answer = ["no output keeps", *broken] if stuck else _assignments(state, outputs)
        label = _label([f"step {number}", *_assignments(state, inputs), "", *answer])
        lines.append(f"  s{number} [label={label}{', color=red' if stuck else ''}];")
        if number:
            lines.append(f"  s{number - 1} -> s{number};")
    if play.loop is not None:
        label = _label(["for ever, without", *broken])
        lines.append(f"  s{len(play.states) - 1} -> s{play.loop} [label={label}, color=red];")
    return "\n".join([*lines, "}", ""])


def _steps(play: Play) -> tuple[State, ...]:
    return play.states if play.stuck_on is None else (*play.states, play.stuck_on)


def _is_steady(steps: Sequence[State], number: int, names: Iterable[str]) -> bool:
    """Whether only integers change around this step, each by as much after it as before it."""
    if not 0 < number < len(steps) - 1:
        return False
    for name in names:
        before, now, after = (state.get(name) for state in steps[number - 1 : number + 2])
        if type(before) is int and type(now) is int and type(after) is int:
            if now - before != after - now:
                return False
        elif not before == now == after:
            return False
    return True


def _constants(steps: Sequence[State], names: Iterable[str]) -> State:
    if len(steps) == 1:
        return {}
    return {n: steps[0][n] for n in names if all(state.get(n, steps[0][n]) == steps[0][n] for state in steps)}


def _assignments(state: State, names: Iterable[str]) -> list[str]:
    return [f"{name}={format_value(state[name])}" for name in names]


def _label(lines: Iterable[str]) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "".join(line.translate(escapes) + "\\l" for line in lines) + '"'
