"""`@protected` means the same under every method."""

import pytest

import repairrl
from repairrl.spec import Specification
from tests.supervisor.plant import DOWN, LABELS, STAY, SURGE, TEXT, UP, Plant, Vat

FLOOD = (1, 1, 1)


def wrapper(method, **options):
    spec = Specification.parse(TEXT)
    if method != "written":
        spec = spec.edited(dict.fromkeys(["rises", "stays", "falls"]))
        table = {
            level: {a: [(1.0, min(max(level + a - 1, 0), 20), 0, False)] for a in range(3)}
            for level in range(21)
        }
        options["model"] = repairrl.Model.from_table(
            table, label_state=LABELS["label_state"], label_action=LABELS["label_action"]
        )
    if method == "risk":
        options |= {"risk": 0.1, "horizon": 200}
    env = repairrl.ShieldWrapper(Vat(), spec, **LABELS, fallback=DOWN, **options)
    env.reset()
    return env


@pytest.mark.parametrize("method", ["written", "grid", "risk"])
def test_while_it_is_not_promised_every_step_says_that_the_repair_failed(method, tmp_path):
    env = wrapper(method, journal=tmp_path)
    env.unwrapped.flows, reports = FLOOD, []
    while not reports or "no_spill" not in reports[-1]["best_effort"]:
        assert len(reports) < 500
        reports.append(env.step(len(reports) % 3)[4]["shield"])
        if env.unwrapped.level > 16:
            env.reset()
    assert (reports[-1]["repair_failed"], reports[-1]["repaired"]) == (True, False)
    assert "no_spill" in env.failures[-1].message
    assert env.specification.constraint("no_spill").protected
    for env in (env, wrapper(method, journal=tmp_path)):  # noqa: B020
        assert env.reset()[1]["shield"]["repair_failed"]
        env.unwrapped.flows = FLOOD
        assert all(env.step(DOWN)[4]["shield"]["repair_failed"] for _ in range(5))
    env.rollback(0)
    assert not env.reset()[1]["shield"]["repair_failed"]


def test_the_best_effort_keeps_it_wherever_the_new_world_allows():
    """The tap has become so strong that the start is lost, although low levels are as safe as ever."""
    text = """module Vat env Int(0..20) level; sys {DOWN, STAY, UP} tap;
    asm start: level = 10;
    asm moves: G(next(level) <= level + 1 & (tap = DOWN & level > 0 -> next(level) < level));
    // @protected
    gar no_spill: G(level <= 17);
    // @protected
    gar primed: G(level = 10 -> tap = UP);
    """
    spills = {}
    for mode in ("warn", "repair"):
        env = repairrl.ShieldWrapper(Vat(), Specification.parse(text), **LABELS, on_violation=mode)
        env.unwrapped.flows = (-1, 0, 8)
        env.reset()
        env.step(UP)
        env.unwrapped.level = 5
        levels = [env.step(UP)[0] for _ in range(200)]
        spills[mode] = sum(level > 17 for level in levels)
    assert env.failures and spills["repair"] * 10 < spills["warn"]


def test_any_failed_repair_ends_the_promise_until_the_reading_proves_wrong():
    plant = Plant(on_repair=lambda repair: False)
    assert plant.step(STAY, error=3)["repair_failed"]
    assert plant.step(STAY)["wrong_reading"]
    assert not plant.step(STAY)["repair_failed"]
    plant = Plant(on_repair=lambda repair: False)
    plant.step(UP, flows=SURGE)
    assert all(plant.step(STAY)["repair_failed"] for _ in range(20))
