"""A process that is forked ahead of time, so that starting work in it costs no more than a message.

A fork takes time in step with the memory of the process, and a training run holds gigabytes.
"""

from __future__ import annotations

import io
import pickle
import queue
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any, Generic, TypeVar

from repairrl._support.limits import Job, JobStatus, Report
from repairrl.errors import ToolError

T = TypeVar("T")

_TICK_SECONDS = 0.01


class Standby(Generic[T]):
    """Runs one call of `function` at a time, each in a child of its own. A new call cancels the last.

    The arguments are pickled, except for the `shared` objects, which the process has had since the fork.
    """

    def __init__(self, function: Callable[..., T], shared: Sequence[object]) -> None:
        self._shared = {id(each): number for number, each in enumerate(shared)}
        self._kept = shared  # Their ids must not be given to other objects.
        self._calls = 0
        theirs, ours = Pipe(duplex=False)
        self._job: Job[None] = Job(partial(_serve, function, shared, theirs))
        theirs.close()
        # A pipe holds little, and the caller must not wait for the other side to read.
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        threading.Thread(target=_send, args=(self._outbox, ours), daemon=True).start()
        weakref.finalize(self, self._outbox.put, None)

    @property
    def alive(self) -> bool:
        return not self._job.poll().done

    def call(self, *arguments: object) -> None:
        shared = self._shared

        class Pickler(pickle.Pickler):
            def reducer_override(self, value: object) -> Any:
                return (_Shared, (shared[id(value)],)) if id(value) in shared else NotImplemented

        buffer = io.BytesIO()
        Pickler(buffer).dump(arguments)
        self._calls += 1
        self._outbox.put(buffer.getvalue())

    def poll(self) -> JobStatus[T]:
        """The state of the latest call, at once."""
        status = self._job.poll()
        if status.reports and status.reports[-1][0] == self._calls:
            answer: JobStatus[T] = status.reports[-1][1]
            return answer
        if status.done:
            return JobStatus(done=True, error=status.error or ToolError("The standby process has ended."))
        return JobStatus()

    def cancel(self) -> None:
        """Stop the latest call."""
        self._outbox.put(b"")

    def close(self) -> None:
        self._job.cancel()


class _Shared:
    """Stands in a message for the shared object with this number."""


def _send(outbox: queue.SimpleQueue[bytes | None], pipe: Connection) -> None:
    with pipe:
        for message in iter(outbox.get, None):
            try:
                pipe.send_bytes(message)
            except OSError:
                return  # The process has ended, which `poll` reports.


def _serve(
    function: Callable[..., object], shared: Sequence[object], pipe: Connection, report: Report
) -> None:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            return shared.__getitem__ if found is _Shared else found

    def work(message: bytes, _: Report) -> object:
        return function(*Unpickler(io.BytesIO(message)).load())

    job, number = None, 0
    while True:
        if pipe.poll(None if job is None else _TICK_SECONDS):
            if job is not None:
                job.cancel()
            message = pipe.recv_bytes()
            job, number = (Job(partial(work, message)), number + 1) if message else (None, number)
        elif job is not None and job.poll().done:
            report((number, job.poll()))
            job = None
