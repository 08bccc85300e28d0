"""The shield file: one JSON object with a format version and a checksum. It holds data and never code."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import sys
import zlib
from array import array
from dataclasses import fields
from typing import Any

from repairrl.errors import InputError
from repairrl.runtime.tables import (
    Check,
    Conflict,
    Goal,
    ModelTables,
    Preferences,
    Recovery,
    RiskTables,
    ShieldTables,
    Tables,
)
from repairrl.variables import State, Variable

FORMAT = "repairrl-shield"
VERSION = 3


def encode(tables: ShieldTables, preferences: Preferences | None) -> bytes:
    body = _canonical({**_plain(tables), "preferences": preferences})
    head = f'{{"format":"{FORMAT}","version":{VERSION},"sha256":"{_checksum(body)}",\n"shield":'
    return f"{head}{body}}}\n".encode()


def _canonical(value: object) -> str:
    return json.dumps(value, default=_plain, sort_keys=True, separators=(",", ":"))


def _plain(value: Any) -> dict[str, Any]:
    if isinstance(value, Variable):
        return value.to_json()
    if isinstance(value, array):
        packed = base64.b64encode(zlib.compress(_little_endian(value), 1)).decode()
        return {"type": value.typecode, "length": len(value), "zlib": packed}
    record = {field.name: getattr(value, field.name) for field in fields(value)}
    return {
        name: part
        for name, part in record.items()
        if name not in ("model", "risk", "last") or part is not None
    }


def _little_endian(numbers: array[Any]) -> array[Any]:
    if sys.byteorder == "big":
        numbers = numbers[:]
        numbers.byteswap()
    return numbers


def _numbers(record: dict[str, Any], length: int | None = None, types: str = "bhi") -> array[Any]:
    numbers: array[Any] = array(record["type"])
    size = record["length"] * numbers.itemsize
    if record["type"] not in types or size < 0 or length not in (None, record["length"]):
        raise ValueError("an array of the model has the wrong type or length")
    numbers.frombytes(zlib.decompressobj().decompress(base64.b64decode(record["zlib"]), size + 1))
    if len(numbers) != record["length"]:
        raise ValueError("an array of the model is cut short")
    return _little_endian(numbers)


def _model(
    record: dict[str, Any], variables: tuple[Variable, ...], goals: list[dict[str, Any]]
) -> ModelTables:
    sizes = [len(variable.values) for variable in variables if variable.owner == "env"]
    moves = math.prod(sizes) * len(record["actions"])
    starts = _numbers(record["starts"], moves + 1)
    return ModelTables(
        basis=record["basis"],
        widening=record["widening"],
        actions=_actions(record["actions"], variables),
        starts=starts,
        low=_numbers(record["low"], (moves + starts[-1]) * len(sizes)),
        high=_numbers(record["high"], (moves + starts[-1]) * len(sizes)),
        ends=_numbers(record["ends"]),
        verdicts=_numbers(record["verdicts"], moves),
        distances=tuple(
            _numbers(each, moves * (goal["side"] == "guarantee"))
            for each, goal in zip(record["distances"], goals, strict=True)
        ),
        risk=_risk(record["risk"], math.prod(sizes), moves) if "risk" in record else None,
    )


def _risk(record: dict[str, Any], cells: int, moves: int) -> RiskTables:
    starts = _numbers(record["starts"], moves + 1)
    entries, risks = starts[-1], cells * (record["horizon"] or 1)
    limits = entries if record["low"]["length"] else 0
    whole = {"cell": entries, "ends": entries, "safest": risks, "breached": cells, "usable": moves}
    whole["group"] = entries if record["group"]["length"] else 0
    whole |= {"last": entries} if "last" in record else {}
    real = {"weight": entries, "low": limits, "high": limits, "least": risks}
    whole["guessed_safest"] = real["guessed_least"] = risks if record["guessed_least"]["length"] else 0
    arrays: dict[str, Any] = {name: _numbers(record[name], length) for name, length in whole.items()}
    arrays |= {name: _numbers(record[name], length, "d") for name, length in real.items()}
    return RiskTables(**{**record, **arrays, "starts": starts})


def _actions(records: list[dict[str, Any]], variables: tuple[Variable, ...]) -> tuple[State, ...]:
    return tuple({v.name: record[v.name] for v in variables if v.name in record} for record in records)


def _checksum(body: str) -> str:
    return hashlib.sha256(body.encode()).hexdigest()


def decode(data: bytes, source: str) -> tuple[ShieldTables, Preferences | None]:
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
        record = dict(document["shield"])
        preferred = record.pop("preferences") if version != 1 else None
        tables = _shield(record)
        return tables, None if preferred is None else _preferences(preferred, tables)
    except (LookupError, TypeError, ValueError, AttributeError, zlib.error) as error:
        raise InputError(f"{source}: this shield file is malformed ({error}). {remedy}") from error


def _tuples(record: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in record.items()}


def _shield(record: dict[str, Any]) -> ShieldTables:
    monitor = record["monitor"]
    variables = tuple(map(Variable.from_json, monitor["variables"]))
    nested: dict[str, Any] = {
        "monitor": Tables(
            variables=variables,
            levels=tuple(map(tuple, monitor["levels"])),
            nodes=tuple(monitor["nodes"]),
            domains=tuple(monitor["domains"]),
            checks=tuple(Check(**_tuples(check)) for check in monitor["checks"]),
            conflicts=tuple(Conflict(**_tuples(conflict)) for conflict in monitor["conflicts"]),
            model=_model(monitor["model"], variables, record["goals"]) if "model" in monitor else None,
        ),
        "recovery": tuple(Recovery(**_tuples(recovery)) for recovery in record["recovery"]),
        "goals": tuple(Goal(**_tuples(goal)) for goal in record["goals"]),
    }
    if record["actions"] is not None:
        nested["actions"] = _actions(record["actions"], variables)
    tables = ShieldTables(**(record | nested))
    _check_references(tables)
    return tables


def _preferences(record: dict[str, Any], tables: ShieldTables) -> Preferences:
    keepers = {name: _shield(keeper) for name, keeper in record["keepers"].items()}
    preferences = Preferences(_shield(record["original"]), tuple(record["best_effort"]), keepers)
    declared = {variable for variable in tables.monitor.variables if variable.owner != "aux"}
    if any(not declared <= set(each.monitor.variables) for each in (preferences.original, *keepers.values())):
        raise ValueError("a preference has other variables")
    if not {check.name for check in preferences.original.monitor.checks}.issuperset(preferences.best_effort):
        raise ValueError("a preference names no guarantee")
    return preferences


def _check_references(tables: ShieldTables) -> None:
    """A right checksum proves no more than that the file is as some program wrote it."""
    monitor = tables.monitor
    widths = {variable.name: variable.bits for variable in monitor.variables}
    if any(not 0 <= index < widths[name] for name, index, _ in monitor.levels):
        raise ValueError("a level names no bit")
    nodes = zip(monitor.nodes[0::3], monitor.nodes[1::3], monitor.nodes[2::3], strict=True)
    levels = len(monitor.levels)
    for node, (level, low, high) in enumerate(nodes, start=2):
        if not (0 <= level < levels and 0 <= low < node and 0 <= high < node):
            raise ValueError(f"node {node} is out of order")
    roots = [
        tables.playable,
        tables.region,
        *monitor.domains,
        *(root for c in monitor.checks for root in (c.first, c.later, c.viable, c.lost)),
        *(conflict.avoided for conflict in monitor.conflicts),
        *(layer for recovery in tables.recovery for layer in (*recovery.layers, recovery.unless)),
        *(root for goal in tables.goals for root in (goal.met, *goal.ranks)),
    ]
    if any(not 0 <= root < len(monitor.nodes) // 3 + 2 for root in roots):
        raise ValueError("a formula names no node")
