import json
from pathlib import Path

import pytest


@pytest.fixture(params=["release-0.1", "release-4f11b11"])
def release(request):
    return Path(__file__).parent / request.param


@pytest.fixture
def expected(release):
    return json.loads((release / "expected.json").read_text())
