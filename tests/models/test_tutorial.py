"""The code of the guide to models, and its example."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_guides_code_runs_and_prints_what_it_shows(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    page = (ROOT / "docs/models.md").read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(code.replace('"pole.shield"', repr(str(tmp_path / "pole.shield"))), {})
    (spectra,), (shown,) = (
        re.findall(f"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("spectra", "text")
    )
    assert spectra in (ROOT / "examples/pole.spectra").read_text()
    assert " ".join(shown.split()) in " ".join(capsys.readouterr().out.split())


def test_the_pole_falls_only_with_no_shield_or_with_a_static_one_after_the_drift(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["pole_model.py"])
    runpy.run_path(str(ROOT / "examples/pole_model.py"), run_name="__main__")
    bare, shielded, static, repairing = map(int, re.findall(r": (\d+) of 30", capsys.readouterr().out))
    assert (shielded, repairing) == (0, 0) and bare > static > 0
