import pytest

from repairrl.game import solver
from repairrl.symbolic import order, relation
from repairrl.symbolic.bdd import ENGINE_VARIABLE, available_engines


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
    monkeypatch.setattr(solver, "_PLAIN_SECONDS", 0)
