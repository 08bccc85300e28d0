"""The `repairrl` program: finds the command, and turns every way of ending into an exit code.

Whatever is slow to import, or could fail to, is imported inside `main`, where Ctrl-C and errors are handled.
"""

from __future__ import annotations

import importlib
import os
import sys

from repairrl.errors import LimitError, NoRepairError, RepairRLError

TYPE_CHECKING = False  # Importing `typing` for it would lengthen the time before Ctrl-C is handled.
if TYPE_CHECKING:
    import typer

# What a shell reports for a program that SIGINT or SIGPIPE has ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141

# Each is the function of that name in the module of that name.
COMMANDS = (
    "check",
    "synth",
    "explain",
    "format",
    "monitor",
    "repair",
    "learn",
    "history",
    "run",
    "reproduce",
    "verify",
    "doctor",
)


def _build(arguments: list[str]) -> typer.Typer:
    import typer

    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

    @app.callback(invoke_without_command=True)
    def repairrl(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
        """Shields for reinforcement learning that repair their own GR(1) specification.

        Exit codes: 0 yes, 1 no, 2 bad input or a missing tool, 3 a limit was reached, 4 a crash.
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
    """Run one command and exit with its code. Only a command's own answer gives 0 or 1."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        from repairrl._support.exits import interrupt_kept

        with interrupt_kept():
            code = _run(arguments)
    except KeyboardInterrupt:
        code = _INTERRUPTED
    except BrokenPipeError:
        code = _PIPE_CLOSED
    except BaseException as error:  # A panic in a Rust library is no Exception.
        code = _report(error, as_json="--json" in arguments)
    _flush_or_discard_output()
    sys.exit(code)


def _run(arguments: list[str]) -> int:
    import logging

    logging.basicConfig(format="%(levelname)s: %(message)s")
    code = 0
    try:
        _build(arguments)(arguments, prog_name="repairrl")
    except SystemExit as ending:
        # Typer exits while it handles an answer or a usage error, and both carry their code. It also exits
        # with 1 for a closed pipe and for an EOFError, and any library may call sys.exit().
        cause = ending.__context__
        if not isinstance(ending.code, int) or (ending.code <= 1 and not hasattr(cause, "exit_code")):
            if isinstance(cause, BrokenPipeError):
                return _PIPE_CLOSED
            raise
        code = ending.code
    print(end="", flush=True)
    return code


def _report(error: BaseException, *, as_json: bool) -> int:
    import contextlib
    import json
    import traceback

    from repairrl._support.exits import CRASH_EXIT_CODE

    if isinstance(error, MemoryError):
        error = LimitError("Ran out of memory, with no answer yet.")
    if isinstance(error, RepairRLError):
        code, message, trace = error.exit_code, str(error), ""
    else:
        code, trace = CRASH_EXIT_CODE, "".join(traceback.format_exception(error))
        message = f"RepairRL crashed, so there is no answer. {type(error).__name__}: {error}"
    # The code must get through even where the message cannot.
    with contextlib.suppress(OSError):
        print(f"{trace}error: {message}", file=sys.stderr)
    if as_json:
        details = {"conflict": error.conflict} if isinstance(error, NoRepairError) else {}
        with contextlib.suppress(OSError):
            print(json.dumps({"error": message, **details}))
    return code


def _flush_or_discard_output() -> None:
    """Python flushes both streams as it exits, and would replace the exit code if that failed."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
