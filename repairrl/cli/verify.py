"""`repairrl verify`: proofs about a trained network."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import time
from collections.abc import Callable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from repairrl._support.files import make_folder, write_atomically
from repairrl._support.optional import require
from repairrl.cli.common import JsonOption, TimeoutOption, print_json
from repairrl.cli.outputs import check_output, check_overwriting
from repairrl.errors import InputError, LimitError

if TYPE_CHECKING:
    from repairrl.verify.engine.solvers import SolverName
    from repairrl.verify.network import Network
    from repairrl.verify.policies import Certificate

_EXIT_CODES = {"unsat": 0, "sat": 1, "unknown": 3}
_FLIGHT_FILES = ("proof.npz", "result.json", "counterexamples.json", "map.png", "counterexamples.png")


class SolverChoice(StrEnum):
    marabou = "marabou"
    z3 = "z3"


def _flight_option(name: str, help: str, **settings: Any) -> Any:
    return typer.Option(name, help=help, rich_help_panel="For flight", show_default=False, **settings)


def _policy_option(name: str, help: str, metavar: str) -> Any:
    return typer.Option(name, help=help, metavar=metavar, rich_help_panel="For policy", show_default=False)


def verify(
    target: Annotated[
        str,
        typer.Argument(
            metavar="policy|flight|NET.onnx",
            help="A policy against a shield, the flight case study, or a network (ONNX or a saved .zip).",
        ),
    ],
    property: Annotated[
        Path | None,
        typer.Argument(
            metavar="[MODEL|PROP.vnnlib]", help="The policy's file, or the network's bad outcome."
        ),
    ] = None,
    shield: Annotated[
        Path | None, typer.Argument(metavar="[SHIELD]", help="The policy's shield file.")
    ] = None,
    observe: Annotated[
        list[str] | None,
        _policy_option("--observe", "Each number of an observation, as in 'x / 2, speed'.", "FORMULAS"),
    ] = None,
    actions: Annotated[
        Path | None, _policy_option("--actions", "The outputs of each action, one a row.", "FILE")
    ] = None,
    thresholds: Annotated[
        list[str] | None,
        _policy_option("--thresholds", "Where a continuous action changes its outputs. Once a part.", "A,B"),
    ] = None,
    before: Annotated[
        Path | None, _policy_option("--before", "Show the proved cells lost since this shield.", "SHIELD")
    ] = None,
    plot: Annotated[
        Path | None, _policy_option("--plot", "Draw the cells into this picture.", "FILE")
    ] = None,
    axes: Annotated[str | None, _policy_option("--axes", "The picture's variables.", "X,Y")] = None,
    solver: Annotated[
        SolverChoice | None, typer.Option(help="The complete solver. Default: marabou if it is installed.")
    ] = None,
    solver_only: Annotated[
        bool, typer.Option("--solver-only", help="For NET.onnx: skip the floating-point bounds and search.")
    ] = False,
    normalize: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The saved VecNormalize that the model was trained under."),
    ] = None,
    env: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="The Gymnasium environment, with the wrappers that the model runs in."
        ),
    ] = None,
    bare: Annotated[
        bool, typer.Option("--bare", help="The inputs and outputs are the file's own, whatever it ran in.")
    ] = False,
    policy: Annotated[
        Path | None, _flight_option("--policy", "An ONNX policy. Default: the shipped one.")
    ] = None,
    train: Annotated[bool, _flight_option("--train", "Train a new policy first.")] = False,
    timesteps: Annotated[
        int | None, _flight_option("--timesteps", "Train for this many steps.", min=1)
    ] = None,
    seed: Annotated[int | None, _flight_option("--seed", "Train with this seed.", min=0, max=2**31)] = None,
    resolution: Annotated[
        float | None, _flight_option("--resolution", "Height of a flagged cell. Default: 16.", metavar="FEET")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(help="How many processes may work. Default: one for each core.", min=1)
    ] = None,
    out: Annotated[Path | None, _flight_option("--out", "Default: runs/flight.", metavar="DIR")] = None,
    timeout: TimeoutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Prove where a network is safe. Exit 0: proved (unsat). 1: a counterexample (sat). 3: unknown.

    `verify policy MODEL SHIELD --observe ...` proves where a policy needs no shield.
    """
    name = cast("SolverName | None", solver and solver.value)
    flight = _FlightOptions(policy, train, timesteps, seed, resolution, workers, out)
    shielded = _PolicyOptions(observe, actions, thresholds, before, plot, axes)
    around = _Around(env, normalize, bare)
    if target == "policy" and (shield is not None or not Path(target).exists()):
        if property is None or shield is None:
            raise InputError(
                "Give a model and a shield, as in `verify policy MODEL SHIELD --observe 'x, y'`."
            )
        _refuse(vars(flight) | {"workers": None}, "flight")
        _refuse({"solver": solver, "solver-only": solver_only}, "NET.onnx PROP.vnnlib")
        certificate = shielded.run(property, shield, around, timeout, workers)
        summary, lines = certificate.to_json(), [str(certificate)]
    elif shield is not None:
        raise InputError(f"Only `verify policy` takes two files, so {shield} is one too many.")
    elif target == "flight" and property is None:
        _refuse(vars(shielded), "policy")
        _refuse({"solver-only": solver_only, **vars(around)}, "NET.onnx PROP.vnnlib")
        summary = flight.run(name, timeout)
        lines = list(_flight_lines(summary))
    elif property is None:
        raise InputError(f"Give a property too, as in `verify {target} PROP.vnnlib`, or run `verify flight`.")
    else:
        from repairrl.verify import verify_network

        _refuse(vars(shielded), "policy")
        _refuse(vars(flight) | {"workers": None}, "flight")
        with around.opened() as settings:
            settings |= {"solver_only": solver_only, "workers": workers}
            found = verify_network(target, property, timeout=timeout, solver=name, **settings)
        summary = dataclasses.asdict(found)
        lines = list(_network_lines(summary))
    if as_json:
        print_json(summary)
    else:
        print(*lines, sep="\n")
    raise typer.Exit(_EXIT_CODES[summary["result"]])


def _refuse(options: dict[str, object], owner: str) -> None:
    if given := [key for key, value in options.items() if value is not None and value is not False]:
        raise InputError(f"--{given[0]} is for `verify {owner}`.")


@dataclasses.dataclass(frozen=True)
class _Around:
    """The options that say what stands between a model and its environment."""

    env: str | None
    normalize: Path | None
    bare: bool

    @contextlib.contextmanager
    def opened(self) -> Iterator[dict[str, Any]]:
        """The library's arguments for them."""
        if self.env is None:
            yield dataclasses.asdict(self)
            return
        import gymnasium

        try:
            env = gymnasium.make(self.env)
        except (gymnasium.error.Error, ImportError) as error:
            raise InputError(f"--env {self.env}: {error}") from error
        with env:
            yield dataclasses.asdict(self) | {"env": env}


@dataclasses.dataclass(frozen=True)
class _PolicyOptions:
    """The options that only `verify policy` takes."""

    observe: list[str] | None
    actions: Path | None
    thresholds: list[str] | None
    before: Path | None
    plot: Path | None
    axes: str | None

    def run(
        self, model: Path, path: Path, around: _Around, timeout: float | None, workers: int | None
    ) -> Certificate:
        from repairrl.runtime import Shield
        from repairrl.traces.reading import read_actions
        from repairrl.verify.policies import certify
        from repairrl.verify.policies.certificate import check_axes, check_picture
        from repairrl.verify.readers.models import files_of

        shield = Shield.load(path)
        inputs = tuple(variable for variable in shield.variables if variable.owner == "env")
        if not self.observe:
            names = ", ".join(variable.name for variable in inputs)
            raise InputError(f"Say what each number of an observation is, as in --observe '{names}'.")
        axes = [name.strip() for name in self.axes.split(",")] if self.axes else []
        if len(axes) > 2 or (axes and self.plot is None):
            raise InputError("--axes takes one or two variables, and goes with --plot.")
        check_axes(inputs, axes)
        if self.plot is not None:
            check_output(self.plot, [*files_of(model), path, self.actions, self.before, around.normalize])
            check_picture(self.plot)
        thresholds: Any = self.thresholds and [
            [*filter(str.strip, part.split(","))] for part in self.thresholds
        ]
        with around.opened() as settings:
            certificate = certify(
                model,
                shield,
                observe=self.observe,
                actions=None if self.actions is None else read_actions(self.actions, shield.variables),
                thresholds=thresholds or None,
                before=self.before,
                timeout=timeout,
                workers=workers,
                **settings,
            )
        if self.plot is not None:
            certificate.plot(*axes, path=self.plot)
        return certificate


@dataclasses.dataclass(frozen=True)
class _FlightOptions:
    """The options that only `verify flight` takes."""

    policy: Path | None
    train: bool
    timesteps: int | None
    seed: int | None
    resolution: float | None
    workers: int | None
    out: Path | None

    @property
    def _trains(self) -> bool:
        return self.train or self.timesteps is not None or self.seed is not None

    def run(self, solver: SolverName | None, timeout: float | None) -> dict[str, Any]:
        start = time.monotonic()
        require("matplotlib", "verify")
        from repairrl.verify.engine.solvers import choose_solver
        from repairrl.verify.flight.policy import SHIPPED, to_onnx
        from repairrl.verify.flight.report import write_report
        from repairrl.verify.flight.run import RESOLUTION, check_resolution, verify_flight
        from repairrl.verify.readers.models import files_of

        solver = choose_solver(solver)
        resolution = check_resolution(RESOLUTION if self.resolution is None else self.resolution)
        out = self.out or Path("runs/flight")
        source = self.policy or (None if self._trains else SHIPPED)
        is_there = source is not None and source.resolve() == (out / "policy.onnx").resolve()
        if source is not None:
            written = [*_FLIGHT_FILES, *([] if is_there else ["policy.onnx"])]
            check_overwriting([out / name for name in written], files_of(source))
        make_folder(out)
        try:
            network = self._network(timeout, start)
        except LimitError as error:
            return {"result": "unknown", "limit": str(error)}
        if not is_there:
            write_atomically(out / "policy.onnx", to_onnx(network))
        left = None if timeout is None else max(0.0, start + timeout - time.monotonic())
        with _progress("Verifying") as advance:
            proof = verify_flight(
                network,
                resolution=resolution,
                solver=solver,
                workers=self.workers,
                timeout=left,
                on_progress=advance,
            )
        return {**write_report(proof, out), "path": str(out)}

    def _network(self, timeout: float | None, start: float) -> Network:
        from repairrl.verify.flight.policy import TIMESTEPS, load_policy, train_policy
        from repairrl.verify.worker import run_in_worker

        if not self._trains:
            return load_policy(self.policy)
        if self.policy is not None:
            raise InputError(
                "--policy loads a policy; --train, --timesteps and --seed train one. Choose one."
            )
        with _progress("Training") as advance:
            return run_in_worker(
                lambda report: train_policy(self.timesteps or TIMESTEPS, self.seed or 0, report),
                timeout=timeout,
                since=start,
                on_report=advance,
            )


@contextlib.contextmanager
def _progress(label: str) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(label, total=1)
        yield lambda share: bar.update(task, completed=share)


def _network_lines(summary: dict[str, Any]) -> Iterator[str]:
    yield summary["result"]
    if summary["result"] == "unknown":
        yield summary["reason"]
        return
    meaning = "This input has the bad outcome" if summary["witness"] else "No input has the bad outcome"
    yield f"{meaning} (by {summary['reason']}, {summary['seconds']:.1f} s)."
    for letter, key in (("X", "witness"), ("Y", "outputs")):
        yield from (f"  {letter}_{index} = {value!r}" for index, value in enumerate(summary[key] or ()))


def _flight_lines(summary: dict[str, Any]) -> Iterator[str]:
    if summary["limit"]:
        yield f"unknown: {summary['limit']}"
    if "volume" not in summary:
        return
    yield f"The critical set, for a held acceleration ({summary['seconds']:.1f} s):"
    for key in ("proved", "confirmed_unsafe", "unknown"):
        yield f"  {key.replace('_', ' '):<17}{summary['volume'][key]:>8.2%}{summary['cells'][key]:>11,} cells"
    if flagged := summary["cells"]["flagged"]:
        size, share = summary["largest_flagged_cell"], summary["flagged_with_collision"]
        yield f"{flagged:,} cells flagged, " + "none larger than {z:g} ft x {v:g} ft/s x {t1:g} s.".format(
            **size
        )
        yield "Replayed, {held:.1%} collide when held and {closed_loop:.1%} in closed loop.".format(**share)
    yield f"Wrote the map, counterexamples, policy and proof to {summary['path']}"
