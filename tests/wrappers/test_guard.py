"""Labels past their range, in all three wrappers."""

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import repairrl
from repairrl.errors import InputError
from repairrl.spec import Specification
from tests.wrappers.worlds import TANK, Script

GAUGE = Specification.parse("""module Gauge env Int(0..3) level; sys boolean open;
asm G(next(level) <= level + 1); gar G(level = 3 -> !open);""")
every_wrapper = pytest.mark.parametrize("kind", ["single", "VecEnv", *list(AutoresetMode)[:2]])


def gauges(kind, *episodes, **options):
    """The wrapper, and a function that opens the tap and gives each copy's report. The last copy is sound."""
    makers = [lambda: Script(*episodes)] * 2 + [lambda: Script([0] * 20)]
    if kind == "single":
        env = repairrl.ShieldWrapper(makers[0](), GAUGE, **TANK, **options)
        return env, lambda: [env.step(1)[4]["shield"]]
    if kind == "VecEnv":
        vec = pytest.importorskip("stable_baselines3.common.vec_env")
        env = repairrl.ShieldVecEnv(vec.DummyVecEnv(makers), GAUGE, **TANK, **options)
        return env, lambda: [info["shield"] for info in env.step(np.ones(3, dtype=int))[3]]
    env = repairrl.ShieldVectorEnv(SyncVectorEnv(makers, autoreset_mode=kind), GAUGE, **TANK, **options)

    def step():
        report = env.step([1] * 3)[4]["shield"]
        return [{key: values[copy] for key, values in report.items()} for copy in range(3)]

    return env, step


@every_wrapper
def test_clip_reads_the_nearest_value_and_says_so(kind):
    env, step = gauges(kind, [2, 9, 2, 2], out_of_range="clip")
    env.reset()
    first, second = step(), step()
    assert [report["clipped"] for report in first] == [["level"], ["level"], []][: len(first)]
    assert [report["executed"] for report in second] == [0, 0, 1][: len(first)]
    assert not any(report["clipped"] for report in second)


@every_wrapper
def test_the_default_raises_once_and_every_copy_goes_on_with_no_repair(kind):
    env, step = gauges(kind, [0, 9, 1, 1, 1])
    env.reset()
    with pytest.raises(InputError, match=r'level = .*9.*out_of_range="clip"'):
        step()
    reports = step()
    assert [report["executed"] for report in reports] == [0, 0, 1][: len(reports)]
    assert all(report["allowed"] for report in step())
    assert not env.repairs


@every_wrapper
@pytest.mark.parametrize("episode", [[9, 1, 1], [0, 9]], ids=["first", "final"])
def test_it_goes_on_after_a_first_or_final_observation_too(kind, episode):
    env, step = gauges(kind, episode, [0] * 20)
    with pytest.raises(InputError, match=r"level = .*9"):
        env.reset()
        step()
    if kind == "single":
        env.reset()
    assert not any(report["violations"] for _ in range(5) for report in step())
    assert not env.repairs
