"""DataFrames and lists of states are read as files are."""

import enum
from datetime import datetime, timedelta

import numpy as np
import pytest

from repairrl import Specification
from repairrl.errors import InputError
from repairrl.traces.reading import traces_of

VARIABLES = Specification.parse(
    "spec Fan env Real(0..0.6, 0.1) air; env Int(0..9)[2] vane; env {LOW, HIGH} mode; sys boolean on;"
).variables
STATES = [
    {"air": at % 7 / 10, "vane[0]": at % 10, "vane[1]": 3, "mode": ["LOW", "HIGH"][at % 2], "on": at % 3 == 0}
    for at in range(20)
]


def runs(traces):
    return [run.states for trace in traces_of(traces, VARIABLES) for run in trace.runs()]


@pytest.fixture
def frame():
    return pytest.importorskip("pandas").DataFrame(STATES)


@pytest.mark.parametrize(
    "types",
    [
        {"air": "float32", "vane[0]": "uint8", "on": "float64"},
        {"air": "Float32", "vane[0]": "Int64", "on": "boolean", "mode": "string"},
        {"air": "category", "vane[0]": "category", "mode": "category", "on": "category"},
        {"air": object, "on": object},
    ],
)
def test_a_frames_types_change_nothing_and_a_missing_value_is_a_gap(frame, types):
    frame = frame.astype({"air": "float32"} if types["air"] == "category" else {}).astype(types)
    assert runs(frame) == runs([frame]) == [STATES]
    frame.loc[8, "air"] = None
    assert runs(frame) == [STATES[:8], STATES[9:]]


def test_a_frames_index_tells_the_time_or_the_episode(frame):
    pandas = pytest.importorskip("pandas")
    for index in (
        pandas.date_range("2023-10-28 20:00", periods=20, freq="h", tz="Europe/Berlin"),
        pandas.period_range("2023-10-28", periods=20, freq="D"),
    ):
        assert runs(frame.set_index(index).drop(index[8])[::-1]) == [STATES[:8], STATES[9:]]
    assert runs(frame.drop(8)) == [STATES[:8], STATES[9:]]
    levels = pandas.MultiIndex.from_product([range(2), range(10)], names=["episode", "step"])
    assert runs(frame.set_index(levels)) == [STATES[:10], STATES[10:]]
    with pytest.raises(InputError, match="Trace 0, row 0: air is '7.0'"):  # noqa: RUF043
        runs(frame.assign(air=7.0))


def test_states_may_hold_what_an_environment_gives():
    mode = enum.Enum("mode", "LOW HIGH")
    states = [
        {
            "air": np.array([state["air"]], np.float32),
            "vane": np.array([state["vane[0]"], 3]),
            "mode": mode[state["mode"]],
            "on": np.bool_(state["on"]),
            "image": np.zeros((84, 84)),
            "info": {"seen": datetime(2024, 5, 1) + timedelta(seconds=at + 9 * (at > 4))},
            "done": np.bool_(at == 11),
        }
        for at, state in enumerate(STATES)
    ]
    assert runs([iter(states)]) == [STATES[:5], STATES[5:12], STATES[12:]]


def test_a_row_with_other_keys_or_values_is_seen_among_many_that_are_alike():
    states = [STATES[at * at % 17] for at in range(2000)]
    usual = [{**state, "step": at, "info": None} for at, state in enumerate(states)]

    def with_row(row):
        return runs([[*usual[:1500], row, *usual[1501:]]])

    row, cut = usual[1500], [states[:1501], states[1501:]]
    assert with_row(row) == with_row(dict(reversed(row.items()))) == [states]
    assert with_row({**row, "done": True}) == with_row({**row, "info": {"done": True}}) == cut
    assert with_row({key.replace("info", "done"): value for key, value in {**row, "info": 1}.items()}) == cut
    with pytest.raises(InputError, match="step 1500: mode is 'OFF'"):
        with_row({**row, "mode": "OFF"})
    with pytest.raises(InputError, match="step 1500: each step must be a dictionary"):
        with_row(list(row))
