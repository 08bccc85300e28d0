"""`repairrl format`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from repairrl._support.files import write_atomically
from repairrl.cli import common
from repairrl.cli.common import answer, path_option
from repairrl.cli.files import check_output, imported_files


@click.command()
@common.spec
@click.option("--portable", is_flag=True, help="Write official Spectra that needs no other file.")
@path_option(
    "--output", "-o", help="Write here. It may be SPEC itself, unless that would change its variables."
)
@common.as_json
def format(spec: Path, portable: bool, output: Path | None, as_json: bool) -> None:
    """Print a specification in a standard layout, with its comments."""
    from repairrl.spec import Specification

    specification = Specification.load(spec)
    check_output(output, imported_files(specification))
    if portable:
        declared = {variable for variable in specification.variables if variable.owner != "aux"}
        specification = Specification.parse(specification.portable_text(), path=spec)
        if not declared.issubset(specification.variables):  # Real variables and some names are not kept.
            check_output(output, [spec])
    text = specification.formatted()
    if output is not None:
        write_atomically(output, text)
    answer(as_json, {"text": text, "portable": specification.portable, "path": output and str(output)})
    if output is None and not as_json:
        sys.stdout.buffer.write(text.encode())
