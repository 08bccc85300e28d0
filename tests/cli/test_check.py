import signal
import subprocess
import sys
import time

import psutil
import pytest

from repairrl.spec import Specification

# A product of wide integers has no small diagram, in any order of bits.
ENDLESS = """module Endless
env Int(0..1000000) a; env Int(0..1000000) b; sys Int(0..1000000) c;
gar G(next(c) = (a * b) mod 999983);
"""


@pytest.fixture
def files(tmp_path):
    minepump = Specification.load("specs/minepump.spectra")
    (tmp_path / "good.spectra").write_text(minepump.text)
    (tmp_path / "bad.spectra").write_text(minepump.edited({"assumption2": None}).text)
    (tmp_path / "endless.spectra").write_text(ENDLESS)
    return tmp_path


def test_check_answers_with_its_exit_code(cli, files):
    good, bad = (
        cli("check", "good.spectra"),
        cli("check", "bad.spectra", "--json", env={"REPAIRRL_BDD": "oxidd"}),
    )
    assert (good.code, good.stdout, good.stderr) == (0, "good.spectra: realizable\n", "")
    assert (bad.code, bad.json["realizable"], bad.json["oracle"]) == (1, False, "embedded")


def test_bad_input_is_located(cli, files):
    (files / "typo.spectra").write_text("module M\nenv boolean e;\ngar G(oops);\n")
    done = cli("check", "typo.spectra")
    assert done.code == 2 and "typo.spectra:3:7" in done.stderr


def test_a_cross_check_without_spectra_is_an_error_not_a_verdict(cli, files):
    done = cli("check", "good.spectra", "--cross-check", env={"SPECTRA_CLI": str(files / "missing")})
    assert (done.code, done.stdout) == (2, "")


@pytest.mark.parametrize(
    ("command", "limit", "engine"),
    [
        ("check", ["--timeout", 1], ""),
        ("explain", ["--timeout", 1], ""),
        ("check", ["--memory", 90], "oxidd"),
    ],
)
def test_a_limit_is_neither_yes_nor_no(cli, files, command, limit, engine):
    done = cli(command, "endless.spectra", "--json", *limit, env={"REPAIRRL_BDD": engine})
    assert done.code == 3 and list(done.json) == ["error"]
    assert f"limit of {limit[1]} " in done.stderr


def test_ctrl_c_stops_a_solve_and_its_worker(files):
    with subprocess.Popen(
        [sys.executable, "-m", "repairrl", "check", files / "endless.spectra", "--timeout", "100"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not (workers := psutil.Process(process.pid).children()):
            time.sleep(0.05)
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        output = process.stdout.read()
    assert process.returncode == 130
    assert b"Traceback" not in output and b"realizable" not in output
    assert not workers[0].is_running()


def test_explain_gives_the_core_the_play_and_a_drawing(cli, files):
    done = cli("explain", "bad.spectra", "--json", "--dot", "play.dot")
    assert (done.code, done.json["core"]) == (1, ["guarantee1", "guarantee2"])
    assert (done.json["well_separated"], done.json["forced_win"]) == (True, False)
    assert done.json["play"]["states"][-1] == {"highwater": True, "methane": True, "pump": False}
    assert (files / "play.dot").read_text() == done.json["dot"]


def test_explain_of_a_realizable_specification_draws_nothing(cli, files):
    done = cli("explain", "good.spectra", "--dot", "play.dot")
    assert done.code == 0 and "Not well-separated" in done.stdout
    assert "not written" in done.stderr and not (files / "play.dot").exists()


def test_explain_never_draws_over_its_input(cli, files):
    before = (files / "bad.spectra").read_text()
    assert cli("explain", "bad.spectra", "--dot", "./bad.spectra").code == 2
    assert (files / "bad.spectra").read_text() == before
