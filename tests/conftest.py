import gc
import json
import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

from repairrl._support import packing
from repairrl.symbolic import order, relation
from repairrl.symbolic.bdd import ENGINE_VARIABLE, available_engines

ROOT = Path(__file__).parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["REPAIRRL_CACHE"] = "off"
# With every optional package loaded, the default rate of collections takes 4% of the time.
gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def diagnoses_raise(monkeypatch):
    """A user's run outlives an error in a diagnosis, but a test must not."""

    def fail(*_):
        raise AssertionError("A diagnosis raised.")

    monkeypatch.setattr(logging.getLogger("repairrl.supervisor.diagnoser"), "exception", fail)


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party specifications, cases and recordings."""
    folder = Path(os.environ.get("REPAIRRL_SHARED", ROOT.parent / "shared"))
    if not folder.is_dir():
        pytest.skip("no third-party test data: set REPAIRRL_SHARED to its folder")
    return folder


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def cli(tmp_path):
    """Run `repairrl ARGUMENTS...` as a process in a scratch folder."""

    def run(*arguments, env=None):
        done = subprocess.run(
            [sys.executable, "-m", "repairrl", *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return Outcome(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def patch_everywhere(monkeypatch):
    """Like `monkeypatch.setattr`, in worker processes too. `make` turns the real value into the new one."""

    def patch(owner, name, make):
        monkeypatch.setattr(owner, name, make(getattr(owner, name)))
        real = packing.packed

        def packed(work):
            def patched(report):
                with mock.patch.object(owner, name, make(getattr(owner, name))):
                    return work(report)

            return real(patched)

        monkeypatch.setattr(packing, "packed", packed)

    return patch


@pytest.fixture
def searches_here(monkeypatch):
    """Live repairs run in this process, where a test can watch them."""
    monkeypatch.setattr("repairrl.supervisor.search.run_bounded", lambda work, **_: work(lambda _: None))


@pytest.fixture(params=["cudd", "oxidd"])
def engine(request, monkeypatch):
    """Run the test on each BDD library."""
    if request.param not in available_engines():
        pytest.skip(f"{request.param} is not installed")
    monkeypatch.setenv(ENGINE_VARIABLE, request.param)
    return request.param


@pytest.fixture
def as_if_large(monkeypatch):
    """Apply to small games what is otherwise kept for large ones."""
    monkeypatch.setattr(relation, "WHOLE_NODES", 0)
    monkeypatch.setattr(relation, "CLUSTER_NODES", 6)
    monkeypatch.setattr(order, "_FEW_BITS", 0)
    monkeypatch.setattr(order, "_WIDE_BITS", 2)
