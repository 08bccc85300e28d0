"""What the benchmarks share: their data, arguments, tables and clocks."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("REPAIRRL_SHARED", ROOT.parent / "shared")).resolve()
"""The folder of other people's specifications, repair cases and networks."""


def argument_parser(description: str | None, parts: Collection[str] = ()) -> argparse.ArgumentParser:
    """With `parts`, any of those may be named. The result's `parts` lists them, and by default all."""
    parser = argparse.ArgumentParser(
        prog=f"python -m {sys.argv[0]}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )

    def part(name: str) -> str:  # Before Python 3.12, `choices` refuses a list as the default.
        if name not in parts:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(parts)}")
        return name

    if parts:
        parser.add_argument("parts", nargs="*", type=part, default=list(parts), help=", ".join(parts))
    return parser


def print_heading(*titles: str) -> None:
    """Begin a table in Markdown, as the manual has them."""
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def cpu_seconds() -> float:
    """Of this process and all that it has started, including the workers that still wait for more."""
    seconds = sum(os.times()[:4])
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            seconds += sum(child.cpu_times()[:4])
    return seconds


@contextmanager
def timed(label: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), cpu_seconds()
    yield
    print(f"{label}: {time.perf_counter() - wall:.1f} s, {cpu_seconds() - cpu:.1f} s of CPU")


@dataclass(frozen=True)
class Measured:
    """`cpu` is summed over a command's processes, and `megabytes` is the peak of the largest."""

    printed: str
    wall: float
    cpu: float
    megabytes: int


def measured(command: Sequence[str], cpu_limit: int | None = None, checkout: Path | None = None) -> Measured:
    """Run a command, perhaps in another checkout of RepairRL.

    The limit is on CPU time, so that a busy machine decides as much as a quiet one.
    """

    def limit() -> None:
        if cpu_limit:
            resource.setrlimit(resource.RLIMIT_CPU, (cpu_limit, cpu_limit))

    variables = os.environ | {"PYTHONPATH": str((checkout or ROOT).resolve()), "REPAIRRL_CACHE": "off"}
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            command, cwd=checkout, env=variables, stdout=output, stderr=subprocess.DEVNULL, preexec_fn=limit
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode, wall = os.waitstatus_to_exitcode(status), time.perf_counter() - start
        output.seek(0)
        megabytes = usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)
        return Measured(output.read(), wall, usage.ru_utime + usage.ru_stime, megabytes)
