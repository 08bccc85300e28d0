import gymnasium
import pytest

import repairrl
from repairrl.errors import InputError
from tests.wrappers.worlds import MOVES, bare_lake, lake, lake_labels, lake_shield


def check(env=None, **labels):
    return repairrl.check_labels(env or bare_lake(), lake_shield(), steps=300, **{**lake_labels(4), **labels})


def found(findings):
    return {(finding.kind, finding.name) for finding in findings}


def test_good_labels_pass_bare_or_wrapped():
    for report in (check(), repairrl.check_labels(lake(), steps=300)):
        assert report.ok
        assert report.notes == ()


def test_a_misspelt_variable_is_named_with_the_right_one(caplog):
    report = check(label_state=lambda obs, info: {"row": obs // 4, "cols": obs % 4})
    assert found(report.problems) == {("unknown", "cols"), ("missing", "col")}
    assert "Did you mean col?" in str(report)
    assert "Did you mean col?" in caplog.text


def test_a_value_out_of_range_is_named():
    report = check(label_state=lambda obs, info: {"row": obs, "col": obs % 4})
    assert ("value", "row") in found(report.problems)
    assert "row = 4" in str(report)


def test_assumptions_that_already_fail_are_named():
    report = check(gymnasium.make("FrozenLake-v1", is_slippery=True))
    assert {("assumption", "keeps_row"), ("assumption", "keeps_col")} <= found(report.problems)


def test_bad_action_labels_are_named():
    assert found(check(label_action=lambda a: {"Move": MOVES[a]}).problems) == {("unknown", "Move")}
    assert found(check(label_action=lambda a: {"move": MOVES[a].lower()}).problems) == {("value", "move")}


def test_outputs_that_no_action_has_are_named_with_what_follows():
    report = check(label_action=lambda a: {"move": "UP" if a == 1 else MOVES[a]})
    assert "No action has the outputs move = DOWN." in str(report)
    assert {"unrealizable", "assumption"} == {problem.kind for problem in report.problems}


def test_a_bare_environment_needs_its_labels():
    with pytest.raises(InputError, match="needs a specification"):
        repairrl.check_labels(bare_lake())
