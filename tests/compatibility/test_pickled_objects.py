import json
import pickle
from pathlib import Path

import pytest

from tests.compatibility import worlds

RELEASE = Path(__file__).parent / "release-0.1"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())


@pytest.mark.parametrize(
    "name", ["shield", "episode", "monitor", "specification", "repair", "verdict", "explanation"]
)
def test_a_pickled_object_behaves_as_it_did(name):
    thing = pickle.loads((RELEASE / f"{name}.pickle").read_bytes())
    copy = pickle.loads(pickle.dumps(thing))
    assert worlds.behaviour_of_object(name, thing) == EXPECTED[name]
    assert worlds.behaviour_of_object(name, copy) == EXPECTED[name]
