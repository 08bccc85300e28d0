"""The paper's tables, from a sweep's records."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from repairrl.experiments.cases.case import Arm
from repairrl.experiments.records import RunRecord
from repairrl.experiments.reporting import metrics
from repairrl.experiments.reporting.published import PUBLISHED
from repairrl.experiments.running.jobs import jobs_of
from repairrl.experiments.running.settings import Sweep


@dataclass(frozen=True)
class ArmResults:
    """The records of the seeds that have finished."""

    arm: Arm
    train: list[RunRecord] = field(default_factory=list)
    eval: list[RunRecord] = field(default_factory=list)


@dataclass(frozen=True)
class Cell:
    """A mean over seeds, its standard error, and the paper's figure."""

    mean: float | None
    error: float | None = None
    paper: float | None = None
    digits: int = 2

    def __str__(self) -> str:
        text = "n/a" if self.mean is None else f"{self.mean:.{self.digits}f}"
        if self.error is not None:
            text += f" ± {self.error:.{self.digits}f}"
        return text if self.paper is None else f"{text} ({self.paper:.{self.digits}f})"


@dataclass(frozen=True)
class ResultRow:
    label: str
    seeds: int | None
    cells: tuple[Cell, ...]


@dataclass(frozen=True)
class ResultTable:
    name: str
    title: str
    columns: tuple[str, ...]
    rows: tuple[ResultRow, ...]


_Columns = dict[str, metrics.Metric]
_MAIN: _Columns = {"reward": metrics.reward, "success": metrics.success}
_MINEPUMP: _Columns = {
    "in W": metrics.in_region,
    "guarantee1": metrics.episodes_keeping("guarantee1"),
    "guarantee2": metrics.episodes_keeping("guarantee2"),
}
_SEAQUEST: _Columns = {"in W": metrics.in_region, "steps with oxygen": metrics.steps_keeping("breathe")}
_EXACT_ROWS = {
    "symbolic1": "Symbolic controller 1, exact",
    "symbolic2": "Symbolic controller 2, exact",
    "optimum": "Best policy under the repaired guarantees, exact",
    "unshielded optimum": "Best policy with no shield, exact",
}
_ENDINGS = ("oxygen", "collision", "surfaced", "time")


def collect(sweep: Sweep, folder: Path) -> list[ArmResults]:
    results = {arm: ArmResults(arm) for arm in sweep.chosen_arms}
    for job in jobs_of(sweep, folder):
        training = job.training()
        for arm in job.arms:
            if training and (evaluation := job.evaluation(arm)):
                results[arm].train.append(training)
                results[arm].eval.append(evaluation)
    return list(results.values())


def tables_of(sweep: Sweep, results: Sequence[ArmResults]) -> list[ResultTable]:
    evaluated = {**_MAIN, "overrides": metrics.override_rate}
    if sweep.case == "minepump":
        return [
            _table(1, "Minepump", results, _MAIN, evaluated, _exact_rows()),
            _table(5, "Minepump diagnostics", results, _MINEPUMP, _MINEPUMP),
        ]
    return [
        _table(2, "Seaquest", results, _MAIN, evaluated),
        _table(6, "Seaquest diagnostics", results, _SEAQUEST, _SEAQUEST),
        _endings(results),
    ]


def _table(
    number: int,
    title: str,
    results: Sequence[ArmResults],
    train: _Columns,
    evaluation: _Columns,
    extra: Sequence[ResultRow] = (),
) -> ResultTable:
    names = (*(f"Train {name}" for name in train), *(f"Eval {name}" for name in evaluation))
    rows = []
    for result in results:
        sources = [(result.train, m) for m in train.values()] + [
            (result.eval, m) for m in evaluation.values()
        ]
        paper = PUBLISHED[number].get(result.arm.name, [None] * len(names))
        cells = tuple(_cell(*source, figure) for source, figure in zip(sources, paper, strict=True))
        rows.append(ResultRow(result.arm.label, len(result.eval), cells))
    return ResultTable(f"table{number}", f"Table {number}: {title}", names, (*rows, *extra))


def _cell(records: Sequence[RunRecord], metric: metrics.Metric, paper: float | None) -> Cell:
    values = [metric(record.episodes) for record in records if record.episodes]
    mean = statistics.fmean(values) if values else None
    error = statistics.stdev(values) / len(values) ** 0.5 if len(values) > 1 else None
    return Cell(mean, error, paper, digits=1 if metric is metrics.reward else 2)


def _exact_rows() -> list[ResultRow]:
    from repairrl.experiments.cases.minepump import exact_returns

    train, deployed, blank = exact_returns("training"), exact_returns("deployment"), Cell(None)
    return [
        ResultRow(
            label, None, (Cell(train[name], digits=1), blank, Cell(deployed[name], digits=1), blank, blank)
        )
        for name, label in _EXACT_ROWS.items()
    ]


def _endings(results: Sequence[ArmResults]) -> ResultTable:
    """An episode that a collision cuts short is a success that proves nothing, so count them."""
    rows = []
    for result in results:
        episodes = [episode for record in result.eval for episode in record.episodes]
        endings = [episode.ending for episode in episodes if episode.fault_seen]
        repairs = sum(len(record.repairs) for record in result.eval)
        counts = (len(episodes), len(endings), *map(endings.count, _ENDINGS), repairs)
        rows.append(ResultRow(result.arm.label, len(result.eval), tuple(Cell(n, digits=0) for n in counts)))
    columns = ("Episodes", "Passed the rate change", *(f"Then ended: {e}" for e in _ENDINGS), "Repairs")
    return ResultTable("endings", "How the evaluation episodes ended", columns, tuple(rows))
