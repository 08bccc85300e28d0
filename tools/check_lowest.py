"""Install the lowest versions that pyproject.toml allows for the core, and run a smoke test on them.

RepairRL is built and installed as a wheel in a scratch environment, and tried from outside the checkout.
Packages that only its dependencies need get their newest versions, as they would for a user.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_LOWER_BOUND = re.compile(r"(?:>=|~=|==)\s*([\w.]+)")


def lowest(requirement: str) -> str:
    """The requirement pinned to its lower bound: `dd>=0.6,<1; marker` becomes `dd==0.6; marker`."""
    versions, semicolon, marker = requirement.partition(";")
    bound = _LOWER_BOUND.search(versions)
    if bound is None:
        sys.exit(f"error: the dependency {requirement!r} has no lower bound to test.")
    name = re.split(r"[<>=~!]", versions)[0].strip()
    return f"{name}=={bound[1]}{semicolon}{marker}"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    pins = [lowest(requirement) for requirement in project["dependencies"]]
    print("Installing", ", ".join(pin.partition(";")[0] for pin in pins), flush=True)
    with tempfile.TemporaryDirectory(prefix="repairrl-lowest-") as scratch:
        venv.create(f"{scratch}/venv", with_pip=True)
        # In isolated mode, PYTHONPATH cannot put the checkout in the wheel's place.
        python = [f"{scratch}/venv/bin/python", "-I"]
        install = ["-m", "pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check"]
        for arguments in ([*install, str(ROOT), *pins], [str(ROOT / "tools" / "smoke_test.py")]):
            if subprocess.run([*python, *arguments], cwd=scratch, check=False).returncode:
                sys.exit("error: RepairRL does not work with its lowest declared versions.")


if __name__ == "__main__":
    main()
