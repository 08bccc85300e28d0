"""Infos in the forms that Gymnasium's vector environments and array conversions need."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

CONVERSION = "gymnasium.wrappers.array_conversion"
"""The module behind `NumpyToTorch` and its kin. Gymnasium imports it only when one of them is used."""


class Text(str):
    """A name that array conversion leaves as it is. It would garble a plain string."""

    __slots__ = ()


class Texts(np.ndarray[Any, Any]):
    """An array of names, or of lists of them, that array conversion leaves as it is. No tensor holds text."""


@functools.cache
def _exempt_from_conversion() -> None:
    for kind in (Text, Texts):
        sys.modules[CONVERSION].array_conversion.register(kind, lambda value, *_, **__: value)


def flatten(report: dict[str, Any]) -> None:
    """Give each key of a report one shape: a list becomes one string, and so does no goal."""
    for key, value in report.items():
        if value.__class__ is list:
            report[key] = " ".join(value)
    report["pursuing"] = report["pursuing"] or ""


def count(names: str | Sequence[str]) -> int:
    """How many names a report has under one key, in either form."""
    return len(names.split() if isinstance(names, str) else names)


def convertible(report: dict[str, Any]) -> dict[str, Any]:
    """One copy's report, made fit for an array conversion further out."""
    _exempt_from_conversion()
    for key, value in report.items():
        if isinstance(value, str):
            report[key] = Text(value)
        elif value.__class__ is list and value:
            report[key] = [Text(name) for name in value]
    return report


def batched(reports: Mapping[int, dict[str, Any]], copies: int) -> dict[str, Any]:
    """The reports as Gymnasium batches an info: an array for each `key`, and its mask in `_key`."""
    columns: dict[str, Any] = {}
    for key in dict.fromkeys(key for report in reports.values() for key in report):
        given = {copy: report[key] for copy, report in reports.items() if key in report}
        sample = next(iter(given.values()))
        if sample is None or isinstance(sample, str | list):
            column = np.empty(copies, dtype=object)
            if CONVERSION in sys.modules:
                _exempt_from_conversion()
                column = column.view(Texts)
        else:
            column = np.zeros((copies, *np.shape(sample)), dtype=np.asarray(sample).dtype)
        having = np.zeros(copies, dtype=bool)
        for copy, value in given.items():
            column[copy], having[copy] = value, True
        columns[key], columns[f"_{key}"] = column, having
    return {"shield": columns, "_shield": np.array([copy in reports for copy in range(copies)])}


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
