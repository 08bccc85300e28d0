"""Faults that strike at every chance replace a law, and what the original advises no longer counts."""

import gymnasium
import pytest

import repairrl
from tests.supervisor.cart import drive, shielded

TANK = """module Tank
env Int(0..60) level;
sys {HOLD, FILL, DRAIN} valve;
define clear := level >= 6 & level <= 54;
asm start: level = 30;
asm fills: G(valve = FILL & clear -> next(level) = level + 1);
asm drains: G(valve = DRAIN & clear -> next(level) = level - 1);
asm holds: G(valve = HOLD -> next(level) = level);
gar between: G(level >= 15 & level <= 45);
"""


class Tank(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(61), gymnasium.spaces.Discrete(3)
    flows = (0, 1, -1)

    def reset(self, *, seed=None, options=None):
        self.level = 30
        return self.level, {}

    def step(self, action):
        self.level = min(max(self.level + self.flows[action], 0), 60)
        return self.level, 0.0, False, False, {}


@pytest.mark.parametrize(
    ("flows", "cause"),
    [
        ((0, -1, 1), "`valve = FILL` acts as `valve = DRAIN`; `valve = DRAIN` acts as `valve = FILL`."),
        ((0, 3, -1), "`valve = FILL` is 200% stronger."),
    ],
)
def test_a_new_law_keeps_the_guarantee_and_the_agent_moving(flows, cause):
    env = repairrl.ShieldWrapper(
        Tank(),
        repairrl.Specification.parse(TANK),
        label_state=lambda level, _: {"level": level},
        label_action=lambda action: {"valve": ("HOLD", "FILL", "DRAIN")[action]},
        fallback=0,
        repair_timeout=None,
    )
    env.reset(seed=0)
    env.unwrapped.flows = flows
    for step in range(20):
        env.step(1 + step % 2)
    levels = [env.step(1 + step // 40 % 2)[0] for step in range(600)][300:]
    assert 15 <= min(levels) <= 17 and 43 <= max(levels) <= 45
    assert not env.shield.best_effort and not env.failures
    assert cause in env.repairs[-1].explain().splitlines()[0]
    assert not any("None" in repair.explain() for repair in env.repairs)


def test_a_delay_that_comes_back_is_still_a_delay():
    env = shielded("written", repair_timeout=None)
    for late in (2, 0, 2):
        env.unwrapped.late = late
        drive(env, 400)
        assert bool(env.version) == bool(late)
    assert [fault.describe() for fault in env.repairs[-1].faults] == ["Commands act two steps late."]
    assert drive(env, 300)[0] == 0
