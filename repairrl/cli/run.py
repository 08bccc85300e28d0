"""`repairrl run`: train under a shield, then deploy where an assumption fails."""

from __future__ import annotations

import json
import logging
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from repairrl._support.files import make_folder, write_atomically
from repairrl._support.optional import require
from repairrl.cli.common import JsonOption, print_json
from repairrl.errors import InputError

if TYPE_CHECKING:
    from rich.progress import Progress

    from repairrl.experiments.cases.case import Agent
    from repairrl.experiments.records import RunRecord, RunSettings
    from repairrl.experiments.running.evaluation import Evaluation

_TIMESTEPS = {"minepump": 100_000, "seaquest": 50_000}


class CaseName(StrEnum):
    minepump = "minepump"
    seaquest = "seaquest"


class AgentName(StrEnum):
    train = "train"
    random = "random"
    scripted = "scripted"


class ObservationName(StrEnum):
    features = "features"
    pixels = "pixels"


CaseArgument = Annotated[CaseName, typer.Argument(metavar="CASE", help="minepump or seaquest.")]
_SHIELDS = (
    "minepump: none, static1, static2, static-star, adaptive, continual. "
    "seaquest: none, naive, static, repaired, adaptive."
)


def run(
    case: CaseArgument,
    shield: Annotated[str, typer.Option(metavar="NAME", help=_SHIELDS)] = "adaptive",
    agent: Annotated[
        AgentName | None, typer.Option(help="Default: train, or random without the rl extra.")
    ] = None,
    timesteps: Annotated[
        int | None, typer.Option(min=1, help="Training steps. Default: 100,000, and 50,000 for seaquest.")
    ] = None,
    episodes: Annotated[int, typer.Option(min=1, help="Deployment episodes.")] = 20,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="Seeds everything.")] = 0,
    observation: Annotated[ObservationName, typer.Option(help="Seaquest only.")] = ObservationName.features,
    fault_level: Annotated[int, typer.Option(help="Seaquest: the oxygen at which the rate changes.")] = 48,
    fault_rate: Annotated[int, typer.Option(help="Seaquest: the rate from then on.")] = 2,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the model, the results and the repair here.")
    ] = None,
    json_output: JsonOption = False,
) -> None:
    """Train an agent under a shield, then deploy it where an assumption fails."""
    from repairrl.experiments.cases.case import get_case
    from repairrl.experiments.reporting import metrics
    from repairrl.experiments.running.settings import Sweep

    options = {
        "case": case.value,
        "seeds": [seed],
        "timesteps": timesteps or _TIMESTEPS[case],
        "observation": observation.value,
        "fault_level": fault_level,
        "fault_rate": fault_rate,
    }
    settings = Sweep.checked(options, "Wrong option").run(shield, seed)
    if get_case(settings.case).arm(shield).algorithm == "symbolic":
        raise InputError(f"'{shield}' is a controller, which only `repairrl reproduce` runs. {_SHIELDS}")
    if case is CaseName.seaquest:
        require("ale_py", "atari")
    agent = agent or _default_agent()
    if out:
        make_folder(out)
    training, evaluation = _play(settings, agent, episodes, out, quiet=json_output)
    result = {
        "case": case.value,
        "shield": shield,
        "agent": agent.value,
        "seed": seed,
        "timesteps": training.steps if training else 0,
        "train": metrics.summary(training.episodes if training else ()),
        "eval": metrics.summary(evaluation.record.episodes),
        "repairs": evaluation.record.repairs,
    }
    if out:
        _save(out, result, evaluation)
    if json_output:
        print_json(result)
    else:
        _print(result, evaluation)


def progress_bar(*, quiet: bool) -> Progress:
    from rich import progress
    from rich.console import Console

    columns = *progress.Progress.get_default_columns(), progress.MofNCompleteColumn()
    return progress.Progress(*columns, console=Console(stderr=True), disable=quiet, refresh_per_second=2)


def require_training() -> None:
    for module in ("stable_baselines3", "sb3_contrib", "threadpoolctl"):
        require(module, "rl")


def _default_agent() -> AgentName:
    if find_spec("stable_baselines3"):
        return AgentName.train
    logging.getLogger("repairrl").warning(
        "Deploying a random agent, because training needs the 'rl' extra: pip install '.[rl]'"
    )
    return AgentName.random


def _play(
    settings: RunSettings, name: AgentName, episodes: int, out: Path | None, *, quiet: bool
) -> tuple[RunRecord | None, Evaluation]:
    from repairrl.experiments.cases.case import get_case
    from repairrl.experiments.running.evaluation import evaluate, random_agent

    training = None
    agent = random_agent if name is AgentName.random else get_case(settings.case).script
    if name is AgentName.train:
        agent, training = _train(settings, out, quiet=quiet)
    return training, evaluate(settings, agent, episodes)


def _train(settings: RunSettings, out: Path | None, *, quiet: bool) -> tuple[Agent, RunRecord]:
    require_training()
    from repairrl.experiments.cases.case import get_case
    from repairrl.experiments.running.evaluation import trained_agent
    from repairrl.experiments.running.training import train

    with progress_bar(quiet=quiet) as bar:
        task = bar.add_task("Training", total=settings.timesteps)
        model, record = train(settings, out, lambda steps: bar.update(task, completed=steps))
        bar.update(task, completed=settings.timesteps)
    return trained_agent(model, get_case(settings.case).arm(settings.arm), settings.seed), record


def _save(out: Path, result: dict[str, Any], evaluation: Evaluation) -> None:
    evaluation.record.save(out / "evaluation.json")
    write_atomically(out / "result.json", json.dumps(result, indent=2) + "\n")
    if evaluation.repairs and evaluation.shield:
        write_atomically(out / "repaired.spectra", evaluation.shield.specification_text)


def _print(result: dict[str, Any], evaluation: Evaluation) -> None:
    for repair in evaluation.repairs:
        print(repair.explain().rstrip(), end="\n\n")
    print(f"{result['case']}, shield {result['shield']}, agent {result['agent']}, seed {result['seed']}")
    print(f"{'':12}{'episodes':>9}{'reward':>10}{'success':>9}{'override rate':>15}")
    for label, row in (("training", result["train"]), ("deployment", result["eval"])):
        if row:
            figures = f"{row['reward']:10.1f}{row['success']:9.2f}{row['override_rate']:15.2f}"
            print(f"{label:12}{row['episodes']:9}{figures}")
    deployed = result["eval"]
    endings = ", ".join(f"{ending} {count}" for ending, count in deployed["endings_after_fault"].items())
    if result["case"] == CaseName.seaquest:
        print(
            f"Passed the change of oxygen rate: {deployed['fault_seen']}. They ended by: {endings or 'none'}."
        )
    else:
        print(f"Episodes in which methane came with high water: {deployed['fault_seen']}.")
    print(f"Repairs: {len(evaluation.repairs)}.")
