"""The examples and the tutorial's code, as a user would run them."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    pytest.importorskip("sb3_contrib")

    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_frozen_lake(example):
    output = example("frozen_lake.py", "--timesteps", "512")
    assert "No problems" in output
    assert re.search(r"last [1-9]\d* training episodes, 0 ended in a hole", output)


def test_cartpole_drift(example, tmp_path):
    output = example("cartpole_drift.py", "--timesteps", "1024")
    assert "next(speed) <= speed + 3" in output
    assert "next(speed) >= speed - 3" in output
    assert float(re.search(r"2 repairs, .* top speed (.*) m/s", output)[1]) <= 0.8
    assert (tmp_path / "runs/cartpole/journal/v002").is_dir()


def test_control_loop_needs_no_gymnasium_and_no_solver(cli, tmp_path):
    assert cli("synth", EXAMPLES / "cartpole.spectra", "-o", "cartpole.shield").code == 0
    command = [sys.executable, "-X", "importtime", EXAMPLES / "control_loop.py", tmp_path / "cartpole.shield"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "speed 26: push LEFT (overridden)" in done.stdout
    assert not re.search(r"\| +(gymnasium|numpy|torch|clingo|oxidd|dd|repairrl\.game)\b", done.stderr)


def test_the_tutorial_runs_and_prints_what_it_says(tmp_path, monkeypatch, capsys):
    pytest.importorskip("sb3_contrib")
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.S | re.M)
    names, printed = {}, ""
    for language, body in blocks:
        if language == "python":
            exec(re.sub(r"learn\(\d+", "learn(256", body), names)
            printed = capsys.readouterr().out
        elif language == "text":
            assert body in printed
        elif language == "spectra":
            assert any(body in path.read_text() for path in EXAMPLES.glob("*.spectra"))
    assert {"python", "text", "spectra"} <= {language for language, _ in blocks}


def test_noisy_tank(example, tmp_path):
    output = example("noisy_tank.py", "tank.png")
    assert "between 15 and 45" in output and "outside its bounds on 0 steps" in output
    assert (tmp_path / "tank.png").exists()


def test_balance_ahead(example):
    pytest.importorskip("mujoco")
    assert "Breaches in training: 0" in example("balance_ahead.py", "512")
