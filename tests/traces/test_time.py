"""A clock is known by what it holds, and every way of writing one gives the same runs."""

import random
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from zoneinfo import ZoneInfo

import pytest

from repairrl import Specification
from repairrl.errors import InputError
from repairrl.traces.reading import Trace

VARIABLES = Specification.parse("spec Oven env Int(0..400) heat; sys boolean burn;").variables
START = datetime(2023, 2, 27, 21, tzinfo=UTC)
BERLIN = ZoneInfo("Europe/Berlin")


def oven(steps, seed=0, heat=200):
    chance, states = random.Random(seed), []
    for _ in range(steps):
        states.append({"heat": heat, "burn": chance.random() < 0.5})
        heat += 1 if states[-1]["burn"] else -1
    return states


STATES = oven(600)
KEPT = [*range(250), *range(298, 600)]  # At half an hour a step, a whole day is missing.


@pytest.fixture
def read(tmp_path):
    def runs(header, cells, states):
        rows = (f"{cell};{state['heat']};{state['burn']}" for cell, state in zip(cells, states, strict=True))
        (tmp_path / "oven.csv").write_text("\n".join([f"{header};heat;burn", *rows]))
        trace = Trace(tmp_path / "oven.csv", VARIABLES)
        found = [run.states for run in trace.runs()]
        runs.notes = " ".join(trace.notes)
        return found

    return runs


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("header", "write"),
    [
        *(
            ("created_at", lambda moment, layout=layout: f"{moment:{layout}}")
            for layout in [
                *("%Y-%m-%dT%H:%M:%S.%fZ", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M:%S %p", "%d.%m.%y %H.%M.%S"),
                *("%a, %d %b %Y %H:%M:%S GMT", "%B %d, %Y %I:%M%p", "%d/%b/%Y:%H:%M:%S %z", "%Y%m%d%H%M%S"),
                *("%a %b %d %H:%M:%S %Y", "%Y/%m/%d %H:%M", "%Y%m%d_%H%M%S", "%y-%m-%d %H:%M"),
            ]
        ),
        ("Tag;Uhrzeit", lambda moment: f"{moment:%d.%m.%Y;%H:%M}"),
        ("Time;Date", lambda moment: f"{moment:%I:%M %p;%Y-%m-%d 00:00:00}"),
        ("Date;Time", lambda moment: f"{moment:%d/%m/%Y;%H.%M.%S}"),
        ("year;month;day;hour;minute", lambda moment: f"{moment:%Y;%m;%d;%H;%M}"),
        ("installed;last_changed", lambda moment: f"2020-01-01;{moment}"),
        ("a", lambda moment: moment.timestamp()),
        ("a", lambda moment: int(1000 * moment.timestamp()) + hash(moment.timestamp()) * 7919 % 200_000),
    ],
)
def test_every_notation_shows_the_gap_and_the_order(read, header, write, order):
    cells = [write(START + timedelta(minutes=30 * at)) for at in KEPT]
    assert read(header, cells[::order], [STATES[at] for at in KEPT][::order]) == [STATES[:250], STATES[298:]]
    assert "1 gap" in read.notes and ("newest row first" in read.notes) == (order < 0)


@pytest.mark.parametrize("layout", ["%d/%m/%Y %H:%M:%S", "%m/%d/%Y %H:%M:%S", "%H:%M:%S"])
@pytest.mark.parametrize("order", [1, -1])
def test_midnight_long_after_the_first_rows_is_no_gap(read, layout, order):
    states, start = oven(6000), datetime(2023, 4, 5, 23, 10)
    cells = [f"{start + timedelta(seconds=at):{layout}}" for at in range(6000)]
    if order < 0 and "/" not in layout:
        with pytest.raises(InputError, match="the column when runs backwards"):
            read("when", cells[::order], states[::order])
    else:
        assert read("when", cells[::order], states[::order]) == [states]


@pytest.mark.parametrize("start", [datetime(2023, 3, 24, tzinfo=UTC), datetime(2023, 10, 27, tzinfo=UTC)])
def test_daylight_saving_is_a_gap_only_if_the_zone_is_not_written(read, start):
    moments = [(start + timedelta(minutes=10 * at)).astimezone(BERLIN) for at in range(600)]
    for layout in ("%Y-%m-%d %H:%M%z", "%d.%m.%Y %H:%M %Z"):
        assert read("at", [f"{moment:{layout}}" for moment in moments], STATES) == [STATES]
    assert len(read("at", [f"{moment:%Y-%m-%d %H:%M}" for moment in moments], STATES)) == 2
    assert "daylight saving" in read.notes


@pytest.mark.parametrize("name", ["", "frame", "elapsed"])
def test_plain_numbers_that_rise_steadily_are_a_clock(read, name):
    states = [STATES[at] for at in KEPT]
    assert read(name, [5 * at for at in KEPT], states) == [STATES[:250], STATES[298:]]
    with pytest.raises(InputError, match="runs backwards"):
        read(name, [5 * at for at in KEPT][::-1], states[::-1])


def test_other_columns_are_no_clock(read):
    chance = random.Random(0)
    columns = {
        "total_reward": accumulate(1 + 9 * (at == 300) for at in range(600)),
        "energy": accumulate(chance.random() for _ in range(600)),
        "seed": [chance.randrange(10**9, 2 * 10**9) for _ in range(600)],
        "time": [chance.random() for _ in range(600)],
        "exploration": [1 - at / 1000 for at in range(600)],
        "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri"] * 120,
        "hour": [at % 24 for at in range(600)],
        "observation": [state["heat"] for state in STATES],
    }
    for name, cells in columns.items():
        assert (read(name, cells, STATES), read.notes) == ([STATES], ""), name


@pytest.mark.parametrize("seed", range(3))
def test_an_irregular_clock_is_cut_only_at_an_outage(read, seed):
    chance = random.Random(seed)
    times = list(accumulate(chance.uniform(0.4, 1.6) + 100 * (at == 250) for at in range(600)))
    assert read("time", times, STATES) == [STATES[:250], STATES[250:]]
    assert "irregular" in read.notes


def test_a_step_count_outranks_a_computers_clock(read):
    chance = random.Random(0)
    times = accumulate(chance.uniform(0.001, 0.002) + (at % 128 == 0) for at in range(600))
    assert read("step;wall", [f"{at};{1.7e9 + time}" for at, time in enumerate(times)], STATES) == [STATES]


def test_rows_that_are_logged_twice_are_read_once_or_refused(read):
    twice = [at // 2 for at in range(1200)]
    states = [STATES[at] for at in twice]
    assert read("at", [START + timedelta(minutes=at) for at in twice], states) == [STATES]
    with pytest.raises(InputError, match="each row comes 2 times"):
        read("note", ["ok"] * 1200, states)


OTHER = oven(600, seed=1, heat=100)
IN_TURN = [state for pair in zip(STATES, OTHER, strict=True) for state in pair]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("name", "labels"), [("oven", "ab"), ("unit", "12"), ("device_id", "12")])
def test_devices_that_share_a_file_are_read_apart(read, name, labels, order):
    cells = [f"{START + timedelta(minutes=at // 2)};{labels[at % 2]}" for at in range(1200)]
    assert read(f"at;{name}", cells[::order], IN_TURN[::order]) == [STATES, OTHER]


@pytest.mark.parametrize(
    ("header", "cell", "message"),
    [
        ("at;unit", lambda at: f"{START + timedelta(minutes=at)};{at % 2}", "values of unit take turns"),
        ("at", lambda at: START + timedelta(minutes=at // 2), "seem to come from several sources"),
        ("at", lambda at: START + timedelta(minutes=at * 577 % 1200), "the column at is in no order"),
        ("at", lambda at: "soon" if at == 900 else START + timedelta(minutes=at), ":902: the time .* 'soon'"),
        ("step;at", lambda at: f"{at};{START - timedelta(minutes=at)}", "opposite directions"),
        ("day", lambda at: (START - timedelta(days=at // 25)).date(), "order of the rows that share a time"),
        ("zeit", lambda at: 2000 - at + at * at % 7 / 30, "zeit runs backwards"),
        ("episode", lambda at: 20 - at // 100, "episodes run backwards"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(read, header, cell, message):
    with pytest.raises(InputError, match=message):
        read(header, [cell(at) for at in range(1200)], IN_TURN if header != "day" else STATES * 2)


def test_dates_that_run_either_way_are_refused(read):
    with pytest.raises(InputError, match="as the day or the month comes first"):
        read("date", ["02/01/2024", "01/02/2024"], STATES[:2])
