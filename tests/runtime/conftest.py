import pytest

from repairrl._support.resources import spec_path
from repairrl.game.synthesis import synthesize
from repairrl.spec import Specification


@pytest.fixture(scope="session")
def minepump():
    return synthesize(Specification.load(spec_path("minepump")), [{"pump": False}, {"pump": True}])


@pytest.fixture
def shield_of():
    return lambda text, actions=None, **options: synthesize(
        Specification.parse(f"module M\n{text}"), actions, **options
    )
