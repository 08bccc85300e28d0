"""Small random plants with noisy sensors, and the game on their sets of states, solved by listing it."""

import random
from itertools import product

from repairrl import Model, Specification

ACTIONS = [{"u": u} for u in range(3)]


class Plant:
    """A place `x` and a speed `v`. A situation is the place before, or None at the start, and both now.

    A fourth part says whether the episode is over.
    """

    def __init__(self, seed, *, written, ending=False):
        rng = self.rng = random.Random(seed)
        self.written, self.size = written, rng.randint(6, 9)
        self.cells = list(product(range(self.size), range(3)))
        self.noise = rng.choice([(1, 0), (2, 0), (2, 0), (3, 0), (1, 1), (2, 1), (0, 1)])
        low, high = rng.randint(1, 2), self.size - 2
        middle = (low + high) // 2
        self.starts = [(x, 1) for x in range(middle, middle + rng.randint(1, 2))]
        self.inertia, self.gain = rng.random() < 0.4, rng.choice([1, 2])
        self.gusts = {cell for cell in self.cells if rng.random() < 0.25} if seed % 3 else set(self.cells)
        self.echo = rng.randrange(self.size) if written and rng.random() < 0.3 else None
        self.anywhere = not written and seed % 4 == 1
        k, a = rng.randint(low, high), rng.randrange(3)
        extras = {
            f"G(x = {k} -> u != {a})": lambda before, x, u: x != k or u != a,
            f"x = {middle} -> u != {a}": lambda before, x, u: before is not None or x != middle or u != a,
        }
        if written:
            extras |= {
                f"G(x >= {k} -> next(u) != 2)": lambda before, x, u: before is None or before < k or u != 2,
                f"G(PREV(x <= {k}) -> u != 0)": lambda before, x, u: before is None or before > k or u != 0,
                "G(next(x) <= x + 1)": lambda before, x, u: before is None or x <= before + 1,
            }
        self.guarantees = {f"G(x >= {low} & x <= {high})": lambda before, x, u: low <= x <= high}
        self.guarantees |= dict(rng.sample(list(extras.items()), rng.randint(0, 2)))
        exits = set(rng.sample(range(self.size), 2 * ending))
        steps = [(c, u, each) for c in self.cells for u in range(3) for each in self.following(c, u)]
        self.ends = {step for step in steps if step[2][0] in exits and (seed % 2 or rng.random() < 0.7)}

    def following(self, cell, u, echoes=False):
        x, v = cell
        speed = min(max(v + u - 1, 0), 2) if self.inertia else u
        moves = {self.gain * (speed - 1) + gust for gust in range(1 + (cell in self.gusts or echoes))}
        return sorted({(min(max(x + move, 0), self.size - 1), speed) for move in moves})

    def after(self, situation, u):
        before, cell = situation[0], situation[1:3]
        echoes = before is not None and before == self.echo
        return {(cell[0], *each, (cell, u, each) in self.ends) for each in self.following(cell, u, echoes)}

    def keeps(self, situation, u):
        return all(holds(*situation[:2], u) for holds in self.guarantees.values())

    def specification(self):
        def one_of(cells, form="next(x) = {} & next(v) = {}"):
            return " | ".join(form.format(*cell) for cell in cells)

        lines = [
            f"module Plant\n// @noise {self.noise[0]}\nenv Int(0..{self.size - 1}) x;",
            f"// @noise {self.noise[1]}\nenv Int(0..2) v;\nsys Int(0..2) u;",
            "" if self.anywhere else f"asm {one_of(self.starts, 'x = {} & v = {}')};",
            *(f"gar {text};" for text in self.guarantees),
        ]
        pasts = (
            {False: "true"}
            if self.echo is None
            else {e: f"{'!' * (not e)}PREV(x = {self.echo})" for e in (0, 1)}
        )
        laws = [
            f"({past} & x = {x} & v = {v} & u = {u} -> {one_of(self.following((x, v), u, echoes))})"
            for (x, v), u, (echoes, past) in product(self.cells, range(3), pasts.items())
        ]
        return Specification.parse("\n".join(lines + [f"asm G({' & '.join(laws)});"] * self.written))

    def model(self):
        def outcomes(cell, u):
            cells = self.following(cell, u)
            return [(1 / len(cells), each, 0, (cell, u, each) in self.ends) for each in cells]

        return (
            None
            if self.written
            else Model.from_table(
                {cell: {u: outcomes(cell, u) for u in range(3)} for cell in self.cells},
                label_state=lambda cell, _: dict(zip("xv", cell, strict=True)),
                label_action=ACTIONS.__getitem__,
            )
        )


def ongoing(position):
    return [situation for situation in position if not situation[3]]


class SetGame:
    """A position is the set of situations that the readings so far admit. `masks` has the winning ones."""

    def __init__(self, plant, noise):
        self.plant, self.noise = plant, noise
        cells = plant.cells if plant.anywhere else plant.starts
        self.starts = self.read({(None, *cell, False) for cell in cells})
        self.moves, pending = {}, list(self.starts.values())
        while pending:
            if (position := pending.pop()) not in self.moves:
                self.moves[position] = {
                    u: self.read(rest) for u in range(3) if (rest := self.rest(position, u)) is not None
                }
                pending += [each for move in self.moves[position].values() for each in move.values()]
        self.masks = dict.fromkeys(self.moves)
        while (masks := {p: mask for p in self.masks if any(mask := self.mask(p))}) != self.masks:
            self.masks = masks
        won = {reading: position for reading, position in self.starts.items() if position in self.masks}
        self.realizable = bool(won) if plant.anywhere else won == self.starts
        self.starts = won

    def rest(self, position, u):
        """The situations that may follow. None if the action may break a guarantee."""
        if not all(self.plant.keeps(situation, u) for situation in ongoing(position)):
            return None
        rest = set().union(*(self.plant.after(situation, u) for situation in ongoing(position)))
        return rest if all(any(self.plant.keeps(s, a) for a in range(3)) for s in rest if s[3]) else None

    def read(self, situations):
        """The position that each possible reading leaves."""
        (near, close), positions = self.noise, {}
        for x, v in self.plant.cells:
            if admitted := frozenset(
                s for s in situations if abs(s[1] - x) <= near and abs(s[2] - v) <= close
            ):
                positions[x, v] = admitted
        return positions

    def mask(self, position):
        moves = self.moves[position]
        return tuple(u in moves and all(each in self.masks for each in moves[u].values()) for u in range(3))
