"""A policy as it runs in one copy of its environment, in the terms of a shield."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from repairrl.errors import InputError
from repairrl.models.transitions import Flags, Integers
from repairrl.runtime import Shield
from repairrl.runtime.labels import checked, flattened
from repairrl.verify.network import Floats
from repairrl.verify.policies.certificate import described
from repairrl.verify.policies.choices import Thresholds
from repairrl.verify.policies.masks import space_of
from repairrl.verify.policies.numbering import Numbering
from repairrl.verify.policies.observer import Observe, Observer
from repairrl.verify.readers import observations
from repairrl.verify.readers.wrappers.chains import Chain
from repairrl.verify.readers.wrappers.training import rows_of


def deployments_of(chains: Sequence[Chain], deployed: Callable[..., Deployment]) -> list[Deployment]:
    """One for each copy that differs from the others, and each amount of padding in its stack of frames."""
    distinct: dict[tuple[bytes, ...], Deployment] = {}
    for chain in chains:
        if (full := deployed(chain, padded=0)).fingerprint not in distinct:
            full.compare()
        for each in (full, *(deployed(chain, padded=count) for count in full.paddings[1:])):
            distinct.setdefault(each.fingerprint, each)
    return list(distinct.values())


class Deployment:
    """`observer` gives the inputs of `model`, which makes a choice by `rule`.

    `actions` has the shield's action for each choice. `as_listed` says that the user ordered those.
    """

    def __init__(
        self,
        chain: Chain,
        shield: Shield,
        observe: Observe,
        thresholds: Thresholds | None,
        *,
        as_listed: bool,
        padded: int,
    ) -> None:
        self._chain, self._space = chain, space_of(shield)
        self.observer = Observer(observe, self._space.variables)
        self._last = chain.end if chain.shield is None else chain.shield
        is_plain = chain.shield is None or chain.shield_sees_own_observations
        self._start = self._last if is_plain else self._start_by_labels()
        self._wrapped = wrapped = chain.wrapped(
            self._start, self._last, padded=padded, continuous=thresholds is not None
        )
        self.model, front = wrapped.model, wrapped.front
        if len(self.observer) not in (front.size, front.size * front.depth):
            through = f" before {', '.join(wrapped.names)}" * bool(front.stages and wrapped.names)
            raise InputError(
                f"The network has {front.size} inputs{through}, and observe has {len(self.observer)}."
            )
        self.paddings, self.is_training = front.paddings, chain.is_training(self._start)
        self.observer.stack(front.depth, front.size, front.frames)
        integers = observations.whole_numbers(front.space, boxes=True)
        for place in range(len(self.observer)):
            is_whole = place in self.model.whole
            if (
                (is_whole or place % front.size in integers)
                and not self.observer.keep_whole(place)
                and is_whole
            ):
                raise self._not_whole()
        numbering = Numbering(chain, wrapped, shield, thresholds, as_listed=as_listed)
        self.rule, self.actions = numbering.rule, np.array(numbering.places())
        self.fingerprint = (*wrapped.fingerprint, self.actions.tobytes())

    @property
    def condition(self) -> str:
        """What the proof takes to stand between the policy and the environment."""
        names = [name for name in self._wrapped.names if name != "predict"]
        if not names and not self._chain.layers:
            return (
                "No wrapper, not even VecNormalize, changes observations or actions. None was there to read."
            )
        if not names:
            return "No wrapper changes the observations or the actions."
        text = f"Only these wrappers change the observations or the actions: {', '.join(names)}."
        if self.is_training:
            text += " VecNormalize has its present statistics, which its next step changes: it is training."
        elif "VecNormalize" in names:
            text += " VecNormalize keeps these statistics: it must run with training = False."
        if read := ", ".join(self._chain.constants.names):
            text += f" What they read keeps the value that it has now: {read}."
        return text

    def compare(self) -> None:
        """Refuse what the environment's own observations show to be misread, or misdescribed by `observe`."""
        chain = self._chain
        points = chain.compare(self._wrapped, self._start, self._last)
        if len(points) and not (agrees := self.rule.admits(points, self.rule.replay(points))).all():
            raise InputError(
                f"On {points[agrees.argmin()].tolist()} the model takes an action that its layers and "
                "weights rule out. It does something that the verifier cannot see."
            )
        if chain.shield is not None and chain.shield_sees_own_observations:
            for miss in filter(None, self._misses(self._start, only_known=True)):
                raise InputError(f"observe does not agree with the wrapper's label_state: {miss}.")
        elif chain.layers and chain.shield is None:
            self._refuse_written_out()
        elif self.model.origin.space is not None and not (chain.layers or chain.bare or self._wrapped.names):
            self._refuse_signs_of_wrappers()

    def check_whole(self, codes: Integers) -> None:
        if whole := self.model.whole:
            seen, (low, high) = self._centres(codes)[:, list(whole)], np.array([*whole.values()]).T
            if not ((seen == seen.round()) & (seen >= low) & (seen <= high)).all():
                raise self._not_whole()

    def cross_check(self, codes: Integers) -> Integers:
        """Run the user's own wrappers and model in some cells, and give the choices that they make there."""
        seen = self._centres(codes)
        if not np.isfinite(seen).all():
            raise InputError("observe divides by zero or overflows in a winning cell.")
        for observation in seen:
            self.model.cross_check(observation)
        return np.array([self.rule.replay(observation[None])[0] for observation in seen], dtype=int)

    def _centres(self, codes: Integers) -> Floats:
        observer = self.observer
        return observer.at(observer.inside(np.mean(observer.box(codes, codes), axis=0), codes))

    def _not_whole(self) -> InputError:
        limits = ", ".join(f"{low} to {high}" for low, high in self.model.whole.values())
        return InputError(
            "This policy's observations are discrete, so observe must use no real variable for them, and "
            f"give whole numbers from {limits} in every winning cell."
        )

    def _start_by_labels(self) -> int:
        """Labels may be read from a shield's own observation, or from the state behind the wrappers in it."""
        chain = self._chain
        if (
            chain.labels_read_observations
            and (misses := [*self._misses(self._last, only_known=True)])
            and not any(misses)
        ):
            return self._last
        for start in reversed(chain.starts()):
            if (misses := [*self._misses(start, only_known=False)]) and not any(misses):
                return start
        inside = ", ".join(type(layer).__name__ for layer in chain.layers[self._last + 1 : -1])
        cause = "no copy of the environment could be played to tell which"
        for miss in filter(None, self._misses(self._last, only_known=False)):
            cause = f"by label_state it describes none: {miss}"
        raise InputError(
            f"Wrappers inside the shield change the observations ({inside}). observe must describe the "
            f"shield's observation or one further in, and {cause}. Put those wrappers "
            "outside the shield, or pass bare=True and describe what the policy is given."
        )

    def _misses(self, start: int, *, only_known: bool) -> Iterator[str | None]:
        """For each played state, how the layer's observation is outside what `observe` gives in its cell."""
        observer, space = self.observer, self._chain.space_at(start)
        for moment in itertools.chain(*self._chain.episodes):
            try:
                labels = flattened(moment.labels, [variable.name for variable in self._space.variables])
                state = {v.name: checked(v, labels[v.name]) for v in self._space.variables}
            except (InputError, KeyError):  # It is out of range, or the wrapper has another specification.
                continue
            codes = self._space.codes(np.array([self._space.cell(state)]))
            low, high = (ends[0] for ends in observer.around(*observer.box(codes, codes)))
            seen = observations.flat(space, moment.seen[start])
            if len(low) % len(seen):
                yield f"the observation has {len(seen)} numbers"
                continue
            low, high, known = low[-len(seen) :], high[-len(seen) :], observer.known[-len(seen) :]
            outside = _outside(seen, low, high) & (known | (not only_known))
            place = int(outside.argmax())
            yield (
                f"in the cell at {described(state)}, number {place} of the observation is {seen[place]:.6g}, "
                f"and not from {low[place]:.6g} to {high[place]:.6g}"
                if outside.any()
                else None
            )

    def _refuse_written_out(self) -> None:
        """Formulas that span just the Box of a rescaling wrapper have that wrapper in them already."""
        ranges = np.array(self.observer.ranges)[:, -self._wrapped.front.size :]

        def spans(space: Any) -> bool:
            bounds = np.array(observations.bounds(space)) if isinstance(space, spaces.Box) else np.zeros(0)
            return bounds.shape == ranges.shape and np.allclose(bounds, ranges, rtol=1e-5)

        front = self._wrapped.front
        if front.stages and self.observer.scales and not spans(front.space):
            for layer in reversed(self._chain.layers[: self._start]):
                if spans(layer.observation_space) and self._changes_range(layer):
                    raise InputError(
                        f"observe gives just the range of {type(layer).__name__}, which would be applied "
                        "twice. Describe the observation before the wrappers, or pass bare=True."
                    )

    def _changes_range(self, layer: Any) -> bool:
        """Whether the wrappers do more than clip to the layer's Box."""
        front, (low, high) = self._wrapped.front, observations.bounds(layer.observation_space)
        points = [np.tile(low + share * (high - low), front.frames) for share in (0.25, 0.75)]
        return not all(np.isin(p.astype("f"), np.asarray(front.real(p), "f")).all() for p in points)

    def _refuse_signs_of_wrappers(self) -> None:
        """A policy keeps its spaces, and a saved model its last observations. Rescaling shows in them."""
        origin, observer = self.model.origin, self.observer
        remedy = "If it ran in wrappers, give them with env= or --env. If not, pass bare=True or --bare."
        (low, high), (floor, ceiling) = observer.ranges, observations.bounds(origin.space)
        seen = np.zeros((0, len(low))) if origin.last is None else rows_of(origin.space, origin.last)
        unseen = _outside(seen, low, high).any(axis=0) & observer.known
        is_unit_box = isinstance(origin.space, spaces.Box) and {*floor, *ceiling} in ({-1, 1}, {0, 1})
        beyond = _outside(np.array([low, high]), floor, ceiling).any(axis=0) & observer.known & is_unit_box
        for wrong, what in ((unseen, "last observations in training"), (beyond, "observation space")):
            if wrong.any():
                raise InputError(
                    f"This model has no environment, and observe does not fit number {wrong.argmax()} of its "
                    f"{what}. {remedy}"
                )
        box = origin.action_space
        for place, cuts in enumerate(self.rule.cuts or ()):
            if not all(box.low.flat[place] <= cut <= box.high.flat[place] for cut in cuts):
                raise InputError(f"This model has no environment, and a threshold is outside {box}. {remedy}")


def _outside(values: Floats, low: Floats, high: Floats) -> Flags:
    slack = 1e-6 * (1 + np.abs(values))
    return np.asarray((values < low - slack) | (values > high + slack))
