"""Models from tables and from traces."""

import gymnasium
import pytest

from repairrl.errors import InputError
from repairrl.models.model import Model, ModelView
from repairrl.spec import Specification
from tests.models.helpers import successors

SPEC = Specification.parse("module M env Int(0..15) x; sys Int(0..3) a;")
LABELS = {"label_state": lambda s, _: {"x": s}, "label_action": lambda a: {"a": a}}


def listed(outcomes):
    rows = zip(outcomes.move, outcomes.cell, outcomes.ends, outcomes.weight, strict=True)
    return {(*divmod(move, outcomes.space.size), cell, ends): weight for move, cell, ends, weight in rows}


def test_a_table_keeps_its_probabilities_and_ends():
    table = gymnasium.make("FrozenLake-v1").unwrapped.P
    outcomes = ModelView(Model.from_table(table, **LABELS), SPEC.variables).outcomes()
    expected = {}
    for s, row in table.items():
        for a, entries in row.items():
            for p, t, _, ends in entries:
                expected[a, s, t, ends] = expected.get((a, s, t, ends), 0) + p
    assert listed(outcomes) == pytest.approx(expected)
    assert not outcomes.counted and outcomes.limits is None


def test_states_with_one_label_may_do_what_any_of_them_does():
    table = [[[(1.0, 2, 0, False), (0.0, 3, 0, False)]], [[(1.0, 0, 0, False)]], [[]], []]
    model = Model.from_table(table, label_state=lambda s, _: {"x": s // 2}, label_action=lambda a: {"a": a})
    assert successors(ModelView(model, SPEC.variables).transitions(None)) == {
        (0, 0): {(0, False), (1, False)}
    }
    assert ModelView(model, SPEC.variables).outcomes().limits is not None


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([(0.5, 0, 0, False)], r"P\[0\]\[2\] has probabilities that add up to 0.5"),
        ([(1.5, 0, 0, False), (-0.5, 0, 0, False)], r"P\[0\]\[2\] has the probability -0.5"),
        ([(float("nan"), 0, 0, False)], "has the probability nan"),
        ([(1.0, 7, 0, False)], r"P\[0\]\[2\] leads to the state 7"),
        ([(1.0, 0)], r"P\[0\]\[2\] must be a list of \(probability"),
        ([(1.0, 99, 0, False)], "State 99 of the table: The label x = 99 is not an integer from 0 to 15"),
        ([], "no transitions"),
    ],
)
def test_a_wrong_table_is_refused_with_its_row(row, message):
    with pytest.raises(InputError, match=message):
        ModelView(Model.from_table({0: {2: row}, 99: {}}, **LABELS), SPEC.variables).transitions(None)


def test_traces_are_counted_within_episodes_from_lists_and_files(tmp_path):
    (tmp_path / "log.csv").write_text("x,a\n1,2\n3,0\n4,0\n")
    traces = [[{"x": 1, "a": 2}, {"x": 3, "a": 0}, {"x": 5}], tmp_path / "log.csv"]
    model = Model.from_traces(SPEC, traces, terminal=lambda state: state["x"] == 5)
    assert listed(ModelView(model, SPEC.variables).outcomes()) == {
        (1, 1, 3, False): 2,
        (0, 3, 5, True): 1,
        (0, 3, 4, False): 1,
    }
    assert "4 recorded steps" in model.basis
    never_seen = ModelView(model, SPEC.variables).transitions([{"a": 1}, {"a": 2}])
    assert successors(never_seen) == {(1, 1): {(3, False)}}


@pytest.mark.parametrize(
    ("traces", "message"),
    [
        ([[{"x": 1, "a": 0}]], "no transition"),
        ([{"x": 1, "a": 0}], "list of traces"),
        ([[{"x": 1}, {"x": 2}]], "Trace 0: a has no value"),
    ],
)
def test_wrong_traces_are_refused(traces, message):
    with pytest.raises(InputError, match=message):
        Model.from_traces(SPEC, traces)


def test_a_model_fits_only_its_own_variables_and_actions():
    model = Model.from_simulator(SPEC, lambda state, action, rng: state, [{"a": 0}])
    with pytest.raises(InputError, match="no action a = 1. Its actions are: a = 0"):  # noqa: RUF043
        ModelView(model, SPEC.variables).transitions([{"a": 1}])
    with pytest.raises(InputError, match="built for the env variables x"):
        ModelView(
            model, Specification.parse("module M env Int(0..9) x; sys Int(0..3) a;").variables
        ).transitions(None)
