import random
from itertools import pairwise

import pytest

from repairrl import Specification
from repairrl.errors import InputError
from repairrl.traces.reading import Trace

VARIABLES = Specification.parse("spec M env Real(0..9, 1) x; sys boolean b;").variables


def runs(tmp_path, text):
    (tmp_path / "log").write_text(text)
    found = Trace(tmp_path / "log", VARIABLES).runs()
    return [("begins" if run.begins else "resumes", [state["x"] for state in run.states]) for run in found]


def stamped(name, stamps):
    return f"{name};x;b\n" + "".join(f"{stamp};{x}.5;0\n" for x, stamp in enumerate(stamps))


CUT = [("begins", [0.5, 1.5, 2.5]), ("resumes", [3.5, 4.5, 5.5])]


@pytest.mark.parametrize(
    ("name", "stamps"),
    [
        ("step", [0, 1, 2, 4, 5, 6]),
        ("t", [0, 0.1, 0.2, 0.4, 0.5, 0.6]),
        ("Time (s)", ["0", "0,11", "0,19", "0,42", "0,5", "0,61"]),
        ("time_ms", [1000, 2000, 3000, 3000, 4000, 5000]),
        ("time", [5, 6, 7, 5.5, 6.5, 7.5]),
        ("time", ["9:59:58", "9:59:59", "10:00:00", "10:00:05", "10:00:06", "10:00:07"]),
        ("timestamp", [f"2024-03-31T00:0{minute}:00Z" for minute in (0, 1, 2, 5, 6, 7)]),
        ("Date", [f"2024/03/0{day}" for day in (1, 2, 3, 5, 6, 7)]),
    ],
)
def test_the_rows_around_a_gap_in_time_are_no_transition(tmp_path, name, stamps):
    assert runs(tmp_path, stamped(name, stamps)) == CUT


def test_a_title_above_the_header_is_not_a_step_with_missing_values(tmp_path):
    assert runs(tmp_path, "Plant 4;;\n" + stamped("t", [0, 1, 2, 4, 5, 6])) == CUT


def test_a_gap_in_json_lines(tmp_path):
    lines = [f'{{"time": {t}, "x": {x}.5, "b": false}}' for x, t in enumerate([0, 1, 2, 9, 10, 11])]
    assert runs(tmp_path, "\n".join(lines)) == CUT


@pytest.mark.parametrize("name", ["step", "time"])
def test_a_clock_that_starts_again_begins_an_episode(tmp_path, name):
    assert runs(tmp_path, stamped(name, [0, 1, 2, 0, 1, 2])) == [CUT[0], ("begins", CUT[1][1])]


def test_an_episode_whose_first_steps_are_missing_shows_no_start(tmp_path):
    assert runs(tmp_path, "ep,step,x,b\n0,0,1,0\n0,1,2,0\n1,5,3,0\n") == [
        ("begins", [1, 2]),
        ("resumes", [3]),
    ]


def test_a_clock_coarser_than_the_steps_cuts_only_at_long_waits(tmp_path):
    assert runs(tmp_path, stamped("time", [0, 0, 1, 1, 2, 2, 9, 9]))[1:] == [("resumes", [6.5, 7.5])]


@pytest.mark.parametrize("blank", ["", "NaN", "NA", "#N/A"])
def test_a_missing_value_is_a_gap(tmp_path, blank):
    text = f"x,b\n1,0\n2,0\n{blank},1\n4,0\n5,{blank}\n6,1\n"
    assert runs(tmp_path, text) == [("begins", [1, 2]), ("resumes", [4, 5]), ("resumes", [6])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (stamped("time", ["Q1 2024"]), ":2: time is 'Q1 2024'"),
        (stamped("time", [3, 2, 1]), "backwards"),
        (stamped("step", ["a"]), "does not count steps"),
        ("x,b\n1,1\n2,\n3,1\n4,1\n", "b has no value in 1 of 3 steps"),
        ("x,b\n1,0\n,1\n,0\n2,0\n", "x has no value in 2 of 3 steps"),
        ("x,b\n1,0\n12,1\n", ":3: x is '12'"),
    ],
)
def test_what_is_doubtful_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        runs(tmp_path, text)


def test_a_final_observation_may_share_its_steps_number_and_time(tmp_path):
    for name in ("step", "time"):
        assert runs(tmp_path, f"{name},x,b\n0,1,0\n1,2,0\n2,3,0\n2,4,\n") == [("begins", [1, 2, 3, 4])]


@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_log_gives_its_true_steps_and_no_others(tmp_path, monkeypatch, seed):
    """Each state is a number of its own, so the steps that survive the damage are known."""
    chance = random.Random(seed)
    marks = chance.sample(["episode", "done", "step"], chance.randint(1, 3))
    names = ["x", "b", *marks, *([] if "step" in marks and chance.random() < 0.5 else ["at"])]
    has_finals, rows, steps, x = chance.random() < 0.5, [], set(), 0
    for episode in range(30):
        length, kept = chance.randint(6, 12), None
        for step in range(length + has_finals):
            x += 1
            row = {"x": x / 100, "b": chance.randrange(2) if step < length else "", "episode": episode}
            row |= {"step": step, "done": int(step == length - 1), "at": 1_700_000_000 + 5 * x}
            damage = chance.choice(["drop", "blank", "twice", *[""] * 20]) if 0 < step < length - 1 else ""
            rows += {"drop": [], "blank": [row | {"x": "NaN"}], "twice": [row, row], "": [row]}[damage]
            if damage in ("twice", ""):
                steps |= {((x - 1) / 100, x / 100)} if kept == x - 1 else set()
                kept = x
    lines = [",".join(str(row[name]) for name in names) for row in rows][:: chance.choice([1, -1])]
    monkeypatch.setattr("repairrl.traces.delimited.BLOCK_ROWS", chance.choice([1, 3, 512]))
    found = runs(tmp_path, "\n".join([",".join(names), *lines]))
    assert {step for _, numbers in found for step in pairwise(numbers)} == steps
    assert [kind for kind, _ in found].count("begins") == 30


def test_a_short_episode_may_be_mostly_gaps(tmp_path):
    assert runs(tmp_path, stamped("step", [0, 1, 3])) == [("begins", [0.5, 1.5]), ("resumes", [2.5])]
