"""What `repairrl check` does, without Typer, which takes longer to start than most checks take."""

from __future__ import annotations

import gc
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from repairrl.cli.progress import run_with_progress

_LIMITS = {
    "--timeout": ("timeout", r"[0-9]{1,9}(\.[0-9]+)?", float),
    "--memory": ("memory", "[1-9][0-9]{0,8}", int),
}


def plain_options(arguments: Sequence[str]) -> dict[str, Any] | None:
    """The arguments of `run_check`, or None for any command line that should be left to Typer."""
    options: dict[str, Any] = {}
    words = iter(arguments)
    for word in words:
        if word == "--json":
            options["as_json"] = True
        elif word in _LIMITS:
            name, pattern, convert = _LIMITS[word]
            if not re.fullmatch(pattern, value := next(words, "")):
                return None
            options[name] = convert(value)
        elif word.startswith("-") or "spec" in options or not Path(word).is_file():
            return None
        else:
            options["spec"] = Path(word)
    return options if "spec" in options else None


def run_check(
    spec: Path,
    *,
    oracle: str = "embedded",
    second_oracle: str | None = None,
    timeout: float | None = None,
    memory: int | None = None,
    as_json: bool = False,
) -> int:
    """Print the verdict, and return the exit code."""

    def work() -> dict[str, Any]:
        # Only the worker imports the solver: it ends without freeing all that, and this process cannot.
        gc.disable()
        from repairrl.engines import get_oracle
        from repairrl.game.verdict import check
        from repairrl.spec import Specification

        loaded = Specification.load(spec)
        gc.freeze()
        gc.enable()
        second = get_oracle(second_oracle) if second_oracle else None
        return asdict(check(loaded, oracle=get_oracle(oracle), cross_check=second))

    result = run_with_progress(f"Checking {spec.name}", work, timeout=timeout, memory_mb=memory)
    if as_json:
        import json

        print(json.dumps(result))
    else:
        word = "realizable" if result["realizable"] else "unrealizable"
        print(f"{spec}: {word}" + (" (both oracles agree)" if result["confirmed_by"] else ""))
        if not result["realizable"]:
            print("`repairrl explain` shows why.")
    return 0 if result["realizable"] else 1
