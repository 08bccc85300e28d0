import json

import pytest

pytest.importorskip("onnx", reason="needs the 'verify' extra")

import onnx

import repairrl
from repairrl.runtime.tables import Preferences
from repairrl.verify.flight.policy import to_onnx
from tests.verify.networks import network, vnnlib, write_onnx


@pytest.fixture(autouse=True)
def files(tmp_path):
    write_onnx(tmp_path / "relu.onnx", [("Relu", "x", "y")], {}, [1, 1])
    (tmp_path / "sat.vnnlib").write_text(vnnlib([(-1, 1)], 1, "(>= Y_0 1)"), encoding="utf-8-sig")
    (tmp_path / "unsat.vnnlib").write_text(vnnlib([(-1, 1)], 1, "(< Y_0 0)"))


def test_verdicts_and_exit_codes(cli):
    sat = cli("verify", "relu.onnx", "sat.vnnlib")
    assert sat.code == 1 and sat.stdout.startswith("sat\n") and "X_0 = 1.0" in sat.stdout
    unsat = cli("verify", "relu.onnx", "unsat.vnnlib", "--json")
    assert (unsat.code, unsat.json["result"]) == (0, "unsat")
    stopped = cli("verify", "relu.onnx", "unsat.vnnlib", "--json", "--timeout", "0")
    assert (stopped.code, stopped.json["result"]) == (3, "unknown")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sat.vnnlib sat.vnnlib", "not a valid ONNX model"),
        ("relu.onnx", "Give a property too"),
        ("relu.onnx sat.vnnlib --seed 0", "--seed is for `verify flight`"),
        ("policy relu.onnx", "Give a model and a shield"),
        ("flight --observe x", "--observe is for `verify policy`"),
        ("flight --policy relu.onnx", "3 inputs and 1 output"),
        ("flight --policy relu.onnx --seed 0", "Choose one"),
        ("flight --bare", "--bare is for `verify NET.onnx PROP.vnnlib`"),
        ("policy relu.onnx a.shield --solver-only", "--solver-only is for `verify NET.onnx"),
    ],
)
def test_bad_input_is_exit_2(cli, arguments, message):
    outcome = cli("verify", *arguments.split())
    assert outcome.code == 2 and message in outcome.stderr


def test_flight_writes_its_folder(cli, tmp_path):
    outcome = cli("verify", "flight", "--resolution", "100", "--out", "out", "--json")
    out = tmp_path / "out"
    assert outcome.code == 1
    assert outcome.json == json.loads((out / "result.json").read_text()) | {"path": "out"}
    assert (out / "map.png").read_bytes().startswith(b"\x89PNG") and (out / "proof.npz").exists()
    encounters = json.loads((out / "counterexamples.json").read_text())["encounters"]
    assert all(encounter["held"]["collision"] for encounter in encounters)
    assert {encounter["closed_loop"]["collision"] for encounter in encounters} == {True, False}


def test_time_out_stops_training(cli):
    outcome = cli("verify", "flight", "--train", "--timeout", "0.5", "--json")
    assert (outcome.code, outcome.json["result"]) == (3, "unknown")


@pytest.fixture
def tank(tmp_path):
    """The policy pumps above 50. One shield asks for that from 60, and the other from 40."""
    for name, limit in (("easy", 60), ("strict", 40)):
        text = f"module Tank env Real(0..100, 5) level; sys boolean pump; gar G(level >= {limit} -> pump);"
        repairrl.synthesize(repairrl.Specification.parse(text)).save(tmp_path / f"{name}.shield")
    (tmp_path / "tank.onnx").write_bytes(to_onnx(network(([[0], [1]], [0, -0.52]))))
    (tmp_path / "swapped.csv").write_text("pump\ntrue\nfalse\n")


def test_policy_against_a_shield(cli, tank, tmp_path):
    command = ("verify", "policy", "tank.onnx")
    easy = cli(*command, "easy.shield", "--observe", "level / 100")
    assert easy.code == 0 and "may run with no shield" in easy.stdout and "100.00%" in easy.stdout
    options = ("--observe", "level / 100", "--before", "easy.shield", "--plot", "lost.png", "--json")
    strict = cli(*command, "strict.shield", *options)
    assert (strict.code, strict.json["lost"]["unsafe"], strict.json["volume"]["proved"]) == (1, 3, 0.85)
    assert (tmp_path / "lost.png").read_bytes().startswith(b"\x89PNG")
    assert cli(*command, "easy.shield", "--observe", "level / 100", "--actions", "swapped.csv").code == 1
    assert cli(*command, "easy.shield", "--observe", "level / 100", "--timeout", "0").code == 3
    assert "as in --observe 'level'" in cli(*command, "easy.shield").stderr


def test_saved_shield_that_gave_up_a_guarantee_is_never_enough(cli, tank, tmp_path):
    easy, strict = (repairrl.Shield.load(tmp_path / f"{name}.shield") for name in ("easy", "strict"))
    given_up = Preferences(strict.tables, (name := strict.tables.monitor.checks[0].name,), {})
    repairrl.Shield(easy.tables, given_up).save(tmp_path / "repaired.shield")
    found = cli("verify", "policy", "tank.onnx", "repaired.shield", "--observe", "1", "--json")
    assert (found.code, found.json["volume"]["proved"], found.json["needs_no_shield"]) == (3, 1, False)
    assert name in found.json["reason"]


def test_no_output_replaces_a_file_that_was_read(cli, tank, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/flight.onnx").write_bytes(to_onnx(network(([[0, 1, 0]], [0]))))
    for name, weights in (("tank.onnx", "weights.png"), ("out/flight.onnx", "map.png")):
        model = onnx.load(tmp_path / name)
        onnx.save(model, tmp_path / name, save_as_external_data=True, location=weights, size_threshold=0)
    (tmp_path / "alias.png").symlink_to("easy.shield")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    policy = "policy tank.onnx easy.shield --observe level --plot"
    for arguments, message in [
        (f"{policy} weights.png", "would overwrite an input"),
        (f"{policy} alias.png", "would overwrite an input"),
        (f"{policy} weights", "end its name in .png"),
        ("flight --policy out/flight.onnx --out out", "would overwrite an input"),
    ]:
        outcome = cli("verify", *arguments.split())
        assert outcome.code == 2 and message in outcome.stderr
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


def test_environment_by_its_id(cli, tmp_path):
    (tmp_path / "first.onnx").write_bytes(to_onnx(network(([[1, 0, 0]], [0]))))
    (tmp_path / "high.vnnlib").write_text(vnnlib([(-1, 1)] * 3, 1, "(>= Y_0 1.5)"))
    (tmp_path / "rescaled.py").write_text(
        """import gymnasium
wrapper = gymnasium.wrappers.RescaleAction.wrapper_spec(min_action=-1, max_action=1)
gymnasium.register("Half-v0", gymnasium.spec("Pendulum-v1").entry_point, additional_wrappers=(wrapper,))"""
    )
    command = ("verify", "first.onnx", "high.vnnlib", "--env")
    assert [cli(*command, name).code for name in ("Pendulum-v1", "rescaled:Half-v0", "No-v0")] == [0, 1, 2]
