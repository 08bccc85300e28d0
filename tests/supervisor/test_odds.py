"""A bound on risk in the live loop."""

import pickle
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import repairrl
from benchmarks.risk.worlds import TableEnv, lake, media_streaming
from repairrl.errors import AssumptionViolationError, InputError, UnrealizableError
from repairrl.supervisor.journal.story import Story
from tests.methods.risk.helpers import play, worst_agent

CALM, ROUGH, DRY = (replace(lake(4, success, 0.2), steps=8) for success in (0.9, 0.7, 1.0))
LABELS = {"label_state": CALM.label_state, "label_action": CALM.label_action}


def drifting(world=CALM, later=ROUGH, onset=500, **options):
    return world.shielded(TableEnv(world, 0, later, onset), **options)


def test_with_no_drift_nothing_changes():
    env = CALM.shielded()
    reports = play(env, 3000)
    assert env.version == 0
    assert not any(report["violations"] for report in reports)
    assert (reports[0]["least_risk"], reports[0]["risk_left"]) == (0, 0.2)
    assert all(report["least_risk"] <= report["risk_left"] for report in reports)
    assert any(report.get("overridden") for report in reports)


def test_a_repair_brings_the_worst_agent_back_within_the_bound(tmp_path):
    env = drifting(journal=tmp_path)
    assert worst_agent(env.shield, ROUGH, 5) > 0.2
    reports = play(env, 4000)
    assert [report["violations"] for report in reports if report["repaired"]][:2] == [["model"], []]
    first = repairrl.Shield.load(next(tmp_path.glob("*1/*.shield")))
    assert worst_agent(first, ROUGH, 5) <= 0.2
    assert worst_agent(env.shield, ROUGH, 5) <= 0.2
    story = Story.read(tmp_path)
    assert "an action slips" in story.text()
    assert "estimated again" in story.html()
    assert drifting(journal=tmp_path).version == env.version
    with pytest.raises(InputError, match=r"started with risk=0\.2 and horizon=8"):
        drifting(journal=tmp_path, risk=0.3)


def test_the_budget_outlives_a_swap():
    env = drifting()
    play(env, 1500)
    assert env.version > 0
    env.rollback(0)
    budgets = (play(env, 2, seed)[-1]["risk_left"] for seed in range(100))
    left = next(budget for budget in budgets if 0.05 < budget < 0.16)
    env.rollback(1)
    assert env._supervisor.tracks[0].decision.risk_left == pytest.approx(left)


def test_drift_is_reported_where_it_is_not_repaired():
    env = drifting(on_violation="warn")
    assert any(report["violations"] == ["model"] for report in play(env, 2000))
    assert env.version == 0
    with pytest.raises(AssumptionViolationError, match=r"slips \d+% of the time, not"):
        play(drifting(on_violation="raise"), 2000)
    env = drifting(on_repair=lambda repair: False)
    play(env, 2000)
    assert (env.version, env.failures[0].kind) == (0, "refused")


def test_outcomes_that_the_model_did_not_list_are_learnt():
    env = drifting(DRY, CALM)
    assert worst_agent(env.shield, CALM, 6) > 0.2
    play(env, 3000)
    assert "did not list this step" in env.repairs[0].explain()
    assert not env.failures
    assert worst_agent(env.shield, CALM, 6) <= 0.2


def test_one_wrong_reading_leaves_the_odds_as_they_were():
    world, readings = media_streaming(), iter(range(10**6))
    env = repairrl.ShieldWrapper(
        TableEnv(world),
        world.specification,
        label_state=lambda level, _: {"x": 19 if next(readings) == 5 else level},
        label_action=world.label_action,
        model=world.model,
        risk=0.04,
        horizon=40,
    )
    assert any(report["withdrawn"] for report in play(env, 600))
    assert env.version == 0


def test_a_bound_that_drift_puts_out_of_reach_is_kept_by_best_effort():
    world = replace(media_streaming(), start=4)
    table = dict(world.table)
    for level in range(1, 19):
        table[level] = {
            0: world.table[level][0],
            1: [(0.2, level + 1, -1, False), (0.3, level - 1, -1, False), (0.5, level, -1, False)],
        }
    env = drifting(world, replace(world, table=table))
    play(env, 2500)
    report = env.reset()[1]["shield"]
    assert report["best_effort"] == ["safe"]
    assert report["least_risk"] > report["risk_left"]
    assert env.action_masks().tolist() == [False, True]
    assert repairrl.Shield.from_bytes(env.shield.to_bytes()).start().observe({"x": 4}).mask == (False, True)


def test_a_repair_in_the_background_and_a_pickle():
    env = pickle.loads(pickle.dumps(drifting(background=True)))
    for _ in range(2000):
        if play(env, 100) and env.version:
            break
    assert "slips" in env.repairs[0].explain()
    assert pickle.loads(pickle.dumps(env)).reset()[1]["shield"]["version"] >= 1
    env.close()


def test_each_copy_of_a_vector_has_its_own_budget():
    copies = gymnasium.vector.SyncVectorEnv(
        [lambda seed=s: TableEnv(CALM, seed, ROUGH, 100) for s in range(3)]
    )
    env = repairrl.ShieldVectorEnv(
        copies, CALM.specification, **LABELS, model=CALM.model, risk=0.2, horizon=8
    )
    rng, budgets = np.random.default_rng(0), []
    assert env.reset(seed=0)[1]["shield"]["risk_left"].tolist() == [0.2] * 3
    for _ in range(500):
        budgets.append(env.step(rng.integers(4, size=3))[4]["shield"]["risk_left"])
    assert any(len(set(each)) == 3 for each in budgets)
    assert env.version > 0


def test_a_stable_baselines_vector():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    copies = vec_env.DummyVecEnv([lambda: TableEnv(DRY)] * 2)
    env = repairrl.ShieldVecEnv(copies, CALM.specification, **LABELS, model=CALM.model, risk=0.06, horizon=8)
    env.reset()
    env.step(np.array([1, 2]))
    infos = env.step(np.array([1, 3]))[3]
    assert infos[0]["shield"]["risk_left"] < 0.02 < infos[1]["shield"]["risk_left"]


def test_a_saved_shield_is_monitored_and_repaired_without_its_model():
    shield = repairrl.Shield.from_bytes(CALM.shielded().shield.to_bytes())
    env = repairrl.ShieldWrapper(TableEnv(ROUGH), shield, **LABELS)
    play(env, 1000)
    assert env.version > 0


def test_options_that_do_not_fit_a_bound_are_refused():
    with pytest.raises(InputError, match="needs no restore_after"):
        CALM.shielded(restore_after=10)
    with pytest.raises(InputError, match="safety alone"):
        CALM.shielded(liveness="enforce", patience=3)
    world = replace(ROUGH, start=6)
    text = world.specification.text.replace("asm start: y = 1 & x = 2;", "")
    env = repairrl.ShieldWrapper(
        TableEnv(world), repairrl.Specification.parse(text), **LABELS, model=world.model, risk=0.1
    )
    with pytest.raises(UnrealizableError, match="from the start y = 1, x = 2"):
        env.reset()
