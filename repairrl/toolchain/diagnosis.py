"""Which engines and tools are usable here, and how to get the rest."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from typing import Literal

from repairrl.errors import RepairRLError, ToolError
from repairrl.game.oracle import EmbeddedOracle, Oracle
from repairrl.spec import Specification
from repairrl.symbolic.bdd import available_engines, engine_name
from repairrl.toolchain.process import Workspace, find_program
from repairrl.toolchain.spectra.launcher import JAVA_HINT, find_launcher
from repairrl.toolchain.spectra.oracle import SpectraOracle

Status = Literal["ok", "missing", "broken"]

_TRIAL_SECONDS = 60
_EXTRAS = {
    "rl": ("stable-baselines3", "sb3-contrib", "torch", "tensorboard", "matplotlib"),
    "atari": ("ale-py", "opencv-python-headless"),
    "ray": ("ray",),
    "verify": ("onnx", "onnxruntime", "z3-solver"),
}
_COPY = "module Trial env boolean request; sys boolean grant; gar alw grant <-> request;"
_ILASP_TASK = "1 ~ works.\n#pos({works}, {}).\n"


@dataclass(frozen=True, slots=True)
class ToolStatus:
    """`detail` says what was found or, if it is not usable, what to do."""

    name: str
    status: Status
    detail: str


class _Missing(Exception):
    """Not installed, which is no fault."""


def diagnose() -> Iterator[ToolStatus]:
    """Try each engine and tool on a tiny problem."""
    trials: dict[str, Callable[[], str]] = {
        "solver": _solver,
        "clingo": _clingo,
        "spectra": _spectra,
        "ilasp": _ilasp,
        "java": partial(_program, "java", f"It is needed only for SPECTRA_JAR. {JAVA_HINT}."),
        "docker": partial(_program, "docker", "It is needed only to run SPECTRA_JAR without Java."),
    }
    for name, trial in (trials | {extra: partial(_extra, extra) for extra in _EXTRAS}).items():
        try:
            yield ToolStatus(name, "ok", trial())
        except _Missing as missing:
            yield ToolStatus(name, "missing", str(missing))
        except (RepairRLError, ImportError) as error:
            yield ToolStatus(name, "broken", str(error))


def _try_oracle(oracle: Oracle) -> None:
    if not oracle.realizable(Specification.parse(_COPY)):
        raise ToolError("It calls a realizable specification unrealizable.")


def _solver() -> str:
    _try_oracle(EmbeddedOracle())
    return f"embedded, on {engine_name()} (installed: {', '.join(available_engines())})"


def _clingo() -> str:
    import clingo

    return f"embedded learner, version {clingo.__version__}"


def _spectra() -> str:
    try:
        find_launcher()
    except ToolError as error:
        if os.environ.get("SPECTRA_CLI") or os.environ.get("SPECTRA_JAR"):
            raise
        raise _Missing(error) from None
    oracle = SpectraOracle(timeout=_TRIAL_SECONDS)
    _try_oracle(oracle)
    slow = "" if oracle.launcher.cudd else ", on Java BDDs. Put libcudd.so beside the jar for more speed."
    return f"{oracle.launcher}{slow}"


def _ilasp() -> str:
    from repairrl.toolchain.ilasp import find_ilasp

    try:
        program = find_ilasp()
    except ToolError as error:
        if os.environ.get("ILASP_BIN"):
            raise
        raise _Missing(error) from None
    with Workspace("ILASP") as work:
        (work.folder / "task.las").write_text(_ILASP_TASK, encoding="utf-8")
        done = work.run([program, "--version=4", "task.las"], timeout=_TRIAL_SECONDS, keep="works")
        if not done.stdout:
            raise work.failure("did not solve a trivial task")
    return program


def _program(name: str, advice: str) -> str:
    if (program := find_program(name)) is None:
        raise _Missing(advice)
    return program


def _extra(extra: str) -> str:
    try:
        return ", ".join(f"{package} {metadata.version(package)}" for package in _EXTRAS[extra])
    except metadata.PackageNotFoundError:
        raise _Missing(f"In RepairRL's folder, run: pip install '.[{extra}]'") from None
