"""The C gives the runtime's masks, violations, breaches and replacements on every step.

REPAIRRL_EXPORT_SEEDS sets how many shields of each kind are tried, here and in the tests beside this one.
"""

import numpy as np
import pytest

import repairrl
from tests.export import worlds
from tests.export.replaying import built, play, replayer
from tests.supervisor import cart


@pytest.mark.parametrize(("kind", "seed"), worlds.some(*(kind for kind in worlds.KINDS if kind != "live")))
def test_random_shields(kind, seed, tmp_path):
    shield, as_floats = worlds.shield_of(kind, seed), (seed + len(kind)) % 2
    program = replayer(shield, tmp_path)
    played = play(shield, seed, episodes=20, steps=20, kind=np.float32 if as_floats else np.float64)
    assert played.differences(program, *["--float"] * as_floats) == []


def test_a_journals_shield_for_late_commands(tmp_path, searches_here):
    env = cart.shielded("model", journal=tmp_path / "journal")
    env.unwrapped.late = 2
    cart.drive(env, 80)
    path = tmp_path / "journal" / f"v{env.version:03}" / "shield.shield"
    assert env.shield.tables.method == "late"
    assert play(env.shield, 0).differences(replayer(path, tmp_path)) == []


def test_one_wrong_answer_in_the_tables_is_noticed(tmp_path):
    shield = worlds.shield_of("conflicting", 0)
    _, source, replay = repairrl.export_shield(shield, tmp_path)
    head, table, rest = source.read_text().partition("children[][2]")
    source.write_text(head + table + rest.replace("{0,1}", "{1,1}", 1))
    assert play(shield, 0).differences(built(tmp_path / "replay", source, replay, flags=[]))
