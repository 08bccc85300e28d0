import pytest

from repairrl.game.bdd import ENGINE_VARIABLE, available_engines


@pytest.fixture(params=["cudd", "oxidd"])
def engine(request, monkeypatch):
    """Run the test on each BDD library."""
    if request.param not in available_engines():
        pytest.skip(f"{request.param} is not installed")
    monkeypatch.setenv(ENGINE_VARIABLE, request.param)
    return request.param
