"""Options and output that the commands share."""

from __future__ import annotations

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class OracleName(StrEnum):
    embedded = "embedded"
    spectra = "spectra"


class LearnerName(StrEnum):
    clingo = "clingo"
    ilasp = "ilasp"


SpecArgument = Annotated[Path, typer.Argument(metavar="SPEC", help="A Spectra specification.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
TimeoutOption = Annotated[
    float | None,
    typer.Option("--timeout", metavar="SECONDS", min=0, help="Stop after this long, with exit 3."),
]
MemoryOption = Annotated[
    int | None,
    typer.Option("--memory", metavar="MB", min=1, help="Stop above this much memory, with exit 3."),
]
OracleOption = Annotated[OracleName, typer.Option("--oracle", help="Who decides realizability.")]
LearnerOption = Annotated[LearnerName, typer.Option("--learner", help="Who solves the learning tasks.")]
ActionsOption = Annotated[
    Path | None,
    typer.Option("--actions", metavar="FILE", help="The outputs of each action, one a row. Default: all."),
]


def print_json(result: object) -> None:
    print(json.dumps(result))
