"""The shield file: one JSON object with a format version and a checksum. It holds data and never code."""

from __future__ import annotations

import base64
import hashlib
import json
import sys
import zlib
from array import array
from dataclasses import fields, is_dataclass, replace
from typing import Any

from repairrl.errors import InputError
from repairrl.migrations import shield_files
from repairrl.runtime import registry
from repairrl.runtime.tables import Check, Conflict, Goal, MonitorData, Preferences, ShieldData, check_roots
from repairrl.variables import Sensor, Variable

FORMAT = "repairrl-shield"
VERSION = 3


def encode(tables: ShieldData, preferences: Preferences | None) -> bytes:
    body = _canonical(record_of(tables, preferences))
    head = f'{{"format":"{FORMAT}","version":{VERSION},"sha256":"{_checksum(body)}",\n"shield":'
    return f"{head}{body}}}\n".encode()


def record_of(tables: ShieldData, preferences: Preferences | None) -> dict[str, Any]:
    """The shield as plain values and arrays."""
    return {**_plain(tables), "preferences": _plain(preferences)}


def _plain(value: Any) -> Any:
    if isinstance(value, Variable):
        return value.to_json()
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    return (
        list(map(_plain, value)) if isinstance(value, tuple) and value and is_dataclass(value[0]) else value
    )


def _canonical(value: object) -> str:
    return json.dumps(value, default=_compressed, sort_keys=True, separators=(",", ":"))


def _compressed(numbers: array[Any]) -> dict[str, Any]:
    packed = base64.b64encode(zlib.compress(_little_endian(numbers), 1)).decode()
    return {"type": numbers.typecode, "length": len(numbers), "zlib": packed}


def _little_endian(numbers: array[Any]) -> array[Any]:
    if sys.byteorder == "big":
        numbers = numbers[:]
        numbers.byteswap()
    return numbers


def _with_arrays(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_arrays, value))
    if not isinstance(value, dict):
        return value
    if value.keys() != {"type", "length", "zlib"}:
        return {key: _with_arrays(part) for key, part in value.items()}
    numbers: array[Any] = array(value["type"])
    size = max(value["length"], 0) * numbers.itemsize
    numbers.frombytes(zlib.decompressobj().decompress(base64.b64decode(value["zlib"]), size + 1))
    if len(numbers) != value["length"]:
        raise ValueError("an array of the model has the wrong type or length")
    return _little_endian(numbers)


def _checksum(body: str) -> str:
    return hashlib.sha256(body.encode()).hexdigest()


def decode(data: bytes, source: str) -> tuple[ShieldData, Preferences | None]:
    """What is in a shield file. `source` names it in errors."""
    remedy = "Copy it again, or write it anew with repairrl synth."
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        opening = f'{{"format":"{FORMAT}"'.encode()
        if opening.startswith(data[: len(opening)]):
            raise InputError(f"{source}: this shield file is truncated or damaged. {remedy}")
        raise InputError(f"{source}: this is not a shield file, or it is damaged. repairrl synth writes one.")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{source}: this shield file has the newer format version {version}, and this RepairRL reads "
            f"up to version {VERSION}. Upgrade RepairRL."
        )
    if version not in range(1, VERSION + 1) or document.get("sha256") != _checksum(
        _canonical(document.get("shield"))
    ):
        raise InputError(
            f"{source}: this shield file was altered or damaged: its checksum is wrong. {remedy}"
        )
    try:
        tables, preferences = from_record(document["version"], document["shield"])
        for each in (tables, *((preferences.original, *preferences.keepers.values()) if preferences else ())):
            _check_references(each)
        return tables, preferences
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, zlib.error) as error:
        raise InputError(f"{source}: this shield file is malformed ({error}). {remedy}") from error


def _tuples(record: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in record.items()}


def from_record(version: int, record: dict[str, Any]) -> tuple[ShieldData, Preferences | None]:
    if version > VERSION:
        raise InputError("This shield was stored by a newer RepairRL. Upgrade RepairRL.")
    record = dict(record if version == VERSION else shield_files.upgraded(record))
    preferred, tables = record.pop("preferences"), _shield(record)
    return tables, None if preferred is None else _preferences(preferred, tables)


def _shield(record: dict[str, Any]) -> ShieldData:
    monitor, actions = record["monitor"], record["actions"]
    variables = tuple(map(Variable.from_json, monitor["variables"]))
    nested: dict[str, Any] = {
        "monitor": MonitorData(
            variables=variables,
            levels=tuple(map(tuple, monitor["levels"])),
            nodes=tuple(monitor["nodes"]),
            domains=tuple(monitor["domains"]),
            checks=tuple(Check(**_tuples(check)) for check in monitor["checks"]),
            conflicts=tuple(Conflict(**_tuples(conflict)) for conflict in monitor["conflicts"]),
            sensors=tuple(Sensor(**sensor) for sensor in monitor.get("sensors", ())),
        ),
        "goals": tuple(Goal(**_tuples(goal)) for goal in record["goals"]),
        "actions": actions and tuple({v.name: a[v.name] for v in variables if v.name in a} for a in actions),
    }
    tables = ShieldData(**(record | nested))
    solution = registry.part(tables.method, "filter").read(_with_arrays(tables.solution), tables)
    return replace(tables, solution=solution)


def _preferences(record: dict[str, Any], tables: ShieldData) -> Preferences:
    keepers = {name: _shield(keeper) for name, keeper in record["keepers"].items()}
    preferences = Preferences(
        _shield(record["original"]), tuple(record["best_effort"]), keepers, record.get("outdated", False)
    )
    declared = {variable for variable in tables.monitor.variables if variable.owner != "aux"}
    if any(not declared <= set(each.monitor.variables) for each in (preferences.original, *keepers.values())):
        raise ValueError("a preference has other variables")
    if not {check.name for check in preferences.original.monitor.checks}.issuperset(preferences.best_effort):
        raise ValueError("a preference names no guarantee")
    return preferences


def _check_references(tables: ShieldData) -> None:
    """A right checksum proves no more than that the file is as some program wrote it."""
    monitor = tables.monitor
    widths = {variable.name: variable.bits for variable in monitor.variables}
    if any(not 0 <= index < widths[name] for name, index, _ in monitor.levels):
        raise ValueError("a level names no bit")
    if any(sensor.name not in widths or not sensor.noise >= 0 for sensor in monitor.sensors):
        raise ValueError("a sensor names no variable, or has no bound")
    nodes = zip(monitor.nodes[0::3], monitor.nodes[1::3], monitor.nodes[2::3], strict=True)
    levels = len(monitor.levels)
    for node, (level, low, high) in enumerate(nodes, start=2):
        if not (0 <= level < levels and 0 <= low < node and 0 <= high < node):
            raise ValueError(f"node {node} is out of order")
    roots = [
        tables.playable,
        *monitor.domains,
        *(root for c in monitor.checks for root in (c.first, c.later, c.viable, c.lost)),
        *(conflict.avoided for conflict in monitor.conflicts),
        *(root for goal in tables.goals for root in (goal.met, *goal.ranks)),
    ]
    check_roots(tables, roots)
