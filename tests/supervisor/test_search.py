"""Repairs in the background, and repairs that go wrong."""

import logging
import pickle
import time
from functools import partial

import psutil
import pytest

from repairrl._support.workers import end_idle
from repairrl.repair import search
from tests.supervisor.plant import DOWN, KINDS, STAY, SURGE, UP, Plant


@pytest.fixture
def gate(tmp_path, patch_everywhere):
    """Every search waits until this file exists."""
    path = tmp_path / "open"

    def find_repair(real, *arguments, **options):
        while not path.exists():
            time.sleep(0.01)
        return real(*arguments, **options)

    patch_everywhere(search, "find_repair", lambda real: partial(find_repair, real))
    return path


def until_settled(plant):
    reports = [plant.step(STAY)]
    while reports[-1]["repairing"]:
        time.sleep(0.01)
        reports.append(plant.step(STAY))
    return reports


@KINDS
def test_the_old_shield_acts_until_the_new_one_is_ready(kind, gate):
    plant = Plant(kind, background=True)
    report = plant.step(UP, flows=SURGE)
    assert (report["violations"], report["repairing"], report["repair_failed"]) == (["rises"], True, False)
    assert [plant.step(UP)["overridden"] for _ in range(6)] == [False] * 5 + [True]
    assert plant.env.version == 0
    gate.touch()
    assert sum(report["repaired"] for report in until_settled(plant)) == 1
    plant.step(DOWN)
    assert (plant.vat.level, plant.step(UP)["overridden"]) == (16, True)


def test_what_breaks_meanwhile_is_repaired_next(gate):
    plant = Plant(background=True)
    for action in (UP, STAY, UP, STAY, DOWN, STAY):
        plant.step(action, flows=(-2, 0, 2))
    gate.touch()
    until_settled(plant)
    assert [[change.name for change in repair.changes] for repair in plant.env.repairs] == [
        ["rises"],
        ["falls"],
    ]


def test_a_wrong_reading_stops_the_search(gate):
    plant = Plant(background=True)
    assert plant.step(STAY, error=3)["repairing"]
    report = plant.step(STAY)
    assert (report["wrong_reading"], report["repairing"], plant.kinds) == (True, False, ["wrong_reading"])


def test_workers_that_share_a_journal_keep_one_repair(gate, tmp_path):
    plants = [Plant(background=True, journal=tmp_path / "journal") for _ in range(2)]
    for plant in plants:
        plant.step(UP, flows=SURGE)
    gate.touch()
    for plant in plants:
        until_settled(plant)
    assert [plant.kinds for plant in plants] == [["repair"], ["repair"]]


def test_a_copy_made_meanwhile_searches_for_itself(gate):
    plant = Plant(background=True)
    plant.step(UP, flows=SURGE)
    original, plant.env = plant.env, pickle.loads(pickle.dumps(plant.env))
    original.close()
    plant.env.unwrapped.flows = (-1, 0, 1)
    gate.touch()
    until_settled(plant)
    assert (original.version, plant.env.version) == (0, 1)


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("error", [StopIteration(), KeyError("lost"), RecursionError()])
def test_an_internal_error_is_a_failed_repair_with_its_traceback_in_the_log(
    error, background, patch_everywhere, caplog
):
    def broken_search(*arguments, **options):
        raise error

    patch_everywhere(search, "find_repair", lambda _: broken_search)
    plant = Plant(background=background)
    reports = [plant.step(UP, flows=SURGE), *until_settled(plant)]
    assert any(report["repair_failed"] for report in reports)
    assert [(failure.kind, "internal error" in failure.message) for failure in plant.env.failures] == [
        ("failed", True)
    ]
    assert [record.levelno for record in caplog.records if record.exc_info] == [logging.ERROR]
    assert "broken_search" in caplog.text


@KINDS
def test_a_given_up_guarantee_is_named_and_still_kept_once_the_world_mends(kind, tmp_path):
    plant = Plant(kind, journal=tmp_path)
    for action in (STAY, UP, DOWN, STAY) * 10:
        if plant.vat.level < 3:
            plant.env.reset()
        report = plant.step(action, flows=(-3, -2, -1))
    assert report["best_effort"] == ["wet"]
    for plant in (plant, Plant(kind, journal=tmp_path)):  # noqa: B020
        levels = [(plant.step(DOWN), plant.vat.level)[1] for _ in range(20)]
        assert min(levels[5:]) >= 3


def test_a_worker_that_dies_is_one_failed_repair_and_no_search_outlives_the_wrapper(gate):
    def children():
        found = psutil.Process().children(recursive=True)
        return {child for child in found if child.is_running() and child.status() != "zombie"} - before

    end_idle()
    before = set()
    before = children()
    plant = Plant(background=True)
    (worker,) = children() & set(psutil.Process().children())
    plant.step(UP, flows=SURGE)
    worker.kill()
    assert until_settled(plant)[-1]["repair_failed"]
    gate.touch()
    plant.step(DOWN, flows=(-2, 0, 2))
    assert until_settled(plant)[-1]["repaired"]
    gate.unlink()
    assert plant.step(STAY, flows=(-2, 1, 2))["repairing"]
    left = children()
    plant.env.close()
    assert left and not psutil.wait_procs(left, timeout=30)[1]
