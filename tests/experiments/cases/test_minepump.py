import functools

import pytest

from repairrl._support.resources import spec_path
from repairrl.experiments.cases.minepump import CASE, Controller, exact_returns, shield
from repairrl.experiments.reporting import metrics
from repairrl.experiments.running.evaluation import evaluate, random_agent
from repairrl.experiments.running.settings import budget
from repairrl.spec import Specification

SWEEP = budget("minepump", "quick")
exact = functools.cache(exact_returns)


def deploy(arm, agent=random_agent, episodes=2, variant="deployment"):
    return evaluate(SWEEP.run(arm, 0), agent, episodes, variant)


def test_exact_returns_agree_with_an_independent_computation():
    assert exact("deployment") == pytest.approx(
        {"symbolic1": -830.0, "symbolic2": -1007.8, "optimum": -681.2, "unshielded optimum": -570.7}, abs=0.06
    )


@pytest.mark.parametrize(("arm", "success"), [("symbolic1", 0), ("symbolic2", 1)])
def test_the_simulated_controllers_earn_their_exact_returns(arm, success):
    episodes = deploy(arm, lambda env: Controller(arm), episodes=20).record.episodes
    assert metrics.reward(episodes) == pytest.approx(exact("deployment")[arm], rel=0.03)
    assert metrics.success(episodes) == success


@pytest.mark.parametrize(
    ("arm", "broken"),
    [
        ("none", {"guarantee1", "guarantee2"}),
        ("static1", {"guarantee2"}),
        ("static2", {"guarantee1"}),
        ("static-star", {"guarantee2"}),
        ("adaptive", set()),
    ],
)
def test_each_arm_keeps_exactly_its_own_guarantees(arm, broken):
    def contrary(env):
        """Floods the mine, then pumps in methane now and then."""
        return lambda observation: int(observation[2] and observation[3] and observation[6] > 1)

    evaluation = deploy(arm, contrary)
    assert {name for e in evaluation.record.episodes for name, steps in e.broken.items() if steps} == broken
    assert len(evaluation.repairs) == (arm == "adaptive")


def test_arms_that_share_a_model_have_the_same_training():
    def lazy(env):
        return lambda observation: int(env.action_space.sample() and observation[4] > 11)

    for arm in CASE.arms:
        if arm.trains_as:
            own, shared = (deploy(name, lazy, variant="training") for name in (arm.name, arm.trains_as))
            assert own.record.episodes == shared.record.episodes
            assert metrics.override_rate(own.record.episodes) > 0


def test_the_live_repair_is_the_shipped_one():
    live = Specification.parse(deploy("adaptive", CASE.script, episodes=1).shield.specification_text)
    shipped = Specification.load(spec_path("minepump_repaired"))
    assert [c.name for c in live.constraints] == [c.name for c in shipped.constraints]
    assert "G(highwater & !methane -> next(pump))" in live.text
    assert shield("minepump_repaired").is_winning({"highwater": True, "methane": True})
