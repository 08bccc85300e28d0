"""The cases in which one input behaves differently: a decision tree that minimises the cost in bits.

A split may pay by sorting the likely from the unlikely, which no assumption can express. So a branch gets an
outcome of its own only if the steps that this outcome refuses are too many to have missed it by chance.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from repairrl.repair.edits.cost import DOUBT, SYMBOL, surprise
from repairrl.repair.induction.log import Codes, Cube, Feature, Flags, Floats, Integers, between, is_choice
from repairrl.repair.induction.outcomes import Effect, Target
from repairrl.spec.syntax.nodes import Op

_DEEPEST = 16
_SPLITS_TRIED = 5
_MOST_CLASSES = 16
_MOST_ROWS = 20_000
"""The tree grows on a sample of so many transitions. Its outcomes are then fitted to all."""


@dataclass(frozen=True)
class Split:
    """The codes of a feature from `first` to `last`, against its others."""

    feature: Feature
    first: int
    last: int

    @property
    def codes(self) -> Codes:
        return between(self.first, self.last)

    def sides(self, rows: Integers) -> tuple[Integers, Integers]:
        """A row at which a gap hides the feature is on neither."""
        codes = self.feature.codes[rows]
        inside = (codes >= self.first) & (codes <= self.last)
        return rows[inside], rows[~inside & (codes >= 0)]


@dataclass(frozen=True)
class Tree:
    """`bits` is what the tree and its transitions cost."""

    bits: float
    split: Split | None = None
    branches: tuple[Tree, ...] = ()

    def reads(self) -> set[str]:
        return (
            set(self.split.feature.reads).union(*(b.reads() for b in self.branches)) if self.split else set()
        )

    def leaves(self, rows: Integers) -> Iterator[Integers]:
        """These transitions, sorted into its leaves."""
        if self.split is None:
            yield rows
            return
        for branch, side in zip(self.branches, self.split.sides(rows), strict=True):
            yield from branch.leaves(side)


@dataclass(frozen=True)
class DecisionRule:
    """In each of these situations, the target has this outcome. `rows` are the transitions that show it."""

    target: Target
    cubes: Sequence[Cube]
    outcome: Effect
    rows: Integers


def grow(target: Target, size: int) -> Tree:
    rows = np.arange(size)
    if size > _MOST_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(size, _MOST_ROWS, replace=False))
    return _grown(target, rows, target.fit(rows), 0)


def _grown(target: Target, rows: Integers, outcome: Effect, depth: int) -> Tree:
    leaf, best = Tree(outcome.bits), None
    settled = target.is_exact(outcome) and target.free(outcome.base, rows).all()
    if depth == _DEEPEST or outcome.bits < 4 * DOUBT or settled:
        return leaf
    for split in _promising(target, rows):
        sides = split.sides(rows)
        outcomes = [target.fit(side) for side in sides]
        known = np.concatenate(sides)
        hidden = outcome.bits - target.fit(known).bits if len(known) < len(rows) else 0.0
        price = hidden + SYMBOL + split.feature.bits
        bits = price + sum(each.bits for each in outcomes)
        if best is None or bits < best[0]:
            best = bits, price, split, sides, outcomes
    # A split that nearly pays is kept if those below it make up for it.
    if best is None or best[0] > outcome.bits + DOUBT:
        return min([leaf, *(_by_outputs(target, rows) if depth == 0 else ())], key=lambda tree: tree.bits)
    _, price, split, sides, outcomes = best
    branches = tuple(_grown(target, *branch, depth + 1) for branch in zip(sides, outcomes, strict=True))
    bits = price + sum(branch.bits for branch in branches)
    return Tree(bits, split, branches) if bits < leaf.bits else leaf


def _by_outputs(target: Target, rows: Integers) -> Iterator[Tree]:
    """Two outputs may matter together although neither does alone, as two switches on one lamp do."""
    outputs = [f for f in target.features if f.time is None and is_choice(f.variable)]
    for feature in outputs[: min(len(outputs) - 1, _SPLITS_TRIED)]:
        split = Split(feature, 0, 0)
        if all(map(len, sides := split.sides(rows))):
            branches = tuple(_grown(target, side, target.fit(side), 1) for side in sides)
            yield Tree(SYMBOL + feature.bits + sum(branch.bits for branch in branches), split, branches)


def _promising(target: Target, rows: Integers) -> list[Split]:
    """The splits that best sort the residuals of some base. Only these are costed in full."""
    rankings, medians = [], []
    bases = target.bases(rows)
    for base in bases if len(bases) <= 3 else [*bases[:2], bases[-1]]:
        residuals, free = target.residuals(base, rows), target.free(base, rows)
        for kept in [free] if free.all() else [free, np.ones(len(rows), dtype=bool)]:
            if np.ptp(residuals[kept]) > 0:
                rankings.append(sorted(_gains(target, rows[kept], residuals[kept]), key=lambda p: -p[0]))
    if target.width:  # A bend in a curve may leave the residuals alike on both sides.
        for feature in target.features:
            if feature.ordered and any(term.variable == feature.variable for term, _ in bases[-1]):
                medians.append(Split(feature, 0, int(np.median(feature.codes[rows]))))
    ranked = [ranking[at][1] for at in range(_SPLITS_TRIED) for ranking in rankings if at < len(ranking)]
    splits = [*list(dict.fromkeys(ranked))[: max(_SPLITS_TRIED, len(rankings))], *medians]
    return [split for split in splits if all(map(len, split.sides(rows)))]


def _gains(target: Target, rows: Integers, residuals: Floats) -> Iterator[tuple[float, Split]]:
    """Each feature's best split, with the bits that it would save on these residuals."""
    values, labels = np.unique(residuals, return_inverse=True)
    by_class = len(values) <= _MOST_CLASSES and not target.width
    centred = residuals - residuals.mean()

    def cost(table: Floats) -> Floats:
        counts = table.sum(axis=-1) if by_class else table[..., 0]
        if by_class:
            bits: Floats = _n_log_n(counts) - _n_log_n(table).sum(axis=-1)
            return bits
        some = np.maximum(counts, 1)
        variance = table[..., 2] / some - (table[..., 1] / some) ** 2
        return counts / 2 * np.log2(np.maximum(variance, ((target.grain or 1) / 8) ** 2))

    for feature in target.features:
        codes = feature.codes[rows] + 1
        present = np.arange(-1, feature.size)
        if feature.size > len(rows):
            present, codes = np.unique(np.append(codes, 0), return_inverse=True)
            present, codes = present - 1, codes[:-1]
        size = len(present)
        if by_class:
            table = np.bincount(codes * len(values) + labels, minlength=size * len(values)).reshape(size, -1)
        else:
            table = np.stack([np.bincount(codes, centred**power, size) for power in range(3)], axis=1)
        seen: Flags = (table.sum(axis=1) if by_class else table[:, 0]) > 0
        seen[0] = False
        present, sums = present[seen], table[seen].astype(np.float64)
        if len(present) < 2:
            continue
        single = np.arange(len(present)) if feature.variable.kind != "real" else np.arange(0)
        single = single[present[single] < feature.size - (feature.time is Op.PREV)][::-1]
        cuts = np.arange(len(present) - 1 if feature.ordered and not is_choice(feature.variable) else 0)
        sides, total = np.concatenate([sums.cumsum(axis=0)[cuts], sums[single]]), sums.sum(axis=0)
        gains = cost(total) - cost(sides) - cost(total - sides)
        best = int(gains.round(6).argmax())
        if gains[best] > feature.bits / 2:
            if best < len(cuts):
                split = Split(feature, 0, int(present[best] + present[best + 1]) // 2)
            else:
                split = Split(feature, *[int(present[single[best - len(cuts)]])] * 2)
            yield float(gains[best]) - feature.bits, split


def _n_log_n(counts: Floats) -> Floats:
    return counts * np.log2(np.maximum(counts, 1))


def rules_of(target: Target, tree: Tree, size: int) -> list[DecisionRule]:
    """One rule for each outcome that the evidence bears out."""
    rows = np.arange(size)
    overall = sorted((target.around(base, rows) for base in target.bases(rows)), key=lambda each: each.bits)
    root = next((each for each in overall if each.offsets and _evident(target, each, rows)), None)
    leaves = list(_leaves(target, tree, {}, rows, root))
    rules = []
    for outcome in dict.fromkeys(outcome for _, outcome, _ in leaves):
        if outcome is not None:
            own = [leaf for leaf in leaves if leaf[1] == outcome]
            cubes = _merged([cube for cube, _, _ in own], [c for c, other, _ in leaves if other != outcome])
            rules.append(DecisionRule(target, cubes, outcome, np.concatenate([rows for _, _, rows in own])))
    return rules


def _evident(target: Target, outcome: Effect, rows: Integers) -> Effect | None:
    return outcome if target.savings(outcome, rows) >= 2 * DOUBT else None


def _leaves(
    target: Target, tree: Tree, cube: Cube, rows: Integers, outcome: Effect | None
) -> Iterator[tuple[Cube, Effect | None, Integers]]:
    if tree.split is None:
        yield cube, outcome, rows
        return
    feature, sides = tree.split.feature, tree.split.sides(rows)
    for at, branch in enumerate(tree.branches):
        own, others = target.fit(sides[at]), sides[1 - at]
        refused, total = int((~target.admits(own, others)).sum()), sum(map(len, sides))
        evidence = surprise(refused, total, 1) - surprise(refused, len(others), len(others) / total)
        distinct = (refused > 1 and evidence >= 2 * DOUBT) or _is_remainder(target, own, sides[at], outcome)
        codes = cube.get(feature, feature.everything) & (~tree.split.codes if at else tree.split.codes)
        kept = (_evident(target, own, sides[at]) if distinct else None) or outcome
        yield from _leaves(target, branch, {**cube, feature: codes}, sides[at], kept)


def _is_remainder(target: Target, own: Effect, rows: Integers, outcome: Effect | None) -> bool:
    """Whether a branch refuses nothing new, but has a better base than the outcome that it would inherit."""
    if outcome is None or own.base == outcome.base or len(rows) < 4 * DOUBT:
        return False
    return target.savings(own, rows) > target.savings(outcome, rows) + len(rows)


def _merged(cubes: Sequence[Cube], others: Sequence[Cube]) -> list[Cube]:
    """Fewer and shorter cubes for the same situations. Together with `others` they cover all."""

    def clear(cube: Cube) -> bool:
        return all(any(not codes & cube.get(f, -1) for f, codes in other.items()) for other in others)

    def inside(small: Cube, large: Cube) -> bool:
        return all(not small.get(f, f.everything) & ~codes for f, codes in large.items())

    found: list[Cube] = []
    for cube in sorted(cubes, key=len):
        if any(inside(cube, wide) for wide in found):
            continue
        for feature in list(cube):
            for more in (feature.everything, *(other.get(feature, 0) for other in cubes)):
                if more & ~cube[feature] and clear(wider := {**cube, feature: cube[feature] | more}):
                    cube = wider
        cube = {feature: codes for feature, codes in cube.items() if codes != feature.everything}
        found = [*(other for other in found if not inside(other, cube)), cube]
    return found
