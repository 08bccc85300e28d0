import copy
import re
from types import SimpleNamespace

import gymnasium
import pytest

import repairrl
from repairrl import LimitError, NoRepairError, Specification, UnrealizableError
from repairrl.game.oracle import EmbeddedOracle
from repairrl.methods import verdicts
from repairrl.runtime import corridors
from tests.methods.noisy import ACTIONS, Plant, SetGame, ongoing


def play_everything(shield, game):
    """Every reading that the noise allows, and every action that the shield does."""
    seen, pending = set(), [(shield.start(), game.starts)]
    while pending:
        before, positions = pending.pop()
        for (x, v), position in positions.items():
            episode = copy.deepcopy(before)
            decision = episode.observe({"x": x, "v": v})
            assert not decision.violations and not episode.final_breaches()
            for axis, name in enumerate("xv", 1):
                if game.noise[axis - 1]:
                    truths = [situation[axis] for situation in position]
                    assert tuple(decision.bounds[name]) == (min(truths), max(truths))
            if not ongoing(position):
                continue
            assert decision.mask == game.masks[position] and decision.in_winning_region
            if position not in seen:
                seen.add(position)
                for u in (u for u, allowed in enumerate(decision.mask) if allowed):
                    assert all(game.plant.keeps(situation, u) for situation in ongoing(position))
                    after = copy.deepcopy(episode)
                    assert not after.commit(u)
                    pending.append((after, game.moves[position][u]))


def outcome(seed, written, ending):
    plant = Plant(seed, written=written, ending=ending)
    game = SetGame(plant, plant.noise)
    try:
        shield = repairrl.synthesize(plant.specification(), actions=ACTIONS, model=plant.model())
    except UnrealizableError as error:
        assert not game.realizable
        assert ("The noise is the cause" in str(error)) == SetGame(plant, (0, 0)).realizable
        if "The noise is the cause" not in str(error):
            return "lost anyway"
        told = {
            name: int(bound) for bound, name in re.findall(r"(\d) on (\w)", str(error).partition("bear")[2])
        }
        borne = tuple(told.get(name, 0) for name in "xv")
        assert SetGame(plant, borne).realizable
        if not plant.noise[1]:
            assert not SetGame(plant, (borne[0] + 1, 0)).realizable
        return "too noisy"
    assert game.realizable
    play_everything(shield, game)
    return "uniform" if shield.tables.uniform else "narrow"


@pytest.mark.parametrize("kind", ["written", "model", "ending"])
def test_a_shield_under_noise_plays_the_game_on_sets(kind):
    outcomes = {outcome(seed, kind == "written", kind == "ending") for seed in range(30)}
    assert outcomes >= {"too noisy", "uniform", "narrow"}


TANK = """module Tank
// @noise {}
env Real(0..10, 0.5) level;
sys boolean fill;
gar fills: G(level < 3 -> fill);
gar stops: G(level >= 6 -> !fill);
"""
TOO_MUCH = "The noise is the cause: .* with @noise 2.2 on level, .* It can bear @noise 1.5 on level."


def tank(noise):
    return Specification.parse(TANK.format(noise))


@pytest.mark.parametrize("command", ["check", "explain", "synth"])
def test_the_commands_say_how_much_noise_can_be_borne(command, cli, tmp_path):
    (tmp_path / "tank.spectra").write_text(TANK.format(2.2))
    done = cli(command, "tank.spectra")
    assert done.code == 1 and re.search(TOO_MUCH, done.stdout)
    assert not (tmp_path / "tank.shield").exists()


@pytest.mark.parametrize("judge", [repairrl.check, repairrl.explain])
def test_a_verdict_covers_the_noise(judge):
    lost, won = judge(tank(2.2)), judge(tank(1.5))
    assert (lost.realizable, lost.bearable_noise) == (False, {"level": 1.5})
    assert (won.realizable, won.bearable_noise) == (True, None)
    assert "Safety holds under the declared noise. Goals are judged as if readings were exact." in str(won)
    assert "no reading is an outlier" in str(judge(tank("1 @outliers")))


def test_another_oracle_is_not_credited_with_the_noise():
    other = SimpleNamespace(name="spectra", realizable=lambda _: True)
    found = verdicts.check(tank(1), oracle=other, cross_check=EmbeddedOracle())
    assert (found.oracle, found.confirmed_by) == ("embedded", None)
    assert "Spectra ignores @noise" in found.noise


def test_a_wrapper_refuses_too_much_noise():
    labels = {"label_state": lambda obs, _: {"level": 5}, "label_action": lambda a: {"fill": bool(a)}}
    with pytest.raises(UnrealizableError, match=TOO_MUCH):
        repairrl.ShieldWrapper(gymnasium.make("CartPole-v1"), tank(2.2), **labels)


@pytest.mark.parametrize("entry", [repairrl.check, repairrl.explain, repairrl.synthesize])
def test_large_sets_are_refused_before_anything_is_solved(entry):
    spec = Specification.parse("module M\n// @noise 50\nenv Int(0..999)[2] x;\ngar G false;")
    with pytest.raises(LimitError, match="admits 10,201 states"):
        entry(spec)


def test_a_limit_on_the_sets_is_no_verdict(monkeypatch):
    monkeypatch.setattr(corridors, "MOST_WORK", 5)
    with pytest.raises(LimitError, match="With this noise"):
        repairrl.synthesize(tank(2.2))


DRIFT = """module Drift
env Int(0..20) x;  // @noise 2
sys boolean up;
asm x = 10;
asm rises: G(up -> next(x) >= x & next(x) <= x + 1);
asm falls: G(!up -> next(x) <= x & next(x) + 1 >= x);
gar G(x >= {} & x <= {});  // @protected
"""
JUMP = [{"x": x, "up": True} for x in (10, 12, 14, 16, 18)]


def test_a_repair_keeps_the_annotation_and_its_proof():
    repair = repairrl.repair_specification(Specification.parse(DRIFT.format(1, 19)), [JUMP])
    assert repair.changes and "x;  // @noise 2" in repair.shield.specification_text
    assert repair.shield.tables.monitor.sensors == repair.specification.sensors != ()


def test_a_repair_that_cannot_bear_the_noise_is_refused():
    spec = Specification.parse(DRIFT.format(7, 12))
    assert repairrl.check(spec)
    with pytest.raises(NoRepairError, match="The noise is the cause"):
        repairrl.repair_specification(spec, [JUMP])


def test_what_is_learnt_is_held_to_the_noise():
    trace = [{"level": level, "fill": fill} for level in range(10) for fill in (False, True)]
    trace += [{"level": level, "fill": fill} for level in (2, 6, 2, 6, 0, 9) for fill in (False, True)]
    learnt = repairrl.learn(tank(4), [trace])
    assert learnt.realizable is False and "The noise is the cause" in learnt.reason


def test_a_reserve_is_not_promised_under_noise():
    text = DRIFT.format(4, 16).replace("next(x) <= x &", "next(x) <= x + 1 &")
    spec = Specification.parse(text + "// @reserve 1\nasm G(!up & x > 0 -> next(x) < x);")
    repairrl.synthesize(spec.with_sensors(()))
    with pytest.raises(UnrealizableError, match="@reserve"):
        repairrl.synthesize(spec)


def test_the_set_goes_on_without_a_cell_that_ends_the_episode():
    table = {x: {0: [(0.5, x, 0, False), (0.5, x + 1, 0, x == 0)]} for x in range(3)} | {3: {}}
    model = repairrl.Model.from_table(
        table, label_state=lambda x, _: {"x": x}, label_action=lambda _: {"y": True}
    )
    spec = Specification.parse(
        "module M\nenv Int(0..3) x; // @noise 1\nsys boolean y; asm x = 0; gar G x < 2;"
    )
    shield = repairrl.synthesize(spec, model=model)
    episode, monitor = shield.start(), shield.monitor()
    for x in (0, 1):
        assert episode.step({"x": x}, 0).decision.bounds == {"x": (0, x)}
        assert not monitor.step({"x": x, "y": True})
    assert episode.observe({"x": 3}).violations and monitor.observe({"x": 3})


def test_the_guess_for_a_set_that_is_too_large_is_not_taken_for_the_truth(monkeypatch):
    episode = repairrl.synthesize(Specification.parse(DRIFT.format(1, 19))).start()
    monkeypatch.setattr("repairrl.runtime.estimator.MOST_STATES", 1)
    for reading in (10, 10):
        episode.observe({"x": reading})
        episode.commit({"up": True})
    assert episode.observe({"x": 13}).bounds["x"][1] >= 12
