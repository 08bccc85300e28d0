"""Coming back to an earlier version, once the drift is over."""

from functools import partial

import pytest

from repairrl.errors import InputError
from repairrl.repair import search
from repairrl.supervisor.journal.story import Story
from tests.supervisor.killing import exit_code_when_killed_at
from tests.supervisor.plant import DOWN, KINDS, STAY, SURGE, UP, Plant


def surged(kind="single", **options):
    plant = Plant(kind, **options)
    assert plant.step(UP, flows=SURGE)["repaired"]
    return plant


def steps_to_return(plant, most=2000):
    """Every second one of these steps puts `rises` to the test."""
    return next((step for step in range(most) if plant.step((UP, DOWN)[step % 2])["restored"]), None)


@KINDS
def test_it_returns_after_that_many_testing_steps(kind):
    plant = surged(kind, restore_after=20)
    assert 39 <= steps_to_return(plant) <= 42
    assert (plant.env.version, plant.env.repairs, plant.kinds) == (0, (), ["repair", "return"])


def test_with_none_it_never_does():
    assert steps_to_return(surged(restore_after=None)) is None


@KINDS
def test_by_default_it_returns_once_the_fault_has_paused_for_far_longer_than_ever(kind):
    assert 140 <= steps_to_return(surged(kind)) <= 160
    plant = surged(kind)
    for _ in range(3):
        plant.step(DOWN)
        assert steps_to_return(plant, 100) is None
        plant.step(UP, flows=SURGE)
    plant.step(DOWN)
    assert 400 <= steps_to_return(plant) <= 430


def test_steps_that_test_nothing_do_not_count():
    plant = surged(restore_after=5)
    assert not any(plant.step(STAY)["restored"] for _ in range(600))
    assert steps_to_return(plant) >= 9


def test_the_count_starts_again_while_the_drift_lasts_even_on_a_final_observation():
    plant = surged(restore_after=20)
    for _ in range(10):
        plant.env.reset()
        assert steps_to_return(plant, 30) is None
        plant.step(UP, flows=SURGE)


def test_a_wrong_reading_does_not_restart_the_count():
    plant = surged(restore_after=20)
    plant.rock(30)
    plant.step(STAY, error=-3)
    assert plant.step(STAY)["withdrawn"]
    assert steps_to_return(plant) <= 12


def test_it_returns_to_the_strongest_version_that_holds():
    plant = surged(restore_after=10)
    plant.step(STAY)
    assert plant.step(DOWN, flows=(-2, 0, 2))["repaired"]
    for action in [UP, DOWN, DOWN] * 20:
        plant.step(action, flows=SURGE)
    assert (plant.env.version, plant.kinds) == (1, ["repair", "repair", "return"])


def test_a_relapse_needs_no_search_and_doubles_the_wait_across_a_restart(
    tmp_path, monkeypatch, searches_here
):
    options = {"restore_after": 10, "journal": tmp_path}
    plant, waits = surged(**options), []
    monkeypatch.setattr(search, "find_repair", None)
    for _ in range(4):
        waits.append(round(steps_to_return(plant) / 20))
        plant = surged(**options)
    assert waits == [1, 2, 4, 8]
    assert (plant.env.version, plant.kinds[:3]) == (1, ["repair", "return", "relapse"])
    assert "The drift is back" in Story.read(tmp_path).html()


def test_under_drift_that_keeps_coming_back_the_swaps_stop():
    plant, swaps = surged(restore_after=4), []
    for _ in range(40):
        plant.env.reset()
        plant.rock(200)
        plant.step(UP, flows=SURGE)
        swaps.append(len(plant.kinds))
    assert swaps[4] == swaps[-1] == 11


@pytest.mark.parametrize("value", [0, -3, 2.5, "10"])
def test_a_bad_wait_is_refused(value):
    with pytest.raises(InputError, match="restore_after"):
        Plant(restore_after=value)


@pytest.mark.parametrize("event", ["withdrawal", "return"])
def test_a_kill_at_any_line_of_the_writing_leaves_a_whole_journal(
    event, tmp_path, monkeypatch, searches_here
):
    offered = []
    Plant(on_repair=offered.append).step(UP, flows=SURGE)
    monkeypatch.setattr(search, "find_repair", lambda *arguments, **options: offered[0])

    versions = []
    for lines in range(1, 1000, 4):
        plant = Plant(journal=tmp_path / str(lines), restore_after=2)
        plant.step(UP, **({"flows": SURGE} if event == "return" else {"error": 1}))
        code = exit_code_when_killed_at(lines, partial(plant.rock, 6))
        resumed = Plant(journal=tmp_path / str(lines))
        assert (resumed.env.version, resumed.kinds) in ((1, ["repair"]), (0, ["repair", event]))
        versions.append(resumed.env.version)
        if code == 0:
            break
    assert versions == sorted(versions, reverse=True)
    assert set(versions) == {0, 1}
