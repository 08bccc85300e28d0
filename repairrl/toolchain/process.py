"""Running an external solver: no shell, a deadline that ends all it started, and bounded memory."""

from __future__ import annotations

import contextlib
import math
import os
import re
import selectors
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any

from repairrl.errors import LimitError, ToolError

MAX_KEPT_BYTES = 32 << 20
_MAX_LINE_BYTES = 1 << 20
_EXCERPT_BYTES = 32 << 10
_POLL_SECONDS = 0.05
_STOP_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Finished:
    """`stdout` holds the lines that were asked for. `stderr` is cut in the middle if it is long."""

    code: int
    stdout: str
    stderr: str


def find_program(name: str) -> str | None:
    """The absolute path of an executable, given its path or its name on PATH."""
    found = shutil.which(Path(name).expanduser() if name.startswith("~/") else name)
    return str(Path(found).absolute()) if found else None


class _Stream:
    """One output: its beginning and its end for the log, and the lines that match `keep`."""

    def __init__(self, keep: str | None) -> None:
        self.kept = bytearray()
        self._keep = None if keep is None else re.compile(b"^(?:%b).*\n" % keep.encode(), re.MULTILINE)
        self._head = self._tail = self._line = b""
        self._size = 0

    def add(self, chunk: bytes) -> None:
        room = _EXCERPT_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[-_EXCERPT_BYTES:]
        self._size += len(chunk)
        if self._keep is not None:
            first, newline, rest = chunk.partition(b"\n")
            lines, last_newline, unfinished = rest.rpartition(b"\n")
            self._line += first[: _MAX_LINE_BYTES - len(self._line)]
            if newline:
                for match in self._keep.finditer(self._line + newline + lines + last_newline):
                    self.kept += match[0]
                self._line = unfinished

    def lines(self) -> str:
        unfinished = self._keep and self._line and self._keep.match(self._line + b"\n")
        return (self.kept + (unfinished[0] if unfinished else b"")).decode(errors="replace")

    def excerpt(self) -> str:
        lost = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{lost:,} bytes left out]\n".encode() if lost else b""
        return (self._head + gap + self._tail).decode(errors="replace")


class _Terminated(BaseException):
    """SIGTERM, as an exception, so that the tool and the folder go before this process does."""


class Workspace:
    """A scratch folder in which a tool runs. It is removed on exit, unless it holds the log of a failure.

    with Workspace("ILASP") as work:
        (work.folder / "task.las").write_text(task)
        done = work.run([ilasp, "--version=4", "task.las"], timeout=60)
        if done.code != 0:
            raise work.failure("gave no hypothesis")
    """

    def __init__(self, tool: str) -> None:
        self.tool = tool
        self._command: Sequence[str] = ()
        self._code: int | None = None
        self._out, self._err = _Stream(None), _Stream(None)
        self._failed = False
        self._guarded = False

    def __enter__(self) -> Workspace:
        try:
            self.folder = Path(tempfile.mkdtemp(prefix=f"repairrl-{self.tool.lower()}-"))
        except OSError as error:
            raise ToolError(f"Cannot make a scratch folder for {self.tool}: {error}") from error
        # A program that handles SIGTERM itself keeps its handler.
        main = threading.current_thread() is threading.main_thread()
        self._guarded = main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        if self._guarded:
            signal.signal(signal.SIGTERM, _terminate)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        if not (self._failed and kind):
            shutil.rmtree(self.folder, ignore_errors=True)
        if self._guarded:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if kind is _Terminated:
            signal.raise_signal(signal.SIGTERM)

    def run(
        self,
        command: Sequence[str | Path],
        *,
        timeout: float | None = None,
        keep: str = "",
        stop: Sequence[str] = (),
    ) -> Finished:
        """Run a command in the folder, and raise `LimitError` after `timeout` seconds.

        Only the lines of stdout whose start matches the regular expression `keep` are returned. `stop` is a
        command that ends what a signal does not reach, such as a container.
        """
        self._command, self._code = [str(part) for part in command], None
        self._out, self._err = _Stream(keep), _Stream(None)
        try:
            process = subprocess.Popen(
                self._command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise ToolError(f"Cannot start {self.tool} as {self._command[0]}: {error.strerror}.") from error
        with process:
            try:
                self._code = self._follow(process, timeout)
            finally:
                _kill_group(process)
                if stop and self._code is None:
                    _run_quietly(stop)
        return Finished(self._code, self.stdout(), self._err.excerpt())

    def stdout(self) -> str:
        """The lines that were kept of the last run, even if it was stopped."""
        return self._out.lines()

    def _follow(self, process: subprocess.Popen[bytes], timeout: float | None) -> int:
        assert process.stdout and process.stderr
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with selectors.DefaultSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ, self._out)
            selector.register(process.stderr, selectors.EVENT_READ, self._err)
            while True:
                code = process.poll()
                if code is not None:
                    _kill_group(process)  # What it left behind may hold the pipes open.
                ready = selector.select(
                    0 if code is not None else _POLL_SECONDS if selector.get_map() else 0.002
                )
                if code is not None and not ready:
                    return code
                for key, _ in ready:
                    if chunk := os.read(key.fd, 1 << 16):
                        key.data.add(chunk)
                    else:
                        selector.unregister(key.fd)
                if time.monotonic() > deadline:
                    raise LimitError(self._report(f"was stopped at the time limit of {timeout:g} s", None))
                if len(self._out.kept) > MAX_KEPT_BYTES:
                    raise LimitError(
                        self._report(f"printed an answer of over {MAX_KEPT_BYTES >> 20} MB", None)
                    )

    def failure(self, what: str, details: str | None = None) -> ToolError:
        """An error that reads "TOOL `what`", then `details` or else the end of stderr. The folder is kept."""
        return ToolError(self._report(what, details))

    def _report(self, what: str, details: str | None) -> str:
        self._failed = True
        again = f"cd {shlex.quote(str(self.folder))} && {shlex.join(self._command)}"
        status = "stopped" if self._code is None else str(self._code)
        log = self.folder / "run.log"
        with contextlib.suppress(OSError):
            log.write_text(
                f"$ {again}\nexit code: {status}\n\n--- stdout\n{self._out.excerpt()}\n"
                f"--- stderr\n{self._err.excerpt()}",
                encoding="utf-8",
            )
        lines = self._err.excerpt().splitlines()[-10:] if details is None else details.splitlines()[:10]
        shown = "".join(f"\n  {line[:300]}" for line in lines if line.strip())
        return f"{self.tool} {what.rstrip('.')}.{shown}\nThe log is {log}. To run it again: {again}"


def _terminate(*_: Any) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise _Terminated


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _run_quietly(command: Sequence[str]) -> None:
    # In a session of its own, so that it finishes even if this process is killed meanwhile.
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        quiet = subprocess.DEVNULL
        subprocess.run(
            command, stdin=quiet, stdout=quiet, stderr=quiet, timeout=_STOP_SECONDS, start_new_session=True
        )
