"""The files of Spectra's just-in-time export, read as data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from repairrl._support.files import StrPath, read_bytes, read_text
from repairrl.errors import InputError
from repairrl.spec.printing.official import SELECTORS, module_name

_JAVA_STREAM = b"\xac\xed\x00\x05"


@dataclass(frozen=True, slots=True)
class Domain:
    """A variable. Its bits are numbered from `first`, least significant first, and then its next value's."""

    name: str
    is_input: bool
    values: tuple[str, ...]
    first: int

    @property
    def bits(self) -> int:
        return max(1, (len(self.values) - 1).bit_length())


@dataclass(frozen=True, slots=True)
class Diagram:
    """Nodes as (bit, low, high) by id, children first. Ids 0 and 1 are false and true."""

    nodes: Mapping[int, tuple[int, int, int]]
    root: int


@dataclass(frozen=True, slots=True)
class Export:
    """`ranks` counts the layers of the fixpoint for each justice guarantee."""

    folder: Path
    domains: Mapping[str, Domain]
    assumptions: int
    ranks: tuple[int, ...]
    fixpoints: Diagram
    transitions: Diagram
    justice: Diagram


def read_export(folder: StrPath, module: str) -> Export:
    """Read the folder given to `-o` or its `jit` subfolder. The files may lack the module's name."""
    prefix = _locate(Path(folder), module_name(module))
    domains = _read_domains(Path(f"{prefix}vars.doms"))
    bits = sum(2 * domain.bits for domain in domains.values())
    assumptions, ranks = _read_sizes(Path(f"{prefix}sizes"), domains)
    diagrams = (
        _read_diagram(Path(f"{prefix}{name}.bdd"), bits) for name in ("fixpoints", "trans", "justice")
    )
    return Export(Path(folder), domains, assumptions, ranks, *diagrams)


def _locate(folder: Path, module: str) -> str:
    """What the names of the export's files start with, folder included."""
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder.")
    found = [path for place in (folder / "jit", folder) for path in sorted(place.glob("*fixpoints.bdd"))]
    named = [path for path in found if path.name == f"{module}.fixpoints.bdd"]
    if named or len(found) == 1:
        return str((named or found)[0]).removesuffix("fixpoints.bdd")
    if found:
        raise InputError(f"{folder}: it holds several exports, and none is of the module {module}.")
    if any(any(place.glob("*controller.trans.bdd")) for place in (folder / "static", folder)):
        raise InputError(
            f"{folder}: this is a static controller. It holds one strategy, not the winning region, so a "
            "shield made from it would forbid safe actions. Export it again without --static."
        )
    raise InputError(
        f"{folder}: it holds no just-in-time export. Make one with: spectra-cli -i SPEC -s -o DIR"
    )


def _read_domains(path: Path) -> dict[str, Domain]:
    from javaobj.v2.main import loads

    data = read_bytes(path)
    domains: dict[str, Domain] = {}
    first = 0
    try:
        for row in loads(data) if data.startswith(_JAVA_STREAM) else ():
            owner, name, *values = (string.value for string in row)
            domains[name] = Domain(name, owner.endswith("_env"), tuple(values), first)
            first += 2 * domains[name].bits
    except Exception as error:  # The library has no error class of its own.
        raise InputError(f"{path}: it is damaged, or not Spectra's list of variables.") from error
    if not all(name in domains for name in SELECTORS):
        raise InputError(f"{path}: it is not the list of variables of a just-in-time export.")
    return domains


def _read_sizes(path: Path, domains: Mapping[str, Domain]) -> tuple[int, tuple[int, ...]]:
    try:
        guarantees, assumptions, *ranks = map(int, read_text(path).split())
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path}: it should hold whole numbers, one a line.") from error
    counts = {"util_Jn": guarantees, "util_In": assumptions, "util_Rn": max(ranks, default=0)}
    if len(ranks) != guarantees or not all(0 < n <= len(domains[name].values) for name, n in counts.items()):
        raise InputError(f"{path}: these sizes do not belong with the export's variables.")
    return assumptions, tuple(ranks)


def _read_diagram(path: Path, bits: int) -> Diagram:
    lines = read_text(path).strip().splitlines()
    if [line.split() for line in lines[:2]] in ([["0", "0"]], [["0", "1"]]):
        return Diagram({}, int(lines[0].split()[1]))
    nodes: dict[int, tuple[int, int, int]] = {}
    node = 0
    for number, line in enumerate(lines[2:], start=3):
        try:
            node, bit, low, high = map(int, line.split())
        except ValueError as error:
            raise InputError(f"{path}:{number}: a node is four numbers: id, variable, low, high.") from error
        known = all(child in (0, 1) or child in nodes for child in (low, high))
        if not known or not 0 <= bit < bits or node in (0, 1) or node in nodes:
            raise InputError(
                f"{path}:{number}: this node does not fit the nodes before it, or the variables."
            )
        nodes[node] = (bit, low, high)
    # A file that is cut between two lines still ends in a node, but then others have lost their parents.
    if len(nodes.keys() - {child for _, *below in nodes.values() for child in below}) != 1:
        raise InputError(f"{path}: it is cut short, or not one of Spectra's BDD files.")
    return Diagram(nodes, node)
