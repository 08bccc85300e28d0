import importlib
import pkgutil
import re
import sys

import pytest

import benchmarks
from benchmarks import __main__ as command
from benchmarks.common import ROOT

MODULES = [module.name for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")]


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["benchmarks", *arguments])
    return command.main()


@pytest.mark.parametrize("name", MODULES)
def test_every_module_imports(name):
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name.partition(".")[0] in ("benchmarks", "examples", "repairrl", "tools"):
            raise
        pytest.skip(f"{error.name} is not installed")
    assert module.__doc__


def test_a_new_module_is_listed_and_run_with_its_arguments(tmp_path, monkeypatch, capsys):
    (tmp_path / "fresh.py").write_text('"""A new one."""\nimport sys\ndef main(): return len(sys.argv[1:])')
    monkeypatch.setattr(command, "FOLDER", tmp_path)
    monkeypatch.setattr(benchmarks, "__path__", [str(tmp_path)])
    assert run(monkeypatch) == 0
    assert capsys.readouterr().out.splitlines()[-1].split(maxsplit=1) == ["fresh", "A new one."]
    assert run(monkeypatch, "fresh", "--seeds", "1", "part") == 3


def test_a_wrong_name_gets_the_nearest(monkeypatch, capsys):
    assert run(monkeypatch, "monitor") == 2
    assert capsys.readouterr().err.endswith("Choose from: runtime.monitor.\n")


def test_the_manual_names_only_benchmarks_that_exist():
    text = " ".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md"))
    named = set(re.findall(r"python -m benchmarks\s([a-z][\w.]*)", text))
    assert named and named <= command.find_benchmarks().keys()
