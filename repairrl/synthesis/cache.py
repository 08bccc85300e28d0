"""Shields kept between runs, so that a wrapper does not solve again what it solved before.

An entry is one line, with the format's version and a digest of the entry's key and body, and then a shield
file. So an entry that is damaged, or that was made for anything else, does not match, and is written anew.
"""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from repairrl._support.files import write_atomically
from repairrl._support.limits import run_bounded
from repairrl.errors import InputError
from repairrl.runtime import Shield
from repairrl.runtime.labels import checked_actions
from repairrl.synthesis import shields
from repairrl.variables import State

if TYPE_CHECKING:
    from repairrl.spec import Specification

logger = logging.getLogger(__name__)

CACHE_VARIABLE = "REPAIRRL_CACHE"

_VERSION = 1
_SUFFIX = ".cached-shield"
_MOST_BYTES = 256 << 20
_PACKAGE = Path(__file__).parent.parent
_SHIELD_MAKERS = ("variables.py", "runtime", "spec", "symbolic", "game", "synthesis")


def cached_shield(spec: Specification, actions: Sequence[State], *, ranks: bool) -> Shield:
    """What `synthesize` returns, from the cache if it is there. A broken cache is done without."""
    folder = cache_folder()
    if folder is None:
        return _solved(spec, actions, ranks)
    listed = checked_actions(spec.variables, actions)
    key = _key(spec, listed, ranks)
    path = folder / f"{key}{_SUFFIX}"
    if (shield := _read(path, key)) is not None:
        logger.info("the shield comes from %s", path)
        shields.warn_if_forced(spec, shield.forced_win)
        return shield
    shield = _solved(spec, listed, ranks)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, _header(key, body := shield.to_bytes()) + b"\n" + body)
        _evict(folder)
    except (OSError, InputError) as error:
        logger.info("the shield is not cached: %s", error)
    return shield


def _solved(spec: Specification, actions: Sequence[State], ranks: bool) -> Shield:
    return run_bounded(lambda _: shields.synthesize(spec, actions, ranks=ranks))


def cache_folder() -> Path | None:
    """The folder that `REPAIRRL_CACHE` names, or one in the user's cache folder. None if it says `off`."""
    setting = os.environ.get(CACHE_VARIABLE, "").strip()
    if setting.lower() in ("off", "0", "false", "no"):
        return None
    if setting.lower() not in ("", "on", "1", "true", "yes"):
        return Path(setting).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("repairrl") / "shields"


def _key(spec: Specification, actions: Sequence[State], ranks: bool) -> str:
    # Names and marks are listed too, since a program can change them without a trace in the text.
    marks = [(formula.name, formula.protected, formula.priority) for formula in spec.kernel.formulas]
    outputs = [sorted(action.items()) for action in actions]
    content = _code_digest(), spec.text, sorted(spec.imports.items()), marks, outputs, ranks
    return hashlib.sha256(ascii(content).encode()).hexdigest()


@cache
def _code_digest() -> str:
    """Another release, or an edited checkout, may make other shields."""
    digest = hashlib.sha256()
    for name in _SHIELD_MAKERS:
        for path in sorted([_PACKAGE / name, *(_PACKAGE / name).rglob("*")]):
            if path.suffix in (".py", ".lark") and path.is_file():
                digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def _header(key: str, body: bytes) -> bytes:
    return f"repairrl-cache {_VERSION} {hashlib.sha256(key.encode() + body).hexdigest()}".encode()


def _read(path: Path, key: str) -> Shield | None:
    try:
        # Anyone can compute the digest. So in a shared folder, another user's entry proves nothing.
        if not path.is_file() or (hasattr(os, "geteuid") and path.stat().st_uid != os.geteuid()):
            return None
        header, _, body = path.read_bytes().partition(b"\n")
        if header != _header(key, body):
            return None
        shield = Shield.from_bytes(body)
    except (OSError, InputError):
        return None
    with suppress(OSError):
        os.utime(path)
    return shield


def _evict(folder: Path) -> None:
    """Delete the entries that were used longest ago, until the rest fit."""
    entries = [(path.stat(), path) for path in folder.glob(f"*{_SUFFIX}")]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > _MOST_BYTES:
            path.unlink(missing_ok=True)
