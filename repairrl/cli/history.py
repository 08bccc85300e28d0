"""`repairrl history`: the story that a journal tells."""

from __future__ import annotations

from pathlib import Path

import click

from repairrl._support.files import write_atomically
from repairrl.cli import common
from repairrl.cli.common import answer, path_option
from repairrl.cli.files import check_output
from repairrl.errors import InputError


@click.command()
@click.argument("folder", type=Path, metavar="DIR")
@path_option("--html", "-o", help="Also write it as one self-contained page.")
@common.as_json
def history(folder: Path, html: Path | None, as_json: bool) -> None:
    """Print every violation, repair and rollback in a wrapper's journal."""
    from repairrl.supervisor.journal.folder import EXPLANATION, INDEX, SHIELD, SPECIFICATION
    from repairrl.supervisor.journal.story import Story

    if html is not None:
        if html.suffix.lower() not in (".html", ".htm") and folder.resolve() in html.resolve().parents:
            raise InputError(f"{html}: a page inside the journal must end in .html, to spare its own files.")
        versions = [
            file for name in (SHIELD, SPECIFICATION, EXPLANATION) for file in folder.glob(f"v*/{name}")
        ]
        check_output(html, [folder / INDEX, *versions])
    story = Story.read(folder)
    if html is not None:
        write_atomically(html, story.html())
    answer(as_json, story.to_json(), [story.text().removesuffix("\n")])
