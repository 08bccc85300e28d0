"""Small programs that stand in for external tools, and run as real subprocesses."""

import sys
import textwrap
from pathlib import Path


def program(folder, name, source):
    """Write an executable Python program, which finds `os`, `sys`, `time` and `Path` imported."""
    path = Path(folder) / name
    path.parent.mkdir(parents=True, exist_ok=True)
    script = path.with_name(f"{name}.py")
    script.write_text("import os, sys, time\nfrom pathlib import Path\n" + textwrap.dedent(source))
    # A shebang cannot hold a path with a space in it.
    path.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{script}" "$@"\n')
    path.chmod(0o755)
    return path
