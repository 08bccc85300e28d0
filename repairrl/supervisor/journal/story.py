"""A journal as something to read: text, JSON, or one self-contained page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from repairrl._support.files import StrPath
from repairrl._support.resources import render
from repairrl.supervisor.journal.folder import Journal
from repairrl.supervisor.journal.history import Entry, History, ViolationRecord
from repairrl.variables import Window, format_value

_TITLES = {
    "start": "Started as version {version}",
    "repair": "Repaired: version {version} replaces version {parent}",
    "rollback": "Rolled back to version {version}",
    "withdrawal": "A reading was wrong: version {parent} is withdrawn, and version {version} is back",
    "wrong_reading": "A reading was wrong: version {version} stays",
    "sensor_drift": "A sensor has drifted: version {version} stays",
    "return": "The drift is over: returned from version {parent} to version {version}",
    "relapse": "The drift is back: version {version} replaces version {parent} again",
    "refutation": "Version {parent} did no good, and is refuted: version {version} is back",
    "estimate": "The faults were estimated again: version {version} stays",
    "violation": "An assumption broke, and repair was off: version {version} stays",
    "refused": "A repair was refused: version {version} stays",
    "failed": "A repair failed: version {version} stays",
    "timeout": "A repair ran out of time: version {version} stays",
}


@dataclass(frozen=True)
class Story:
    """`specifications` has each version's text, as its shield holds it."""

    name: str
    history: History
    specifications: Mapping[int, str]

    @classmethod
    def read(cls, folder: StrPath) -> Story:
        """Read a journal and check every shield in it. It needs no lock, and changes nothing."""
        journal = Journal(folder)
        history = History(journal.read().entries)
        texts = {v: journal.read_shield(entry).specification_text for v, entry in history.versions.items()}
        return cls(journal.folder.name, history, texts)

    def text(self) -> str:
        return self._render("history/story.txt.j2")

    def html(self) -> str:
        return self._render("history/story.html.j2")

    def to_json(self) -> dict[str, Any]:
        private = {"report", "shield_sha256"}
        return {
            "version": self.history.version,
            "repairs": [report.to_json() for report in self.history.repairs],
            "entries": [entry.model_dump(mode="json", exclude=private) for entry in self.history.entries],
        }

    def _render(self, template: str) -> str:
        return render(
            template,
            name=self.name,
            version=self.history.version,
            entries=self.history.entries,
            in_force=[0, *(entry.version for entry in self.history.lineage())],
            specifications=self.specifications,
            title=_title,
            describe=_describe,
            table=_table,
        )


def _title(entry: Entry) -> str:
    return _TITLES[entry.kind].format(version=entry.version, parent=entry.parent)


def _describe(breach: ViolationRecord) -> str:
    values = ", ".join(f"{name} = {format_value(value)}" for name, value in breach.values.items())
    return f"{breach.name} broke at step {breach.step}" + (f": {values}" if values else "")


def _table(window: Window) -> list[Sequence[str]]:
    """A heading row of step numbers, then one row for each variable."""
    first = window.step - len(window.states) + 1
    names = dict.fromkeys(name for state in window.states for name in state)
    rows = [[name, *(format_value(s[name]) if name in s else "" for s in window.states)] for name in names]
    return [["step", *map(str, range(first, window.step + 1))], *rows]
