"""What Spectra's command line prints. Its exit code says almost nothing."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

KEEP = r"Result: |Error: |automaton:|\w+ -> \w+ |(?:Initial )?State \d+ <|\s+With "
"""The lines of stdout that matter. Under --jtlv there can be gigabytes of others."""

START = "INI"

_RESULT = re.compile(r"^Result: Specification is ([a-z-]+)", re.MULTILINE)
_ERROR = re.compile(r"^Error: (.*?)\s*$", re.MULTILINE)
_EDGE = re.compile(r"^(\w+) -> (\w+) (.*);", re.MULTILINE)
_LISTED = re.compile(
    r"^(Initial )?State (\d+) <(.*)>\s+With (?:successors :([\d, ]*)|no successors)", re.MULTILINE
)
_VALUE = re.compile(r"([\w\[\]]+):([^\s,{}]+)")
_NOISE = re.compile(r"log4j:|\s+at |\s+\.\.\. \d+ more|Picked up |WARNING: ")
_UNKNOWN_OPTION = re.compile(r"Unrecognized option: (--[\w-]+)")
_CLASS_VERSION = re.compile(r"UnsupportedClassVersionError.*?class file version (\d+)")
_CLASS_VERSION_OF_JAVA_0 = 44
_UNREALIZABLE = (
    "Cannot synthesize an unrealizable specification",
    "Trying to synthesize an unrealizable specification",
)
_HARMLESS = (*_UNREALIZABLE, "Cannot generate counter-strategy for a realizable specification")


@dataclass(frozen=True, slots=True)
class Edge:
    """One step of a counter-strategy: the values as Spectra spells them, and the state that it leads to."""

    values: Mapping[str, str]
    target: str


@dataclass(frozen=True, slots=True)
class Transcript:
    """What is None was not said. `strategy` has the edges that leave each state, from `START` on.

    `unknown_option` is one that this version of Spectra lacks, and `java_needed` is set if Java is too old.
    """

    realizable: bool | None
    well_separated: bool | None
    synthesized: bool
    strategy: Mapping[str, list[Edge]] | None
    error: str | None
    details: str
    unknown_option: str | None
    java_needed: int | None


def read_transcript(stdout: str, stderr: str, code: int) -> Transcript:
    results, errors = set(_RESULT.findall(stdout)), _ERROR.findall(stdout)
    if any(error in _UNREALIZABLE for error in errors):
        results.add("unrealizable")
    error = next((error for error in errors if error not in _HARMLESS), None)
    if error is None and code != 0:
        error = f"It was killed by signal {-code}" if code < 0 else f"It ended with exit code {code}"
    option, version = _UNKNOWN_OPTION.search(stderr), _CLASS_VERSION.search(stderr)
    return Transcript(
        realizable=_either(results, "realizable", "unrealizable"),
        well_separated=_either(results, "well-separated", "non-well-separated"),
        synthesized="Result: Successfully synthesized" in stdout,
        strategy=_automaton(stdout) if "automaton:" in stdout else _state_list(stdout),
        error=error,
        details="\n".join(line for line in stderr.splitlines() if not _NOISE.match(line)),
        unknown_option=option[1] if option else None,
        java_needed=int(version[1]) - _CLASS_VERSION_OF_JAVA_0 if version else None,
    )


def _either(results: set[str], yes: str, no: str) -> bool | None:
    return None if (yes in results) == (no in results) else yes in results


def _automaton(stdout: str) -> dict[str, list[Edge]]:
    edges: dict[str, list[Edge]] = {}
    for source, target, label in _EDGE.findall(stdout):
        edges.setdefault(source, []).append(Edge(dict(_VALUE.findall(label)), target))
    return edges


def _state_list(stdout: str) -> dict[str, list[Edge]] | None:
    """The other format, which labels states instead of edges."""
    listed = _LISTED.findall(stdout)
    into = {number: Edge(dict(_VALUE.findall(label)), number) for _, number, label, _ in listed}
    edges = {START: [into[number] for initial, number, _, _ in listed if initial]}
    for _, number, _, successors in listed:
        if targets := [into[target] for target in re.findall(r"\d+", successors) if target in into]:
            edges[number] = targets
    return edges if listed else None
