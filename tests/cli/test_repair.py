import pytest

from tests.repair.worlds import MINEPUMP


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "mine.spectra").write_text(MINEPUMP)
    (tmp_path / "both.csv").write_text("highwater,methane,pump\n0,0,0\n1,1,0\n")
    (tmp_path / "calm.csv").write_text("highwater,methane,pump\n0,0,0\n0,1,0\n")


def test_the_repaired_file_admits_the_traces(cli):
    done = cli("repair", "mine.spectra", "calm.csv", "both.csv", "-o", "new.spectra", "--json")
    assert done.code == 0
    assert [(c["side"], c["name"], c["after"]) for c in done.json["changes"]] == [
        ("assumption", "assumption2", None),
        ("guarantee", "guarantee1", "G(highwater & !methane -> next(pump))"),
    ]
    assert done.json["seconds"] > 0
    assert cli("monitor", "new.spectra", "both.csv").code == 0


def test_a_calm_trace_changes_nothing_and_says_so(cli, tmp_path):
    done = cli("repair", "mine.spectra", "calm.csv", "-o", "new.spectra")
    assert (done.code, (tmp_path / "new.spectra").read_text()) == (0, MINEPUMP)
    assert "nothing changes" in done.stdout


def test_conflicting_protection_exits_1_and_writes_nothing(cli, tmp_path):
    done = cli("repair", "mine.spectra", "both.csv", "-o", "new.spectra", "--protect", "guarantee1", "--json")
    assert (done.code, done.json["conflict"]) == (1, ["guarantee1", "guarantee2"])
    assert not (tmp_path / "new.spectra").exists()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["-o", "new.spectra", "--protect", "guarantee3"], 2, "Did you mean"),
        (["-o", "both.csv"], 2, "would overwrite"),
        (["missing.csv", "-o", "new.spectra"], 2, "missing.csv"),
        (["-o", "new.spectra", "--timeout", "0"], 3, "time limit"),
    ],
)
def test_a_failed_repair_says_why_and_leaves_no_file(cli, tmp_path, arguments, code, message):
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    done = cli("repair", "mine.spectra", "both.csv", *arguments)
    assert done.code == code
    assert message in done.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_tasks_are_written_without_ilasp(cli, tmp_path):
    arguments = "--learner", "ilasp", "--emit-tasks", "my tasks", "--json"
    done = cli("repair", "mine.spectra", "both.csv", *arguments, env={"ILASP_BIN": "absent"})
    assert done.code == 0
    assert "#pos(" in (tmp_path / done.json["tasks"][0]).read_text()


def test_a_missing_ilasp_is_never_replaced_silently(cli):
    done = cli("repair", "mine.spectra", "both.csv", "--learner", "ilasp", env={"ILASP_BIN": "absent"})
    assert done.code == 2
    assert "ILASP-releases" in done.stderr
