"""A repair depends on its input alone: not on the BDD package, the hash seed or the speed of the machine."""

import itertools
import os
import subprocess
import sys
import time

import pytest

from tests.repair.assumptions import test_many_assumptions as lake
from tests.repair.assumptions import test_rare as tank
from tests.repair.worlds import MINEPUMP, TANK, after, mine, repaired, trace


def repairs(**options):
    cases = [
        (MINEPUMP, [mine("000", "110")]),
        (TANK, [trace("level drain", (2, False), (4, False))]),
        (tank.TANK, [tank.run(*tank.CALM, -1.0, 1)]),
        (lake.LAKE, [trace("row col move", *rows) for rows in lake.SLIPS]),
    ]
    return repr([after(repaired(text, *traces, **options)) for text, traces in cases])


@pytest.fixture(scope="module")
def expected():
    return repairs()


@pytest.mark.parametrize(("engine", "seed"), [("oxidd", "1"), ("cudd", "2")])
def test_each_engine_gives_the_same_repairs(expected, engine, seed):
    pytest.importorskip("dd.cudd" if engine == "cudd" else engine)
    done = subprocess.run(
        [sys.executable, "-c", "from tests.repair.test_engines import repairs; print(repairs())"],
        env={**os.environ, "REPAIRRL_BDD": engine, "PYTHONHASHSEED": seed},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.strip() == expected


def test_a_clock_that_races_changes_nothing(expected, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr("repairrl.repair.search.run_bounded", lambda work, **_: work(lambda _: None))
    for clock in ("monotonic", "perf_counter", "process_time"):
        monkeypatch.setattr(time, clock, lambda: 100.0 * next(ticks))
    assert repairs(timeout=60) == expected
