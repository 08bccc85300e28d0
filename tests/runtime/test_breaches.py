"""Breaches are judged by the original guarantees, on every step and on a final observation."""

import random

import pytest

import repairrl
from repairrl.errors import UnrealizableError
from repairrl.spec import Specification
from tests.runtime.naive_shield import INPUTS, MOVES, State, random_formulas, spectra_text
from tests.runtime.test_preferences import shields


def guarantees(violations):
    return {violation.name for violation in violations if violation.side == "guarantee"}


def test_a_repaired_shield_reports_what_the_original_does_and_all_that_the_formulas_say():
    given_up = finals = 0
    for seed in range(150):
        rng = random.Random(seed)
        formulas = [f for f in random_formulas(rng) if "flag" not in f.text]
        kept = [f for f in formulas if rng.random() < 0.5]
        try:
            old, _, new = shields(spectra_text(formulas), spectra_text(kept), [{"move": m} for m in MOVES])
        except UnrealizableError:
            continue
        safety = [f for f in formulas if f.side == "guarantee" and f.kind != "GF"]
        original, repaired, monitor, before = old.start(), new.start(), new.monitor(), None
        for _ in range(60):
            inputs, move = rng.choice(INPUTS), rng.choice(MOVES)
            states = {m: State(**inputs, move=m, flag=False, was=bool(before and before.a)) for m in MOVES}
            broken = {m: {f.name for f in safety if not f.allows(before, s)} for m, s in states.items()}
            original.observe(inputs), repaired.observe(inputs)
            final = guarantees(repaired.final_breaches())
            assert set.intersection(*broken.values()) <= final == guarantees(original.final_breaches())
            reported = guarantees(repaired.commit({"move": move}))
            assert broken[move] | final <= reported == guarantees(original.commit({"move": move}))
            assert guarantees(monitor.step({**inputs, "move": move})) == reported
            given_up += bool(reported & set(new.best_effort))
            finals += bool(final)
            before = states[move]
    assert given_up > 300 and finals > 50


KILN = """module Kiln
env Int(0..9) heat; env boolean door; sys boolean burn; aux Int(0..9) last;
asm G(heat < 7 & next(heat) <= heat + 1 & (door -> heat > 1));
gar cool: G(heat < 8);
gar slow: G(next(heat) <= heat + 2);
gar warm: G(heat < 2 -> burn);
gar shut: G(door -> !burn);
gar copy: alw last = heat;
gar remembered: alw last != 9;
"""


@pytest.mark.parametrize(
    ("final", "broken"),
    [
        ({"heat": 6, "door": False}, set()),
        ({"heat": 8, "door": False}, {"cool", "slow"}),
        ({"heat": 9, "door": False}, {"cool", "slow", "remembered"}),
        ({"heat": 1, "door": True}, set()),  # Two guarantees conflict, but no action is ever taken.
    ],
)
def test_a_final_observation_breaks_only_what_no_action_could_keep(final, broken):
    episode = repairrl.synthesize(Specification.parse(KILN)).start()
    episode.step({"heat": 5, "door": False}, {"burn": True})
    episode.observe(final)
    assert guarantees(episode.final_breaches()) == broken


def test_what_a_repair_gave_up_is_named_even_if_the_original_had_no_shield():
    text = "module Gate env boolean car; sys boolean up; asm few: G(car -> next(!car));"
    text += "gar opens: G(car -> up); gar rests: G(!up);"
    trace = [{"car": True, "up": True}] * 2
    shield = repairrl.repair_specification(Specification.parse(text), [trace]).shield
    (lost,) = shield.best_effort
    assert guarantees(shield.start().step({"car": True}, {"up": True}).violations) == {lost}
