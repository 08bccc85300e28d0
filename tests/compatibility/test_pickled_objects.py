import pickle

import pytest

from tests.compatibility import worlds


@pytest.mark.parametrize(
    "name", ["shield", "episode", "monitor", "specification", "repair", "verdict", "explanation"]
)
def test_a_pickled_object_behaves_as_it_did(name, release, expected):
    thing = pickle.loads((release / f"{name}.pickle").read_bytes())
    copy = pickle.loads(pickle.dumps(thing))
    assert worlds.behaviour_of_object(name, thing) == expected[name]
    assert worlds.behaviour_of_object(name, copy) == expected[name]
