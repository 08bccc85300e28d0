"""Masks, violations, hidden variables and recovery agree with an explicit-state shield."""

import random
from collections import Counter

import pytest

from repairrl.errors import UnrealizableError
from repairrl.runtime import Shield
from repairrl.spec import Specification
from repairrl.synthesis.monitors import build_monitor
from repairrl.synthesis.shields import synthesize
from repairrl.variables import Window
from tests.runtime.naive_shield import (
    INPUTS,
    MOVES,
    Naive,
    State,
    keeping_most,
    random_formulas,
    spectra_text,
)

SEEDS = range(150)


@pytest.fixture(scope="module")
def cases():
    result = []
    for seed in SEEDS:
        rng = random.Random(seed)
        formulas = random_formulas(rng)
        naive = Naive(formulas, rng.choice([MOVES, MOVES, ["R", "L"]]))
        spec = Specification.parse(spectra_text(formulas))
        try:
            shield = Shield.from_bytes(synthesize(spec, [{"move": m} for m in naive.moves]).to_bytes())
        except UnrealizableError as error:
            shield = str(error)
        result.append((spec, naive, shield))
    return result


def honest(cases):
    return [c for c in cases if isinstance(c[2], Shield) and c[2].forced_win != "safety"]


def last_state(watcher, before):
    values = watcher.window().states[-1]
    was = before is not None and before.a
    assert values.get("PREV(a)", was) == was
    return State(values["a"], values["n"], values["move"], values["flag"], was)


def assert_blame(naive, violations, formulas, before, states, seen):
    """Exactly the doomed formulas are reported, and a minimal set if the others are doomed together."""
    watched = [f for f in formulas if before is None or naive.viable[f]]
    alone = [f for f in watched if naive.doomed([f], before, states)]
    assert {v.name for v in violations if not v.jointly} == {f.name for f in alone}
    seen["alone"] += len(alone)
    together = [f for f in watched if any(v.name == f.name and v.jointly for v in violations)]
    if together:
        seen["jointly"] += 1
        assert naive.doomed(together, before, states)
        assert not any(naive.doomed([g for g in together if g is not f], before, states) for f in together)
    elif all(f in watched and f not in alone for f in naive.assumptions):
        assert not naive.doomed(naive.assumptions, before, states)


def test_verdicts_and_regions(cases):
    for spec, naive, shield in cases:
        if not isinstance(shield, Shield):
            assert not naive.realizable or "vacuously" in shield, spec.text
            continue
        assert naive.realizable == (shield.forced_win != "safety"), spec.text
        for s in naive.states if naive.realizable else ():
            labels = {"a": s.a, "n": s.n, "move": s.move, "flag": s.flag, "PREV(a)": s.was}
            assert shield.is_winning(labels) == (s in naive.region), spec.text
    assert 40 < len(honest(cases)) < len(cases) - 10


def test_the_monitor_reports_each_formula_when_it_is_doomed(cases):
    seen = Counter()
    for seed, (spec, naive, _) in enumerate(cases):
        rng, monitor = random.Random(seed), build_monitor(spec)
        for step in range(30):
            if step % 10 == 0:
                monitor.reset()
                before = None
            inputs = rng.choice(INPUTS)
            states = naive.completions(before, inputs)
            assert_blame(naive, monitor.observe(inputs), naive.assumptions, before, states, seen)
            violations = monitor.step({**inputs, "move": rng.choice(MOVES), "flag": rng.random() < 0.5})
            now = last_state(monitor, before)
            assert_blame(naive, violations, naive.formulas, before, {now}, seen)
            assert all(v.step == step % 10 for v in violations)
            before = now
    assert seen["alone"] > 1000 and seen["jointly"] > 20


def test_masks_recovery_and_hidden_choices(cases):
    seen = Counter()
    for seed, (spec, naive, shield) in enumerate(honest(cases)):
        rng = random.Random(seed)
        for step in range(60):
            if step % 12 == 0:
                episode, before = shield.start(), None
            inputs = rng.choice(INPUTS)
            decision = episode.observe(inputs)
            assert_blame(
                naive, decision.violations, naive.assumptions, before, naive.completions(before, inputs), seen
            )
            winning = naive.winning(before, inputs)
            allowed = winning or keeping_most(
                naive.guarantees, before, naive.shortest_ways_back(before, inputs)
            )
            assert decision.mask == tuple(any(t.move == m for t in allowed) for m in naive.moves), spec.text
            mode = "winning" if winning else "recovering" if allowed else "stuck"
            flags = {
                "winning": decision.in_winning_region,
                "recovering": decision.recovering,
                "stuck": decision.stuck,
            }
            assert [name for name, flag in flags.items() if flag] == [mode]
            seen[mode] += 1

            action = rng.randrange(len(naive.moves))
            violations = episode.commit(action)
            now = last_state(episode, before)
            assert now in allowed or not decision.mask[action], spec.text
            broken = {f.name for f in naive.formulas if not f.allows(before, now)}
            assert broken <= {v.name for v in decision.violations + violations} | lost(naive, before)
            before = now
    assert min(seen["winning"], seen["recovering"], seen["stuck"]) > 20


def lost(naive, before):
    return {f.name for f in naive.formulas if before is not None and not naive.viable[f]}


def test_enforcement_meets_every_goal_whenever_the_environment_meets_its_own(cases):
    """Search every play under the mask for a cycle that is fair to the assumptions and starves the goal."""
    checked = 0
    for spec, naive, shield in honest(cases):
        goals = [f for f in naive.guarantees if f.kind == "GF"]
        for goal in goals:
            after = enforced_steps(naive, shield, goal)
            hungry = {s for s in naive.region if not goal.test(s, None)}
            promises = [f.test for f in naive.assumptions if f.kind == "GF"] or [lambda s, _: True]
            assert not fair_cycles(after, hungry, promises), spec.text
            checked += bool(hungry)
    assert checked > 10


def enforced_steps(naive, shield, goal):
    after = {}
    for s in naive.region:
        labels = {"a": s.a, "n": s.n, "move": s.move, "flag": s.flag, "PREV(a)": s.was}
        after[s] = set()
        for inputs in INPUTS:
            for action in range(len(naive.moves)):
                episode = shield.resume(
                    Window(9, (labels,)), waits={goal.name: 9}, liveness="enforce", patience=3
                )
                decision = episode.observe(inputs)
                if not decision.violations:
                    assert decision.in_winning_region and any(decision.mask)
                    if decision.mask[action]:
                        episode.commit(action)
                        after[s].add(last_state(episode, s))
        assert after[s] <= naive.region
    return after


def fair_cycles(after, states, promises):
    previous = None
    while states != previous:
        previous = states
        for promise in promises:
            reach, seen = {s for s in states if promise(s, None) and after[s] & states}, None
            while reach != seen:
                seen, reach = reach, reach | {s for s in states if after[s] & reach}
            states = reach
    return states
