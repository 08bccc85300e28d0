"""Time stamps as programs and people write them, in seconds. Only their differences matter."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from itertools import repeat
from operator import sub
from typing import Any, Literal

from repairrl.traces.columns import is_blank

Notation = Literal["DMY", "MDY", "YMD", "time of day", "number"]
"""How a column is written. The first three are dates, with the order that `01/02/03` has in them."""

DATE_ORDERS: tuple[Notation, ...] = ("DMY", "MDY", "YMD")
DAY = 86_400

_EPOCH = datetime(1970, 1, 1)
_TIME = re.compile(
    r"(?P<hour>^\d+|(?<!\d)\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d))?(?:[.,:](?P<fraction>\d+))?"
    r"|(?=\s*[AaPp]\.?[Mm]\b))\s*(?:(?P<half>[AaPp])\.?\s?[Mm]\b\.?)?\s*(?P<zone>Z|UTC|[A-Z]{2,3}T|MES?Z)?"
    r"\s*(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
)
# All but the minutes and the seconds of a stamp is the same for an hour, and need be read only once.
_MINUTES = re.compile(r"^([^:\n]+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?![:.,\d])(.*)", re.MULTILINE)
_DOTTED_TIME = re.compile(r"(?<=[ T_])(\d\d?)[.-](\d\d)[.-](\d\d)$")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[ T_-]?(\d\d)(\d\d)?(\d\d)?(Z)?)?")
_NUMERIC_DATE = re.compile(r"(\d{1,4})[-/. ] ?(\d\d?)[-/. ] ?(\d{1,4})")
_SHORT_DATE = re.compile(r"(\d{4}|\d\d?)[-/](\d\d?)")
_DURATION = re.compile(r"(\d+) days?")
_WEEKDAY = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b", re.IGNORECASE)
_MONTH = re.compile(r"(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.IGNORECASE)
_SUMMER_ZONE = re.compile(r".+DT|BST|[CEW]EST|MESZ")
_TIME_UNIT = re.compile(r"\s*(s|ms|us|ns|sec|min|h)$")


def read_stamps(cells: Sequence[Any], notation: Notation) -> list[float]:
    """The seconds of each cell, or its number in any unit. A blank is NaN. Raises `ValueError`."""
    try:
        if notation == "number":
            return list(map(float, cells))
        if notation in DATE_ORDERS and is_iso(cells[0]):
            moments = list(map(datetime.fromisoformat, cells))
            epoch = _EPOCH.replace(tzinfo=moments[0].tzinfo and UTC)
            return list(map(timedelta.total_seconds, map(sub, moments, repeat(epoch))))
        if len(parts := _MINUTES.findall("\n".join(cells))) == len(cells):
            return [
                _on_the_hour(hour, rest, notation) + 60 * int(minute) + float(second or 0)
                for hour, minute, second, rest in parts
            ]
    except (TypeError, ValueError):
        pass
    stamps = {cell: read_stamp(cell, notation) for cell in set(cells)}
    return list(map(stamps.__getitem__, cells))


@lru_cache(maxsize=256)
def _on_the_hour(hour: str, rest: str, notation: Notation) -> float:
    return read_stamp(f"{hour}:00{rest}", notation)


def is_iso(cell: object) -> bool:
    return isinstance(cell, str) and cell[4:5] == "-" == cell[7:8]


def read_stamp(cell: object, notation: Notation) -> float:
    text = str(cell).strip()
    if is_blank(text):
        return math.nan
    if notation == "number":
        return float(_TIME_UNIT.sub("", text).replace(",", "."))
    if notation == "time of day":
        day, seconds = _split(f" {text}" if ":" not in text else text)
        if seconds is None:
            raise ValueError(text)
        return seconds
    day, seconds = _split(text)
    return _days(day, notation, seconds is not None) * DAY + (seconds or 0.0)


@lru_cache(maxsize=4096)
def _split(text: str) -> tuple[str, float | None]:
    """The words for the day, and the seconds since its midnight in UTC or else in the zone's winter time."""
    if ":" not in text:
        if compact := _COMPACT.fullmatch(text.removesuffix(".0")):
            text = "{}-{}-{} {}:{}:{}".format(*compact.groups("00"))
        text = _DOTTED_TIME.sub(r"\1:\2:\3", text)
    time = _TIME.search(text)
    if time is None:
        return text, None
    hour, minute, second, fraction, half, zone, sign, hours, minutes = time.groups("")
    day = f"{text[: time.start()].removesuffix('T')} {text[time.end() :]}".strip(" _,:@-[].")
    if minute > "59" or second > "60" or (half and int(hour) > 12) or (day and int(hour) > 24):
        raise ValueError(text)
    whole = int(hour) % 12 + 12 * (half in "Pp") if half else int(hour)
    seconds = whole * 3600 + int(minute or 0) * 60 + float(f"{second or 0}.{fraction}")
    if sign:
        return day, seconds - int(f"{sign}1") * (int(hours) * 3600 + int(minutes or 0) * 60)
    return day, seconds - 3600 * bool(zone and _SUMMER_ZONE.fullmatch(zone))


@lru_cache(maxsize=4096)
def _days(text: str, order: Notation, timed: bool) -> int:
    """The days since 1970. dateutil swaps a day and a month that do not fit, so it gets only named months."""
    if duration := _DURATION.fullmatch(text):
        return int(duration[1])
    text = _WEEKDAY.sub("", text).strip(" ,.")
    if (short := _SHORT_DATE.fullmatch(text)) and (timed or len(short[1]) == 4):
        text = f"{short[1]}-{short[2]}-" + ("1" if len(short[1]) == 4 else "2000")
    if numeric := _NUMERIC_DATE.fullmatch(text):
        parts = dict(zip("YMD" if len(numeric[1]) == 4 else order, numeric.groups(), strict=True))
        if len(parts["Y"]) not in (2, 4):
            raise ValueError(text)
        year = int(parts["Y"]) + 2000 * (len(parts["Y"]) == 2)
        return (date(year, int(parts["M"]), int(parts["D"])) - _EPOCH.date()).days
    if not _MONTH.search(text) or not re.search(r"\d", text):
        raise ValueError(text)
    from dateutil.parser import parse

    try:
        return (
            parse(text, default=datetime(2000, 1, 1), ignoretz=True, yearfirst=order == "YMD") - _EPOCH
        ).days
    except OverflowError:
        raise ValueError(text) from None
