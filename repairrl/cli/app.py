"""The `repairrl` program: finds the command, and turns errors into messages and exit codes."""

from __future__ import annotations

import importlib
import logging
import sys

import typer

from repairrl.cli.common import print_json
from repairrl.errors import NoRepairError, RepairRLError

# Each is the function of that name in the module of that name.
COMMANDS = (
    "check",
    "synth",
    "explain",
    "format",
    "monitor",
    "repair",
    "history",
    "run",
    "reproduce",
    "verify",
    "doctor",
)


def _build(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

    @app.callback(invoke_without_command=True)
    def repairrl(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
        """Shields for reinforcement learning that repair their own GR(1) specification.

        Exit codes: 0 yes, 1 no, 2 bad input or a missing tool, 3 a limit was reached.
        """
        if version:
            from importlib.metadata import version as version_of

            print(version_of("repairrl"))
            raise typer.Exit

    # Only the command that was asked for is imported, to keep start-up short.
    for name in arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS:
        app.command(name)(getattr(importlib.import_module(f"repairrl.cli.{name}"), name))
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit with its code."""
    arguments = sys.argv[1:] if arguments is None else arguments
    logging.basicConfig(format="%(levelname)s: %(message)s")
    try:
        _build(arguments)(arguments, prog_name="repairrl")
    except RepairRLError as error:
        if "--json" in arguments:
            details = {"conflict": error.conflict} if isinstance(error, NoRepairError) else {}
            print_json({"error": str(error), **details})
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
