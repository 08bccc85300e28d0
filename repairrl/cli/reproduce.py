"""`repairrl reproduce`: the paper's tables and figures for a case study."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from repairrl._support.exits import CRASH_EXIT_CODE
from repairrl._support.files import make_folder
from repairrl._support.optional import require
from repairrl.cli import common
from repairrl.cli.common import answer, path_option
from repairrl.cli.files import check_overwriting
from repairrl.cli.progress import progress_bar
from repairrl.cli.run import require_training
from repairrl.errors import InputError

if TYPE_CHECKING:
    from repairrl.experiments.records import CaseName
    from repairrl.experiments.running.settings import Sweep


@click.command()
@common.case
@click.option(
    "--budget",
    type=click.Choice(["quick", "paper"]),
    help="quick (the default) takes 15 to 35 minutes on two cores.",
)
@path_option("--settings", help="A sweep of your own, in TOML or JSON.")
@path_option("--out", metavar="DIR", help="Default: runs/CASE-BUDGET. A sweep there resumes.")
@click.option("--workers", type=click.IntRange(min=1), help="Runs at a time. Default: one a core.")
@click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster; 'local' starts one.")
@common.as_json
def reproduce(
    case: CaseName,
    budget: str | None,
    settings: Path | None,
    out: Path | None,
    workers: int | None,
    ray: str | None,
    as_json: bool,
) -> int:
    """Train and evaluate every arm of a case study, and write the paper's tables and figures."""
    require_training()
    require("matplotlib", "rl")
    if case == "seaquest":
        require("ale_py", "atari")
    from repairrl.experiments.reporting.report import write_report

    sweep = _sweep(case, budget, settings)
    folder = out or Path("runs") / f"{case}-{settings.stem if settings else budget or 'quick'}"
    _prepare(sweep, folder, settings)
    failures = _run(sweep, folder, workers, ray, quiet=as_json)
    # The pictures break an assumption on purpose, which is nothing to warn of.
    logging.disable(logging.WARNING)
    try:
        tables = write_report(sweep, folder)
    finally:
        logging.disable(logging.NOTSET)
    rows = [dataclasses.asdict(table) for table in tables]
    result = {"budget": sweep.label, "path": str(folder), "tables": rows, "failures": failures}
    told = (folder / "report.md").read_text(encoding="utf-8").partition("\n## Learning curves")[0]
    answer(as_json, result, [told, f"Tables and pictures: {folder / 'report.html'}"])
    if failures:
        print(f"{len(failures)} runs failed. The same command tries them again.", file=sys.stderr)
    return CRASH_EXIT_CODE if failures else 0


def _sweep(case: CaseName, name: str | None, path: Path | None) -> Sweep:
    from repairrl.experiments.running.settings import Sweep, budget

    if path is None:
        return budget(case, name or "quick")
    if name:
        raise InputError("Give --budget or --settings, not both.")
    sweep = Sweep.read(path)
    if sweep.case != case:
        raise InputError(f"{path}: it is a sweep of {sweep.case}, not of {case}.")
    return sweep


def _prepare(sweep: Sweep, folder: Path, settings: Path | None) -> None:
    written = ("results.csv", "report.md", "report.html", "*.png", "*.gif", "train/*/*", "eval/*.json")
    check_overwriting((file for name in written for file in folder.glob(name)), [settings])
    make_folder(folder)
    # A sweep may be resumed from its own copy of the settings, which then stays as it is.
    copy = folder / "settings.json"
    if not (settings and copy.exists() and copy.samefile(settings)):
        sweep.save(copy)


def _run(sweep: Sweep, folder: Path, workers: int | None, ray: str | None, *, quiet: bool) -> dict[str, str]:
    """Run what is not yet done. Returns what went wrong, by run."""
    from repairrl._support.workers import cores
    from repairrl.experiments.running.cluster import run_on_ray
    from repairrl.experiments.running.jobs import jobs_of
    from repairrl.experiments.running.sweep import estimated_seconds, run_locally

    jobs = jobs_of(sweep, folder)
    waiting = [job for job in jobs if not job.is_done()]
    workers = workers or cores()
    if not waiting:
        return {}
    minutes = estimated_seconds(waiting, workers) / 60
    estimate = f"{minutes / 60:.0f} hours" if minutes > 180 else f"{max(minutes, 1):.0f} min"
    failures = {}
    # Ray too prints its news on standard output.
    with contextlib.redirect_stdout(sys.stderr), progress_bar("Runs", len(jobs), quiet=quiet) as show:
        print(f"{sweep.case}: {sweep.label}.")
        print(f"{len(waiting)} of {len(jobs)} runs to do: about {estimate} with {workers} at a time.")
        show(done := len(jobs) - len(waiting))
        for job, problem in run_on_ray(waiting, ray, workers) if ray else run_locally(waiting, workers):
            if problem:
                failures[job.run.name] = problem
            print(f"{job.run.name}: {f'failed: {problem}' if problem else 'done'}")
            show(done := done + 1)
    return failures
