"""Live repair of a shield that looks ahead, and its batches."""

import time

import gymnasium
import numpy as np
import pytest

import repairrl
from repairrl.errors import InputError
from repairrl.methods.lookahead.search import BackupSearch
from tests.methods.lookahead.worlds import TEXT, Cart, hostile, label, options, roll, shielded

NAMED = {"parameters": {"drive": 3.0, "slope": 0.0}}


@pytest.mark.parametrize(
    ("fault", "more", "found"),
    [
        ({"drive": 1.8, "slope": 0.5}, NAMED, [("parameter", "value", 1.8), ("parameter", "value", 0.5)]),
        ({"drive": 1.8}, {}, [("gain", "gain", 0.6)]),
        ({"late": 3}, NAMED, [("late", "steps", 3)]),
        ({"slope": 1.0}, {}, [("offset", "low", 0.1)]),
    ],
)
def test_a_fault_is_named_with_its_numbers_and_the_agent_keeps_its_room(fault, more, found):
    hostile(static := shielded(Cart(**fault), on_violation="warn", **more), 200)
    env = shielded(Cart(**fault), **more)
    reports, _ = hostile(env, 200)
    assert static.unwrapped.breaches > 10 and env.unwrapped.breaches == 0
    assert next(each for each in reports if each["violations"])["repaired"]
    faults = env.repairs[-1].faults
    assert [each.kind for each in faults] == [kind for kind, *_ in found]
    for each, (_, name, value) in zip(faults, found, strict=True):
        assert getattr(each, name) == pytest.approx(value, rel=0.05)
    assert hostile(env, 100)[1] > 1.8


def test_the_original_returns_when_the_fault_has_stopped_and_after_one_shock():
    env = shielded(world := Cart(drive=2.0), **NAMED)
    hostile(env, 60)
    world.parameters.clear()
    assert sum(each["restored"] for each in hostile(env, 500)[0]) == 1 and env.version == 0
    env.reset()
    world.state[1] += 0.5
    assert env.step(np.float32([0]))[4]["shield"]["repaired"]
    _, furthest = hostile(env, 700)
    assert (env.version, world.breaches) == (0, 0) and furthest > 1.8


def test_a_journal_keeps_the_backup_and_the_repairs(tmp_path, monkeypatch):
    given = {"journal": tmp_path, "backup": None, "repair_timeout": 60, **NAMED}
    hostile(env := shielded(Cart(drive=2.0), **given), 60)
    env.close()
    monkeypatch.delattr(BackupSearch, "best")
    again = shielded(Cart(drive=2.0), **given)
    assert again.version == env.version > 0 and again.repairs[-1].faults == env.repairs[-1].faults
    assert 1.8 < hostile(again, 45)[1] <= 2
    for other in ({"lookahead": 21}, {"step": lambda *each, **_: roll(*each, drive=1.0)}):
        with pytest.raises(InputError, match="this journal was started with lookahead=20"):
            shielded(**given | other)


def test_a_protected_guarantee_that_no_backup_keeps_is_reported_on_every_step():
    spec = repairrl.Specification.parse(TEXT.replace("gar", "// @protected\ngar"))
    reports, _ = hostile(shielded(Cart(slope=4.0), specification=spec, **NAMED), 12)
    assert all(each["repair_failed"] and each["best_effort"] == ["clear"] for each in reports[6:])


def test_a_broken_assumption_about_the_start_is_dropped():
    env = shielded(
        specification=repairrl.Specification.parse(
            TEXT + "asm start: abs(place - 1) < 0.1 & abs(speed) < 0.1;"
        )
    )
    report = env.reset(seed=0)[1]["shield"]
    assert (report["violations"], report["repaired"], env.specification.assumptions) == (["start"], True, ())
    assert 1.8 < hostile(env, 45)[1] <= 2


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("fault", [{}, {"drive": 2.0}])
def test_a_batch_decides_as_its_copies_would_one_by_one(mode, fault):
    def batch(**labels):
        inner = gymnasium.vector.SyncVectorEnv([lambda: Cart(**fault)] * 3, autoreset_mode=mode)
        return repairrl.ShieldVectorEnv(inner, **options(**NAMED, **labels, penalty=1))

    each, whole = batch(), batch(label_state=None, label_states=lambda o, _: label(o.T, {}))
    for env in (each, whole):
        env.reset(seed=0)
    rng, inside = np.random.default_rng(0), 0
    for _ in range(120):
        actions = rng.uniform((0, -1, -1), (1, 0, 1)).astype(np.float32)[:, None]
        (_, ours, *_, one), (_, theirs, *_, other) = each.step(actions), whole.step(actions)
        inside += whole._lane.inside.sum()
        # The two score their explanations at other steps.
        for key in (
            () if fault else ("violations", "broken_guarantees", "in_winning_region", "executed", "allowed")
        ):
            assert one["shield"][key].tolist() == other["shield"][key].tolist()
        assert fault or np.array_equal(ours, theirs)
    assert inside > 250 and not any(world.breaches for env in (each, whole) for world in env.unwrapped.envs)
    assert [r.faults[0].value for env in (each, whole) for r in env.repairs[-1:]] == pytest.approx(
        [2, 2] * bool(fault), rel=0.05
    )


@pytest.mark.parametrize("kick", [0.8, -0.8])
def test_a_margin_on_one_side_still_covers_the_world_without_the_fault(kick):
    env = shielded(world := Cart(), restore_after=None)
    env.reset(seed=0)
    world.state[1] += kick
    for _ in range(10):
        env.step(np.float32([0]))
    assert 1.7 < hostile(env, 150)[1] <= 2 and env.version


def test_a_repair_in_the_background_is_scored_again_without_an_error():
    env = shielded(Cart(drive=2.0), background=True, repair_timeout=60, **NAMED)
    deadline = time.monotonic() + 120
    while len(env.repairs) < 2 and not env.failures and time.monotonic() < deadline:
        hostile(env, 20)
    env.close()
    assert not env.failures and env.repairs[1].faults[0].value == pytest.approx(2, rel=0.05)
