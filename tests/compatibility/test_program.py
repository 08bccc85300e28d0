from pathlib import Path

import pytest

from tests.compatibility import program

RECORDED = [
    fact for path in Path(__file__).parent.glob("*/program.txt") for fact in path.read_text().splitlines()
]
# Each has its upgrade step in the changelog.
CHANGED = {"wrappers: ShieldWrapper has the default restore_after=None"}


@pytest.mark.parametrize("part", program.PARTS, ids=lambda part: part.__name__)
def test_a_program_of_any_release_keeps_every_fact(part, tmp_path, monkeypatch):
    if program.PARTS[part]:
        pytest.importorskip(program.PARTS[part])
    monkeypatch.chdir(tmp_path)
    recorded = {fact for fact in RECORDED if fact.startswith(f"{part.__name__}: ")}
    assert recorded
    assert sorted(recorded - CHANGED - program.facts_of(part)) == []
