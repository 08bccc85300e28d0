"""No command writes over a file that it read."""

import os
from pathlib import Path

import pytest

import repairrl
from repairrl.cli.app import main
from repairrl.errors import InputError

FILES = {
    "door.spectra": 'import "parts/near.spectra"\nmodule Door env boolean knock; sys boolean open;\n'
    "asm calm: G !knock; gar answer: G polite(knock, open);\n",
    "parts/near.spectra": 'import "../far.spectra"\nmodule Near\n'
    "predicate polite(boolean a, boolean b): follows(a, b);\n",
    "far.spectra": "module Far predicate follows(boolean a, boolean b): a -> b;\n",
    "log.csv": "knock,open\n0,0\n1,1\n0,0\n",
    "actions.csv": "open\n0\n1\n",
}
SPECIFICATION = ["door.spectra", "parts/near.spectra", "far.spectra"]
READ = {
    "synth door.spectra --actions actions.csv -o": [*SPECIFICATION, "actions.csv"],
    "explain door.spectra --actions actions.csv --dot": [*SPECIFICATION, "actions.csv"],
    "learn door.spectra log.csv --actions actions.csv -o": list(FILES),
    "repair door.spectra log.csv --actions actions.csv -o": list(FILES),
    "format door.spectra -o": SPECIFICATION[1:],
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("parts").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)


def code(command):
    with pytest.raises(SystemExit) as ending:
        main(command.split())
    return ending.value.code


def assert_refused(command, capsys):
    assert code(command) == 2
    assert "would overwrite an input" in capsys.readouterr().err
    assert {name: Path(name).read_text() for name in FILES} == FILES


@pytest.mark.parametrize("command", READ)
def test_every_input_is_spared(command, capsys):
    for name in READ[command]:
        assert_refused(f"{command} {name}", capsys)


def test_an_input_is_known_under_any_name(capsys):
    Path("soft").symlink_to("far.spectra")
    os.link("far.spectra", "hard")
    Path("here").symlink_to(".")
    for name in ("soft", "hard", "here/far.spectra", "parts/../far.spectra", Path("far.spectra").absolute()):
        assert_refused(f"learn door.spectra log.csv -o {name}", capsys)
    Path("latest.csv").symlink_to("log.csv")
    assert_refused("learn door.spectra latest.csv -o log.csv", capsys)


def test_format_rewrites_its_own_file():
    assert code("format door.spectra -o door.spectra") == 0
    assert Path("door.spectra").read_text() != FILES["door.spectra"]
    assert repairrl.check("door.spectra")


def test_a_page_spares_a_journal_that_links_to_it(capsys):
    Path("journal").mkdir()
    Path("journal/journal.json").symlink_to("../log.csv")
    assert_refused("history journal --html log.csv", capsys)


def test_an_export_is_spared(capsys):
    Path("export/jit").mkdir(parents=True)
    Path("export/jit/trans.bdd").write_text("0")
    assert_refused("synth door.spectra --from-export export -o export/jit/trans.bdd", capsys)


def test_learning_tasks_spare_a_trace_in_their_folder():
    Path("task_001.las").write_text(FILES["log.csv"])
    with pytest.raises(InputError, match="already holds learning tasks"):
        repairrl.repair_specification("door.spectra", "task_001.las", tasks_folder=".")
    assert Path("task_001.las").read_text() == FILES["log.csv"]
