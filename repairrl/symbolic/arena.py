"""Variables as bits of one BDD manager, and the operations on sets of states."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from operator import or_

from repairrl.spec.kernel import Kernel, Rule
from repairrl.spec.syntax.nodes import Expr
from repairrl.symbolic.arithmetic import Arithmetic, Number
from repairrl.symbolic.bdd import new_engine
from repairrl.symbolic.compiler import Compiler, combine, conjuncts
from repairrl.symbolic.engine import Bdd, BitSet, nodes
from repairrl.symbolic.order import first_order, interleave
from repairrl.variables import State, Value, Variable

Bit = tuple[str, int, bool]
"""A variable's name, the bit's position from the least significant, and whether it is primed."""


class Arena:
    """One BDD manager. It serves every edited version of a specification, so that they share their work.

    Quantifiers, `pick` and `count` range over the variables' domains. A compiled formula is arbitrary on
    the bit patterns that are no value: conjoin `domain` before comparing it with another.
    """

    def __init__(self, kernel: Kernel, order: Collection[tuple[str, int]] = ()) -> None:
        order = order or first_order(kernel)
        self.engine = new_engine(len(order))
        self.true, self.false = self.engine.true, self.engine.false
        self.variables: dict[str, Variable] = {}
        self._bits: dict[str, tuple[int, ...]] = {}
        self._rules: dict[Rule, Bdd] = {}
        self._conjuncts: dict[Rule, tuple[Bdd, ...]] = {}
        self._domains: dict[tuple[tuple[str, ...], bool], Bdd] = {}
        self._bit_sets: dict[tuple[tuple[str, ...], bool], BitSet] = {}
        self._allocate(kernel.variables, order)

    def declare(self, variables: Iterable[Variable]) -> None:
        """Add those of `variables` that are new."""
        for variable in variables:
            known = self.variables.get(variable.name)
            if known is None:
                self._allocate([variable], interleave([variable]))
            elif known is not variable and known.values != variable.values:
                raise ValueError(f"this arena already has a {variable.name} with other values")

    def _allocate(self, variables: Sequence[Variable], order: Iterable[tuple[str, int]]) -> None:
        numbers = {bit: self.engine.add_pair(bit[0]) for bit in order}
        for variable in variables:
            self.variables[variable.name] = variable
            self._bits[variable.name] = tuple(numbers[variable.name, i] for i in range(variable.bits))

    def compile(self, expr: Expr) -> Bdd:
        """An expanded Boolean formula without temporal operators."""
        return Compiler(self.engine, self.variables, self._bits).formula(expr)

    def rule(self, rule: Rule) -> Bdd:
        """The rule's formula, compiled once."""
        compiled = self._rules.get(rule)
        if compiled is None:
            compiled = self._rules[rule] = self.all(self.conjuncts(rule))
        return compiled

    def conjuncts(self, rule: Rule) -> tuple[Bdd, ...]:
        """The rule's formula as parts, so that a long conjunction need never be built."""
        parts = self._conjuncts.get(rule)
        if parts is None:
            exprs, compiler = conjuncts(rule.expr), Compiler(self.engine, self.variables, self._bits)
            parts = self._conjuncts[rule] = tuple(map(compiler.formula, exprs))
        return parts

    def all(self, functions: Iterable[Bdd]) -> Bdd:
        return combine(self.engine.conjoin, functions, self.true)

    def any(self, functions: Iterable[Bdd]) -> Bdd:
        return combine(or_, functions, self.false)

    def narrow(self, small: Bdd, parts: Iterable[Bdd]) -> Bdd:
        """`small & all(parts)`, without building the conjunction of the parts alone."""
        return reduce(self.engine.conjoin, parts, small)

    def ite(self, condition: Bdd, then: Bdd, otherwise: Bdd) -> Bdd:
        return self.engine.ite(condition, then, otherwise)

    def bit(self, name: str, index: int, primed: bool = False) -> Bdd:
        """One bit of a value's position in its domain. Bit 0 is the least significant."""
        return self.engine.bit(self._bits[name][index] + primed)

    def bit_numbers(self, names: Iterable[str], primed: bool = False) -> list[int]:
        """The engine's numbers for these variables' bits, each variable's most significant first."""
        return [number + primed for name in names for number in reversed(self._bits[name])]

    def domain(self, names: Iterable[str], primed: bool = False) -> Bdd:
        """Each of these variables holds one of its values."""
        key = tuple(names), primed
        if key not in self._domains:
            less = Arithmetic(self.engine).less
            self._domains[key] = self.all(
                less(Number(tuple(self.bit(v.name, i, primed) for i in range(v.bits))), Number((), size))
                for v in map(self.variables.__getitem__, key[0])
                if (size := len(v.values)) < 1 << v.bits
            )
        return self._domains[key]

    def prime(self, states: Bdd) -> Bdd:
        return self.engine.prime(states)

    def unprime(self, states: Bdd) -> Bdd:
        return self.engine.unprime(states)

    def exists(self, function: Bdd, names: Iterable[str], primed: bool = False) -> Bdd:
        return self.and_exists(function, self.true, names, primed)

    def and_exists(self, left: Bdd, right: Bdd, names: Iterable[str], primed: bool = False) -> Bdd:
        """`exists(left & right, ...)` without building the conjunction."""
        key = tuple(names), primed
        return self.engine.and_exists(left, right & self.domain(*key), self._bit_set(key))

    def _bit_set(self, key: tuple[tuple[str, ...], bool]) -> BitSet:
        if key not in self._bit_sets:
            self._bit_sets[key] = self.engine.bit_set(self.bit_numbers(*key))
        return self._bit_sets[key]

    def cube(self, state: State, primed: bool = False) -> Bdd:
        """The states that agree with `state`, which may be partial. A value outside its domain has none."""
        result = self.true
        for name, value in state.items():
            values: Sequence[Value] = self.variables[name].values
            if value not in values:
                return self.false
            code = values.index(value)
            for index, number in enumerate(self._bits[name]):
                bit = self.engine.bit(number + primed)
                result &= bit if code >> index & 1 else ~bit
        return result

    def restrict(self, function: Bdd, state: State, primed: bool = False) -> Bdd:
        """The function with these variables fixed."""
        return self.engine.and_exists(
            function, self.cube(state, primed), self._bit_set((tuple(state), primed))
        )

    def pick(
        self, function: Bdd, names: Iterable[str], primed: bool = False, near: State | None = None
    ) -> dict[str, Value]:
        """The least values of `names`, the first one first, with which the function can be true.

        Before that, each variable in turn keeps its value in `near` if it still can.
        """
        names = tuple(names)
        for step in (False, True):
            function &= self.domain(self.variables, step)
        if function == self.false:
            raise ValueError("cannot pick from the empty set")
        for name in names:
            if near and name in near:
                kept = function & self.cube({name: near[name]}, primed)
                function = function if kept == self.false else kept
        state: dict[str, Value] = {}
        for name in names:
            code = 0
            for number in reversed(self._bits[name]):
                low = function & ~self.engine.bit(number + primed)
                code *= 2
                if low == self.false:
                    code += 1
                else:
                    function = low
            state[name] = self.variables[name].values[code]
        return state

    def count(self, function: Bdd, names: Iterable[str], *, primed: Iterable[str] = ()) -> int:
        """For how many values of `names` now, and of `primed` in the next step, the function can be true."""
        bits = 0
        for step, counted in ((False, tuple(names)), (True, tuple(primed))):
            others = [name for name in self.variables if name not in counted]
            function = self.and_exists(function, self.domain(counted, step), others, step)
            bits += len(self.bit_numbers(set(counted)))
        return self.engine.count(function, bits)

    def support(self, function: Bdd, primed: bool = False) -> list[str]:
        """The variables that the function reads, now or in the next step."""
        read = self.engine.support(function)
        return [name for name, bits in self._bits.items() if any(n + primed in read for n in bits)]

    def export(self, roots: Iterable[Bdd]) -> tuple[list[Bit], list[tuple[int, int, int]], list[int]]:
        """The bit at each level; the nodes as (level, low, high), children first; and the roots' ids.

        Ids 0 and 1 are false and true, and the nodes are numbered from 2. No edge is complemented.
        """
        roots = list(roots)
        order = self.engine.order()
        levels = {number: level for level, number in enumerate(order)}
        owners = {n: (name, index) for name, bits in self._bits.items() for index, n in enumerate(bits)}
        ids = {self.false: 0, self.true: 1}
        table = []
        for node, number, low, high in nodes(self.engine, roots):
            ids[node] = len(ids)
            table.append((levels[number], ids[low], ids[high]))
        return [(*owners[n & ~1], bool(n & 1)) for n in order], table, [ids[root] for root in roots]
