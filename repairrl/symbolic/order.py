"""The first order of an arena's bits, read from the shape of its formulas.

A diagram is small when few variables above a level still matter below it. So variables are placed one by one,
each time the one that most settles those already placed.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations

from repairrl.spec.kernel import Kernel
from repairrl.spec.syntax.nodes import COMPARISONS, Binary, Expr, Junction, Op, Unary, Var
from repairrl.spec.syntax.tree import walk
from repairrl.symbolic.compiler import conjuncts
from repairrl.variables import Variable

_FEW_BITS = 10
_WIDE_BITS = 6
_CROWD = 24


def interleave(group: Sequence[Variable]) -> list[tuple[str, int]]:
    """The bits of these variables, most significant first, with bits of equal weight side by side."""
    width = max(variable.bits for variable in group)
    return [(v.name, index) for index in reversed(range(width)) for v in group if index < v.bits]


def first_order(kernel: Kernel) -> list[tuple[str, int]]:
    """Each bit as its variable's name and its position, from the top level down."""
    if sum(variable.bits for variable in kernel.variables) <= _FEW_BITS:
        return [bit for variable in kernel.variables for bit in interleave([variable])]
    reader = _FormulaSurvey()
    edges: list[frozenset[str]] = []
    for formula in kernel.formulas:
        for rule in formula.rules:
            sets = [reader.names(expr) for expr in conjuncts(rule.expr)]
            edges += sets if rule.kind != "initial" else ()
    blocks = _blocks(kernel.variables, reader.compared)
    block_of = {variable.name: index for index, block in enumerate(blocks) for variable in block}
    ties = _ties(frozenset(block_of[name] for name in edge) for edge in edges)
    arranged = [blocks[index] for index in _arrange(len(blocks), ties)]
    # Below the values that it selects between, a selector would make the diagram remember them all.
    selecting = {v.name for block in blocks if sum(reader.selects[v.name] for v in block) > 0 for v in block}
    shares = _shares(kernel, reader)
    arranged.sort(key=lambda block: (block[0].name not in selecting, block[0].name not in shares))
    return [bit for block in arranged for bit in interleave(block)]


class _FormulaSurvey:
    """Finds the variables of formulas, and notes in `compared` those that meet in one comparison.

    In `i = 0 -> x = y`, `selects` goes up for `i` and down for `x` and `y`.
    """

    def __init__(self) -> None:
        self.compared: set[frozenset[str]] = set()
        self.selects: Counter[str] = Counter()
        self._names: dict[int, frozenset[str]] = {}

    def names(self, expr: Expr) -> frozenset[str]:
        if isinstance(expr, Var):
            return frozenset((expr.name,))
        if isinstance(expr, Unary):
            return self.names(expr.operand)
        if not isinstance(expr, Junction | Binary):
            return frozenset()
        if id(expr) not in self._names:
            operands = expr.operands if isinstance(expr, Junction) else (expr.left, expr.right)
            self._names[id(expr)] = frozenset[str]().union(*map(self.names, operands))
            if expr.op in COMPARISONS:
                self.compared.add(self._names[id(expr)])
            elif expr.op is Op.IMPLIES:
                self._note_selection(*operands)
        return self._names[id(expr)]

    def _note_selection(self, condition: Expr, consequence: Expr) -> None:
        for part in conjuncts(consequence):
            if isinstance(part, Binary) and part.op in COMPARISONS and len(self.names(part)) > 1:
                self.selects.update(self.names(condition))
                self.selects.subtract(self.names(part))


def _blocks(variables: Sequence[Variable], compared: Iterable[frozenset[str]]) -> list[list[Variable]]:
    """Wide integers that meet in a comparison share a block: apart, it would need a node for each value."""
    wide = {v.name: frozenset((v.name,)) for v in variables if v.bits >= _WIDE_BITS}
    for names in compared:
        joined = frozenset[str]().union(*(wide[name] for name in names if name in wide))
        wide.update(dict.fromkeys(joined, joined))
    blocks: dict[object, list[Variable]] = defaultdict(list)
    for variable in variables:
        blocks[wide.get(variable.name, variable.name)].append(variable)
    return list(blocks.values())


def _shares(kernel: Kernel, reader: _FormulaSurvey) -> set[str]:
    """Integer inputs that divide a total among them, and that no later step reads.

    No set of states holds them. Spread among the variables that it does hold, their running total would
    multiply its width at every level.
    """
    numbers = {v.name for v in kernel.variables if v.owner == "env" and 1 < v.bits < _WIDE_BITS}
    totals = [names for names in reader.compared if len(names) > 2 and names <= numbers]
    if not totals:
        return set()
    rules = (rule for formula in kernel.formulas for rule in formula.rules)
    nodes = (node for rule in rules if rule.kind not in ("initial", "invariant") for node in walk(rule.expr))
    state = {node.name for node in nodes if isinstance(node, Var) and not node.primed}
    return {name for names in totals if names.isdisjoint(state) for name in names}


def _ties(edges: Iterable[frozenset[int]]) -> dict[int, dict[int, float]]:
    """How strongly the formulas tie each two blocks. A formula over a crowd says little about any two."""
    ties: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for edge, count in Counter(edge for edge in edges if 1 < len(edge) <= _CROWD).items():
        for one, other in permutations(sorted(edge), 2):  # A set's own order differs between processes.
            ties[one][other] += count**0.5 / (len(edge) - 1)
    return ties


def _arrange(count: int, ties: Mapping[int, Mapping[int, float]]) -> list[int]:
    total = [sum(ties[block].values()) for block in range(count)]
    unsettled = list(total)
    waiting = dict.fromkeys(sorted(range(count), key=lambda block: -total[block]))
    pulls: dict[int, dict[int, float]] = defaultdict(dict)
    merit: dict[int, float] = {}
    order = []

    def urgency(block: int) -> tuple[bool, float]:
        """A block whose partners are all placed can only do harm by waiting."""
        return unsettled[block] < 1e-9, merit[block]

    while waiting:
        block = max(merit, key=urgency) if merit else next(iter(waiting))
        del waiting[block]
        merit.pop(block, None)
        order.append(block)
        for other, tie in ties[block].items():
            unsettled[other] -= tie
            if other in waiting:
                merit[other] = merit.get(other, 0) + tie / total[other]
        for placed in (block, *(other for other in ties[block] if other not in waiting)):
            for other, tie in ties[placed].items():
                if other in waiting:
                    pull = tie / max(unsettled[placed], tie)
                    merit[other] += pull - pulls[placed].get(other, 0)
                    pulls[placed][other] = pull
    return order
