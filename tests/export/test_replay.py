"""`replay.c` reads a trace as people save it, or says why it cannot."""

import pytest

import repairrl
from tests.export.replaying import printed, replayer, run

SPECIFICATION = """module Kiln
env Real(-10..2000, 10) heat;
env boolean door_open;
env {None, FULL} batch;
sys boolean[2] burner;
asm cold: heat < 30;
asm shut: G(batch = FULL -> !door_open);
gar off: G(door_open -> !burner.any);
"""
HEADER = "episode,heat,door_open,batch,burner[0],burner[1]"
ROWS = ["0,-2.5,false,None,true,true", "0,40,true,FULL,false,false", "0,40,,None,0,0", "1,30,0,FULL,,"]
TRACE = "\n".join([HEADER, *ROWS]) + "\n"


def each_line(change):
    return "".join(change(line) + "\n" for line in TRACE.splitlines())


def beside(*cells):
    return "".join(f"{line},{more}\n" for line, more in zip(TRACE.splitlines(), cells, strict=True))


@pytest.fixture(scope="module")
def replay(tmp_path_factory):
    shield = repairrl.synthesize(repairrl.Specification.parse(SPECIFICATION))
    return replayer(shield, tmp_path_factory.mktemp("kiln"))


SAVED = {
    "clean": TRACE,
    "Windows": "\ufeff" + TRACE.replace("\n", "\r\n"),
    "old Mac, with no last line end": TRACE.replace("\n", "\r").rstrip(),
    "semicolons and decimal commas": "sep=;\n" + TRACE.replace(",", ";").replace(".", ","),
    "tabs": TRACE.replace(",", "\t"),
    "padded": TRACE.replace(",", " ,\u00a0 "),
    "quoted": "\ufeff" + each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "titles, comments and blank rows": 'Kiln 3, 12" deep\n\n' + TRACE.replace("\n0,40", "\n,,,\n# hot\n0,40"),
    "NumPy's header": "# " + TRACE,
    "other spellings": TRACE.upper().replace("DOOR_OPEN", "Door Open").replace("TRUE", "Yes"),
    "numbers": TRACE.replace("false", "0.0")
    .replace("40", "4E1")
    .replace("-", "\u2212")
    .replace(",,N", ",NA,N"),
    "other columns": each_line(lambda line: f'ep,"a ""b"",\nc",{line},'),
    "reversed": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "two files that both count from 0": TRACE.replace("\n1,", f"\n{HEADER}\n0,"),
    "steps that start again": beside("Time Step,env_id", "0,7", "1,7", "2,7", "0,7").replace("\n1,", "\n0,"),
    "a header within an episode": beside("step", *"0120").replace("\n0,40,,", f"\n{HEADER},step\n0,40,,"),
    "two files in one": TRACE.replace("\n1,", f"\n{HEADER}\n1,"),
}


@pytest.mark.parametrize("form", SAVED)
def test_the_same_result(replay, form):
    assert printed(replay, SAVED[form]) == ["1111", "1000 shut", "1000", "1111 cold"]


@pytest.mark.parametrize(
    ("trace", "message"),
    [
        ("", "no line names the columns"),
        (TRACE.encode("utf-16"), "not text in UTF-8"),
        (TRACE.replace("episode", "done"), "line 1: the header lacks the column episode"),
        ("Title\n" + TRACE.replace("heat", "hot"), "line 2: the header lacks the column heat"),
        (TRACE.replace("burner[1]", "burner[1],heat"), "the column heat twice"),
        (TRACE.replace("-2.5", "-10.5"), "line 2: heat = '-10.5' is not a number from -10 to 2000"),
        (TRACE.replace("-2.5", "0x10"), "heat = '0x10' is not"),
        (TRACE.replace("-2.5", '"1,200"'), "heat = '1,200' is ambiguous"),
        (TRACE.replace("-2.5", "-2,5"), "line 2: the row has more cells"),
        (
            TRACE.replace("None,0,0", "None,0"),
            "line 4: the row has fewer cells than the header, and none for bur",
        ),
        (TRACE.replace("None,0,0", "None,0,"), "the output burner[1] is blank"),
        (TRACE.replace("None,0,0", "None,0,2"), "burner[1] = '2' is not a Boolean"),
        (TRACE.replace("FULL", "1"), "batch = '1' is not one of None, FULL"),
        (TRACE.replace("\n1,", "\n,"), "line 5: the episode is blank"),
        (TRACE + "1,30,0,FULL,0,0\n", "line 6: episode 1 goes on after a row without outputs"),
        (beside("Env-ID", *"0101"), "line 3: the rows are from both '0' and '1'"),
        (TRACE + '2,"30', "a quote is not closed"),
        (TRACE + "2" * 70_000, "too long"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "bytes",
)
def test_a_message_names_the_cause(replay, trace, message):
    done = run(replay, trace)
    assert (done.returncode, message in done.stderr.decode()) == (2, True), done.stderr
