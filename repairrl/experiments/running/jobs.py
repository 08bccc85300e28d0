"""A sweep's unit of work: train one model, then evaluate every arm that uses it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from repairrl._support.files import make_folder
from repairrl.experiments.cases.case import Agent, Arm, get_case
from repairrl.experiments.records import RunRecord, RunSettings
from repairrl.experiments.running.evaluation import evaluate, trained_agent
from repairrl.experiments.running.settings import Sweep

Records = dict[Path, RunRecord]
"""Records by the file that each belongs in."""


@dataclass(frozen=True)
class SweepJob:
    run: RunSettings
    arms: tuple[Arm, ...]
    episodes: int
    folder: Path

    @property
    def training_path(self) -> Path:
        return self.folder / "train" / self.run.name / "training.json"

    def evaluation_path(self, arm: Arm) -> Path:
        return self.folder / "eval" / f"{self.run.with_arm(arm.name).name}.json"

    def training(self) -> RunRecord | None:
        path = self.training_path
        return RunRecord.read(path).expect(self.run, path) if path.exists() else None

    def evaluation(self, arm: Arm) -> RunRecord | None:
        path = self.evaluation_path(arm)
        record = RunRecord.read(path).expect(self.run.with_arm(arm.name), path) if path.exists() else None
        return record if record and len(record.episodes) == self.episodes else None

    def is_done(self) -> bool:
        return all([self.training(), *map(self.evaluation, self.arms)])


def jobs_of(sweep: Sweep, folder: Path) -> list[SweepJob]:
    """Seed by seed, so that a sweep that is cut short has every arm."""
    users: dict[str, list[Arm]] = {}
    for arm in sweep.chosen_arms:
        users.setdefault(arm.trains_as or arm.name, []).append(arm)
    return [
        SweepJob(sweep.run(name, seed), tuple(arms), sweep.episodes, folder.absolute())
        for seed in sweep.seeds
        for name, arms in users.items()
    ]


def perform(job: SweepJob) -> Records:
    """Do what is still missing of the job, saving each part as it ends."""
    symbolic = get_case(job.run.case).arm(job.run.arm).algorithm == "symbolic"
    if symbolic:
        training = job.training() or evaluate(job.run, _controller(job.run), job.episodes, "training").record
    else:
        from repairrl.experiments.running.training import train

        model, training = train(job.run, job.training_path.parent)
    records = {job.training_path: training}
    for arm in job.arms:
        agent = _controller(job.run) if symbolic else trained_agent(model, arm, job.run.seed)
        record = job.evaluation(arm) or evaluate(job.run.with_arm(arm.name), agent, job.episodes).record
        records[job.evaluation_path(arm)] = record
        save(records)
    return records


def save(records: Records) -> None:
    for path, record in records.items():
        make_folder(path.parent)
        record.save(path)


def _controller(run: RunSettings) -> Agent:
    from repairrl.experiments.cases.minepump import Controller

    return lambda env: Controller(run.arm)
