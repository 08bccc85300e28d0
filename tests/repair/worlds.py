"""Small specifications and traces that the repair tests share."""

from repairrl import repair_specification
from repairrl._support.resources import spec_path
from repairrl.spec import Specification

MINEPUMP = spec_path("minepump").read_text()

TANK = """module Tank
env Int(0..12) level;
sys boolean drain;
asm start: level = 2;
asm fills: alw (!drain & level < 12) -> next(level) = level + 1;
asm empties: alw (drain & level > 1) -> next(level) = level - 2;
asm stays_low: alw (drain & level <= 1) -> next(level) = 0;
// @protected
gar no_spill: alw level <= 9;
gar low: alwEv level <= 2;
gar high: alwEv level >= 9;
"""


def trace(header, *rows):
    return [dict(zip(header.split(), row, strict=True)) for row in rows]


def mine(*rows):
    return trace("highwater methane pump", *([digit == "1" for digit in row] for row in rows))


def repaired(text, *traces, **options):
    return repair_specification(Specification.parse(text), traces, **{"timeout": None, **options})


def after(repair):
    return {change.name: change.after for change in repair.changes}
