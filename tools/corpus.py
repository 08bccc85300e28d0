"""Compare RepairRL's verdicts with Spectra's on its public corpus, and check that printing loses nothing.

Results are saved as they come. `--resume` keeps those of the last run that agree, and redoes the rest.
"""

from __future__ import annotations

import argparse
import csv
import json
import logging
import os
import re
import sys
import time
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from repairrl._support.files import read_text
from repairrl._support.limits import run_bounded
from repairrl.errors import InputError, LimitError
from repairrl.game.oracle import EmbeddedOracle
from repairrl.spec import Specification
from repairrl.spec.printing.layout import format_module
from repairrl.spec.syntax.parser import parse_module
from repairrl.spec.syntax.source import Source
from repairrl.symbolic.bdd import preload

ROOT = Path(__file__).parent.parent
DECIDED = ("realizable", "unrealizable")


@dataclass(frozen=True)
class Result:
    """`ours` is a verdict, "error" (a located message), "timeout", "crash", or "read" when not solved."""

    path: str
    spectra: str
    ours: str
    seconds: float = 0.0
    note: str = ""

    @property
    def good(self) -> bool:
        if self.spectra in DECIDED:
            return self.ours in (self.spectra, "read")
        return self.ours != "crash"


def check_printing(path: Path) -> None:
    source = Source(read_text(path), str(path))
    module = parse_module(source)
    if parse_module(Source(format_module(module, source), "printed")) != module:
        raise AssertionError("printing and parsing again gives another tree")


def examine(folder: Path, path: str, spectra: str, options: argparse.Namespace) -> Result:
    def work(_: object) -> tuple[str, float]:
        logging.disable(logging.WARNING)
        preload()
        start = time.process_time()
        if options.printing:
            check_printing(folder / path)
            return "read", round(time.process_time() - start, 2)
        verdict = DECIDED[not EmbeddedOracle().realizable(Specification.load(folder / path))]
        return verdict, round(time.process_time() - start, 2)

    try:
        return Result(path, spectra, *run_bounded(work, timeout=options.timeout, memory_mb=options.memory))
    except LimitError as error:
        return Result(path, spectra, "timeout", note=str(error))
    except InputError as error:
        line = str(error).splitlines()[0].removeprefix(f"{folder}/")
        return Result(path, spectra, "error" if re.search(r":\d+:\d+: ", line) else "crash", note=line)
    except Exception as error:
        return Result(path, spectra, "crash", note=repr(error))


def content(path: Path) -> tuple[bytes, ...]:
    """The corpus holds many files several times. They are the same if what they import is, too."""
    data = path.read_bytes()
    imports = (path.parent / os.fsdecode(name) for name in re.findall(rb'import\s*"([^"]*)"', data))
    return data, *(file.read_bytes() if file.is_file() else b"" for file in imports)


def summarise(results: list[Result]) -> None:
    counts = Counter((result.spectra, result.ours) for result in results)
    print(f"\n{'Spectra':<14}{'RepairRL':<14}files")
    for (spectra, ours), count in sorted(counts.items()):
        print(f"{spectra:<14}{ours:<14}{count}")
    decided = [result for result in results if result.spectra in DECIDED]
    print(f"\n{sum(result.good for result in decided)} of the {len(decided)} that Spectra decides are right.")
    print(f"CPU seconds in all: {sum(result.seconds for result in results):.0f}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filter", default="", metavar="REGEX", help="only paths that match")
    parser.add_argument("--verdict", action="append", help="only rows with this verdict of Spectra's")
    parser.add_argument("--timeout", type=float, default=60, metavar="SECONDS", help="for each file")
    parser.add_argument("--memory", type=int, default=4000, metavar="MB")
    parser.add_argument("--printing", action="store_true", help="check printing, and do not solve")
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--out", type=Path, default=ROOT / "runs", metavar="DIR")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    folder = Path(os.environ.get("REPAIRRL_SHARED", ROOT.parent / "shared")) / "spectra"
    if not (folder / "verdicts.tsv").is_file():
        sys.exit(f"There is no corpus in {folder}: set REPAIRRL_SHARED.")
    with (folder / "verdicts.tsv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if re.search(options.filter, row["path"])]
    saved = options.out / ("corpus-printing.jsonl" if options.printing else "corpus.jsonl")
    saved.parent.mkdir(parents=True, exist_ok=True)
    lines = saved.read_text(encoding="utf-8").splitlines() if options.resume and saved.exists() else []
    earlier = {result.path: result for result in (Result(**json.loads(line)) for line in lines)}
    results = []
    examined: dict[tuple[bytes, ...], Result] = {}
    with saved.open("a" if options.resume else "w", encoding="utf-8") as file:
        for row in rows:
            if options.verdict and row["verdict"] not in options.verdict:
                continue
            result = earlier.get(row["path"])
            if result is None or not result.good:
                if twin := examined.get(key := content(folder / "corpus" / row["path"])):
                    result = replace(twin, path=row["path"], spectra=row["verdict"], seconds=0.0)
                else:
                    result = examined[key] = examine(folder / "corpus", row["path"], row["verdict"], options)
                print(json.dumps(asdict(result)), file=file, flush=True)
            results.append(result)
            if not result.good:
                print(
                    f"{result.path}: {result.ours}, but Spectra: {result.spectra}. {result.note}", flush=True
                )
    summarise(results)
    return 0 if all(result.good for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
