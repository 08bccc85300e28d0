import json
import subprocess
import sys

import pytest


def test_a_random_agent_is_safe_after_one_repair(cli, tmp_path):
    outcome = cli("run", "minepump", "--agent", "random", "--json", "--out", "out")
    assert outcome.code == 0
    assert (outcome.json["eval"]["success"], outcome.json["eval"]["episodes"]) == (1, 20)
    [repair] = outcome.json["repairs"]
    assert {change["name"] for change in repair["changes"]} == {"assumption2", "guarantee1"}
    assert json.loads((tmp_path / "out/result.json").read_text()) == outcome.json
    assert "assumption2" not in (tmp_path / "out/repaired.spectra").read_text()


def test_without_the_rl_extra_it_deploys_a_random_agent():
    def run(*options):
        hide = "import sys; sys.modules.update(torch=None, stable_baselines3=None)"
        code = f"{hide}; from repairrl.cli.app import main; main()"
        return subprocess.run(
            [sys.executable, "-c", code, "run", "minepump", *options], capture_output=True, text=True
        )

    default, asked = run("--episodes", "5"), run("--agent", "train")
    assert default.returncode == 0
    assert "random agent" in default.stderr
    assert "G(highwater & !methane -> next(pump))" in default.stdout
    assert asked.returncode == 2
    assert "'rl' extra" in asked.stderr


def test_training_is_reported_and_kept(cli, tmp_path):
    pytest.importorskip("stable_baselines3")
    options = "--shield", "static-star", "--timesteps", 2000, "--episodes", 1, "--out", "out", "--json"
    result = cli("run", "minepump", *options).json
    assert (result["timesteps"], result["train"]["success"], result["repairs"]) == (2000, 1, [])
    assert (tmp_path / "out/model.zip").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("minepump", "--shield", "naive"), "no arm 'naive'"),
        (("minepump", "--shield", "symbolic1"), "is a controller"),
        (("seaquest", "--fault-rate", "0"), "fault_rate"),
    ],
)
def test_a_wrong_option_is_named(cli, options, message):
    outcome = cli("run", *options)
    assert outcome.code == 2
    assert message in outcome.stderr
