"""What comments say about an input: `@noise`, `@outliers` and `@sticks`."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches

from repairrl.errors import InputError
from repairrl.spec.syntax.declarations import Module, VariableDeclaration
from repairrl.spec.syntax.naming import own_comments
from repairrl.spec.syntax.source import Comment, Source
from repairrl.variables import Sensor

_log = logging.getLogger(__name__)
_TAGS = ("noise", "outliers", "sticks")
_WORD = re.compile(r"(?<!\w)@ ?([a-z_]+)", re.IGNORECASE)
_BOUND = re.compile(
    r"""[ \t:=]* (?P<open>\()? [ \t]* (?: (?:±|\+/?-|\+) [ \t]* )?
    (?P<number> (?: \d+ (?:\.\d+)? | \.\d+ ) (?: e[-+]?\d+ )? ) (?(open) [ \t]* \) )
    (?! \w | [ \t]* % | [ \t,.]* (?: [-+*/^][ \t]* )? \d )  # Not the start of 2cm, 5%, 0,5 or 1/2.""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)


@dataclass(frozen=True, slots=True)
class Tag:
    """One annotation. `start` and `end` are offsets into the file."""

    comment: Comment
    start: int
    end: int
    word: str
    number: float | None

    def error(self, source: Source, message: str) -> InputError:
        return source.error(source.span(self.start, self.end), message)


def tags(comment: Comment) -> Iterator[Tag]:
    """The annotations of sensors in a comment."""
    return (tag for tag in _words(comment) if tag.word in _TAGS)


def _words(comment: Comment) -> Iterator[Tag]:
    for match in _WORD.finditer(comment.text):
        word = match[1].lower()
        bound = _BOUND.match(comment.text, match.end()) if word == "noise" else None
        start, end = comment.start + match.start(), comment.start + (bound or match).end()
        yield Tag(comment, start, end, word, float(bound["number"]) if bound else None)


def inputs(module: Module, source: Source) -> Iterator[tuple[VariableDeclaration, list[Comment]]]:
    """Each `env` declaration, with its comments."""
    for position, statement in enumerate(module.statements):
        if isinstance(statement, VariableDeclaration) and statement.owner == "env":
            yield statement, list(own_comments(module, position, source))


def declared_sensors(module: Module, source: Source) -> dict[str, Sensor]:
    """The sensor of each annotated declaration. An annotation that would be lost is an error."""
    if "@" not in source.text:
        return {}
    sensors: dict[str, Sensor] = {}
    claimed: set[Comment] = set()
    for declaration, comments in inputs(module, source):
        claimed.update(comments)
        for tag in (tag for comment in comments for tag in _words(comment)):
            if tag.word in _TAGS:
                sensor = sensors.get(declaration.name, Sensor(declaration.name))
                sensors[declaration.name] = _annotated(sensor, tag, source)
            elif nearest := get_close_matches(tag.word[:8].partition("_")[0], (*_TAGS, "stuck"), 1, 0.75):
                meant = nearest[0].replace("stuck", "sticks")
                _log.warning(
                    "%s", tag.error(source, f"'@{tag.word}' has no effect. Did you mean '@{meant}'?")
                )
    for comment in source.comments(0, len(source.text)):
        for tag in () if comment in claimed else tags(comment):
            raise tag.error(
                source,
                f"'@{tag.word}' describes the sensor of an input. Put it on the line above the declaration "
                "of an env variable, or at the end of that declaration's line.",
            )
    return sensors


def _annotated(sensor: Sensor, tag: Tag, source: Source) -> Sensor:
    if tag.word != "noise":
        return replace(sensor, outliers=True) if tag.word == "outliers" else replace(sensor, sticks=True)
    if tag.number is None or not math.isfinite(tag.number):
        raise tag.error(
            source,
            "'@noise' takes one number, not negative and in the variable's own units, as in '@noise 0.5'.",
        )
    if sensor.noise not in (0, tag.number):
        raise tag.error(source, f"'{sensor.name}' already has '@noise {sensor.noise:.15g}'.")
    return replace(sensor, noise=int(tag.number) if tag.number.is_integer() else tag.number)


def annotation(sensor: Sensor) -> str:
    """The sensor as a comment says it. Empty for an exact one."""
    noise = f"@noise {float(sensor.noise)!r}".removesuffix(".0")
    words = {noise: sensor.noise, "@outliers": sensor.outliers, "@sticks": sensor.sticks}
    return " ".join(word for word, holds in words.items() if holds)
