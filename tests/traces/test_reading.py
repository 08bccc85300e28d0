import csv
import gzip
import json

import pytest

from repairrl.errors import InputError
from repairrl.traces.reading import Trace, read_actions
from repairrl.variables import BOOLEAN, Grid, Variable

VARIABLES = [
    Variable("level", "env", range(2001)),
    Variable("mode", "env", ("LOW", "HIGH")),
    Variable("pump", "sys", BOOLEAN),
    Variable("PREV(pump)", "aux", BOOLEAN),
]
FLAGS = [Variable("wet", "env", BOOLEAN), Variable("pump", "sys", BOOLEAN)]
A, B = {"level": 1, "mode": "LOW", "pump": False}, {"level": 20, "mode": "HIGH", "pump": True}
JA, JB = json.dumps(A), json.dumps(B)
HEAD = "level,mode,pump\n"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "trace.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def read(path, variables=VARIABLES, **options):
    return [list(episode) for episode in Trace(path, variables, **options).episodes()]


@pytest.mark.parametrize(
    "content",
    [
        HEAD + "1,LOW,false\n20,HIGH,true\n",
        "\ufeffLevel;MODE;Pump\r\n1;low;FALSE\r\n20;High;TRUE",
        "pump\tmode\tlevel\r0\tLOW\t1.0\r1.0\tHIGH\t2e1\r",
        'Log of the pump level\n\n"level", "mode", "pump"\n\n 1 , LOW , no\n,,\n# later\n20,"HIGH",yes,\n\n',
        'sep=;\ntime;level;mode;pump;note\n0,5;1,0;LOW;0;"a;\nb"\n1,5;20,0;HIGH;1\n',
        "id,step,level,mode,pump,done\n#1,0,1,LOW,False,False\n#N/A,1,20,HIGH,True,True\n",
        "# level mode pump\n1 LOW 0\n20  HIGH 1\n",
        "episode,level,mode,pump\n1,1,LOW,0\n1.0,20,HIGH,1\n",
        "episode,level,mode,pump\nfirst,1,LOW,0\n,20,HIGH,1\n",
        "step,level,mode,pump\n0,1,LOW,0\nstep,level,mode,pump\n1,20,HIGH,1\n",
        f"{JA}\n\n{JB}",
        f'{JA}\r\n{{"PUMP": "TRUE", "mode": "high", "level": 20.0, "at": [1, {{}}]}}\r\n',
        f'{{"state": {JA}, "info": {{"step": 5}}}}\n{{"state": {JB}, "info": {{"step": 5}}}}\n',
        json.dumps([A, B]),
        '"level" "mode" "pump"\n"1" 1 "LOW" FALSE\n"2" 20 "HIGH" TRUE\n',
        HEAD + "first,1,LOW,0\nsecond,20,HIGH,1\n",
        "time,level,mode,pump\ns,cm,-,on/off\n0,1,LOW,0\n1,20,HIGH,1\n",
        "at,level,mode,pump,f\nTS,m3,,,1/s\n,Avg,Smp,Smp,Avg\n0,1,LOW,0,5\n1,20,HIGH,1,5\n",
        "Level (cm),mode [name],pump\n1,LOW,0\n20,HIGH,1\n",
        "step,level,mode,pump\n0,1,LOW,0\n0,1,LOW,0\n1,20,HIGH,1\n",
        "step,level,mode,pump\n1,20,HIGH,1\n0,1,LOW,0\n",
        gzip.compress((HEAD + "1,LOW,0\n20,HIGH,1\n").encode(), mtime=0),
        gzip.compress(f"{JA}\n{JB}".encode(), mtime=0),
        json.dumps([A, B], indent=2),
    ],
)
def test_a_trace_as_people_save_it_reads_like_a_clean_one(saved, content):
    assert repr(read(saved(content))) == repr([[A, B]])


@pytest.mark.parametrize(
    "content",
    [
        "Episode,level,mode,pump\n0,1,LOW,0\n0,20,HIGH,1\n1,1,LOW,0\n",
        "step,level,mode,pump\n0,1,LOW,0\n1,20,HIGH,1\n0,1,LOW,0\n",
        "episode,timestep,level,mode,pump\n0,1,1,LOW,0\n0,2,20,HIGH,1\n1,3,1,LOW,0\n",
        "level,mode,pump,terminated,truncated\n1,LOW,0,0,0\n20,HIGH,1,0,1\n1,LOW,0,0,0\n",
        HEAD + "1,LOW,0\n20,HIGH,1\n" + HEAD + "1,LOW,0\n",
        "".join(json.dumps({"episode": n, **state}) + "\n" for n, state in [(0, A), (0, B), (1, A)]),
        f"[{JA}, {JB}]\n[{JA}]\n",
        json.dumps([[A, B], [A]], indent=1),
    ],
)
def test_several_episodes(saved, content):
    assert read(saved(content)) == [[A, B], [A]]


def test_facts_in_any_order_and_letter_case(saved):
    content = """% two traces
        holds_at(wet,1,t0). not_holds_at( WET, 0, t1 ).holds_at(pump,0,t1).

        not_holds_at(wet,0,t0).  % dry
        not_holds_at(Pump,0,t0). holds_at(other,0,t0).
    """
    expected = [[{"wet": False, "pump": False}, {"wet": True}], [{"wet": False, "pump": True}]]
    assert read(saved(content), FLAGS) == expected


def test_arrays_and_names_that_differ_only_in_case(saved):
    variables = [Variable(name, "env", BOOLEAN) for name in ("a[0]", "a[1]", "x", "X")]
    expected = [[{"a[0]": True, "a[1]": False, "x": False, "X": True}]]
    assert read(saved('{"a": [1, 0], "X": 1, "x": 0}'), variables) == expected
    assert read(saved("X,A[0],a[1],x\n1,1,0,0"), variables) == expected


@pytest.mark.parametrize("content", [HEAD + "1,LOW,0\n20,HIGH,\n", f'{JA}\n{{"level": 20, "mode": "HIGH"}}'])
def test_the_last_step_may_lack_outputs(saved, content):
    assert read(saved(content)) == [[A, {"level": 20, "mode": "HIGH"}]]


def test_optional_outputs_may_be_absent_but_not_misspelt(saved):
    trace = Trace(saved("wet\n1\n0\n"), FLAGS, optional={"pump"})
    assert [list(episode) for episode in trace.episodes()] == [[{"wet": True}, {"wet": False}]]
    assert "no values for pump" in trace.warnings()[0]
    with pytest.raises(InputError, match="Is 'pumps' meant to be pump"):
        read(saved("wet,pumps\n1,0\n"), FLAGS, optional={"pump"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no steps"),
        (HEAD, "no steps"),
        ("1,LOW,0\n", "no header line"),
        ("levl,mode,pump\n1,LOW,0\n", ":1: there are no values for level. Is 'levl' meant to be level"),
        ("level,mode\n1,LOW\n", ":1: there are no values for pump"),
        ("level,mode,pump,pump\n1,LOW,0,1\n", "pump is given twice"),
        (HEAD + "1,LOW,0\n\n2001,LOW,0\n", ":4: level is '2001', which is not an integer from 0 to 2000"),
        (HEAD + "1.5,LOW,0\n", "level is '1.5'"),
        (HEAD + "1e999999999,LOW,0\n", "not an integer"),
        (HEAD + '"1,000",LOW,0\n', "ambiguous"),
        (HEAD + "1,MID,0\n", "not one of LOW, HIGH"),
        (HEAD + "1,LOW,2\n", "not true, false, 1 or 0"),
        (HEAD + ",LOW,0\n", "no row has a value for every input"),
        (HEAD + "1,LOW,\n1,LOW,0\n", "pump has no value in 1 of 1"),
        (HEAD + "1,LOW,0\n1,LOW,0,5\n", ":3: this row has 4 cells"),
        (gzip.compress((HEAD + "1,LOW,0\n").encode(), mtime=0)[:-9], "cut short"),
        (HEAD + '1,"LOW,0\n', "not valid CSV"),
        (
            "step," + HEAD + "".join(f"{4 * n},1,LOW,0\n" for n in range(20)),
            ":4: the step is '8', after step 4",
        ),
        ("episode,level,mode,pump\n0,1,LOW,0\n1,1,LOW,0\n0,1,LOW,0\n", ":4: episode 0 had ended"),
        ("episode,level,mode,pump\n0,1,LOW,0\nn/a,1,LOW,0\n", ":3: the episode is 'n/a' here and 0 before"),
        (f"{JA}\n" * 300 + JB[:-1], ":301: this is not valid JSON"),
        (f"{JA}\n7\n", ":2: each step must be a JSON object"),
        (f'{JA}\n{{"level": [1], "mode": "LOW", "pump": 0}}', ":2: there are no values for level"),
        ('{"level": 1, "mode": "LOW"}\n' * 2, "pump has no value in 1 of 1"),
        (f'{{"before": {JA}, "after": {JB}}}', "level is given twice"),
        ((HEAD + "1,LOW,0").encode("utf-16"), "UTF-8"),
        ((HEAD + "1,LOW,0").encode("utf-16-le"), "UTF-8"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_faulty_trace_gets_the_line_and_the_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("holds_at(wet,0,t).\nnot_holds_at(wet,0,t).", ":2: wet both holds and does not"),
        ("holds_at(wet,1,t).", "none for step 0"),
        ("holds_at(pump,0,t).", "step 0 .line 1.: there are no values for wet"),
        ("holds_at(wet,0,t).\nholds(wet,1,t).", ":2: 'holds.*is not a fact"),
    ],
)
def test_faulty_facts(saved, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(content), FLAGS)


def test_a_trace_is_streamed(saved):
    episode = next(Trace(saved(HEAD + "1,LOW,0\n" * 5000 + "nonsense\n"), VARIABLES).episodes())
    assert next(episode) == A


def test_actions_may_leave_out_hidden_variables(saved):
    variables = [*FLAGS, Variable("flag", "sys", BOOLEAN)]
    for content in ("action,pump\noff,0\non,1\n", '[{"pump": false}, {"pump": true}]', "pump\nfalse\ntrue"):
        assert read_actions(saved(content), variables) == [{"pump": False}, {"pump": True}]
    for content, message in [("pump,flags\n0,0\n", "Is 'flags' meant"), ("pump\n", "lists no actions")]:
        with pytest.raises(InputError, match=message):
            read_actions(saved(content), variables)


TIMED = "time,level,mode,pump\n"
ROWS = "0.1,1,LOW,0\n0.2,20,HIGH,1\n"


@pytest.mark.parametrize(
    "content",
    [
        *(TIMED + ROWS + f"{sign}0.3,1,LOW,0\n" for sign in ("# ", "#", "  #", "## ", "//", "% ")),
        TIMED + "#0.0,20,HIGH,1\n" + ROWS,
        HEAD + "1,LOW,0\n#20,HIGH,1\n20,HIGH,1\n",
        TIMED + '0.1,1,LOW,0\n# the gauge reads,"full\n0.2,20,HIGH,1\n# or so,"\n',
        TIMED + ROWS + '"# checked, twice",,,\n#checked,,,\n',
        "# level, mode, pump\n" + TIMED + ROWS,
        TIMED + "# pump, mode, level\n" + ROWS,
        "# pump,mode,level\n# level,mode,pump\n1,LOW,0\n20,HIGH,1\n",
        "level, mode, pump\n\n" + TIMED + ROWS,
        "the pump log\n# level mode pump\n1 LOW 0\n20 HIGH 1\n",
        *(f"{title}\n{TIMED}{ROWS}" for title in ("[run 7] log", "[2026-01-01]", "{draft} log", "[7]")),
        'note,level,mode,pump\n"one\n# two",1,LOW,0\n"#three",20,HIGH,1\n',
        "id,level,mode,pump\n1,1,LOW,0\n#DIV/0!,20,HIGH,1\n",
        "id,level,mode,pump\n#1,1,LOW,0\n# #2,1,LOW,0\n#3,20,HIGH,1\n",
        "".join(json.dumps({**s, "loss": float("nan"), "q": [float("inf")]}) + "\n" for s in (A, B)),
    ],
)
def test_comments_titles_and_other_keys_change_nothing(saved, content):
    assert read(saved(content)) == [[A, B]]


def flagged(name, *flags, states=(A, B, A)):
    rows = (",".join(map(str, [*state.values(), flag])) for state, flag in zip(states, flags, strict=True))
    return f"level,mode,pump,{name}\n" + "\n".join(rows)


def json_lines(*extras):
    return "".join(json.dumps(state | extra) + "\n" for state, extra in zip((A, B, A), extras, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        *(
            flagged("done", no, yes, no)
            for no, yes in [("0.0e+00", "1.0e+00"), ("0.", "1.00"), ("[False]", "[ True]"), ("[0.]", "[1.]")]
        ),
        flagged("Done ", "", "TRUE", ""),
        flagged("dones", "nan", 1, "nan"),
        flagged("TimeLimit.truncated", 0, 1, 0),
        flagged("episode_start", 1, 0, 1),
        flagged("Episode ID", 4, 4, 5),
        flagged("env_id,episode", "0,0", "0,0", "1,0"),
        flagged("episode,done", ",0", ",1", ",0"),
        flagged("episode,done", "0,1", "0,0", "1,1"),
        flagged("episode,done", "0,0", "0,1", "1,0"),
        "level,mode,pump,done\n1,LOW,0,0\n20,HIGH,1,0\n# 1,LOW,0,1\n1,LOW,0,0\n",
        "# level mode pump\n1 LOW 0\n20 HIGH 1\n# level mode pump\n1 LOW 0\n",
        json_lines({}, {"done": True}, {}),
        "env_id,level,mode,pump\n0,1,LOW,0\n1,1,LOW,0\n0,20,HIGH,1\n",
        json_lines({"step": 0}, {"step": 1, "truncated": 1.0}, {"step": 2}),
        json_lines({"done": None}, {"done": [True]}, {"done": [False]}),
        json_lines({"info": {}}, {"info": {"TimeLimit.truncated": True, "episode": {"r": 1}}}, {"info": {}}),
        json_lines({"info": None}, {"info": {"done": True}}, {"info": None}),
        json_lines(*({"meta": {"episode": number}} for number in (0, 0, 1))),
        json_lines(*({"episode": [number]} for number in (0, 0, 1))),
    ],
)
def test_an_episode_ends_however_that_is_written(saved, content):
    assert read(saved(content)) == [[A, B], [A]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *(
            (flagged("done", 0, flag, 0), ":3: done is .* not true, false")
            for flag in ("2", "0.5", "x", "tensor(True)", "[False  True]", "WAHR")
        ),
        (json_lines({}, {"done": [False, True]}, {}), ":2: done is"),
        (json_lines({}, {"terminated": {"agent": True}}, {}), ":2: terminated is"),
        (
            flagged("trace,done", "t,0", "t,1", "t,0", "t,0", states=[A] * 4),
            ":3: done is true, but episode t",
        ),
        ("tag,level,mode,pump\nred,1,LOW,0\n#blue,1,LOW,0\n", ":3: this row could be commented out or not"),
        (TIMED + "#0.1,1,LOW,0\n" * 60 + ROWS, ":62: the rows above this one could be commented out"),
        ("1,LOW,0\n" + HEAD + "1,LOW,0\n", ":1: this step comes before the header"),
        ("{'level': 1}\n", ":1: this is not valid JSON"),
        ((HEAD + "1,LOW,0\n" * 5000 + "# café").encode("cp1252"), ":5002: the byte 0xE9 is not UTF-8"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_what_is_doubtful_is_refused_with_its_line(saved, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(content))


SPEED = [Variable("speed", "env", Grid(-1, 2000, 0.1))]


def test_a_real_number_is_read_as_it_was_logged(saved):
    logged = [[{"speed": number} for number in (0.3, -1e-9, 2000, 1.25)]]
    assert read(saved("time;speed\n0;0,3\n1;-1e-9\n2;2000\n3;1.250\n"), SPEED) == logged
    assert read(saved(json.dumps(logged[0])), SPEED) == logged


@pytest.mark.parametrize("text", ["inf", "True", "2000.01", "fast", "1,250"])
def test_what_is_in_no_cell_or_in_two_is_refused(saved, text):
    with pytest.raises(InputError, match=r":2: speed is .*(a number from -1 to 2000|ambiguous)"):
        read(saved(f"time;speed\n0;{text}\n"), SPEED)


def test_a_long_cell_is_ignored_and_the_programs_own_limit_stays(saved):
    limit = csv.field_size_limit()
    image = '"' + "0, " * limit + '"'
    assert read(saved(f"image,{HEAD}{image},1,LOW,0\n{image},20,HIGH,1\n")) == [[A, B]]
    with pytest.raises(csv.Error, match="field limit"):
        list(csv.reader([image]))


def test_a_cell_too_many_is_no_row_name_if_the_row_reads_either_way(saved):
    with pytest.raises(InputError, match="3 cells, and the header 2. Name every column"):  # noqa: RUF043
        read(saved("wet,pump\n0,1,0\n1,1,0\n"), FLAGS)
