import csv
import json

import pytest

from repairrl.cli.app import main

pytest.importorskip("stable_baselines3")


def reproduce(capsys, tmp_path, case, settings):
    (tmp_path / "sweep.toml").write_text(f'case = "{case}"\n{settings}')
    with pytest.raises(SystemExit) as stop:
        main(
            ["reproduce", case, "--settings", str(tmp_path / "sweep.toml"), "--out", str(tmp_path), "--json"]
        )
    output = capsys.readouterr()
    return stop.value.code, json.loads(output.out), output.err


def cells(folder):
    with (folder / "results.csv").open() as file:
        return {(row["table"], row["row"], row["column"]): row for row in csv.DictReader(file)}


def test_minepump_has_ours_the_papers_and_the_exact_figures(capsys, tmp_path):
    settings = 'seeds = [0, 1]\ntimesteps = 1\nepisodes = 1\narms = ["symbolic2"]'
    code, result, _ = reproduce(capsys, tmp_path, "minepump", settings)
    assert (code, result["failures"]) == (0, {})
    table = cells(tmp_path)
    cell = table["table1", "Symbolic controller 2", "Eval reward"]
    a, b = (json.loads(path.read_text())["episodes"][0]["reward"] for path in (tmp_path / "eval").iterdir())
    assert float(cell["mean"]) == pytest.approx((a + b) / 2)
    assert float(cell["standard_error"]) == pytest.approx(abs(a - b) / 2)
    assert cell["paper"] == "-1018.29"
    optimum = table["table1", "Best policy under the repaired guarantees, exact", "Train reward"]
    assert float(optimum["mean"]) == pytest.approx(-627.4, abs=0.06)
    assert (tmp_path / "report.html").read_text().count("data:image/png;base64") == 2

    code, result, _ = reproduce(capsys, tmp_path, "minepump", settings.replace("steps = 1", "steps = 2"))
    assert code == 2
    assert "another run (timesteps 1)" in result["error"]


def test_seaquest_is_labelled_with_its_budget(capsys, tmp_path):
    pytest.importorskip("ale_py")
    settings = 'seeds = [0]\ntimesteps = 1024\nepisodes = 2\narms = ["repaired"]'
    assert reproduce(capsys, tmp_path, "seaquest", settings)[0] == 0
    assert "Budget: 1 seed, 1,024 training steps on features" in (tmp_path / "report.md").read_text()
    assert float(cells(tmp_path)["table6", "PPO + Repaired", "Eval in W"]["mean"]) == 1
    assert (tmp_path / "dive.gif").read_bytes().startswith(b"GIF89a")
