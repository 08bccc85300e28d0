import pytest

from repairrl._support.resources import spec_path


@pytest.fixture
def monitor(cli, tmp_path):
    def run(rows, *options):
        (tmp_path / "trace.csv").write_text("highwater,methane,pump\n" + rows)
        return cli("monitor", spec_path("minepump"), "trace.csv", *options)

    return run


def test_a_broken_assumption_is_exit_1_and_guarantees_are_listed_too(monitor):
    done = monitor("0,0,0\n1,1,0\n0,0,1\n", "--json")
    assert done.code == 1
    found = [(v["side"], v["name"], v["step"]) for v in done.json["violations"]]
    assert found == [("assumption", "assumption2", 1), ("guarantee", "guarantee2", 2)]


def test_a_broken_guarantee_alone_is_exit_0(monitor):
    done = monitor("0,0,0\n" + "1,0,0\n" * 4, "--limit", "1")
    assert done.code == 0
    assert done.stdout.splitlines() == [
        "guarantee guarantee1 is violated at step 2: highwater = true, next(pump) = false",
        "guarantee guarantee1 is violated 2 more times",
        "5 steps: 0 assumption violations and 3 guarantee violations.",
    ]


def test_a_clean_trace_says_so(monitor):
    done = monitor("0,0,0\n")
    assert (done.code, done.stdout) == (0, "1 step: no violations.\n")


def test_a_bad_row_is_exit_2_even_after_a_violation(monitor):
    done = monitor("1,1,0\n0,0,0\n0,maybe,0\n")
    assert (done.code, done.stdout) == (2, "")
    assert "trace.csv:4: methane is 'maybe'" in done.stderr


def test_a_gap_is_said_and_is_no_step(monitor):
    rows = "0,0,0\n1,0,0\nNaN,,\n0,0,0\n"
    done = monitor(rows, "--json")
    assert (done.code, done.json["violations"], done.json["gaps"], done.json["steps"]) == (0, [], 1, 3)
    assert monitor(rows).stdout.startswith("trace.csv has 1 gap, the first at trace.csv:5.")


@pytest.mark.parametrize("blank", ["", "NaN", "null"])
def test_the_rest_of_a_row_with_a_missing_reading_is_judged(monitor, blank):
    rows = f"0,0,0\n{blank},1,0\n{blank},{blank},1\n{blank},0,\n"
    done = monitor(rows, "--json")
    assert (done.code, done.json["gaps"], done.json["steps"], done.json["missing"]) == (0, 0, 4, 4)
    assert [(each["name"], each["step"]) for each in done.json["violations"]] == [("guarantee2", 2)]
    assert "4 steps, with 4 missing readings: 0 assumption violations and 1" in monitor(rows).stdout


def test_an_input_that_is_never_read_is_an_error(monitor):
    done = monitor(",0,0\n,1,0\n")
    assert done.code == 2 and "highwater has no value in any row" in done.stderr


def test_noise_may_take_a_reading_past_an_end_or_between_integers(cli, tmp_path):
    (tmp_path / "a.spectra").write_text("module A\n// @noise 1.5\nenv Int(0..9) x; asm G next(x) = x;")

    def run(*readings):
        (tmp_path / "log.jsonl").write_text("".join(f'{{"x": {x}}}\n' for x in readings))
        return cli("monitor", "a.spectra", "log.jsonl")

    assert [run(10, 7.6, 10.5, '"8,2"').code, run(10, 4.4).code] == [0, 1]
    assert "log.jsonl:2: x is '11'" in run(9, 11).stderr
