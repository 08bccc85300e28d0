"""`repairrl export`: write a shield as C."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from repairrl.cli import common
from repairrl.cli.common import answer
from repairrl.cli.progress import status_line


@click.command()
@click.argument("shield", type=Path)
@click.option("--to", type=click.Choice(["c"], case_sensitive=False), default="c", help="The language.")
@common.path_option("--output", "-o", metavar="DIR", help="Default: SHIELD's name without its ending.")
@click.option("--prefix", default="shield", help="What the public names begin with.")
@click.option("--monitor/--no-monitor", default=True, help="Include the check of the assumptions.")
@common.limits(60.0)
@common.as_json
def export(shield: Path, output: Path | None, as_json: bool, **options: Any) -> None:
    """Write a shield file as C99: shield.h, shield.c and replay.c."""
    from repairrl.api import export_shield

    with status_line("Exporting"):
        paths = export_shield(shield, output or Path(shield.stem), **options)
    told = f"Wrote {', '.join(path.name for path in paths)} to {paths[0].parent}."
    answer(as_json, {"files": [*map(str, paths)]}, [told])
