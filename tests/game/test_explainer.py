import json
import pickle
import re

import pytest

from repairrl.errors import ToolError
from repairrl.game.explainer import explain
from repairrl.game.oracle import EmbeddedOracle
from repairrl.game.plays import Play, play_dot, play_table
from repairrl.game.verdict import check
from repairrl.spec import Specification
from tests.generators import random_spec
from tests.naive import NaiveGame, replay

MINEPUMP = Specification.load("specs/minepump.spectra")
BROKEN_MINEPUMP = MINEPUMP.edited({"assumption2": None})


def explained(body, **options):
    return explain(Specification.parse(f"module M env boolean e; sys boolean s;\n{body}"), **options)


def test_every_explanation_agrees_with_the_naive_solver(engine):
    explained_losses = 0
    for seed in range(2000, 2100):
        spec = random_spec(seed)
        found, naive = explain(spec), NaiveGame(spec.kernel)
        assert found.realizable == naive.realizable()
        assert bool(found.unsatisfiable_assumptions) != naive.satisfiable()
        assert str(pickle.loads(pickle.dumps(found))) == str(found)
        assert json.loads(json.dumps(found.to_json()))["core"] == list(found.core)
        if not found.realizable:
            core = spec.kernel.without({g.name for g in spec.guarantees} - set(found.core))
            assert found.broken and set(found.broken) <= set(found.core)
            replay(found.play, NaiveGame(core))
            explained_losses += 1
    assert explained_losses >= 20


def test_an_unrealizable_specification_gets_its_core_by_name_and_line():
    found = explain(Specification.parse(BROKEN_MINEPUMP.text))
    assert (found.realizable, found.shield_exists, found.forced_win) == (False, False, False)
    assert found.core == found.broken == ("guarantee1", "guarantee2")
    assert found.play.states[-1]["highwater"] and found.play.states[-1]["methane"]
    lines = BROKEN_MINEPUMP.text.splitlines()
    assert all(f"gar {name}:" in lines[found.formulas[name].line - 1] for name in found.core)
    assert "At step 2, no output keeps guarantee1 and guarantee2." in str(found)


def test_minepump_is_not_well_separated_as_spectra_found(shared):
    transcripts = shared / "spectra/transcripts"
    assert "non-well-separated" in (transcripts / "well_separation.stdout").read_text()
    found = explain(Specification.load(transcripts / "minepump.spectra"))
    assert (found.well_separated, found.forceable_assumptions) == (False, ("assumption2_1",))
    assert (found.shield_exists, found.forced_win, found.core, found.play) == (True, False, (), None)


def test_conflicting_initial_guarantees_are_named():
    found = explained("gar a: s; gar fine: GF s; gar b: !s;")
    assert found.core == ("a", "b")
    assert found.play == Play((), stuck_on={"e": False})


def test_a_vacuous_win_names_the_assumptions_that_conflict():
    found = explained("asm a: e; asm fine: GF e; asm b: G(e -> next(e)); asm c: GF !e; gar GF false;")
    assert (found.realizable, found.shield_exists) == (True, False)
    assert found.unsatisfiable_assumptions == ("a", "b", "c")
    assert "only vacuously" in str(found)


def test_a_forced_win_is_reported():
    found = explained("asm a: GF e; asm b: G(s -> next(!e)); gar G s; gar GF false;")
    assert (found.forced_win_kind, found.well_separated) == ("liveness", False)
    assert found.needed_assumptions == found.forceable_assumptions == ("a", "b")


def test_a_game_that_only_the_shield_loses_is_explained_too():
    found = explained("gar fine: GF e | !e; gar g: G(e -> s);", actions=[{"s": False}])
    assert (found.realizable, found.shield_exists, found.core) == (True, False, ("g",))
    assert found.play.stuck_on == {"e": True}


def test_the_play_shows_a_system_that_tries():
    found = explain(
        Specification.parse(
            "module M env boolean shut; sys Int(0..4) at; gar at = 0; gar G(next(at) <= at + 1);"
            "gar door: G(next(shut) -> next(at) != 4); gar far: GF at = 4;"
        )
    )
    assert found.broken == ("far",)
    assert found.core == ("door", "far")
    assert [state["at"] for state in found.play.states[:4]] == [0, 1, 2, 3]


class Contrary(EmbeddedOracle):
    name = "contrary"

    def realizable(self, spec):
        return not super().realizable(spec)


def test_a_cross_check_confirms_or_raises():
    assert check(MINEPUMP, cross_check=EmbeddedOracle()).confirmed_by == "embedded"
    assert not check(BROKEN_MINEPUMP)
    with pytest.raises(ToolError, match="'embedded' says realizable and 'contrary' says unrealizable"):
        check(MINEPUMP, cross_check=Contrary())


def test_another_oracle_supplies_the_verdict_core_and_play():
    class Other:
        name = "other"

        def __getattr__(self, question):
            asked.append(question)
            return getattr(EmbeddedOracle(), question)

    asked = []
    found = explain(BROKEN_MINEPUMP, oracle=Other())
    assert set(asked) == {"realizable", "well_separated", "core", "counter_play"}
    assert found.core == ("guarantee1", "guarantee2")
    assert "no output keeps guarantee1 and guarantee2" in str(found)


def test_a_long_table_folds_steady_stretches_but_keeps_the_loop():
    play = Play(tuple({"n": min(n, 30), "on": n > 30} for n in range(40)), loop=10)
    rows = [line.split()[0] for line in play_table(play, ["n"], ["on"]).splitlines()]
    assert rows == ["step", "0", "...", "10", "...", "30", "31", "...", "39"]


def test_a_wide_table_lists_constants_below():
    names = [f"v{i}" for i in range(8)]
    play = Play(tuple(dict.fromkeys(names, "OFF") | {"v1": n} for n in range(2)), loop=0)
    header, *_, last = play_table(play, names[:4], names[4:]).splitlines()
    assert header.split() == ["step", "v1"]
    assert last.startswith("  Throughout: v0=OFF, v2=OFF")


def test_names_stay_text_in_graphviz():
    dot = play_dot(Play(({"e": True, "s": False},), loop=0), ["e"], ["s"], ['x"]; evil [label="\\'])
    assert "s0 -> s0" in dot
    assert "evil" not in re.sub(r'"(\\.|[^"\\])*"', "", dot)
