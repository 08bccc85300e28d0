"""No crash and no interruption ends with the exit code of an answer."""

import importlib
import json
import os
import signal
import subprocess
import sys

import click
import pytest

from repairrl._support.resources import spec_path
from repairrl.cli import common
from repairrl.cli.app import COMMANDS, main
from repairrl.game import verdict

MINEPUMP = str(spec_path("minepump"))


def exit_code(*arguments):
    with pytest.raises(SystemExit) as ending:
        main(list(arguments))
    return ending.value.code


class Panic(BaseException):
    pass


def replace_command(monkeypatch, name, error):
    @click.command()
    @common.as_json
    def command(as_json):
        if isinstance(error, BaseException):
            raise error
        return error

    monkeypatch.setattr(importlib.import_module(f"repairrl.cli.{name}"), name, command)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_crash_has_its_own_code_in_every_command(name, monkeypatch, capsys):
    replace_command(monkeypatch, name, KeyError("oops"))
    assert exit_code(name, "--json") == 4
    out, err = capsys.readouterr()
    assert "KeyError: 'oops'" in json.loads(out)["error"] and "Traceback" in err


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (None, 0),
        (1, 1),
        (click.BadParameter("no"), 2),
        (MemoryError(), 3),
        (EOFError(), 4),
        (OSError(28, "No space left on device"), 4),
        (RecursionError(), 4),
        (Panic(), 4),
        (SystemExit(), 4),
        (SystemExit(0), 4),
        (SystemExit(1), 4),
        (SystemExit("a library gave up"), 4),
        (KeyboardInterrupt(), 130),
    ],
    ids=repr,
)
def test_only_an_answer_gives_0_or_1(error, code, monkeypatch):
    replace_command(monkeypatch, "check", error)
    assert exit_code("check") == code


@pytest.mark.parametrize(
    "fault",
    [lambda: 1 // 0, lambda: os._exit(1), lambda: os._exit(0), lambda: os.kill(os.getpid(), signal.SIGTERM)],
)
def test_a_crash_in_the_worker(fault, patch_everywhere, capsys):
    patch_everywhere(verdict, "check", lambda _: lambda *_, **__: fault())
    assert exit_code("check", MINEPUMP, "--timeout", "60") == 4
    assert capsys.readouterr().out == ""


def run_with_fault_in_import(module, fault):
    code = f"""
import os, runpy, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)
def ctrl_c():
    signal.raise_signal(signal.SIGINT)
def disguised():
    try:
        ctrl_c()
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None
class Finalized:
    def __del__(self):
        ctrl_c()
class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            {fault}
sys.meta_path.insert(0, Finder())
runpy.run_module("repairrl", run_name="__main__")
"""
    command = [sys.executable, "-c", code, "format", MINEPUMP]
    return subprocess.run(command, capture_output=True, text=True, timeout=30)


@pytest.mark.parametrize("module", ["click", "repairrl.spec"])
@pytest.mark.parametrize("fault", ["ctrl_c()", "disguised()", "Finalized(); time.sleep(60)"])
def test_ctrl_c_during_an_import_is_quiet(module, fault):
    done = run_with_fault_in_import(module, fault)
    assert (done.returncode, done.stdout, done.stderr.strip()) == (130, "", "")


@pytest.mark.parametrize("module", ["click", "repairrl.cli.format", "repairrl.spec"])
def test_a_broken_installation_is_a_crash(module):
    done = run_with_fault_in_import(module, "raise ImportError('undefined symbol')")
    assert done.returncode == 4 and "undefined symbol" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_an_answer_that_nobody_reads_is_no_answer(unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "repairrl", "format", MINEPUMP],
        stdout=writer,
        stderr=subprocess.PIPE,
        env={**os.environ, "PYTHONUNBUFFERED": unbuffered},
        timeout=30,
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
