"""The one score: the length in bits of a description of some steps.

A description has the faults, each with its rate, and then every step, at minus the logarithm of the chance
that the faults give it. A step that they cannot explain is written out in full. A fault of the commands
changes which action acts, and one of the process what each action does, so the two combine.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from repairrl.evidence.faults import Fault
from repairrl.evidence.kinds import KIND, Candidate, Kinds
from repairrl.models.transitions import Flags, Floats, Integers

_ODDS = 4
"""A step counts for a fault, or against it, if that makes it so many times likelier."""
_MOST_FAULTS = 3
_RIVALS = 2
"""So many of the best faults are tried with conditions."""
# What has struck at every one of so many chances is the new law. An offset may hang on a state not yet left.
_LAW, _LAW_OF_AN_OFFSET = 8, 64


@dataclass(frozen=True)
class Term:
    """A fault in a description, with the steps that only it explains, and those that count against it."""

    candidate: Candidate
    rate: float
    struck: Flags
    spared: Flags


@dataclass(frozen=True)
class Description:
    """Of the steps in `part`, if these commands are `arriving`. It gives each other step a `chance` too."""

    kinds: Kinds
    part: Flags
    arriving: Integers
    delay: Candidate | None
    terms: tuple[Term, ...]
    chance: Floats

    @classmethod
    def bare(
        cls, kinds: Kinds, part: Flags, arriving: Integers, delay: Candidate | None = None
    ) -> Description:
        return cls(kinds, part, arriving, delay, (), (kinds.certain(arriving) * kinds.chances).sum(axis=1))

    @property
    def bits(self) -> float:
        """The length of the faults alone. A rate is given as exactly as its chances show it."""
        rates = sum(math.log2(((t.struck | t.spared) & self.part).sum() + 1) / 2 for t in self.terms)
        return (
            rates
            + sum(t.candidate.bits for t in self.terms)
            + (self.delay.bits + KIND / 2 if self.delay else 0)
        )

    @property
    def candidates(self) -> list[Candidate]:
        return [*filter(None, [self.delay]), *(term.candidate for term in self.terms)]

    @cached_property
    def costs(self) -> Floats:
        return -np.log2(np.maximum(self.chance, 2 ** -(self.kinds.anything + 3 * KIND) / len(self.part)))

    @cached_property
    def length(self) -> float:
        return self.bits + float(self.costs[self.part].sum())

    @property
    def lenient_length(self) -> float:
        """As if some rare fault explained each step that these do not."""
        costs = self.costs[self.part]
        return self.bits + float(np.minimum(costs, self.kinds.usual_bits + 2 * KIND).sum())

    @property
    def failed(self) -> Flags:
        return np.asarray(self.part & (self.chance == 0))

    @cached_property
    def weights(self) -> Floats:
        """For each step, the chance of each action to act."""
        weights = self.kinds.certain(self.arriving)
        for term in self.terms:
            if (instead := term.candidate.weights) is not None:
                weights += (term.rate * term.candidate.scope)[:, None] * (instead - weights)
        return weights

    @cached_property
    def chances(self) -> Floats:
        """Each step's chance under each action."""
        chances = self.kinds.chances.copy()
        for term in self.terms:
            if term.candidate.chance is not None:
                instead = np.where(
                    self.kinds.chances == (own := self._by_action(term.candidate)), chances, own
                )
                chances += (term.rate * term.candidate.scope)[:, None] * (instead - chances)
        return chances

    def _by_action(self, candidate: Candidate) -> Floats:
        assert candidate.chance is not None
        chances = self.kinds.chances
        columns = (candidate.chance(np.full(len(chances), action)) for action in range(chances.shape[1] - 1))
        return np.column_stack([*columns, chances[:, -1]])

    def struck_by(self, candidate: Candidate) -> Floats:
        """Each step's chance, had one more fault struck on it."""
        if candidate.weights is not None:
            return np.asarray((candidate.weights * self.chances).sum(axis=1))
        if not self.terms and candidate.chance is not None:
            return np.where(self.arriving < 0, self.chance, candidate.chance(self.arriving))
        own = self._by_action(candidate)
        return np.asarray((self.weights * np.where(own == self.kinds.chances, self.chances, own)).sum(axis=1))

    def plus(self, candidate: Candidate, own: Floats) -> Description:
        """With one more fault, whose strikes give the chances `own`, at the rate that the steps show."""
        own = np.where(candidate.scope, own, self.chance)
        struck, spared = self.chance * _ODDS < own, self.chance > own * _ODDS
        strikes, chances = int((struck & self.part).sum()), int(((struck | spared) & self.part).sum())
        rate = min(strikes / max(chances, 1), 1 - 1 / (2 * chances + 2))
        terms = (*self.terms, Term(candidate, rate, struck, spared))
        return replace(self, terms=terms, chance=self.chance + rate * (own - self.chance))

    def only(self, terms: Sequence[Term]) -> Description:
        """With these faults alone, at their rates."""
        fewer = replace(self, terms=tuple(terms))
        return replace(fewer, chance=(fewer.weights * fewer.chances).sum(axis=1))

    def faults(self) -> Iterator[Fault]:
        if self.delay is not None:
            yield replace(self.delay.fault, always=True)
        yield from (self._counted(term.candidate.fault, term.struck, term.spared) for term in self.terms)
        if self.failed.any():
            yield self._counted(Fault("other"), self.failed, ~self.failed)

    def _counted(self, fault: Fault, struck: Flags, spared: Flags) -> Fault:
        """The fault with its rate. It persists as it has after a strike, and at least at that rate."""
        tested = (struck | spared) & self.part
        strikes = struck[tested][self.kinds.steps.order[tested].argsort()]
        count, again = int(strikes.sum()), strikes[1:][strikes[:-1]]
        persistence = max(
            _estimate(count, len(strikes)), _estimate(int(again.sum()), len(again)) * again.any()
        )
        unbroken, law = count == len(strikes), _LAW_OF_AN_OFFSET if fault.kind == "offset" else _LAW
        always = unbroken and fault.kind != "late" and count >= law
        # A new law holds only for the commands that have shown it.
        shown = [self.kinds.actions[action] for action in np.unique(self.arriving[struck & self.part])]
        return replace(
            fault,
            acts=tuple(pair for pair in fault.acts if pair[0] in shown or not always),
            rate=count / max(len(strikes), 1),
            persistence=1.0 if unbroken and not fault.in_commands else float(persistence),
            always=always,
        )


def _estimate(strikes: int, chances: int) -> float:
    """It gives even odds after one strike in one chance."""
    return (strikes + 0.25) / (chances + 1.5)


def shortest(kinds: Kinds, start: int, end: int | None = None) -> Description:
    """The shortest description that is found for some of the steps."""
    part = np.zeros(len(kinds.steps), bool)
    part[start:end] = True
    on_time = Description.bare(kinds, part, kinds.steps.commands[:, 0])
    if not on_time.failed.any():
        return on_time
    delays = list(kinds.delays())
    late = [Description.bare(kinds, part, sent, delay) for delay, sent in delays]
    # Beside an offset or a gain, even the right delay explains no step. But it leaves the least scatter.
    firsts = (
        min([on_time, *late], key=key) for key in (_length, lambda each: kinds.scatter(each.arriving, part))
    )
    rivals = [
        _grown(each, []) for each in {id(each): each for each in firsts}.values() if each is not on_time
    ]
    return min([_grown(on_time, [delay for delay, _ in delays]), *rivals], key=_length)


def _length(description: Description) -> float:
    return description.length


def _grown(bare: Description, delays: Sequence[Candidate]) -> Description:
    """Begin with the best fault, and with the best for most steps, which may need a partner."""
    if not (options := _with_one_more(bare, delays)):
        return bare
    firsts = (min(options, key=key) for key in (_length, lambda each: each.lenient_length))
    return min(
        [bare, *(_completed(each, delays) for each in {id(each): each for each in firsts}.values())],
        key=_length,
    )


def _completed(best: Description, delays: Sequence[Candidate]) -> Description:
    """Add faults one by one. After each, choose the one before it again, since it stood in for both."""
    while len(best.terms) < _MOST_FAULTS:
        if (longer := min([best, *_with_one_more(best, delays)], key=_length)) is best:
            break
        others = longer.only([*longer.terms[:-2], longer.terms[-1]])
        best = min([longer, *_with_one_more(others, delays, longer.terms[-2].candidate)], key=_length)
    return best


def _with_one_more(base: Description, delays: Sequence[Candidate], *known: Candidate) -> list[Description]:
    """With each fault that explains a step that the base cannot, and the best of them under conditions."""
    if not (failed := base.failed).any():
        return []
    delays = [] if any(term.candidate.fault.kind == "late" for term in base.terms) else delays
    options = []
    for candidate in (*known, *delays, *base.kinds.faults(base.arriving, base.chances, failed)):
        if (struck := failed & candidate.scope).any() and (
            struck := struck & ((own := base.struck_by(candidate)) > 0)
        ).any():
            options.append((base.plus(candidate, own), own, struck))
    options.sort(key=lambda option: option[0].length)
    narrowed = (
        base.plus(each, own)
        for longer, own, struck in options[:_RIVALS]
        if (candidate := longer.terms[-1].candidate).fault.kind != "late" and candidate.fault.where is None
        for each in base.kinds.narrowed(candidate, struck)
    )
    return [*(option[0] for option in options), *narrowed]
