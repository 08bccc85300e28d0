"""`repairrl run`: train under a shield, then deploy where an assumption fails."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from repairrl._support.files import make_folder, write_atomically
from repairrl._support.optional import require
from repairrl.cli import common
from repairrl.cli.common import answer, path_option
from repairrl.cli.progress import progress_bar
from repairrl.errors import InputError

if TYPE_CHECKING:
    from repairrl.experiments.cases.case import Agent
    from repairrl.experiments.records import RunRecord, RunSettings
    from repairrl.experiments.running.evaluation import Evaluation

_TIMESTEPS = {"minepump": 100_000, "seaquest": 50_000}


_SHIELDS = (
    "minepump: none, static1, static2, static-star, adaptive, continual. "
    "seaquest: none, naive, static, repaired, adaptive."
)


@click.command()
@common.case
@click.option("--shield", default="adaptive", metavar="NAME", help=_SHIELDS)
@click.option(
    "--agent",
    type=click.Choice(["train", "random", "scripted"]),
    help="Default: train, or random without the rl extra.",
)
@click.option(
    "--timesteps",
    type=click.IntRange(min=1),
    help="Training steps. Default: 100,000, and 50,000 for seaquest.",
)
@click.option("--episodes", type=click.IntRange(min=1), default=20, help="Deployment episodes.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="Seeds everything.")
@click.option(
    "--observation", type=click.Choice(["features", "pixels"]), default="features", help="Seaquest only."
)
@click.option("--fault-level", default=48, help="Seaquest: the oxygen at which the rate changes.")
@click.option("--fault-rate", default=2, help="Seaquest: the rate from then on.")
@path_option("--out", metavar="DIR", help="Keep the model, the results and the repair here.")
@common.as_json
def run(
    case: str,
    shield: str,
    agent: str | None,
    timesteps: int | None,
    episodes: int,
    seed: int,
    out: Path | None,
    as_json: bool,
    **world: object,
) -> None:
    """Train an agent under a shield, then deploy it where an assumption fails."""
    from repairrl.experiments.cases.case import get_case
    from repairrl.experiments.reporting import metrics
    from repairrl.experiments.running.evaluation import evaluate, random_agent
    from repairrl.experiments.running.settings import Sweep

    options = {"case": case, "seeds": [seed], "timesteps": timesteps or _TIMESTEPS[case], **world}
    settings = Sweep.checked(options, "Wrong option").run(shield, seed)
    if get_case(settings.case).arm(shield).algorithm == "symbolic":
        raise InputError(f"'{shield}' is a controller, which only `repairrl reproduce` runs. {_SHIELDS}")
    if case == "seaquest":
        require("ale_py", "atari")
    agent = agent or _default_agent()
    if out:
        make_folder(out)
    training, deployed = None, random_agent if agent == "random" else get_case(settings.case).script
    if agent == "train":
        deployed, training = _train(settings, out, quiet=as_json)
    evaluation = evaluate(settings, deployed, episodes)
    result = {
        "case": case,
        "shield": shield,
        "agent": agent,
        "seed": seed,
        "timesteps": training.steps if training else 0,
        "train": metrics.summary(training.episodes if training else ()),
        "eval": metrics.summary(evaluation.record.episodes),
        "repairs": evaluation.record.repairs,
    }
    if out:
        evaluation.record.save(out / "evaluation.json")
        write_atomically(out / "result.json", json.dumps(result, indent=2) + "\n")
        if evaluation.repairs and evaluation.shield:
            write_atomically(out / "repaired.spectra", evaluation.shield.specification_text)
    answer(as_json, result, _told(result, evaluation))


def require_training() -> None:
    for module in ("stable_baselines3", "sb3_contrib", "threadpoolctl"):
        require(module, "rl")


def _default_agent() -> str:
    if find_spec("stable_baselines3"):
        return "train"
    logging.getLogger("repairrl").warning(
        "Deploying a random agent, because training needs the 'rl' extra: pip install '.[rl]'"
    )
    return "random"


def _train(settings: RunSettings, out: Path | None, *, quiet: bool) -> tuple[Agent, RunRecord]:
    require_training()
    from repairrl.experiments.cases.case import get_case
    from repairrl.experiments.running.evaluation import trained_agent
    from repairrl.experiments.running.training import train

    with progress_bar("Training", settings.timesteps, quiet=quiet) as show:
        model, record = train(settings, out, show)
        show(settings.timesteps)
    return trained_agent(model, get_case(settings.case).arm(settings.arm), settings.seed), record


def _told(result: dict[str, Any], evaluation: Evaluation) -> Iterator[str]:
    for repair in evaluation.repairs:
        yield repair.explain().rstrip() + "\n"
    yield f"{result['case']}, shield {result['shield']}, agent {result['agent']}, seed {result['seed']}"
    yield f"{'':12}{'episodes':>9}{'reward':>10}{'success':>9}{'override rate':>15}"
    for label, row in (("training", result["train"]), ("deployment", result["eval"])):
        if row:
            figures = f"{row['reward']:10.1f}{row['success']:9.2f}{row['override_rate']:15.2f}"
            yield f"{label:12}{row['episodes']:9}{figures}"
    deployed = result["eval"]
    endings = ", ".join(f"{end} {count}" for end, count in deployed["endings_after_fault"].items()) or "none"
    if result["case"] == "seaquest":
        yield f"Passed the change of oxygen rate: {deployed['fault_seen']}. They ended by: {endings}."
    else:
        yield f"Episodes in which methane came with high water: {deployed['fault_seen']}."
    yield f"Repairs: {len(evaluation.repairs)}."
