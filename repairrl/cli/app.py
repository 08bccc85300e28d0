"""The `repairrl` program: finds the command, and turns every way of ending into an exit code.

Whatever is slow to import, or could fail to, is imported inside `main`, where Ctrl-C and errors are handled.
"""

from __future__ import annotations

import importlib
import os
import sys

from repairrl.errors import LimitError, NoRepairError, RepairRLError

# What a shell reports for a program that SIGINT or SIGPIPE has ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141

# Each is the command of that name in the module of that name. It returns its exit code, or None for 0.
COMMANDS = (
    "check",
    "synth",
    "explain",
    "format",
    "monitor",
    "repair",
    "learn",
    "history",
    "export",
    "run",
    "reproduce",
    "verify",
    "doctor",
)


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

    import click

    logging.basicConfig(format="%(levelname)s: %(message)s")

    @click.group(context_settings={"show_default": True, "max_content_width": 110})
    @click.version_option(package_name="repairrl", message="%(version)s")
    def repairrl() -> None:
        """Shields for reinforcement learning that repair their own GR(1) specification.

        Exit codes: 0 yes, 1 no, 2 bad input or a missing tool, 3 a limit was reached, 4 a crash.
        """

    # Only the command that was asked for is imported, to keep start-up short.
    for name in arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS:
        command = getattr(importlib.import_module(f"repairrl.cli.{name}"), name)
        command.short_help = " ".join(
            (command.help or "").partition("\n\n")[0].split()
        )  # Click would cut it.
        repairrl.add_command(command, name)
    # Click's own `main` would exit with 1, which is an answer, for a closed pipe, an EOFError or Ctrl-C.
    try:
        with repairrl.make_context("repairrl", list(arguments)) as context:
            code: int = repairrl.invoke(context) or 0
    except click.exceptions.Exit as ending:
        code = ending.exit_code
    except click.UsageError as error:
        error.show()
        code = error.exit_code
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
