"""What `explain` finds, as data, as words, and as a Graphviz drawing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from repairrl.game.plays import Play, play_dot, play_table
from repairrl.migrations import pickles
from repairrl.variables import Side

if TYPE_CHECKING:
    from repairrl.game.explain.redundancy import Vacuity
    from repairrl.game.explain.vacuity import ForcedWin

_TEXT_WIDTH = 100
_VACUITY = {
    "tautology": "true whatever the values",
    "never_triggered": "its condition never arises",
    "implied": "follows from the other formulas",
}
_FORCED = {
    "safety": "the system wins only by making a safety assumption impossible to meet",
    "liveness": "the system wins only by keeping the environment from meeting a justice assumption",
}


@dataclass(frozen=True, slots=True)
class QuotedFormula:
    """Where a formula stands, and how it reads.

    Attributes:
        side: "assumption" or "guarantee".
        line: Its line in the specification, counted from 1.
        text: The formula.
    """

    side: Side
    line: int
    text: str


@pickles.with_later_fields
@dataclass(frozen=True, slots=True, kw_only=True)
class Explanation:
    """What `repairrl.explain` found. Formulas are given by name, and `str()` tells it all in words.

    `core`, `play` and `broken` explain whichever of `realizable` and `shield_exists` is first to be false,
    unless the assumptions or the noise are to blame.

    Attributes:
        realizable: Whether the specification is realizable, as Spectra reads it, and bears its noise.
        shield_exists: Whether `synthesize` succeeds.
        well_separated: True if the system can never force an assumption to fail.
        formulas: The place and the text of each formula, by name.
        core: Guarantees that cannot be kept together, though any fewer can.
        play: One run in which the environment defeats the core, or None.
        broken: The guarantees that this play breaks.
        forceable_assumptions: Assumptions of which the system can force one to fail.
        forced_win_kind: "safety" or "liveness" if the system wins only by making such an assumption fail.
        unsatisfiable_assumptions: Assumptions that no endless run meets together.
        needed_assumptions: Assumptions that keep it realizable, though any fewer do not. None if it is
            unrealizable, has noise, or is realizable only because the assumptions cannot be met.
        vacuous: The formulas that have no effect, each with the kind of reason.
        inputs: The names of the environment's variables.
        outputs: The names of the system's variables.
        noise: What was found of the declared `@noise`, in words. None if it was not judged.
        bearable_noise: If the noise is what makes it unrealizable, a bound for each input that does not.
    """

    realizable: bool
    shield_exists: bool
    well_separated: bool
    formulas: Mapping[str, QuotedFormula]
    core: tuple[str, ...] = ()
    play: Play | None = None
    broken: tuple[str, ...] = ()
    forceable_assumptions: tuple[str, ...] = ()
    forced_win_kind: ForcedWin | None = None
    unsatisfiable_assumptions: tuple[str, ...] = ()
    needed_assumptions: tuple[str, ...] | None = None
    vacuous: Mapping[str, Vacuity]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    noise: str | None = None
    bearable_noise: Mapping[str, float] | None = None

    @property
    def forced_win(self) -> bool:
        """Whether the system wins only by making an assumption fail."""
        return self.forced_win_kind is not None

    def to_dot(self) -> str | None:
        """The environment's play for Graphviz, if there is one."""
        return None if self.play is None else play_dot(self.play, self.inputs, self.outputs, self.broken)

    def to_json(self) -> dict[str, object]:
        """The object that `repairrl explain --json` prints."""
        needed = self.needed_assumptions
        shown = {*self.core, *self.broken, *self.forceable_assumptions, *self.unsatisfiable_assumptions}
        shown.update(self.vacuous, needed or ())
        return {
            "realizable": self.realizable,
            "shield_exists": self.shield_exists,
            "core": list(self.core),
            "play": self._play_json(),
            "dot": self.to_dot(),
            "well_separated": self.well_separated,
            "forceable_assumptions": list(self.forceable_assumptions),
            "forced_win": self.forced_win,
            "forced_win_kind": self.forced_win_kind,
            "assumptions_satisfiable": not self.unsatisfiable_assumptions,
            "unsatisfiable_assumptions": list(self.unsatisfiable_assumptions),
            "needed_assumptions": None if needed is None else list(needed),
            "vacuous": dict(self.vacuous),
            "noise": self.noise,
            "bearable_noise": self.bearable_noise and dict(self.bearable_noise),
            "formulas": {
                name: {"side": source.side, "line": source.line, "text": source.text}
                for name, source in self.formulas.items()
                if name in shown
            },
        }

    def _play_json(self) -> dict[str, object] | None:
        if self.play is None:
            return None
        names, stuck_on = (*self.inputs, *self.outputs), self.play.stuck_on
        return {
            "states": [{name: state[name] for name in names} for state in self.play.states],
            "loop": self.play.loop,
            "stuck_on": None if stuck_on is None else dict(stuck_on),
            "broken": list(self.broken),
        }

    def __str__(self) -> str:
        if self.bearable_noise is not None:
            return f"Unrealizable. {self.noise}"
        return "\n\n".join(
            [*self._verdict(), *filter(None, [self.noise]), *self._loss(), *self._assumptions()]
        )

    def _verdict(self) -> Iterator[str]:
        if self.unsatisfiable_assumptions:
            yield "Realizable, but only vacuously." if self.realizable else "Unrealizable."
            yield self._listing(
                "No trace meets these assumptions together, so no shield is built:",
                self.unsatisfiable_assumptions,
            )
        elif self.realizable and not self.shield_exists:
            yield (
                "Realizable as Spectra reads it, but no shield exists: a shield keeps `G p` in every state,\n"
                "and has only the outputs of its actions."
            )
        elif self.shield_exists and not self.realizable:
            yield (
                "Unrealizable as Spectra reads it, where an assumption can be broken before it counts as\n"
                "broken. A shield exists all the same. For `G p` in an assumption, you may mean `alw p`."
            )
        else:
            yield "Realizable." if self.realizable else "Unrealizable."

    def _loss(self) -> Iterator[str]:
        if self.play is None:
            return
        if len(self.core) > 1:
            yield self._listing("These guarantees cannot be kept together, though any fewer can:", self.core)
        elif self.core:
            yield self._listing("This guarantee cannot be kept, even alone:", self.core)
        else:
            yield "No guarantee is to blame: a monitor, counter or pattern in an assumption can get stuck."
        yield "The environment wins like this:\n" + play_table(self.play, self.inputs, self.outputs)
        names = _join(self.broken) or "every rule of the system"
        if self.play.loop is None:
            yield f"At step {len(self.play.states)}, no output keeps {names}."
        else:
            failure = "never again meets" if len(self.broken) == 1 else "so does not keep"
            yield f"The play then returns to step {self.play.loop} for ever, and {failure} {names}."

    def _assumptions(self) -> Iterator[str]:
        if self.unsatisfiable_assumptions:
            return
        if self.well_separated:
            yield "Well-separated: the system cannot force an assumption to fail."
        else:
            yield self._listing(
                "Not well-separated: from some reachable state, the system can force an assumption to fail.",
                self.forceable_assumptions,
            )
        if self.forced_win_kind is not None:
            yield f"Forced win: {_FORCED[self.forced_win_kind]}."
        elif self.realizable and self.shield_exists:
            yield "No forced win: the system can win and still let the environment meet its assumptions."
        if self.needed_assumptions is not None:
            yield from self._needs(self.needed_assumptions)
        if self.vacuous:
            notes = {name: _VACUITY[kind] for name, kind in self.vacuous.items()}
            yield self._listing(
                "These formulas are vacuous: without any one of them, the same traces are allowed.",
                self.vacuous,
                notes,
            )
        elif self.realizable:
            yield "No formula is vacuous."

    def _needs(self, needed: Sequence[str]) -> Iterator[str]:
        total = sum(source.side == "assumption" for source in self.formulas.values())
        if needed:
            yield self._listing(f"It needs {len(needed)} of its {total} assumptions:", needed)
        elif total:
            yield "It needs no assumption."

    def _listing(self, title: str, names: Iterable[str], notes: Mapping[str, str] | None = None) -> str:
        lines = [title]
        for name in names:
            source = self.formulas[name]
            text = source.text if len(source.text) <= _TEXT_WIDTH else source.text[: _TEXT_WIDTH - 3] + "..."
            lines.append(f"  {name} (line {source.line}): {text}" + (f"  [{notes[name]}]" if notes else ""))
        return "\n".join(lines)


def _join(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)
