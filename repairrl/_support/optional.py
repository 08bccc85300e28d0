"""Optional packages: a missing one is reported with the extra that installs it."""

from __future__ import annotations

from importlib.util import find_spec

from repairrl.errors import ToolError


def require(module: str, extra: str) -> None:
    """Raise unless the top-level `module` is installed."""
    if find_spec(module) is None:
        raise ToolError(
            f"This needs the package '{module}', which comes with RepairRL's '{extra}' extra. "
            f"In RepairRL's folder, run: pip install '.[{extra}]'"
        )
