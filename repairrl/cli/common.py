"""Arguments, options and output that the commands share."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., object])

ORACLES = ("embedded", "spectra")


def path_option(*names: str, metavar: str = "FILE", help: str) -> Callable[[Command], Command]:
    return click.option(*names, type=Path, metavar=metavar, help=help)


spec = click.argument("spec", type=Path)
traces = click.argument("traces", type=Path, nargs=-1, required=True, metavar="TRACE...")
case = click.argument("case", type=click.Choice(["minepump", "seaquest"]))
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
actions = path_option("--actions", help="The outputs of each action, one a row. Default: all.")
new_spec = path_option("--output", "-o", metavar="NEW", help="Where to write it. Without this, only report.")
oracle = click.option(
    "--oracle", type=click.Choice(ORACLES), default="embedded", help="Who decides realizability."
)


def timeout(
    default: float | None = None, help: str = "Stop after this long, with exit 3."
) -> Callable[[Command], Command]:
    return click.option(
        "--timeout", type=click.FloatRange(min=0), default=default, metavar="SECONDS", help=help
    )


def limits(*default_and_help: Any) -> Callable[[Command], Command]:
    """`--timeout` and `--memory`, under the names that the library has for them."""
    help = "Stop above this much memory, with exit 3."
    memory = click.option("--memory", "memory_mb", type=click.IntRange(min=1), metavar="MB", help=help)
    return lambda command: timeout(*default_and_help)(memory(command))


def answer(as_json: bool, result: object, lines: Iterable[str] = ()) -> None:
    """Print the result as JSON, or else the lines that tell it."""
    for line in [json.dumps(result)] if as_json else lines:
        print(line)
