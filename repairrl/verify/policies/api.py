"""Certifying a policy against a shield."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from repairrl._support.files import StrPath
from repairrl._support.limits import check_timeout
from repairrl._support.optional import require
from repairrl.errors import InputError
from repairrl.models.transitions import Flags, Integers
from repairrl.runtime import Shield
from repairrl.runtime.labels import Labels
from repairrl.verify.engine.workers import worker_count
from repairrl.verify.policies.certificate import Certificate, Counterexample, described
from repairrl.verify.policies.choices import Thresholds
from repairrl.verify.policies.deployments import Deployment, deployments_of
from repairrl.verify.policies.masks import Masks, space_of
from repairrl.verify.policies.observer import Observe
from repairrl.verify.policies.prover import Prover
from repairrl.verify.readers.classes import is_a
from repairrl.verify.readers.models import read_model
from repairrl.verify.readers.wrappers.chains import chains_of
from repairrl.verify.readers.wrappers.training import check_lone_policy

COUNTEREXAMPLES = 100
CROSS_CHECKS = 64


def certify(
    policy: object,
    shield: Shield | StrPath,
    *,
    observe: Observe,
    actions: Iterable[Labels] | None = None,
    env: object = None,
    normalize: object = None,
    bare: bool = False,
    thresholds: Thresholds | None = None,
    before: Certificate | Shield | StrPath | None = None,
    timeout: float | None = None,
    workers: int | None = None,
) -> Certificate:
    """Prove, for each winning cell of a shield, that the policy takes only actions that the shield allows.

    The proof is about the deterministic policy with no action mask, as it runs in float32 inside the wrappers
    of its environment. It holds for every observation in the cell, however ties between actions are broken,
    and whatever came before.

    Args:
        policy: A stable-baselines3 model, its policy or its `.zip` file; an ONNX file; or a
            `torch.nn.Sequential`. A bare network takes the action with the largest output.
        shield: A shield, such as a wrapper's `shield`, or its file.
        observe: A formula over the shield's `env` variables for each number of the environment's own
            observation, before any wrapper, as in `["height / 12", "mode == FAST"]`. `"any(-1, 1)"` is a
            number that the shield does not know.
        actions: The outputs that each of the environment's actions sets. By default, what a shield among the
            wrappers labels them with, or else `shield.actions`.
        env: The environment with the wrappers that the policy runs in. By default, a stable-baselines3
            model's own. It is never stepped or changed.
        normalize: The `VecNormalize` that the policy was trained under, the file that it was saved to, or a
            `NormalizeObservation`. By default, that of the environment.
        bare: Read no environment: `observe` is what the policy itself, or `normalize`, is given.
        thresholds: For a continuous action, the values at which one of the shield's actions ends and the next
            begins. If the action has several parts, a list of them for each.
        before: The shield before a repair, or its certificate. The result then has the cells that were
            `lost`.
        timeout: The seconds after which the cells not yet decided are unknown. By default there is no limit.
        workers: How many processes may work. By default, one for each core.

    Returns:
        Which cells are proved, unsafe or unknown, and whether the policy may run with no shield.

    Raises:
        InputError: The policy or a wrapper cannot be read, or does not fit `observe` or the shield's
            actions; or the shield is too large.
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
    check_timeout(timeout)
    require("threadpoolctl", "verify")
    from threadpoolctl import threadpool_limits

    worker_count(workers)
    listed = None if actions is None else list(actions)
    current = _loaded(shield, listed)
    earlier = (
        before if before is None or isinstance(before, Certificate) else _loaded(before, current.actions)
    )
    variables = space_of(current).variables
    if isinstance(earlier, Shield):
        space_of(earlier)
    if earlier is not None and tuple(v for v in earlier.variables if v.owner == "env") != variables:
        raise InputError("The shield before must have the same env variables, in the same order.")
    model = read_model(policy, as_policy=True)
    if is_a(policy, "BasePolicy") and env is None and normalize is None and not bare:
        check_lone_policy(policy, model.origin)
    chains = chains_of(model, env, normalize, bare=bare)
    deployed = partial(Deployment, shield=current, observe=observe, thresholds=thresholds)
    copies = deployments_of(chains, partial(deployed, as_listed=listed is not None))
    seconds = math.inf if timeout is None else timeout

    with threadpool_limits(1, "blas"):  # the matrices are small: more threads only spin
        if isinstance(earlier, Shield):
            earlier = _Run(copies, earlier, start + seconds / 2, workers).certificate(None, start)
        return _Run(copies, current, start + seconds, workers).certificate(earlier, start)


def _loaded(shield: object, actions: Iterable[Labels] | None) -> Shield:
    if isinstance(shield, str | os.PathLike):
        shield = Shield.load(shield)
    if not isinstance(shield, Shield):
        raise InputError(
            f"Give a Shield, such as a wrapper's `shield`, or its file, not a {type(shield).__name__}."
        )
    if noisy := [sensor.name for sensor in shield.tables.monitor.sensors if sensor.noise]:
        raise InputError(
            f"A policy cannot be certified against a shield with @noise on {', '.join(noisy)}: the proof "
            "takes each observation for the true state, and what this shield allows depends on earlier "
            "readings too."
        )
    if actions is None and not shield.actions:
        raise InputError("The shield has too many outputs to list. Synthesise it with the policy's actions.")
    return shield if actions is None else shield.with_actions(actions)


class _Run:
    """One policy against one shield, in each of the ways in which it is deployed."""

    def __init__(
        self, copies: list[Deployment], shield: Shield, deadline: float, workers: int | None
    ) -> None:
        self._copies, self._shield, self._deadline = copies, shield, deadline
        self._masks = masks = Masks(shield, deadline)
        self._possible, self._unsafe = np.zeros_like(masks.allowed), np.zeros_like(masks.winning)
        self._provers: list[Prover] = []
        samples = np.flatnonzero(masks.winning)
        for copy in copies:
            copy.check_whole(masks.space.codes(samples))
        samples = samples[_spread(len(samples), CROSS_CHECKS)]
        for done, copy in enumerate(reversed(copies)):  # The quick ones, with padding, leave their time.
            taken, now = copy.cross_check(masks.space.codes(samples)), time.monotonic()
            share = now + (deadline - now) / (len(copies) - done)
            prover = Prover(copy.model.network, copy.observer, copy.rule, masks.space, share)
            prover.run(masks.winning, masks.allowed[copy.actions], workers)
            if not ((taken < 0) | prover.possible[taken, samples]).all():
                raise InputError(
                    "The model takes an action that its layers and weights rule out. It does something that "
                    "the verifier cannot see."
                )
            for action, cells in zip(copy.actions, prover.possible, strict=True):
                self._possible[action] |= cells
            self._unsafe |= prover.unsafe
            self._provers.insert(0, prover)

    def certificate(self, before: Certificate | None, start: float) -> Certificate:
        masks, shape = self._masks, self._masks.space.shape
        proved = masks.winning & ~(self._possible & ~masks.allowed).any(axis=0) & ~self._unsafe
        needs_no_shield, reason = self._conclusion(proved)
        limits = [*(prover.limit for prover in self._provers), before.limit if before else None]
        return Certificate(
            variables=masks.space.variables,
            winning=masks.winning.reshape(shape),
            proved=proved.reshape(shape),
            unsafe=self._unsafe.reshape(shape),
            counterexamples=tuple(self._counterexamples()),
            needs_no_shield=needs_no_shield,
            reason=reason,
            conditions=_conditions(self._shield, self._copies),
            lost=None if before is None else before.proved & ~proved.reshape(shape),
            limit=next(filter(None, limits), None),
            seconds=time.monotonic() - start,
        )

    def _counterexamples(self) -> Iterator[Counterexample]:
        cells = np.flatnonzero(self._unsafe)
        for cell in cells[_spread(len(cells), COUNTEREXAMPLES)].tolist():
            copy, prover = next(p for p in zip(self._copies, self._provers, strict=True) if p[1].unsafe[cell])
            place = np.count_nonzero(prover.unsafe[:cell])
            state, action = prover.witnesses[place], int(copy.actions[prover.actions[place]])
            seen = tuple(copy.observer.at(state[None])[0].tolist())
            yield Counterexample(copy.observer.labels(state), seen, action, self._masks.refusal(cell, action))

    def _conclusion(self, proved: Flags) -> tuple[bool, str]:
        masks = self._masks
        may_run = "so the policy may run with no shield and keep the safety guarantees, on these conditions:"
        if given_up := self._shield.best_effort:
            return False, (
                f"Keep the shield: a repair gave up or weakened {', '.join(given_up)}, which no proof covers."
            )
        if not proved.any():
            return False, "No cell is proved, so the policy needs the shield."
        if any(copy.is_training for copy in self._copies):
            return False, (
                "Keep the shield: VecNormalize is training, so every step changes the statistics that the "
                "proof rests on. Set its training = False, and certify again."
            )
        if not masks.stays_winning:
            return False, "Keep the shield: the assumptions admit a start or a step that does not win."
        if (proved == masks.winning).all():
            return True, f"Every winning cell is proved, {may_run}"
        reached = masks.reach(self._possible, ~proved, self._deadline)
        if reached is None:
            return False, "The time ran out before it was known which cells the policy can reach."
        if not (open_ := reached & ~proved).any():
            return (
                True,
                f"It can reach {int(reached.sum()):,} of the cells. All of those are proved, {may_run}",
            )
        cell = int((open_.astype(np.int8) + (open_ & self._unsafe)).argmax())
        where = described(masks.space.state(cell))
        return False, f"Keep the shield: the policy may reach a cell that is not proved, at {where}."


def _spread(count: int, most: int) -> Integers:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _conditions(shield: Shield, copies: list[Deployment]) -> tuple[str, ...]:
    assumed = [check.name for check in shield.strategy.checker.checks.values() if check.side == "assumption"]
    conditions = [
        f"The world keeps the assumptions: {', '.join(assumed)}." if assumed else None,
        shield.model_basis,
        "Every episode starts in a winning cell, and every variable stays within its range.",
        "The policy acts deterministically, in float32, and the observations are what `observe` says.",
        *dict.fromkeys(copy.condition for copy in copies),
        shield.forced_win
        and "The shield wins only by making the world break its assumptions: look at them again.",
    ]
    return tuple(filter(None, conditions))
