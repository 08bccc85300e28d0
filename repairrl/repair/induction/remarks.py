"""What a user should know about their logs before trusting what was learnt from them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from repairrl.repair.induction.drafts import Trees
from repairrl.repair.induction.log import Integers, Log
from repairrl.repair.induction.outcomes import Target
from repairrl.repair.induction.tree import DecisionRule

_RARE = 0.01
_MOST_PLACES = 3


def remarks(log: Log, trees: Trees, rules: Sequence[DecisionRule]) -> Iterator[str]:
    yield from _contradicted(log)
    for target, tree in trees:
        odd = sorted(at for rows in tree.leaves(np.arange(len(log))) for at in _outliers(target, rows))
        if odd:
            places = "; ".join(log.place(int(log.sources[at]) + 1) for at in odd[:_MOST_PLACES])
            yield (
                f"The assumptions about {target.variable.name} are wide because of {len(odd):,} unusual "
                f"step{'s' * (len(odd) > 1)}, as at {places}. If a reading is wrong, blank it. If rows are "
                "missing there, or an episode begins, add a column `time`, `step` or `episode`."
            )
    if log.noise:
        yield (
            f"The bounds on {', '.join(log.noise)} are widened by all that the noise can hide, so that they "
            "hold of the truth. A log from a better sensor, or assumptions of your own, give a freer shield."
        )
    ruled = {rule.target.variable for rule in rules}
    if free := [v.name for v in log.inputs if v not in ruled and len(v.values) > 1]:
        yield f"No rule was found for how {', '.join(free)} may move."
    if not len(log.starts):
        yield "No log shows the start of an episode, so any start is admitted."


def _contradicted(log: Log) -> Iterator[str]:
    reader, table = log.reader, log.table
    for assumption in reader.spec.assumptions:
        failed = 0
        for site in (site for site in reader.sites(assumption.name) if site.kind not in ("goal", "opaque")):
            if any(variable.name in log.noise for variable in reader.variables(site.formula)):
                continue  # The readings may break what the truth keeps.
            for bindings in reader.instances(site.binders):
                false = table.truth(reader.expand(site.formula, bindings))[1]
                failed |= false & table.first if site.kind == "initial" else false
        if failed:
            first = log.place((failed & -failed).bit_length() - 1)
            yield (
                f"The logs break your assumption {assumption.name}, first at {first}. It was left as it is: "
                "delete it, or run `repairrl repair`."
            )


def _outliers(target: Target, rows: Integers) -> list[int]:
    """The few transitions, if there are such, without which their outcome would be under half as wide."""
    outcome = target.fit(rows)
    if not outcome.band:
        return []
    residuals, free = target.residuals(outcome.base, rows), target.free(outcome.base, rows)
    low, high = np.quantile(residuals[free], [_RARE, 1 - _RARE], method="nearest")
    room = high - low + (target.width or 1)
    return list(rows[~target.admits(replace(outcome, offsets=(low - room, high + room)), rows)])
