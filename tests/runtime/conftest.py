import pytest

from repairrl._support.resources import spec_path
from repairrl.spec import Specification
from repairrl.synthesis.shields import synthesize


@pytest.fixture(scope="session")
def minepump():
    return synthesize(Specification.load(spec_path("minepump")), [{"pump": False}, {"pump": True}])


@pytest.fixture
def shield_of():
    return lambda text, actions=None, **options: synthesize(
        Specification.parse(f"module M\n{text}"), actions, **options
    )
