"""A wrong reading leaves no lasting repair, and real drift is not mistaken for one."""

import random

import pytest

from repairrl.errors import LimitError
from repairrl.repair import search
from repairrl.supervisor.journal.story import Story
from tests.supervisor.plant import DOWN, KINDS, STAY, SURGE, UP, Plant
from tests.wrappers.worlds import BOTH, CALM, mine, play


@KINDS
def test_the_repair_that_a_wrong_reading_caused_is_withdrawn_on_the_next_step(kind, tmp_path):
    plant = Plant(kind, journal=tmp_path)
    assert plant.step(STAY, error=2)["repaired"]
    report = plant.step(STAY)
    assert (report["withdrawn"], report["wrong_reading"], report["version"]) == (True, True, 0)
    assert (plant.env.repairs, plant.kinds) == ((), ["repair", "withdrawal"])
    assert "with level = 10 in place of level = 12" in Story.read(tmp_path).text()


def test_it_is_forgotten_as_evidence():
    plant = Plant()
    plant.step(STAY, error=2)
    plant.rock(300)
    plant.step(UP, flows=SURGE)
    plant.step(STAY)
    assert [change.name for repair in plant.env.repairs for change in repair.changes] == ["rises"]


def test_a_second_wrong_reading_is_planned_for_even_after_a_restart(tmp_path):
    first = Plant(journal=tmp_path)
    first.step(STAY, error=2)
    first.step(STAY)
    plant = Plant(journal=tmp_path)
    plant.step(STAY, error=-4)
    assert "sensor for level has drifted" in plant.step(STAY)["warnings"][0]
    assert "// @outliers\nenv Int(0..20) level;" in plant.env.specification.text
    plant.rock(10)
    report = plant.step(STAY, error=8)
    assert (report["wrong_reading"], report["violations"], report["bounds"]) == (
        True,
        [],
        {"level": (plant.vat.level,) * 2},
    )
    assert plant.kinds == [*["repair", "withdrawal"] * 2, "repair", "sensor_drift", "wrong_reading"]


def test_real_drift_after_a_wrong_reading_is_repaired_at_once():
    plant = Plant()
    plant.step(STAY, error=2)
    plant.rock(20)
    assert plant.step(UP, flows=SURGE)["repaired"] and not plant.env.shield.sensors


def test_a_violation_on_one_side_only_is_no_wrong_reading():
    env = mine([CALM, BOTH, CALM, CALM])
    assert [report["version"] for report in play(env, 0)] == [1, 1, 1]


def test_a_wrong_first_observation_is_withdrawn_too():
    plant = Plant()
    plant.vat.error = 3
    assert plant.env.reset()[1]["shield"]["repaired"]
    assert plant.step(UP)["version"] == 0


def test_another_copys_real_drift_survives_the_withdrawal():
    plant = Plant("vector", copies=2)
    plant.vats[1].flows = SURGE
    plant.step(UP, error=-8)
    assert any(plant.step(STAY)["withdrawn"] for _ in range(5))
    (repair,) = plant.env.repairs
    assert [violation.values["next(level)"] for violation in repair.violations] == [12]
    assert "level - " not in repair.changes[0].after


def test_a_worker_that_shares_the_journal_hears_of_the_withdrawal(tmp_path):
    plant, other = Plant(journal=tmp_path), Plant(journal=tmp_path)
    plant.step(STAY, error=2)
    assert other.env.reset()[1]["shield"]["version"] == 1
    plant.step(STAY)
    assert other.env.reset()[1]["shield"]["version"] == 0


def test_failed_repairs_of_wrong_readings_do_not_put_off_a_real_one(monkeypatch, searches_here):
    def too_slow(*arguments, **options):
        raise LimitError("late")

    plant = Plant()
    with monkeypatch.context() as patch:
        patch.setattr(search, "find_repair", too_slow)
        for error in (3, 4):
            plant.step(UP, error=error)
            plant.step(DOWN)
            plant.rock(200)
    assert len(plant.env.failures) == 2
    assert any(plant.step(action, flows=SURGE)["repaired"] for action in (UP, STAY, STAY))


@pytest.mark.parametrize("first", [[], [1, -1, 0, 0]], ids=["lone", "burst"])
def test_lasting_noise_is_called_a_drifted_sensor_and_real_drift_still_gets_through(first, tmp_path):
    plant, rng = Plant(journal=tmp_path), random.Random(0)
    errors = first + [rng.choice([-1, 1]) * (rng.random() < 0.1) for _ in range(600)]
    reports = [plant.step((UP, DOWN)[step % 2], error=error) for step, error in enumerate(errors)]
    (warning,) = [warning for report in reports for warning in report["warnings"]]
    assert "sensor for level has drifted" in warning
    assert [(sensor.name, 1 <= sensor.noise <= 2) for sensor in plant.env.shield.sensors] == [("level", True)]
    assert plant.env.version < 8
    assert reports[-1]["bounds"]["level"][0] <= plant.vat.level <= reports[-1]["bounds"]["level"][1]
    levels = [plant.step(action, flows=SURGE) and plant.vat.level for action in [UP, DOWN, UP, STAY] * 30]
    assert 16 <= max(levels[60:]) <= 17
    assert not all(fault.in_sensor for fault in plant.env.repairs[-1].faults)


def test_a_world_that_acts_late_is_not_taken_for_noise_for_ever():
    """Under single pushes, each late step looks like a wrong reading."""
    plant, last = Plant(on_repair=lambda repair: None), STAY
    for action in [UP, STAY, DOWN, STAY] * 40:
        report = plant.step(action, flows=(last - 1,) * 3)
        last = report["executed"]
    assert plant.env.version > 0


def test_a_stronger_tap_that_is_only_ever_opened_and_shut_in_turn_is_repaired_in_the_end():
    """Two up and two down look like a reading that is one too high, but they follow the action."""
    plant = Plant()
    for action in [UP, DOWN, STAY, STAY, STAY] * 12:
        plant.step(action, flows=(-2, 0, 2))
    assert {change.name for repair in plant.env.repairs for change in repair.changes} == {"rises", "falls"}
