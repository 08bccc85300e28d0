"""`repairrl doctor`."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout

import click

from repairrl.cli import common
from repairrl.cli.common import print_json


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
    findings = []
    for finding in diagnose():
        findings.append(finding)
        if not as_json:
            print(f"{finding.name:<9}{finding.status:<9}" + finding.detail.replace("\n", "\n" + " " * 18))
    if as_json:
        print_json(
            {
                f.name: {"available": f.status == "ok", "status": f.status, "detail": f.detail}
                for f in findings
            }
        )
    return 2 if any(finding.status == "broken" for finding in findings) else 0
