"""Counter-strategies are replayed against the explicit game, over every answer of the system."""

from collections import Counter

import pytest

from repairrl.game.explain.counter import counter_strategy
from repairrl.game.game import shield_game, spectra_game
from repairrl.game.solver import solve
from repairrl.spec import Specification
from repairrl.symbolic.arena import Arena
from tests.generators import random_spec
from tests.naive import NaiveGame, endless, replay


def lost_games(shield):
    for seed in range(1000, 1250):
        kernel = random_spec(seed).kernel
        game = (shield_game if shield else spectra_game)(Arena(kernel), kernel)
        if not solve(game).realizable:
            yield game, NaiveGame(kernel, shield=shield)


def unfold(strategy, naive):
    """Every (state, memory) that some system can reach, with its successors and the inputs played there."""
    game = strategy.game
    first = tuple(game.arena.pick(strategy.initial, game.inputs).values())
    pending = [(state, 0) for state in naive.starts[first]]
    successors, played = {}, {}
    while pending:
        node = state, memory = pending.pop()
        if node not in successors:
            played[node], later = strategy.inputs(naive.named(state), memory)
            successors[node] = {(t, later) for t in naive.moves[state][tuple(played[node].values())]}
            pending += successors[node]
    return successors, played


@pytest.mark.parametrize("shield", [False, True])
def test_every_counter_strategy_beats_every_system(engine, shield, request):
    if shield:
        request.getfixturevalue("as_if_large")
    endings = Counter()
    for game, naive in lost_games(shield):
        arena, strategy = game.arena, counter_strategy(game)
        successors, played = unfold(strategy, naive)
        nodes = set(successors)
        for goal in naive.env_goals:
            assert not endless({node for node in nodes if node[0] not in goal}, successors)
        assert not endless(
            nodes, successors, [{n for n in nodes if n[0] in goal} for goal in naive.sys_goals]
        )

        moves = (arena.cube(naive.named(s)) & arena.cube(inputs, True) for (s, _), inputs in played.items())
        assert strategy.moves() == arena.any(moves)

        play = strategy.play()
        replay(play, naive)
        replay(strategy.play(prefer=game.sys_goals), naive)
        endings["cycle" if play.loop is not None else "late" if play.states else "at once"] += 1
    assert len(endings) == 3 and min(endings.values()) >= 5


def test_the_environment_takes_turns_between_its_assumptions(engine):
    kernel = Specification.parse(
        "module M env Int(0..3) x; sys boolean s; asm x = 1; asm G(next(x) <= x + 1 & next(x) >= x - 1);"
        "asm GF x = 0; asm GF x = 3; gar G !s; gar GF s;"
    ).kernel
    play = counter_strategy(spectra_game(Arena(kernel), kernel)).play()
    replay(play, NaiveGame(kernel))
    assert {state["x"] for state in play.states[play.loop :]} == {0, 1, 2, 3}


def test_a_realizable_game_has_no_counter_strategy():
    kernel = Specification.load("specs/minepump.spectra").kernel
    with pytest.raises(ValueError, match="realizable"):
        counter_strategy(spectra_game(Arena(kernel), kernel))
