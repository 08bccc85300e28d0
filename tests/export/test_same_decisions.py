"""The C gives the runtime's masks, violations, breaches and replacements on every step."""

import os

import numpy as np
import pytest

from tests.export import worlds
from tests.export.replaying import play, replayer

SEEDS = int(os.environ.get("REPAIRRL_EXPORT_SEEDS", "1"))


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("kind", worlds.KINDS)
def test_random_shields(kind, seed, tmp_path):
    shield, as_floats = worlds.shield_of(kind, seed), (seed + len(kind)) % 2
    program = replayer(shield, tmp_path)
    played = play(shield, seed, episodes=20, steps=20, kind=np.float32 if as_floats else np.float64)
    assert played.differences(program, *["--float"] * as_floats) == []
