"""Shield files of formats 1 and 2, in which every shield had a region, and some a model beside it."""

from __future__ import annotations

from typing import Any

Record = dict[str, Any]


def upgraded(record: Record) -> Record:
    """The `shield` of such a file, as format 3 has it. Format 1 had no preferences."""
    preferences = record.get("preferences")
    if preferences is not None:
        keepers = {name: _tables(keeper) for name, keeper in preferences["keepers"].items()}
        preferences = {**preferences, "original": _tables(preferences["original"]), "keepers": keepers}
    return {**_tables(record), "preferences": preferences}


def _tables(old: Record) -> Record:
    new, monitor = dict(old), dict(old["monitor"])
    region = {"region": new.pop("region"), "recovery": new.pop("recovery")}
    new["monitor"], grid = monitor, monitor.pop("model", None)
    if grid is None:
        return {**new, "method": "symbolic", "solution": region}
    monitor["checks"] = [check for check in monitor["checks"] if check["name"] != "model"]
    new["goals"] = [{**goal, "ranks": []} for goal in new["goals"]]
    grid = dict(grid)
    if (risk := grid.pop("risk", None)) is None:
        return {**new, "method": "grid", "solution": grid}
    # Counted odds were averaged over each cell, although an agent can choose its place in a real one.
    reals = [v for v in monitor["variables"] if isinstance(v["values"], dict) and "width" in v["values"]]
    averaged = grid["basis"].startswith("The odds are estimated") and any(
        variable["owner"] == "env" or variable["name"] in grid["actions"][0] for variable in reals
    )
    return {**new, "method": "risk", "solution": {**risk, "grid": grid, "averaged": averaged}}
