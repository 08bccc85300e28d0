"""Writes a sweep's tables and pictures: CSV, Markdown and one self-contained HTML page."""

from __future__ import annotations

import base64
import csv
import io
from dataclasses import dataclass
from pathlib import Path

from repairrl._support.files import write_atomically
from repairrl._support.resources import render
from repairrl.experiments.reporting import figures
from repairrl.experiments.reporting.tables import ArmResults, ResultTable, collect, tables_of
from repairrl.experiments.running.settings import Sweep, budget


@dataclass(frozen=True)
class _Picture:
    name: str
    caption: str
    content: bytes

    @property
    def address(self) -> str:
        return f"data:image/{Path(self.name).suffix[1:]};base64,{base64.b64encode(self.content).decode()}"


def write_report(sweep: Sweep, folder: Path) -> list[ResultTable]:
    """Report the runs that have finished. Each row says how many seeds it has."""
    results = collect(sweep, folder)
    tables = tables_of(sweep, results)
    write_atomically(folder / "results.csv", _csv(sweep, tables))
    pictures = _pictures(sweep, results)
    for picture in pictures:
        write_atomically(folder / picture.name, picture.content)
    context = {"sweep": sweep, "paper": budget(sweep.case, "paper"), "tables": tables, "pictures": pictures}
    for suffix in ("md", "html"):
        write_atomically(folder / f"report.{suffix}", render(f"reproduction.{suffix}.j2", **context))
    return tables


def _pictures(sweep: Sweep, results: list[ArmResults]) -> list[_Picture]:
    curves = _Picture("learning-curves.png", "Learning curves", figures.learning_curves(sweep, results))
    run = sweep.run("adaptive", sweep.seeds[0])
    regions = "The winning region before and after a live repair"
    if sweep.case == "minepump":
        return [curves, _Picture("winning-region.png", regions, figures.minepump_regions(run))]
    dives = figures.Dive(run.with_arm("static")), figures.Dive(run)
    return [
        curves,
        _Picture("winning-region.png", regions, figures.seaquest_regions(*dives)),
        _Picture("dive.gif", "The scripted diver, static and adaptive", figures.dive_animation(dives)),
    ]


def _csv(sweep: Sweep, tables: list[ResultTable]) -> str:
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(("table", "row", "column", "mean", "standard_error", "paper", "seeds", "budget"))
    writer.writerows(
        (table.name, row.label, column, cell.mean, cell.error, cell.paper, row.seeds, sweep.label)
        for table in tables
        for row in table.rows
        for column, cell in zip(table.columns, row.cells, strict=True)
    )
    return file.getvalue()
