"""`repairrl format`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from repairrl._support.files import write_atomically
from repairrl.cli.common import JsonOption, SpecArgument, print_json
from repairrl.cli.outputs import check_output, imported_files


def format(
    spec: SpecArgument,
    portable: Annotated[
        bool, typer.Option("--portable", help="Write official Spectra that needs no other file.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write here. It may be SPEC itself.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Print a specification in a standard layout, with its comments."""
    from repairrl.spec import Specification

    specification = Specification.load(spec)
    check_output(output, imported_files(specification))
    if portable:
        specification = Specification.parse(specification.portable_text(), path=spec)
    text = specification.formatted()
    if output is not None:
        write_atomically(output, text)
    if json:
        print_json({"text": text, "portable": specification.portable, "path": output and str(output)})
    elif output is None:
        sys.stdout.buffer.write(text.encode())
