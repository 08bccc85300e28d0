"""`repairrl verify`: proofs about a trained network."""

from __future__ import annotations

import dataclasses
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from repairrl._support.files import make_folder, write_atomically
from repairrl._support.optional import require
from repairrl.cli import common
from repairrl.cli.common import answer, path_option
from repairrl.cli.files import check_output, check_overwriting
from repairrl.cli.progress import progress_bar
from repairrl.errors import InputError, LimitError

if TYPE_CHECKING:
    from repairrl.verify.engine.solvers import SolverName
    from repairrl.verify.policies import Certificate

_EXIT_CODES = {"unsat": 0, "sat": 1, "unknown": 3}
_NETWORK = "NET.onnx PROP.vnnlib"
# The options of each form of the command. Any other is for all three.
_OPTIONS = {
    _NETWORK: ("solver", "solver_only", "env", "normalize", "bare"),
    "policy": ("observe", "actions", "thresholds", "before", "plot", "axes", "env", "normalize", "bare"),
    "flight": ("solver", "policy", "train", "timesteps", "seed", "resolution", "out"),
}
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
def verify(target: str, property: Path | None, shield: Path | None, as_json: bool, **options: Any) -> int:
    """Prove where a network is safe. Exit 0: proved (unsat). 1: a counterexample (sat). 3: unknown.

    `verify policy MODEL SHIELD --observe ...` proves where a policy needs no shield. `verify flight` is the
    flight case study. `verify NET.onnx PROP.vnnlib` looks for the bad outcome of a network, which may be a
    saved .zip too.
    """

    if target == "policy" and (shield is not None or not Path(target).exists()):
        if property is None or shield is None:
            raise InputError(
                "Give a model and a shield, as in `verify policy MODEL SHIELD --observe 'x, y'`."
            )
        certificate = _policy(property, shield, **_given(options, "policy"))
        summary = certificate.to_json()
        answer(as_json, summary, [str(certificate)])
    elif shield is not None:
        raise InputError(f"Only `verify policy` takes two files, so {shield} is one too many.")
    elif target == "flight" and property is None:
        summary = _flight(**_given(options, "flight"))
        answer(as_json, summary, _flight_lines(summary))
    elif property is None:
        raise InputError(f"Give a property too, as in `verify {target} PROP.vnnlib`, or run `verify flight`.")
    else:
        from repairrl.verify import verify_network

        summary = dataclasses.asdict(verify_network(target, property, **_given(options, _NETWORK)))
        answer(as_json, summary, _network_lines(summary))
    return _EXIT_CODES[summary["result"]]


def _given(options: dict[str, Any], form: str) -> dict[str, Any]:
    """The options that were given, with `env` made. One of another form of the command is refused."""
    given = {name: value for name, value in options.items() if value not in (None, ()) and value is not False}
    for name in given:
        if (owners := [each for each in _OPTIONS if name in _OPTIONS[each]]) and form not in owners:
            raise InputError(f"--{name.replace('_', '-')} is for `verify {owners[0]}`.")
    if "env" in given:
        import gymnasium

        try:
            given["env"] = click.get_current_context().with_resource(gymnasium.make(given["env"]))
        except (gymnasium.error.Error, ImportError) as error:
            raise InputError(f"--env {given['env']}: {error}") from error
    return given


def _policy(model: Path, path: Path, plot: Path | None = None, axes: str = "", **options: Any) -> Certificate:
    """The `options` are those of `certify`, as they were typed."""
    from repairrl.plot import check_axes
    from repairrl.runtime import Shield
    from repairrl.traces.reading import read_actions
    from repairrl.verify.policies import certify
    from repairrl.verify.policies.certificate import check_picture
    from repairrl.verify.readers.models import files_of

    shield = Shield.load(path)
    inputs = [variable.name for variable in shield.variables if variable.owner == "env"]
    if "observe" not in options:
        names = ", ".join(inputs)
        raise InputError(f"Say what each number of an observation is, as in --observe '{names}'.")
    shown = [name.strip() for name in axes.split(",")] if axes else []
    if len(shown) > 2 or (shown and plot is None):
        raise InputError("--axes takes one or two variables, and goes with --plot.")
    check_axes(inputs, shown)
    if plot is not None:
        check_output(plot, [*files_of(model), path, *map(options.get, ("actions", "before", "normalize"))])
        check_picture(plot)
    if "actions" in options:
        options["actions"] = read_actions(options["actions"], shield.variables)
    if "thresholds" in options:
        options["thresholds"] = [[*filter(str.strip, part.split(","))] for part in options["thresholds"]]
    certificate = certify(model, shield, **options)
    if plot is not None:
        certificate.plot(*shown, path=plot)
    return certificate


def _flight(
    policy: Path | None = None,
    out: Path = Path("runs/flight"),
    resolution: float | None = None,
    solver: SolverName | None = None,
    workers: int | None = None,
    timeout: float | None = None,
    **training: int,
) -> dict[str, Any]:
    """Any of the options of `training` asks for a new policy."""
    start, quiet = time.monotonic(), not sys.stderr.isatty()
    require("matplotlib", "verify")
    from repairrl.verify.engine.solvers import choose_solver
    from repairrl.verify.engine.workers import run_in_worker
    from repairrl.verify.flight.policy import SHIPPED, TIMESTEPS, load_policy, to_onnx, train_policy
    from repairrl.verify.flight.report import write_report
    from repairrl.verify.flight.run import RESOLUTION, check_resolution, verify_flight
    from repairrl.verify.readers.models import files_of

    solver = choose_solver(solver)
    resolution = check_resolution(RESOLUTION if resolution is None else resolution)
    if policy and training:
        raise InputError("--policy loads a policy; --train, --timesteps and --seed train one. Choose one.")
    source = policy or (None if training else SHIPPED)
    is_there = source is not None and source.resolve() == (out / "policy.onnx").resolve()
    if source is not None:
        written = [*_FLIGHT_FILES, *([] if is_there else ["policy.onnx"])]
        check_overwriting([out / name for name in written], files_of(source))
    make_folder(out)
    if source is not None:
        network = load_policy(source)
    else:
        train = partial(train_policy, training.get("timesteps", TIMESTEPS), training.get("seed", 0))
        try:
            with progress_bar("Training", quiet=quiet) as show:
                network = run_in_worker(train, timeout=timeout, since=start, on_report=show)
        except LimitError as error:
            return {"result": "unknown", "limit": str(error)}
    if not is_there:
        write_atomically(out / "policy.onnx", to_onnx(network))
    left = None if timeout is None else max(0.0, start + timeout - time.monotonic())
    with progress_bar("Verifying", quiet=quiet) as show:
        proof = verify_flight(
            network, resolution=resolution, solver=solver, workers=workers, timeout=left, on_progress=show
        )
    return {**write_report(proof, out), "path": str(out)}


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
