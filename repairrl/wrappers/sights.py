"""What a vector environment shows of all its copies at once, with the labels that `label_states` gives it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from repairrl.batch.labels import Columns, as_array
from repairrl.batch.table import Flags, some
from repairrl.wrappers.boundaries import FINAL_KEYS, Info, Start, final_of
from repairrl.wrappers.guard import MASK_KEYS
from repairrl.wrappers.infos import info_of

_FOR_GUARDS = frozenset((*MASK_KEYS, "episode_frame_number"))


@dataclass
class Sights:
    """`space` is that of one copy's observations, and `infos` are a list or a batched dictionary."""

    space: Any
    observations: Any
    infos: Any
    label: Callable[[Any, Any], Columns] | None
    _labels: Columns | None = None

    @property
    def labels(self) -> Columns:
        if self._labels is None:
            self._labels = {} if self.label is None else self.label(self.observations, self.infos)
        return self._labels

    @property
    def needs_guards(self) -> bool:
        """Whether it has masks of the environment's own, or ALE's frame counters. Only guards read those."""
        keys = self.infos if isinstance(self.infos, Mapping) else itertools.chain.from_iterable(self.infos)
        named = self.observations if isinstance(self.observations, Mapping) else ()
        return not (_FOR_GUARDS.isdisjoint(keys) and _FOR_GUARDS.isdisjoint(named))

    def observation(self, copy: int) -> Any:
        return _row(self.space, self.observations, copy)

    def info(self, copy: int) -> Info:
        if isinstance(self.infos, Mapping):
            return info_of(self.infos, copy)
        return self.infos[copy] if self.infos else {}

    def labels_of(self, copy: int) -> Mapping[str, Any] | None:
        """None without `label_states`: the guard then asks `label_state`, if it needs to."""
        return None if self.label is None else {name: column[copy] for name, column in self.labels.items()}

    def start(self, copy: int) -> Start:
        return Start(self.observation(copy), self.info(copy), self.labels_of(copy))

    def replaced(self, copies: Sequence[int], observations: Any, infos: Any) -> Sights:
        """With other observations in these rows."""
        return Sights(
            self.space, _with_rows(self.space, self.observations, copies, observations), infos, self.label
        )


class Arrivals:
    """What a step returned. `seen` has what each copy shows now, and `final` what the ended ones showed last.

    `step` has the step's own infos. `firsts` has those of first observations, where they are not among them.
    """

    def __init__(
        self, step: Sights, terminated: Any, truncated: Any, firsts: Mapping[int, Info] | None = None
    ) -> None:
        self.seen, self.step, self._firsts = step, step, firsts or {}
        self._terminated = as_array(terminated).astype(bool, copy=False)
        self._truncated = as_array(truncated).astype(bool, copy=False)
        self.ended, self.cut_short = self._terminated | self._truncated, self._truncated > self._terminated
        self.final: Sights | None = None
        self.has_final: Flags = np.zeros(len(self.ended), bool)
        if firsts:
            infos = [*step.infos]
            for copy, info in firsts.items():
                infos[copy] = info
            self.seen = Sights(step.space, step.observations, infos, step.label)
        if step.label is not None and step.infos and some(self.ended):
            self.final = self._batched_finals() if isinstance(step.infos, Mapping) else self._listed_finals()

    def _listed_finals(self) -> Sights | None:
        step, finals, infos = self.step, {}, [*self.step.infos]
        for copy in self.ended.nonzero()[0].tolist() if infos else ():
            final, info = final_of(infos[copy], self.seen.infos[copy])
            if final is not None:
                finals[copy], infos[copy] = final, infos[copy] if info is None else info
                self.has_final[copy] = info is not None
        return step.replaced([*finals], [*finals.values()], infos) if finals else None

    def _batched_finals(self) -> Sights | None:
        infos = self.step.infos
        if (key := next((key for key in FINAL_KEYS if infos.get(key) is not None), None)) is None:
            return None
        having = self.ended & as_array(infos.get(f"_{key}", self.ended)).astype(bool)
        finals, copies = infos[key], having.nonzero()[0].tolist()
        if not _is_dense(finals):
            copies = [copy for copy in copies if isinstance(finals, Mapping) or finals[copy] is not None]
        if "final_info" in infos or all(name.removeprefix("_") in FINAL_KEYS for name in infos):
            self.has_final[copies] = True
        if isinstance(finals, Mapping):
            finals = {copy: info_of(finals, copy) for copy in copies}
        rows = finals[copies] if hasattr(finals, "dtype") else [finals[copy] for copy in copies]
        return self.step.replaced(copies, rows, _overlaid(infos, infos.get("final_info"), copies))

    def ends(self, copy: int) -> tuple[Any, Any, Start]:
        """A copy's final observation and its info as they were given, and its first."""
        info = self.step.info(copy)
        first = Start(self.seen.observation(copy), self._firsts.get(copy, info))
        return *final_of(info, first.info), first

    def of(self, copy: int) -> tuple[Any, ...]:
        """The arguments of `Boundary.arrive`."""
        ends = self._terminated.item(copy), self._truncated.item(copy)
        labels = self.seen.labels_of(copy), self.final.labels_of(copy) if self.final and any(ends) else None
        return self.seen.observation(copy), self.step.info(copy), *ends, self._firsts.get(copy), *labels


def _is_dense(rows: Any) -> bool:
    return hasattr(rows, "dtype") and getattr(rows.dtype, "kind", "") != "O"


def _part(space: Any, key: str) -> Any:
    return space.get(key) if isinstance(space, spaces.Dict) else None


def _row(space: Any, batch: Any, copy: int) -> Any:
    if hasattr(batch, "shape"):
        return batch[copy]
    if isinstance(batch, Mapping):
        return {key: _row(_part(space, key), part, copy) for key, part in batch.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_row(*pair, copy) for pair in zip(space, batch, strict=True))
    return batch[copy]


def _with_rows(space: Any, batch: Any, copies: Sequence[int], rows: Any) -> Any:
    if isinstance(batch, Mapping):
        return {
            k: _with_rows(_part(space, k), part, copies, [row[k] for row in rows])
            for k, part in batch.items()
        }
    if isinstance(space, spaces.Tuple):
        parts = enumerate(zip(space, batch, strict=True))
        return tuple(_with_rows(*pair, copies, [row[at] for row in rows]) for at, pair in parts)
    if not hasattr(batch, "shape"):
        others = dict(zip(copies, rows, strict=True))
        return type(batch)(others.get(copy, row) for copy, row in enumerate(batch))
    changed = np.array(as_array(batch))
    if len(copies):
        values = as_array(rows) if _is_dense(rows) else [as_array(row).tolist() for row in rows]
        changed[copies] = np.reshape(values, (len(copies), *changed.shape[1:]))
    return batch.new_tensor(changed) if hasattr(batch, "new_tensor") else changed


def _overlaid(ours: Any, theirs: Any, copies: Sequence[int]) -> Any:
    """A batched info, with these rows from another."""
    if isinstance(ours, Mapping):
        if not isinstance(theirs, Mapping):  # As Gymnasium had it before 1.0: one dictionary for each copy.
            theirs = {} if theirs is None else _by_key(ours, theirs, copies)
        return {**ours, **{key: _overlaid(ours.get(key), each, copies) for key, each in theirs.items()}}
    if not getattr(ours, "ndim", 0) or getattr(theirs, "shape", None) != ours.shape:
        return theirs
    return _with_rows(None, ours, copies, theirs[copies])


def _by_key(like: Mapping[str, Any], infos: Any, copies: Sequence[int]) -> dict[str, Any]:
    given = {copy: infos[copy] or {} for copy in copies}
    keys = {key for info in given.values() for key in info}
    rows = [given.get(copy) or info_of(like, copy) for copy in range(len(infos))]
    return {key: np.array([row.get(key, given[copies[0]].get(key)) for row in rows]) for key in keys}
