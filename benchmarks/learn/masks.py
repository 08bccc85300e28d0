"""Learn each system from random steps, and judge the shield by its masks and in the closed loop."""

import logging
import random
import re
import time
from collections import Counter
from collections.abc import Iterator

import repairrl
from benchmarks.common import argument_parser, print_heading, print_row
from benchmarks.learn.systems import State, System, systems
from repairrl import Shield, api
from repairrl.errors import InputError, UnrealizableError
from repairrl.models.model import Model
from repairrl.repair.induction.result import Learnt
from repairrl.synthesis.monitors import build_monitor

LOGGED_STEPS, PLAYED_STEPS, LONGEST_HOLD = 5000, 10_000, 30


def masks(shield: Shield, log: list[list[State]]) -> Iterator[tuple[bool, ...] | None]:
    """The mask at each logged step, or None outside the winning region."""
    for states in log:
        episode = shield.start(warn_after=None)
        for state in states[:-1]:
            decision = episode.observe(state)
            yield decision.mask if decision.in_winning_region else None
            episode.commit({name: state[name] for name in shield.actions[0]})


def compare(shield: Shield, written: Shield, log: list[list[State]]) -> Counter[str]:
    """Over the logged steps at which either shield is in its winning region."""
    tally = Counter[str]()
    for ours, theirs in zip(masks(shield, log), masks(written, log), strict=True):
        if ours or theirs:
            looser = ours and (not theirs or any(a > b for a, b in zip(ours, theirs, strict=True)))
            tally["same" if ours == theirs else "looser" if looser else "stricter"] += 1
    return tally


def play(system: System, shield: Shield | None, seed: int) -> Counter[str]:
    """An agent that holds each random action for a while. The guarantees are judged apart from the shield."""
    chance, tally, judge = random.Random(f"play {seed}"), Counter[str](), build_monitor(system.bare)
    while tally["steps"] < PLAYED_STEPS:
        state, episode, hold = system.start(chance), shield and shield.start(warn_after=None), 0
        judge.reset()
        for _ in range(min(system.episode_steps, PLAYED_STEPS - tally["steps"])):
            if not hold:
                wish, hold = chance.randrange(len(system.actions)), chance.randint(1, LONGEST_HOLD)
            action, hold = system.actions[wish], hold - 1
            if episode:
                decision = episode.observe(state)
                allowed = [a for a, ok in zip(shield.actions, decision.mask, strict=True) if ok]
                action = action if action in allowed or not allowed else chance.choice(allowed)
                tally["surprises"] += bool(decision.violations)
                episode.commit(action)
            tally["breaches"] += bool([*judge.observe(state), *judge.commit(action)])
            tally["steps"] += 1
            if state.get("over"):
                break
            state = system.move(state, action, chance)
    return tally


def _row(system: System, seeds: int, extrapolate: bool, show: bool) -> list[object]:
    written = system.written
    reference = repairrl.synthesize(written, actions=system.actions) if written.assumptions else None
    counts, seconds, tentative = [], [], 0
    tallies = {"learnt": Counter[str](), "listed": Counter[str]()}
    for seed in range(seeds):
        log, start = system.log(LOGGED_STEPS, seed), time.process_time()
        learnt = api.learn(system.bare, log, extrapolate=extrapolate, timeout=None)
        seconds.append(time.process_time() - start)
        counts.append(len(learnt.assumptions))
        tentative += any(assumption.tentative for assumption in learnt.assumptions)
        if show:
            print(learnt)
        for arm, tally in tallies.items():
            try:
                if arm == "learnt":
                    shield = repairrl.synthesize(learnt.specification, actions=system.actions)
                else:
                    shield = _listing(system, learnt, log)
            except UnrealizableError:
                continue
            except InputError:  # A list of transitions cannot take a guarantee that uses `next`.
                tally["refused"] += 1
                continue
            tally.update(play(system, shield, seed), shields=1)
            tally.update(compare(shield, reference, log) if reference else ())
    cells = [
        system.name,
        f"{min(counts)}-{max(counts)} ({len(written.assumptions) or 'none'})",
        f"{max(seconds):.1f}",
    ]
    for tally in tallies.values():
        compared = tally["same"] + tally["looser"] + tally["stricter"]
        shares = " / ".join(
            f"{100 * tally[k] / compared:.4g}" for k in ("same", "stricter", "looser") if compared
        )
        shields = "n/a" if tally["refused"] else str(tally["shields"])
        cells += [shields + f" ({tentative})" * (tally is tallies["learnt"] and tentative > 0)]
        cells += [shares or "-", f"{tally['breaches']} / {tally['surprises']}" if tally["shields"] else "-"]
    return [*cells, play(system, None, 0)["breaches"]]


def _listing(system: System, learnt: Learnt, log: list[list[State]]) -> Shield:
    """The trivial answer: only logged transitions can happen. It has the same start, and is spared goals."""
    bare = system.bare
    start = [f"asm {a.formula};" for a in learnt.assumptions if a.name.startswith("start")]
    spec = repairrl.Specification.parse("\n".join([bare.text, *start]))
    spec = spec.edited({g.name: None for g in spec.guarantees if g.temporal.value == "GF"})
    return repairrl.synthesize(spec, model=Model.from_traces(spec, log), actions=system.actions)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--filter", default="", metavar="REGEX")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--extrapolate", action="store_true")
    parser.add_argument("--show", action="store_true", help="print what was learnt")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    arm = "Shields", "Masks: same / stricter / looser, %", "Breaches / broken assumptions"
    arms = "Learnt: Shields", *arm[1:], "Listed: Shields", *arm[1:]
    print_heading("System", "Assumptions (a person's)", "CPU s", *arms, "No shield")
    for system in systems():
        if re.search(options.filter, system.name):
            print_row(*_row(system, options.seeds, options.extrapolate, options.show))
