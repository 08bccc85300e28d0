"""Policy iteration in decimals of many digits, for models that are small enough.

Floats fail where an agent can linger for 10^8 steps or more: each step's rounding adds up, and a gain that is
spread over so many steps is too small to see. A chain of a hundred cells is enough for that.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable
from decimal import ROUND_CEILING, Context, Decimal, localcontext

from scipy.sparse import csr_array

from repairrl.methods.risk.filter import ROUNDING, TINY
from repairrl.models.transitions import Flags, Floats, Integers

_DIGITS = 150
_PADDING = Decimal(10) ** (15 - _DIGITS)
_MOST_ENTRIES = 30_000
_MOST_PRODUCTS = 500_000

Row = dict[int, Decimal]
"""A move's odds by successor. Under the key `_EXIT` is its risk from the successors whose risk is known."""
_EXIT = -1


class _TooLargeError(Exception):
    pass


def precise_risks(odds: csr_array, usable: Flags, cells: Integers, values: Floats, safest: Integers) -> bool:
    """Set `values` and `safest` in these cells, starting from `safest`. False if the work is too much."""
    actions, size = usable.shape
    if len(cells) * odds.nnz > _MOST_ENTRIES * size:
        return False
    inside = set(cells.tolist())

    def row(move: int) -> Row:
        entries = slice(odds.indptr[move], odds.indptr[move + 1])
        weights = list(map(Decimal, odds.data[entries].tolist()))
        total, found = sum(weights), {_EXIT: Decimal(0)}
        for cell, weight in zip(odds.indices[entries].tolist(), weights, strict=True):
            key, worth = (cell, 1) if cell in inside else (_EXIT, Decimal(values[cell]))
            found[key] = found.get(key, 0) + weight * worth / total
        return found

    with localcontext(Context(_DIGITS, ROUND_CEILING)):
        rows = {
            c: {a: row(a * size + c) for a in range(actions) if usable[a, c]} or {0: row(c)} for c in inside
        }
        chosen = {cell: int(safest[cell]) for cell in inside}
        try:
            risks = _iterated(rows, chosen)
        except _TooLargeError:
            return False
    if risks is None:
        return False
    # The odds were rounded to floats, and each cell's share in a risk may be off by that much.
    margin = 1 + 2 * (len(cells) + 4) * ROUNDING
    for cell in inside:
        values[cell] = min(1, max(math.nextafter(float(risks[cell]) * margin, 2), TINY))
        safest[cell] = chosen[cell]
    return True


def _iterated(rows: dict[int, dict[int, Row]], chosen: dict[int, int]) -> Row | None:
    """The risks under the best choice of rows, which `chosen` becomes. None if they do not pass the proof."""
    sources = _sources((cell, row) for cell, choices in rows.items() for row in choices.values())
    work = 0
    while True:
        risks, work = _solved({cell: rows[cell][action] for cell, action in chosen.items()}, work)
        if risks is None:
            return None
        # A better choice is passed on to the cells before it at once, or a chain would gain one cell a round.
        waiting, improved = list(rows), set[int]()
        for cell in waiting:
            means = {a: sum(odds * risks[key] for key, odds in row.items()) for a, row in rows[cell].items()}
            work += sum(map(len, rows[cell].values()))
            if means[chosen[cell]] * (1 + _PADDING / 2) > risks[cell]:
                return None
            best = min(means, key=means.__getitem__)
            if cell not in improved and means[best] * (1 + _PADDING) < means[chosen[cell]]:
                chosen[cell], risks[cell] = best, means[best] * (1 + _PADDING)
                improved.add(cell)
                waiting += sources[cell] - improved
        if not improved:
            return risks


def _sources(rows: Iterable[tuple[int, Row]]) -> defaultdict[int, set[int]]:
    sources = defaultdict[int, set[int]](set)
    for cell, row in rows:
        for key in row:
            sources[key].add(cell)
    return sources


def _solved(chain: dict[int, Row], work: int) -> tuple[Row | None, int]:
    """A chain's risks, a little padded. It eliminates the cells one by one, the least connected first."""
    rows = {cell: dict(row) for cell, row in chain.items()}
    sources = _sources(rows.items())
    queue, order = sorted((len(rows[cell]) * len(sources[cell]), cell) for cell in rows), []
    while queue:
        expected, cell = heapq.heappop(queue)
        row = rows[cell]
        if (products := len(row) * len(sources[cell])) > expected:
            heapq.heappush(queue, (products, cell))
            continue
        if (work := work + products + len(row)) > _MOST_PRODUCTS:
            raise _TooLargeError
        leaves = 1 - _PADDING - row.pop(cell, 0)
        if leaves <= 0:
            return None, work
        for key in row:
            row[key] /= leaves
            sources[key].discard(cell)
        for source in sources[cell] - {cell}:
            other = rows[source]
            share = other.pop(cell)
            for key, odds in row.items():
                other[key] = other.get(key, 0) + share * odds
                sources[key].add(source)
        order.append(cell)
    risks = {_EXIT: Decimal(1)}
    for cell in reversed(order):
        risks[cell] = sum((odds * risks[key] for key, odds in rows[cell].items()), Decimal(0))
    return risks, work
