"""Certifying a policy against a shield."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterable

import numpy as np

from repairrl._support.files import StrPath
from repairrl._support.optional import require
from repairrl.errors import InputError
from repairrl.models.transitions import Flags, Integers
from repairrl.runtime import Shield
from repairrl.runtime.labels import Labels
from repairrl.verify.network import Floats, LoadedModel
from repairrl.verify.policies.certificate import Certificate, Counterexample, described
from repairrl.verify.policies.choices import ActionRule, Thresholds
from repairrl.verify.policies.masks import Masks
from repairrl.verify.policies.observer import Observe, Observer
from repairrl.verify.policies.prover import Prover
from repairrl.verify.readers.models import read_model

COUNTEREXAMPLES = 100
CROSS_CHECKS = 64


def certify(
    policy: object,
    shield: Shield | StrPath,
    *,
    observe: Observe,
    actions: Iterable[Labels] | None = None,
    normalize: object = None,
    thresholds: Thresholds | None = None,
    before: Certificate | Shield | StrPath | None = None,
    timeout: float | None = None,
    workers: int | None = None,
) -> Certificate:
    """Prove, for each winning cell of a shield, that the policy takes only actions that the shield allows.

    The proof is about the deterministic policy with no action mask, as it runs in float32. It holds for every
    observation in the cell, however ties between actions are broken, and whatever came before.

    Args:
        policy: A stable-baselines3 model, its policy or its `.zip` file; an ONNX file; or a
            `torch.nn.Sequential`. A bare network takes the action with the largest output.
        shield: A shield, such as a wrapper's `shield`, or its file.
        observe: A formula over the shield's `env` variables for each input of the network, in order, as in
            `["height / 12", "mode == FAST"]`. `"any(-1, 1)"` is an input that the shield does not know.
        actions: The outputs that each of the policy's actions sets. By default, `shield.actions`.
        normalize: The `VecNormalize` that the policy was trained under, or the file that it was saved to. By
            default, that of a model's own environment.
        thresholds: For a continuous action, the values at which one of the shield's actions ends and the next
            begins. If the action has several parts, a list of them for each.
        before: The shield before a repair, or its certificate. The result then has the cells that were
            `lost`.
        timeout: The seconds after which the cells not yet decided are unknown. By default there is no limit.
        workers: How many processes may work. By default, one for each core.

    Returns:
        Which cells are proved, unsafe or unknown, and whether the policy may run with no shield.

    Raises:
        InputError: The policy cannot be read, or does not fit `observe` or the shield's actions; or the
            shield is too large.
        LimitError: The time ran out before even the shield's masks were known.
        ToolError: The `verify` extra is not installed.

    Examples:
        This network pumps when the level is above 50, which is all that the shield asks:

        >>> import repairrl, torch
        >>> shield = repairrl.synthesize(repairrl.Specification.parse(
        ...     "module Tank env Real(0..100, 5) level; sys boolean pump; gar G(level >= 60 -> pump);"
        ... ))
        >>> policy = torch.nn.Sequential(torch.nn.Linear(1, 2), torch.nn.Tanh())
        >>> policy[0].weight.data, policy[0].bias.data = torch.tensor([[0.0], [1.0]]), torch.tensor([0, -0.5])
        >>> found = repairrl.certify(policy, shield, observe=["level / 100"])
        >>> found.shares, found.needs_no_shield
        ({'proved': 1.0, 'unsafe': 0.0, 'unknown': 0.0}, True)
    """
    start = time.monotonic()
    if timeout is not None and not timeout >= 0:
        raise InputError(f"The time limit must be zero or more seconds, not {timeout}.")
    require("threadpoolctl", "verify")
    from threadpoolctl import threadpool_limits

    listed = None if actions is None else list(actions)
    current = _loaded(shield, listed)
    earlier = (
        before if before is None or isinstance(before, Certificate) else _loaded(before, current.actions)
    )
    variables = tuple(variable for variable in current.variables if variable.owner == "env")
    if earlier is not None and tuple(v for v in earlier.variables if v.owner == "env") != variables:
        raise InputError("The shield before must have the same env variables, in the same order.")
    observer, model = Observer(observe, variables), read_model(policy, normalize, as_policy=True)
    _check_fit(model, observer)
    rule = ActionRule(model, len(current.actions), thresholds)
    seconds = math.inf if timeout is None else timeout

    with threadpool_limits(1, "blas"):  # the matrices are small: more threads only spin
        if isinstance(earlier, Shield):
            earlier = _Run(model, observer, rule, earlier, start + seconds / 2, workers).certificate(
                None, start
            )
        return _Run(model, observer, rule, current, start + seconds, workers).certificate(earlier, start)


def _loaded(shield: object, actions: Iterable[Labels] | None) -> Shield:
    if isinstance(shield, str | os.PathLike):
        shield = Shield.load(shield)
    if not isinstance(shield, Shield):
        raise InputError(
            f"Give a Shield, such as a wrapper's `shield`, or its file, not a {type(shield).__name__}."
        )
    if actions is None and not shield.actions:
        raise InputError("The shield has too many outputs to list. Synthesise it with the policy's actions.")
    return shield if actions is None else shield.with_actions(actions)


def _check_fit(model: LoadedModel, observer: Observer) -> None:
    if model.lacks_statistics:
        raise InputError(
            "This model was trained under VecNormalize, whose statistics it lacks. Give the file that "
            "VecNormalize.save wrote, with normalize= or --normalize."
        )
    if len(observer) != model.network.inputs:
        raise InputError(f"The network has {model.network.inputs} inputs, and observe has {len(observer)}.")


class _Run:
    """One policy against one shield."""

    def __init__(
        self,
        model: LoadedModel,
        observer: Observer,
        rule: ActionRule,
        shield: Shield,
        deadline: float,
        workers: int | None,
    ) -> None:
        self._model, self._observer, self._rule, self._shield = model, observer, rule, shield
        self._deadline, self._masks = deadline, Masks(shield, deadline)
        masks = self._masks
        if model.highest is not None:
            self._check_whole(model.highest)
        self._prover = Prover(model.network, observer, rule, masks.space, deadline)
        self._prover.run(masks.winning, masks.allowed, workers)
        self._cross_check()

    def certificate(self, before: Certificate | None, start: float) -> Certificate:
        masks, prover, shape = self._masks, self._prover, self._masks.space.shape
        proved = masks.winning & ~(prover.possible & ~masks.allowed).any(axis=0)
        needs_no_shield, reason = self._conclusion(proved)
        cells = np.flatnonzero(prover.unsafe)
        chosen = _spread(len(cells), COUNTEREXAMPLES)
        counterexamples = tuple(
            Counterexample(self._observer.labels(state), tuple(seen), action, masks.refusal(cell, action))
            for state, seen, action, cell in zip(
                prover.witnesses[chosen],
                self._observer.at(prover.witnesses[chosen]).tolist(),
                prover.actions[chosen].tolist(),
                cells[chosen].tolist(),
                strict=True,
            )
        )
        return Certificate(
            variables=masks.space.variables,
            winning=masks.winning.reshape(shape),
            proved=proved.reshape(shape),
            unsafe=prover.unsafe.reshape(shape),
            counterexamples=counterexamples,
            needs_no_shield=needs_no_shield,
            reason=reason,
            conditions=_conditions(self._shield),
            lost=None if before is None else before.proved & ~proved.reshape(shape),
            limit=prover.limit or (before.limit if before else None),
            seconds=time.monotonic() - start,
        )

    def _conclusion(self, proved: Flags) -> tuple[bool, str]:
        masks = self._masks
        may_run = "so the policy may run with no shield and keep the safety guarantees, on these conditions:"
        if not proved.any():
            return False, "No cell is proved, so the policy needs the shield."
        if not masks.stays_winning:
            return False, "Keep the shield: the assumptions admit a start or a step that does not win."
        if (proved == masks.winning).all():
            return True, f"Every winning cell is proved, {may_run}"
        reached = masks.reach(self._prover.possible, ~proved, self._deadline)
        if reached is None:
            return False, "The time ran out before it was known which cells the policy can reach."
        if not (open_ := reached & ~proved).any():
            return (
                True,
                f"It can reach {int(reached.sum()):,} of the cells. All of those are proved, {may_run}",
            )
        cell = int((open_.astype(np.int8) + (open_ & self._prover.unsafe)).argmax())
        where = described(masks.space.state(cell))
        return False, f"Keep the shield: the policy may reach a cell that is not proved, at {where}."

    def _centres(self, cells: Integers) -> Floats:
        codes = self._masks.space.codes(cells)
        return self._observer.at(
            self._observer.inside(np.mean(self._observer.box(codes, codes), axis=0), codes)
        )

    def _check_whole(self, highest: tuple[float, ...]) -> None:
        seen = self._centres(np.flatnonzero(self._masks.winning))
        if self._observer.continuous or not ((seen == seen.round()) & (seen >= 0) & (seen <= highest)).all():
            limits = ", ".join(f"{limit:g}" for limit in highest)
            raise InputError(
                "This policy's observations are discrete, so observe must use no real variable, and give "
                f"whole numbers from 0 to {limits} in every winning cell."
            )

    def _cross_check(self) -> None:
        """Run the user's own model in some cells: a proof about another network would be worthless."""
        cells = np.flatnonzero(self._masks.winning)
        cells = cells[_spread(len(cells), CROSS_CHECKS)]
        seen = self._centres(cells)
        if not np.isfinite(seen).all():
            raise InputError("observe divides by zero or overflows in a winning cell.")
        for observation, cell in zip(seen, cells, strict=True):
            self._model.cross_check(observation)
            (action,) = self._rule.replay(observation[None])
            if action >= 0 and not self._prover.possible[action, cell]:
                raise InputError(
                    f"On {observation.tolist()} the model takes action {action}, which its layers and "
                    "weights rule out. It does something that the verifier cannot see."
                )


def _spread(count: int, most: int) -> Integers:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _conditions(shield: Shield) -> tuple[str, ...]:
    assumed = [check.name for check in shield._tables.monitor.checks if check.side == "assumption"]
    conditions = [
        f"The world keeps the assumptions: {', '.join(assumed)}." if assumed else None,
        shield.model_basis,
        "Every episode starts in a winning cell, and every variable stays within its range.",
        "The policy acts deterministically, in float32, and sees what `observe` says.",
        shield.forced_win
        and "The shield wins only by making the world break its assumptions: look at them again.",
    ]
    return tuple(filter(None, conditions))
