import os
import sys
import threading
import time

import pytest

from repairrl.models.batches import in_batches


def waiting_for_a_worker(folder, compute):
    """Work that, in this process, waits after its first batch until a worker has begun."""
    parent = os.getpid()

    def work(number):
        (folder / f"{'parent' if os.getpid() == parent else 'worker'}-{number}").touch()
        while os.getpid() == parent and number and not list(folder.glob("worker-*")):
            time.sleep(0.01)
        time.sleep(0.05 * (os.getpid() == parent))
        return compute(number)

    return work


def test_a_worker_does_a_share_and_the_results_are_in_order(tmp_path):
    work = waiting_for_a_worker(tmp_path, lambda number: number**2)
    assert in_batches(work, range(40), 2, False) == [number**2 for number in range(40)]
    assert len(list(tmp_path.glob("parent-*"))) < 40


def test_a_worker_whose_copy_of_the_work_differs_is_not_believed(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "gain", 3, raising=False)
    work = waiting_for_a_worker(tmp_path, lambda number: (number + 1) * getattr(sys, "gain", 1))
    assert in_batches(work, range(10), 2, False) == [3 * (number + 1) for number in range(10)]


def test_work_that_does_not_pickle_stays_here():
    lock = threading.Lock()
    assert in_batches(lambda number: (number, lock.locked()), range(3), 2, False)[2] == (2, False)


def test_an_error_is_raised_where_a_debugger_can_see_it(tmp_path):
    with pytest.raises(ZeroDivisionError) as caught:
        in_batches(waiting_for_a_worker(tmp_path, lambda number: 1 / (number - 3)), range(6), 2, False)
    assert not hasattr(caught.value, "__notes__")
