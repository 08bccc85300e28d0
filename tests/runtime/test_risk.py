import copy
import pickle
import re
import subprocess
import sys
from dataclasses import replace

import pytest

import repairrl
from benchmarks.risk.worlds import colour_bomb, lake, media_streaming, random_world
from repairrl.errors import InputError, UnrealizableError
from tests.methods.risk.helpers import exact_row, exact_within, mean, worst_agent

LAKE = lake(4)
LEFT, DOWN, RIGHT, UP = range(4)


def shield_of(world, risk, horizon, text=None):
    spec = world.specification if text is None else repairrl.Specification.parse(text)
    return repairrl.synthesize(spec, model=world.model, risk=risk, horizon=horizon)


def walk(episode, world, *steps):
    for state, action in steps:
        episode.observe(world.label_state(state))
        episode.commit(action)
    return episode


@pytest.mark.parametrize("horizon", [5, None])
@pytest.mark.parametrize("seed", range(6))
def test_the_worst_agent_stays_within_the_bound(seed, horizon):
    world = random_world(seed, 6)
    least = shield_of(world, 1, horizon).start().observe(world.label_state(world.start)).least_risk
    for risk in (least, min(1, 3 * least), (1 + 9 * least) / 10):
        assert worst_agent(shield_of(world, risk, horizon), world, 5) <= risk


@pytest.mark.parametrize(
    ("world", "risk"), [(lake(4, 0.9), 0.11), (replace(media_streaming(), start=2), 0.08)]
)
def test_the_worst_agent_comes_near_the_bound(world, risk):
    assert risk / 2 < worst_agent(shield_of(world, risk, 5), world, 5) <= risk
    assert worst_agent(shield_of(world, 1, 5), world, 5) > 2 * risk


def test_masks_and_budgets_follow_the_rule():
    episode, budget = shield_of(LAKE, 0.2, 12).start(), 0.2
    for left, (state, action) in zip(
        range(12, 0, -1), [(0, DOWN), (4, LEFT), (8, UP), (9, DOWN)], strict=False
    ):
        risks = exact_within(LAKE, left - 1)
        means = [float(mean(exact_row(LAKE, state, each), risks)) for each in range(4)]
        budget += min(means) if left < 12 else 0
        decision = episode.observe(LAKE.label_state(state))
        assert decision.mask == tuple(each <= budget for each in means)
        assert (decision.least_risk, decision.risk_left) == pytest.approx((min(means), budget))
        assert episode.observe(LAKE.label_state(state)) == decision
        episode.commit(action)
        budget -= means[action]


def test_no_risk_is_the_sure_shield():
    sure, bounded = repairrl.synthesize(LAKE.specification, model=LAKE.model), shield_of(LAKE, 0, None)
    for state in range(4):
        masks = [
            walk(each.start(), LAKE, (0, UP)).observe(LAKE.label_state(state)).mask
            for each in (sure, bounded)
        ]
        assert masks[0] == masks[1] == (False, False, False, True)
    assert [bounded.is_winning(LAKE.label_state(s)) for s in range(16)] == [
        sure.is_winning(LAKE.label_state(s)) for s in range(16)
    ]


def test_a_bound_out_of_reach_is_refused_with_one_that_is_not():
    world = colour_bomb()
    with pytest.raises(
        UnrealizableError, match=r"from the start y = 8, x = 2: the least risk is 0\.00079364"
    ) as error:
        shield_of(world, 1e-4, None)
    least = float(re.search(r"is ([\d.]+\d)", str(error.value))[1])
    assert shield_of(world, least, None).start().observe(world.label_state(74)).in_winning_region


def test_with_no_stated_start_the_first_observation_is_refused():
    shield = shield_of(LAKE, 0.05, None, LAKE.specification.text.replace("asm start: y = 0 & x = 0;", ""))
    assert shield.start().observe({"y": 0, "x": 2}).in_winning_region
    with pytest.raises(UnrealizableError, match=r"y = 2, x = 2: the least risk is 0\.\d+"):
        shield.start().observe({"y": 2, "x": 2})


def test_an_initial_guarantee_limits_the_first_action_and_raises_the_least_risk():
    text = LAKE.specification.text + "\ngar first: act = DOWN;"
    with pytest.raises(UnrealizableError, match="least risk"):
        shield_of(LAKE, 0, None, text)
    episode = shield_of(LAKE, 0.1, None, text).start()
    first = episode.observe({"y": 0, "x": 0})
    assert first.mask == (False, True, False, False)
    assert first.least_risk > 0
    episode.commit(DOWN)
    assert episode.observe({"y": 0, "x": 0}).risk_left == pytest.approx(0.1 - first.least_risk)


def test_an_action_that_breaks_a_guarantee_is_never_allowed():
    text = LAKE.specification.text + "\ngar calm: G(x = 0 -> act != RIGHT);"
    assert shield_of(LAKE, 1, 10, text).start().observe({"y": 0, "x": 0}).mask == (True, True, False, True)


def test_a_forbidden_action_leaves_a_debt_and_only_the_safest_actions():
    episode = walk(shield_of(LAKE, 0.1, 100).start(), LAKE, (0, DOWN), (1, DOWN))
    decision = episode.observe(LAKE.label_state(2))
    assert (decision.in_winning_region, decision.recovering, decision.risk_left) == (False, True, 0)
    assert decision.mask == (False, False, False, True)


def test_a_breach_does_not_set_the_agent_free():
    world = replace(media_streaming(), start=1)
    episode = walk(shield_of(world, 0.3, 40).start(), world, (1, 1))
    assert episode.observe({"x": 0}).least_risk == 1
    episode.commit(1)
    assert episode.observe({"x": 1}).mask == (False, True)


def test_past_the_horizon_a_new_budget_begins_with_a_warning():
    episode = walk(shield_of(LAKE, 0.34, 2).start(), LAKE, (0, DOWN), (1, DOWN))
    assert episode.observe(LAKE.label_state(2)).risk_left == pytest.approx(0.34)
    episode.commit(UP)
    assert "outlived the horizon of 2 steps" in episode.observe(LAKE.label_state(2)).warnings[0]


def test_a_swap_carries_the_budget_and_a_swap_back_gains_nothing():
    calm, rough = shield_of(lake(4, 0.9), 0.01, 100), shield_of(LAKE, 0.01, 100)
    episode, labels = walk(calm.start(), LAKE, (0, DOWN), (4, LEFT)), LAKE.label_state(8)
    before = episode.observe(labels)
    swapped = rough.resume(episode.window(), risk_left=episode.risk_left)
    during = swapped.observe(labels)
    assert during.least_risk > during.risk_left == pytest.approx(before.risk_left)
    assert during.recovering
    back = calm.resume(swapped.window(), risk_left=swapped.risk_left).observe(labels)
    assert (back.mask, back.risk_left) == (before.mask, pytest.approx(before.risk_left))
    blind = calm.resume(episode.window()).observe(labels)
    assert blind.risk_left == blind.least_risk


def test_masks_among_available_actions_keep_to_the_budget():
    episode = walk(shield_of(LAKE, 0.25, 100).start(), LAKE, (0, DOWN))
    episode.observe(LAKE.label_state(4))
    assert episode.mask_among([True, True, False, False]) == (True, False, False, False)
    assert not any(episode.mask_among([False, True, True, True]))


def test_copies_and_other_orders_of_the_actions_decide_alike():
    shield = shield_of(LAKE, 0.25, 100)
    episode = walk(shield.start(), LAKE, (0, DOWN))
    decision = episode.observe(LAKE.label_state(4))
    for twin in (copy.deepcopy(episode), pickle.loads(pickle.dumps(episode))):
        assert twin.observe(LAKE.label_state(4)) == decision
    reverse = walk(shield.with_actions(shield.actions[::-1]).start(), LAKE, (0, 3 - DOWN))
    assert reverse.observe(LAKE.label_state(4)) == replace(decision, mask=decision.mask[::-1])


def test_a_saved_shield_runs_on_the_standard_library(tmp_path):
    shield = shield_of(LAKE, 0.25, 100)
    shield.save(tmp_path / "lake.shield")
    program = (
        "import sys; from repairrl.runtime import Shield; shield = Shield.load(sys.argv[1]);"
        "episode = shield.start(); episode.step({'y': 0, 'x': 0}, 1);"
        "print(shield.risk, shield.horizon, episode.observe({'y': 1, 'x': 0}))"
    )
    command = [sys.executable, "-S", "-c", program, tmp_path / "lake.shield"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed == f"0.25 100 {walk(shield.start(), LAKE, (0, DOWN)).observe({'y': 1, 'x': 0})}\n"


def test_goals_are_not_promised_and_cannot_be_enforced(caplog):
    shield = shield_of(LAKE, 0.25, 100, LAKE.specification.text + "\ngar home: GF(y = 3 & x = 3);")
    assert "promises nothing of: home" in caplog.text
    with pytest.raises(InputError, match="safety alone"):
        shield.start(liveness="enforce", patience=3)
