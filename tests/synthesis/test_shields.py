import logging

import pytest

from repairrl._support.resources import spec_path
from repairrl.errors import UnrealizableError
from repairrl.spec import Specification
from repairrl.symbolic.arena import Arena
from repairrl.synthesis.shields import synthesize


def parse(text):
    return Specification.parse(f"module M\nenv boolean x; sys boolean y; sys boolean z;\n{text}")


def test_a_state_that_breaks_an_assumption_is_never_winning(engine):
    shield = synthesize(Specification.load(spec_path("minepump")))
    assert shield.is_winning({"highwater": True, "methane": False})
    assert not shield.is_winning({"highwater": True, "methane": True})
    assert shield.forced_win is None


@pytest.mark.parametrize(
    ("text", "actions", "reason"),
    [
        ("gar on: G(x -> y); gar other: G z; gar off: G(x -> !y);", None, "the guarantees on, off together"),
        (
            "gar both: G(x -> y & z);",
            [{"y": True, "z": False}, {"y": False, "z": True}],
            "none of the 2 actions",
        ),
        (
            "asm up: x; asm fine: GF x; asm down: !x; gar G y;",
            None,
            "assumptions up, down together.*vacuously",
        ),
        ("asm never: GF false; gar G y;", None, "the assumption never.*vacuously"),
        (
            "asm x; asm G(y -> next(x)); asm G(y -> next(!x)); gar late: G(y & !x);",
            None,
            "the guarantee late",
        ),
    ],
)
def test_a_refusal_gives_the_reason(text, actions, reason):
    with pytest.raises(UnrealizableError, match=reason):
        synthesize(parse(text), actions)


def test_the_shield_does_not_doom_the_assumptions():
    shield = synthesize(parse("asm G(y -> next(x)); asm G(y -> next(!x));"), [{"y": False}, {"y": True}])
    assert shield.start().observe({"x": False}).mask == (True, False)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("asm G(y -> next(x)); asm G(y -> next(!x)); gar G y;", "safety"),
        ("asm G(y -> next(!x)); asm GF x; gar GF false;", "liveness"),
    ],
)
def test_a_forced_win_is_loud(text, kind, caplog):
    with caplog.at_level(logging.WARNING):
        assert synthesize(parse(text)).forced_win == kind
    assert "FORCED WIN" in caplog.text


def test_an_arena_that_served_another_edit_leaks_nothing_into_the_shield():
    spec = Specification.load(spec_path("minepump"))
    arena = Arena(spec.kernel)
    shield = synthesize(spec.edited({"assumption1": None}), arena=arena)
    assert b"PREV" not in shield.to_bytes()
    assert shield.start().observe({"highwater": False, "methane": False}).mask == (True, False)
