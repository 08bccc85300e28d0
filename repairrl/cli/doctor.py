"""`repairrl doctor`."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout

import click

from repairrl.cli import common
from repairrl.cli.common import answer


@click.command()
@click.option("--build-image", is_flag=True, help="First build the Docker image that runs SPECTRA_JAR.")
@common.as_json
def doctor(build_image: bool, as_json: bool) -> int:
    """Show which engines and tools are usable, and how to get the rest. Exit 2 if one is broken."""
    from repairrl.toolchain.diagnosis import diagnose
    from repairrl.toolchain.spectra import launcher

    if build_image:
        with redirect_stdout(sys.stderr):
            print(f"Built the image {launcher.build_image()}.")
    findings = {}
    for tool in diagnose():
        findings[tool.name] = {"available": tool.status == "ok", "status": tool.status, "detail": tool.detail}
        if not as_json:
            print(f"{tool.name:<9}{tool.status:<9}" + tool.detail.replace("\n", "\n" + " " * 18))
    answer(as_json, findings)
    return 2 if any(finding["status"] == "broken" for finding in findings.values()) else 0
