"""Infos in the forms that Gymnasium's vector environments and array conversions need."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.variables import format_value

CONVERSION = "gymnasium.wrappers.array_conversion"
"""The module behind `NumpyToTorch` and its kin. Gymnasium imports it only when one of them is used."""


class Text(str):
    """A name that array conversion leaves as it is. It would garble a plain string."""

    __slots__ = ()


class Texts(np.ndarray[Any, Any]):
    """An array of names, or of their holders, that array conversion leaves alone. No tensor holds text."""


@functools.cache
def _exempt_from_conversion() -> None:
    for kind in (Text, Texts):
        sys.modules[CONVERSION].array_conversion.register(kind, lambda value, *_, **__: value)


def _refuse(shared: Any, *_: Any, **__: Any) -> Any:
    raise TypeError(f"Many reports share this {type(shared.copy()).__name__}. Change a copy of it.")


class _Shared(list[str]):
    """A list of names that many reports have in common."""

    append = extend = insert = remove = pop = clear = reverse = sort = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _NoBounds(dict[str, Any]):
    """The bounds that many reports on exact readings have in common."""

    update = setdefault = __setitem__ = __ior__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ()


_SHARED: dict[type, Callable[[Any], Any]] = {list: _Shared, dict: _NoBounds}


def finished(report: dict[str, Any], *, flat: bool) -> dict[str, Any]:
    """Make a report fit for an array conversion further out. If `flat`, each key gets one shape."""
    if converts := CONVERSION in sys.modules:
        _exempt_from_conversion()
    if flat and "bounds" in report:
        spans = report["bounds"].items()
        report["bounds"] = [
            f"{name}={format_value(low)}..{format_value(high)}" for name, (low, high) in spans
        ]
    for key, value in report.items():
        if flat and (value.__class__ is list or key == "pursuing"):
            value = report[key] = value if isinstance(value, str) else " ".join(value or ())
        if converts and isinstance(value, str):
            report[key] = Text(value)
        elif converts and value.__class__ is list and value:
            report[key] = [Text(name) for name in value]
        elif converts and key == "bounds":
            report[key] = {
                n: tuple(Text(e) if type(e) is str else e for e in ends) for n, ends in value.items()
            }
    return report


def count(names: str | Sequence[str]) -> int:
    """How many names a report has under one key, in either form."""
    return len(names.split() if isinstance(names, str) else names)


class Common:
    """What the reports of all copies have in common, step after step. Nobody can change it."""

    def __init__(self, report: dict[str, Any], copies: int) -> None:
        self.report = {key: _SHARED.get(type(each), lambda same: same)(each) for key, each in report.items()}
        self.columns = {key: _filled(each, copies) for key, each in self.report.items()}
        self.everywhere = np.ones(copies, bool)
        for column in (*self.columns.values(), self.everywhere):
            column.flags.writeable = False


@dataclass
class Reports:
    """The reports of the copies `having` one. A value is in `each`, else in `columns`, else `common`."""

    having: NDArray[np.bool_]
    each: Mapping[int, dict[str, Any]]
    common: Common | None = None
    columns: dict[str, NDArray[Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, report: dict[str, Any]) -> Reports:
        return cls(np.ones(1, bool), {0: report})

    def add(self, key: str, column: NDArray[Any]) -> None:
        if self.common is not None:
            self.columns = {**self.columns, key: column}
        for copy, report in self.each.items():
            report[key] = column.item(copy)

    def listed(self) -> list[dict[str, Any]]:
        """A dictionary for each copy."""
        reports = list(map(dict.copy, [self.common.report if self.common else {}] * len(self.having)))
        for key, column in self.columns.items():
            for report, value in zip(reports, column.tolist() if column.ndim == 1 else column, strict=True):
                report[key] = value
        for copy, report in self.each.items():
            reports[copy].update(report)
        return reports

    def batched(self) -> dict[str, Any]:
        """As Gymnasium batches an info: an array for each `key`, and its mask in `_key`.

        Gymnasium would nest the bounds. Here each copy has a dictionary, so that every key has rows.
        """
        having, columns, masks = self.having, {}, {}
        if self.common is not None:
            columns = self.common.columns | self.columns
            masks = dict.fromkeys(_mask_keys(*columns), self.common.everywhere)
        # The shared arrays cannot be blanked, or made into tensors.
        if CONVERSION in sys.modules or np.count_nonzero(having) < len(having):
            columns = {key: column.copy() for key, column in columns.items()}
            masks = {key: having.copy() for key in masks}
            for column in columns.values():
                column[~having] = None if column.dtype == object else 0
        for copy, report in self.each.items():
            for key, value in report.items():
                if key not in columns:
                    blank = None if _is_text(value) else np.zeros_like(value)
                    columns[key], masks[f"_{key}"] = _filled(blank, len(having)), np.zeros(len(having), bool)
                elif not columns[key].flags.writeable:
                    columns[key] = columns[key].copy()
                columns[key][copy] = value
                if self.common is None:
                    masks[f"_{key}"][copy] = True
        return {"shield": columns | masks, "_shield": having.copy()}


@functools.cache
def _mask_keys(*keys: str) -> list[str]:
    return [f"_{key}" for key in keys]


def _is_text(value: Any) -> bool:
    return value is None or isinstance(value, str | list | dict)


def _filled(value: Any, copies: int) -> NDArray[Any]:
    if not _is_text(value):
        return np.asarray(value)[None].repeat(copies, axis=0)
    column = np.empty(copies, dtype=object)
    column.fill(value)
    return column.view(Texts) if CONVERSION in sys.modules else column


def info_of(infos: Mapping[str, Any], copy: int) -> dict[str, Any]:
    """One copy's share of a batched info, in which `_key` says which copies have `key`."""
    info = {}
    for key, values in infos.items():
        is_mask = isinstance(key, str) and key.startswith("_") and key[1:] in infos
        if is_mask or (f"_{key}" in infos and not infos[f"_{key}"][copy]):
            continue
        if isinstance(values, Mapping):
            info[key] = info_of(values, copy)
        else:
            is_batch = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
            info[key] = values[copy] if is_batch and copy < len(values) else values
    return info
