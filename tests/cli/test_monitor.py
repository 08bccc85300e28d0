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
    rows = "0,0,0\n1,0,0\nNaN,0,1\n0,0,0\n"
    done = monitor(rows, "--json")
    assert (done.code, done.json["violations"], done.json["gaps"], done.json["steps"]) == (0, [], 1, 3)
    assert monitor(rows).stdout.startswith("trace.csv has 1 gap, the first at trace.csv:5.")
