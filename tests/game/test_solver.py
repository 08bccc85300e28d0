import random
from collections import Counter
from functools import cache

import pytest

from repairrl.game import predecessor, settings, solver
from repairrl.game.game import shield_game, spectra_game
from repairrl.game.reach import cheaply_reachable, reachable
from repairrl.game.solver import is_realizable, ranks, solve
from repairrl.spec import Specification
from repairrl.symbolic import sifting
from repairrl.symbolic.arena import Arena
from tests.generators import random_actions, random_spec, random_text
from tests.naive import NaiveGame, endless, listed

SEEDS = range(250)
READINGS = ["spectra", "shield", "actions", "forced"]


def options(seed, reading):
    actions = random_actions(seed, random_spec(seed)) if reading in ("actions", "forced") else None
    return {"actions": actions, "forced": reading == "forced"}


@cache
def expected(seed, reading):
    naive = NaiveGame(random_spec(seed).kernel, shield=reading != "spectra", **options(seed, reading))
    return naive, naive.region(), naive.realizable()


def symbolic(seed, reading):
    kernel = random_spec(seed).kernel
    if reading == "spectra":
        return spectra_game(Arena(kernel), kernel)
    return shield_game(Arena(kernel), kernel, **options(seed, reading))


@pytest.mark.parametrize("reading", READINGS)
def test_regions_and_verdicts_match_the_naive_solver(engine, reading):
    kinds = Counter()
    for seed in SEEDS:
        naive, region, realizable = expected(seed, reading)
        game = symbolic(seed, reading)
        assert listed(game.arena, naive, game.alive) == naive.alive, random_spec(seed).text
        assert listed(game.arena, naive, solve(game, complete=True).region) == region, random_spec(seed).text
        quick = solve(game)
        assert quick.realizable == realizable, random_spec(seed).text
        found = listed(game.arena, naive, quick.region)
        assert found == region if realizable else found >= region
        kinds[realizable, set() < region < naive.legal] += 1
    assert len(kinds) == 4 and min(kinds.values()) >= 5, "the sample is too dull to prove much"


@pytest.mark.parametrize("reading", ["spectra", "forced"])
def test_the_methods_for_large_games_give_the_same_answers(engine, reading, as_if_large, monkeypatch):
    monkeypatch.setattr(solver, "_PLAIN_NODES", 0 if reading == "spectra" else 12)
    monkeypatch.setattr(solver, "_REACHABLE_RATIO", 100)
    for seed in SEEDS:
        naive, region, realizable = expected(seed, reading)
        game = symbolic(seed, reading)
        assert is_realizable(game) == realizable, random_spec(seed).text
        confined = solve(game.confined(cheaply_reachable(game, 10_000)), complete=True).region
        assert listed(game.arena, naive, confined) == region & naive.reachable(), random_spec(seed).text
        assert listed(game.arena, naive, solve(game, complete=True).region) == region, random_spec(seed).text
        assert listed(game.arena, naive, reachable(game)) == naive.reachable(), random_spec(seed).text


@pytest.mark.parametrize("reading", READINGS)
def test_differences_give_the_naive_region(engine, reading, as_if_large, monkeypatch):
    monkeypatch.setattr(predecessor, "_LARGE_NODES", 0)
    for seed in SEEDS:
        naive, region, _ = expected(seed, reading)
        game = symbolic(seed, reading)
        assert listed(game.arena, naive, solve(game, complete=True).region) == region, random_spec(seed).text


def test_a_predecessor_by_difference_equals_a_fresh_one(engine, as_if_large, monkeypatch):
    monkeypatch.setattr(predecessor, "_LARGE_NODES", 0)
    kernel = Specification.parse(
        """module M env Int(0..3) rain; sys Int(0..40) level; sys boolean drain;
        gar G(next(level) = level + next(rain) - 2 & drain | next(level) = level + next(rain) & !drain);"""
    ).kernel
    arena, rng = Arena(kernel), random.Random(0)
    game = spectra_game(arena, kernel)
    levels = {level for level in range(41) if rng.random() < 0.8}
    for _ in range(30):  # Mostly the target shrinks a little, and now and then it grows.
        levels ^= {rng.randrange(41)}
        target = arena.any(arena.cube({"level": level}) for level in levels)
        fresh = spectra_game(arena, kernel).controllable(target)
        assert game.controllable(target) & game.legal == fresh & game.legal


def test_reachable_states_that_were_too_large_at_first_are_tried_again(engine, monkeypatch):
    limits = []

    def noted(game, most_nodes):
        limits.append(most_nodes)
        return cheaply_reachable(game, most_nodes)

    for name, value in {"_PLAIN_NODES": 0, "_REACHABLE_NODES": 1, "_RETRY_PATIENCE": 0}.items():
        monkeypatch.setattr(solver, name, value)
    monkeypatch.setattr(solver, "cheaply_reachable", noted)
    for seed in range(100):
        spec, _, _, realizable = maze(seed)
        assert is_realizable(spectra_game(Arena(spec.kernel), spec.kernel)) == realizable, spec.text
    assert {1, 4, 16} <= set(limits)


@pytest.mark.parametrize("reading", ["spectra", "shield"])
def test_a_game_that_is_split_by_a_setting_has_the_naive_verdict(engine, reading, monkeypatch):
    parts_won = []

    def noted(*arguments, is_won_in=solver._is_won_in):
        parts_won[-1] += (won := is_won_in(*arguments),)
        return won

    monkeypatch.setattr(solver, "_SPLIT_NODES", 0)
    monkeypatch.setattr(solver, "_is_won_in", noted)
    monkeypatch.setattr(settings, "_MOST_GROWTH", 100)
    for seed in SEEDS:
        # An input that may change in some states is no setting.
        condition = "y0" if seed % 4 == 0 else "true"
        text = random_text(seed, booleans_only=True) + f"asm G({condition} -> next(x0) = x0);"
        kernel = Specification.parse(text).kernel
        if len(kernel.variables) <= 6:
            parts_won.append(())
            game = (spectra_game if reading == "spectra" else shield_game)(Arena(kernel), kernel)
            assert is_realizable(game) == NaiveGame(kernel, shield=reading == "shield").realizable(), text
    assert {(), (False,), (True, False), (True, True)} == set(parts_won)


@cache
def maze(seed):
    """A walk on a sparse graph with many goals, where the region shrinks several times."""
    rng = random.Random(seed)

    def places(term, most):
        return "(" + " | ".join(f"{term} = {n}" for n in rng.sample(range(7), rng.randint(1, most))) + ")"

    lines = ["module Maze env boolean wind; sys Int(0..6) at;", f"gar {places('at', 2)};"]
    for n in range(7):
        calm, windy = places("next(at)", 3), places("next(at)", 3)
        lines.append(f"gar G(at = {n} -> next(wind) & {windy} | !next(wind) & {calm});")
    lines += [f"gar GF {places('at', 3)};" for _ in range(rng.randint(2, 5))]
    lines += [
        f"asm GF {wind} | {places('at', 2)};" for wind in rng.sample(["wind", "!wind"], rng.randint(0, 2))
    ]
    spec = Specification.parse("\n".join(lines))
    naive = NaiveGame(spec.kernel, shield=False)
    return spec, naive, naive.region(), naive.realizable()


def test_the_short_cuts_between_goals_give_the_naive_region(engine):
    kinds = Counter()
    for seed in range(100):
        spec, naive, region, realizable = maze(seed)
        game = spectra_game(Arena(spec.kernel), spec.kernel)
        assert listed(game.arena, naive, solve(game, complete=True).region) == region, spec.text
        assert is_realizable(game) == realizable, spec.text
        kinds[bool(region), region == naive.legal] += 1
    assert len(kinds) == 3 and min(kinds.values()) >= 5, "the sample is too dull to prove much"


@pytest.mark.parametrize(
    ("steps", "realizable"),
    [
        # The goal can be met once. State 0 leads to it and can stay where it is, yet loses.
        (["next(at) = 0 | next(at) = 3", "false", "next(at) = 2", "next(at) = 2"], False),
        # The system must wait for the same assumption twice, with a sure step in between.
        ([f"wind & next(at) = {n + 1} | !wind & next(at) = {n + n % 2}" for n in range(3)] + ["true"], True),
    ],
)
def test_what_a_short_cut_knows_is_forgotten_when_it_may_no_longer_hold(engine, steps, realizable):
    rules = "".join(f"gar G(at = {n} -> {step});" for n, step in enumerate(steps))
    kernel = Specification.parse(
        f"module M env boolean wind; sys Int(0..3) at; asm GF wind; gar at = 0; gar GF at = 3; {rules}"
    ).kernel
    naive, game = NaiveGame(kernel, shield=False), spectra_game(Arena(kernel), kernel)
    assert is_realizable(game) == naive.realizable() == realizable
    assert listed(game.arena, naive, solve(game, complete=True).region) == naive.region()


def test_reordering_in_the_middle_of_a_solve_changes_no_region_and_no_pick(as_if_large, monkeypatch):
    monkeypatch.setenv("REPAIRRL_BDD", "oxidd")
    plain = {seed: solve(symbolic(seed, "spectra"), complete=True) for seed in SEEDS[:80]}
    for name, value in {"_LEAST_WORK": 10, "_LIGHT_NODES": 0, "_USEFUL_RATIO": 2}.items():
        monkeypatch.setattr(sifting, name, value)
    reordered = 0
    for seed, before in plain.items():
        naive, region, _ = expected(seed, "spectra")
        game = symbolic(seed, "spectra")
        found = solve(game, complete=True).region
        assert listed(game.arena, naive, found) == region, random_spec(seed).text
        if region:
            assert game.arena.pick(found, game.names) == before.game.arena.pick(before.region, game.names)
        reordered += game.arena.engine.order() != before.game.arena.engine.order()
    assert reordered >= 20


def test_a_warm_start_from_fewer_guarantees_changes_nothing(engine):
    for seed in SEEDS:
        game = symbolic(seed, "spectra")
        easier = solve(spectra_game(game.arena, game.kernel.without(["g0"])))
        assert solve(game, within=easier.region, complete=True).region == solve(game, complete=True).region


def test_fair_states_match_a_search_for_cycles(engine):
    for seed in SEEDS:
        naive, _, _ = expected(seed, "spectra")
        game = symbolic(seed, "spectra")
        successors = {s: set().union(*naive.moves[s].values()) for s in naive.states}
        assert listed(game.arena, naive, game.graph.fair_states(game.env_goals)) == endless(
            naive.states, successors, naive.env_goals
        )


def test_from_each_rank_the_system_can_meet_the_goal_descend_or_wait(engine):
    for seed in SEEDS:
        naive, region, _ = expected(seed, "shield")
        game = symbolic(seed, "shield")
        for goal, layers in zip(naive.sys_goals, ranks(game, solve(game, complete=True).region), strict=True):
            below = set()
            for layer in layers:
                sets = [listed(game.arena, naive, x) for x in layer.x]
                for x, assumption in zip(sets, naive.env_goals, strict=True):
                    for state in x - goal:
                        target = below if state in assumption else below | x
                        assert all(answers & target for answers in naive.moves[state].values())
                below = listed(game.arena, naive, layer.y)
                assert below == set().union(*sets)
            assert below == region


def verdicts(body):
    kernel = Specification.parse(f"module M env boolean e; sys boolean s; {body}").kernel
    arena = Arena(kernel)
    return solve(spectra_game(arena, kernel)).realizable, solve(shield_game(arena, kernel)).realizable


@pytest.mark.parametrize(
    ("body", "for_spectra", "for_a_shield"),
    [
        ("asm G e; gar alw e;", False, True),
        ("asm G !s; gar G !s; gar s;", True, False),
        ("asm G(s -> next(e & !e)); gar GF false;", True, False),
        ("asm GF e; gar G(s <-> e); gar GF s;", True, True),
        ("gar G(s <-> next(e));", False, False),
    ],
)
def test_the_two_readings(body, for_spectra, for_a_shield):
    assert verdicts(body) == (for_spectra, for_a_shield)


def test_a_shield_does_not_excuse_the_overflow_of_a_guarantees_counter():
    assert verdicts("counter c(0..2) { c = 0; inc: e; } gar G(c = 1 -> s);") == (False, False)


def test_minepump_states_with_methane_and_high_water_win_only_for_spectra():
    kernel = Specification.load("specs/minepump.spectra").kernel
    arena = Arena(kernel)
    both = arena.cube({"highwater": True, "methane": True})
    assert both & ~solve(spectra_game(arena, kernel)).region == arena.false
    assert both & solve(shield_game(arena, kernel)).region == arena.false
