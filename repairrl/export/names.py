"""A specification's names in C, where they stay text whatever they look like."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from repairrl.errors import InputError

_LONGEST_PREFIX, _LONGEST_NAME = 16, 36
"""With these, a constant fits the 63 characters that C99 tells apart."""
_OWN = re.compile(r"\b(shield|SHIELD)_")


def check_prefix(prefix: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", prefix) or len(prefix) > _LONGEST_PREFIX:
        raise InputError(
            f"The prefix {prefix!r} cannot begin names in C. Give up to {_LONGEST_PREFIX} lower-case "
            "letters, digits and single underscores, with a letter first."
        )


def with_prefix(source: str, prefix: str) -> str:
    """The templates call everything public `shield_...` or `SHIELD_...`."""
    return _OWN.sub(lambda found: f"{prefix if found[1].islower() else prefix.upper()}_", source)


def literal(text: str) -> str:
    """A string literal, which is also fit for a comment: it can hold no trigraph and no `*/`."""
    plain = (
        chr(byte) if re.fullmatch(rb"[\w .,:;()\[\]=<>+&|!#-]", bytes([byte])) else f"\\{byte:03o}"
        for byte in text.encode()
    )
    return '"' + _OWN.sub(r"\1\\137", "".join(plain)) + '"'


def constants(kind: str, names: Sequence[str]) -> list[str]:
    """A distinct identifier for each name. One that C can spell keeps its spelling, and others make way."""
    spelt = ["_".join(re.findall(r"[A-Za-z0-9_]+", name))[:_LONGEST_NAME] for name in names]
    taken = {name: index for index, name in reversed([*enumerate(names)]) if name == spelt[index]}
    for index, name in enumerate(spelt):
        options = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        spelt[index] = next(option for option in options if taken.setdefault(option, index) == index)
    return [f"SHIELD_{kind}_{name}" for name in spelt]
