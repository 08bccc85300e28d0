import pytest

from repairrl.verify.flight import verify_flight


@pytest.fixture(scope="session")
def proof():
    return verify_flight(resolution=32, workers=2)
