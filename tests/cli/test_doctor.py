from tests.standins import program

NO_TOOLS = {"PATH": "", "SPECTRA_CLI": "", "SPECTRA_JAR": "", "ILASP_BIN": ""}


def test_missing_tools_are_no_fault_and_come_with_advice(cli):
    outcome = cli("doctor", "--json", env=NO_TOOLS)
    assert outcome.code == 0
    statuses = [outcome.json[name]["status"] for name in ("solver", "clingo", "spectra", "ilasp", "docker")]
    assert statuses == ["ok", "ok", "missing", "missing", "missing"]
    assert "SPECTRA_JAR" in outcome.json["spectra"]["detail"]
    assert "ILASP_BIN" in outcome.json["ilasp"]["detail"]


def test_tools_are_tried_and_a_broken_one_is_exit_2_with_its_stderr(cli, tmp_path):
    tools = {
        "SPECTRA_CLI": str(program(tmp_path, "spectra", "print('Result: Specification is realizable')")),
        "ILASP_BIN": str(program(tmp_path, "ILASP", "sys.exit('libpython is missing')")),
        "TMPDIR": str(tmp_path),
    }
    outcome = cli("doctor", env=NO_TOOLS | tools)
    assert outcome.code == 2
    assert "spectra  ok" in outcome.stdout
    assert "ilasp    broken" in outcome.stdout
    assert "libpython is missing" in outcome.stdout
