"""`repairrl verify`: proofs about a trained network."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from repairrl._support.files import make_folder, write_atomically
from repairrl._support.optional import require
from repairrl.cli import common
from repairrl.cli.common import path_option, print_json
from repairrl.cli.outputs import check_output, check_overwriting
from repairrl.errors import InputError, LimitError

if TYPE_CHECKING:
    from repairrl.verify.engine.solvers import SolverName
    from repairrl.verify.network import Network
    from repairrl.verify.policies import Certificate

_EXIT_CODES = {"unsat": 0, "sat": 1, "unknown": 3}
_FLIGHT_FILES = ("proof.npz", "result.json", "counterexamples.json", "map.png", "counterexamples.png")


@click.command()
@click.argument("target", metavar="policy|flight|NET.onnx")
@click.argument("property", type=Path, required=False, metavar="[MODEL|PROP.vnnlib]")
@click.argument("shield", type=Path, required=False)
@click.option(
    "--observe",
    multiple=True,
    metavar="FORMULAS",
    help="policy: each number of an observation, as in 'x / 2, speed'.",
)
@path_option("--actions", help="policy: the outputs of each action, one a row.")
@click.option(
    "--thresholds",
    multiple=True,
    metavar="A,B",
    help="policy: where a continuous action changes its outputs. Once a part.",
)
@path_option("--before", metavar="SHIELD", help="policy: show the proved cells lost since this shield.")
@path_option("--plot", help="policy: draw the cells into this picture.")
@click.option("--axes", metavar="X,Y", help="policy: the picture's variables.")
@path_option("--policy", help="flight: an ONNX policy. Default: the shipped one.")
@click.option("--train", is_flag=True, help="flight: train a new policy first.")
@click.option("--timesteps", type=click.IntRange(min=1), help="flight: train for this many steps.")
@click.option("--seed", type=click.IntRange(0, 2**31), help="flight: train with this seed.")
@click.option(
    "--resolution", type=float, metavar="FEET", help="flight: height of a flagged cell. Default: 16."
)
@path_option("--out", metavar="DIR", help="flight: where to write. Default: runs/flight.")
@click.option(
    "--solver",
    type=click.Choice(["marabou", "z3"]),
    help="The complete solver. Default: marabou if it is installed.",
)
@click.option("--solver-only", is_flag=True, help="NET.onnx: skip the floating-point bounds and search.")
@path_option("--normalize", help="The saved VecNormalize that the model was trained under.")
@click.option(
    "--env", metavar="ID", help="The Gymnasium environment, with the wrappers that the model runs in."
)
@click.option("--bare", is_flag=True, help="The inputs and outputs are the file's own, whatever it ran in.")
@click.option(
    "--workers", type=click.IntRange(min=1), help="How many processes may work. Default: one for each core."
)
@common.timeout()
@common.as_json
def verify(
    target: str,
    property: Path | None,
    shield: Path | None,
    solver: SolverName | None,
    solver_only: bool,
    workers: int | None,
    timeout: float | None,
    as_json: bool,
    **options: Any,
) -> int:
    """Prove where a network is safe. Exit 0: proved (unsat). 1: a counterexample (sat). 3: unknown.

    `verify policy MODEL SHIELD --observe ...` proves where a policy needs no shield. `verify flight` is the
    flight case study. `verify NET.onnx PROP.vnnlib` looks for the bad outcome of a network, which may be a
    saved .zip too.
    """

    def taken(kind: Any) -> Any:
        return kind(*(options[field.name] for field in dataclasses.fields(kind)))

    flight: _FlightOptions = taken(_FlightOptions)
    shielded: _PolicyOptions = taken(_PolicyOptions)
    around: _Around = taken(_Around)
    if target == "policy" and (shield is not None or not Path(target).exists()):
        if property is None or shield is None:
            raise InputError(
                "Give a model and a shield, as in `verify policy MODEL SHIELD --observe 'x, y'`."
            )
        _refuse(vars(flight), "flight")
        _refuse({"solver": solver, "solver-only": solver_only}, "NET.onnx PROP.vnnlib")
        certificate = shielded.run(property, shield, around, timeout, workers)
        summary, lines = certificate.to_json(), [str(certificate)]
    elif shield is not None:
        raise InputError(f"Only `verify policy` takes two files, so {shield} is one too many.")
    elif target == "flight" and property is None:
        _refuse(vars(shielded), "policy")
        _refuse({"solver-only": solver_only, **vars(around)}, "NET.onnx PROP.vnnlib")
        summary = flight.run(solver, timeout, workers)
        lines = list(_flight_lines(summary))
    elif property is None:
        raise InputError(f"Give a property too, as in `verify {target} PROP.vnnlib`, or run `verify flight`.")
    else:
        from repairrl.verify import verify_network

        _refuse(vars(shielded), "policy")
        _refuse(vars(flight), "flight")
        with around.opened() as settings:
            settings |= {"solver_only": solver_only, "workers": workers}
            found = verify_network(target, property, timeout=timeout, solver=solver, **settings)
        summary = dataclasses.asdict(found)
        lines = list(_network_lines(summary))
    if as_json:
        print_json(summary)
    else:
        print(*lines, sep="\n")
    return _EXIT_CODES[summary["result"]]


def _refuse(options: dict[str, object], owner: str) -> None:
    if given := [key for key, value in options.items() if value not in (None, ()) and value is not False]:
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

    observe: tuple[str, ...]
    actions: Path | None
    thresholds: tuple[str, ...]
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
        thresholds: Any = [[*filter(str.strip, part.split(","))] for part in self.thresholds]
        with around.opened() as settings:
            certificate = certify(
                model,
                shield,
                observe=list(self.observe),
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
    out: Path | None

    @property
    def _trains(self) -> bool:
        return self.train or self.timesteps is not None or self.seed is not None

    def run(self, solver: SolverName | None, timeout: float | None, workers: int | None) -> dict[str, Any]:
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
                workers=workers,
                timeout=left,
                on_progress=advance,
            )
        return {**write_report(proof, out), "path": str(out)}

    def _network(self, timeout: float | None, start: float) -> Network:
        from repairrl.verify.engine.workers import run_in_worker
        from repairrl.verify.flight.policy import TIMESTEPS, load_policy, train_policy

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
