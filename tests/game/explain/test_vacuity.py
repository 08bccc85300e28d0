import math
from collections import Counter
from itertools import product

import pytest

from repairrl.game.explain.redundancy import vacuous_formulas
from repairrl.game.explain.vacuity import (
    assumptions_satisfiable,
    forceable_assumptions,
    forced_win,
    well_separated,
)
from repairrl.spec import Specification
from repairrl.symbolic.arena import Arena
from tests.generators import random_spec
from tests.naive import NaiveGame, closure, endless


def ask(question, body, *arguments):
    kernel = Specification.parse(f"module M env boolean e; env boolean f; sys boolean s; {body}").kernel
    return question(Arena(kernel), kernel, *arguments)


def test_satisfiability_and_well_separation_match_the_naive_solver(engine):
    answers = set()
    for seed in range(3000, 3150):
        kernel = random_spec(seed).kernel
        arena, naive = Arena(kernel), NaiveGame(kernel)
        naive.sys_goals = [set()]
        separated = bool(naive.starts) and not naive.region() & naive.reachable()
        assert well_separated(arena, kernel) == separated
        assert assumptions_satisfiable(arena, kernel) == naive.satisfiable()
        answers.add((separated, naive.satisfiable()))
    assert len(answers) >= 3


@pytest.mark.parametrize(
    ("body", "satisfiable"),
    [
        ("asm false;", False),
        ("asm GF false;", False),
        ("asm G e; asm GF !e;", False),
        ("asm e; asm G(e -> next(e)); asm GF !e;", False),
        ("asm G(e -> next(e)); asm GF !e;", True),
        ("asm G(e -> next(e)); asm GF e; asm GF !e;", False),
        ("asm GF s; gar G !s;", True),
    ],
)
def test_assumptions_are_judged_together_and_without_the_guarantees(body, satisfiable):
    assert ask(assumptions_satisfiable, body) is satisfiable


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("asm GF e; gar G(s <-> e); gar GF s;", None),
        ("asm GF s; gar GF !s;", None),
        ("gar GF e;", None),
        ("asm G(s -> next(e & !e)); gar GF f;", "safety"),
        ("asm GF s; gar GF false;", "liveness"),
        # Raising s whenever f is up wins, and leaves the environment a way.
        ("asm GF s; gar GF f;", None),
        ("asm GF s; gar G !s;", "liveness"),
        # A fair continuation always exists, but the environment can take each offer and give nothing back.
        ("asm G(!s -> next(!e)); asm GF e; gar GF e & f;", "liveness"),
        # The environment may give up its own justice, which is not the system's doing.
        ("asm !f; asm G(f -> next(f)); asm GF e; asm G(f -> next(!e)); gar GF e;", None),
        ("asm !f; asm G(f -> next(f)); asm GF e & s; asm GF !f; gar GF e;", None),
    ],
)
def test_forced_wins(engine, body, kind):
    assert ask(forced_win, body) == kind


def test_a_win_can_be_forced_by_the_actions_alone():
    assert ask(forced_win, "asm GF s; gar GF s;") is None
    assert ask(forced_win, "asm GF s; gar GF s;", [{"s": False}]) == "liveness"


def has_fair_memoryless_win(naive):
    """Try every strategy without memory. None if there are too many."""
    region, viable = naive.region(), naive.viable(naive.kernel.assumptions)
    offers = {None: naive.starts} | {s: naive.moves[s] for s in region}
    choices = {(s, x): answers & region for s, moves in offers.items() for x, answers in moves.items()}
    if viable != naive.alive or math.prod(map(len, choices.values())) > 300:
        return None
    for picks in product(*choices.values()):
        successors = {s: set() for s in offers}
        for (state, _), pick in zip(choices, picks, strict=True):
            successors[state].add(pick)
        seen = closure(successors[None], successors, region)
        fair = endless(seen, successors, naive.env_goals) == seen
        if fair and not any(endless(seen - goal, successors, naive.env_goals) for goal in naive.sys_goals):
            return True
    return False


def test_no_win_is_called_forced_when_a_fair_strategy_exists():
    outcomes = Counter()
    for seed in range(4000, 4600):
        kernel = random_spec(seed, max_states=8, booleans_only=True).kernel
        naive, kind = NaiveGame(kernel, shield=True), forced_win(Arena(kernel), kernel)
        if not naive.realizable():
            assert (kind == "safety") == NaiveGame(kernel, shield=True, forced=True).realizable()
        else:
            outcomes[kind, has_fair_memoryless_win(naive)] += 1
    assert outcomes["liveness", True] == 0
    assert outcomes["liveness", False] >= 3 and outcomes[None, True] >= 20


def test_the_assumptions_that_the_system_can_break_are_named():
    body = "asm fine: GF f; asm a: G(s -> next(e)); asm b: G(s -> next(!e));"
    assert ask(forceable_assumptions, body) == ("a", "b")


@pytest.mark.parametrize(
    ("body", "vacuous"),
    [
        ("asm a: GF e; gar g: G(e -> next(s)); gar h: GF !s | f;", {}),
        ("gar g: G(s | !s); asm a: GF true;", {"g": "tautology", "a": "tautology"}),
        ("asm a: alw !(e & f); gar g: G(e & f -> next(s));", {"g": "never_triggered"}),
        ("asm !e; asm G(!e -> next(!e)); gar g: G(e -> s);", {"g": "never_triggered"}),
        ("gar g: G(e -> s); gar h: G(e & f -> s);", {"h": "implied"}),
        ("gar g: G(e -> s); gar h: G(!s -> !e);", {"g": "implied", "h": "implied"}),
        ("asm a: GF e & f; asm b: GF e;", {"b": "implied"}),
        ("asm a: GF e; gar g: G(e -> next(s)); gar h: GF s;", {"h": "implied"}),
        ("gar g: G(e -> next(s)); gar h: G(e -> F s);", {"h": "implied"}),
        ("asm a: G s; gar g: G s;", {"g": "implied"}),
    ],
)
def test_vacuous_formulas(engine, body, vacuous):
    assert ask(vacuous_formulas, body) == vacuous
