"""What is written, and what is refused."""

import gymnasium
import pytest

import repairrl
from repairrl import InputError, LimitError, Specification
from repairrl.export import diagram, folder
from tests.export import worlds
from tests.supervisor import cart

FILES = ["replay.c", "shield.c", "shield.h"]


def shield_for(text):
    return repairrl.synthesize(Specification.parse(f"module M\n{text}"))


@pytest.fixture(scope="module")
def plain():
    return shield_for("env boolean x; sys boolean y; gar G(x -> y);")


def test_the_command_writes_what_the_function_does(plain, cli, tmp_path):
    plain.save(tmp_path / "plant.shield")
    done = cli(
        "export", "plant.shield", "--to", "c", "-o", "out/c/", "--prefix", "pump", "--no-monitor", "--json"
    )
    paths = repairrl.export_shield(plain, tmp_path / "again", prefix="pump", monitor=False)
    assert done.json == {"files": [f"out/c/{path.name}" for path in paths]}
    assert all(path.read_text() == (tmp_path / "out/c" / path.name).read_text() for path in paths)
    assert sorted(path.name for path in tmp_path.rglob("*")) == sorted(
        ["plant.shield", "out", "c", "again", *FILES * 2]
    )


def risky():
    lake = gymnasium.make("FrozenLake-v1").unwrapped
    model = repairrl.Model.from_table(
        lake.P,
        label_state=lambda cell, _: {"row": cell // 4, "col": cell % 4},
        label_action=lambda action: {"move": ["LEFT", "DOWN", "RIGHT", "UP"][action]},
    )
    return repairrl.synthesize("examples/lake_guarantees.spectra", model=model, risk=0.2)


def looking_ahead():
    specification = Specification.parse("module M env Real(-1.2..0.6) x; gar G(x >= -1.1);")
    env = gymnasium.make("MountainCarContinuous-v0")
    model = repairrl.Model.from_simulator(
        specification, lambda state, action, rng: {"x": state["x"] + 0.1 * action[:, 0]}, env.action_space
    )
    options = {"model": model, "lookahead": 3, "label_state": lambda observation, _: {"x": observation[0]}}
    return repairrl.ShieldWrapper(env, specification, **options).shield


def free_to_choose():
    text = "module M env boolean x; sys boolean y; sys Int(0..9000) z; gar GF z = 3; gar GF z = 8000;"
    return repairrl.synthesize(Specification.parse(text), actions=[{"y": True}])


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (risky, {}, "A risk shield cannot be exported. It spends a budget"),
        (
            looking_ahead,
            {},
            "A lookahead shield cannot be exported. A shield that looks ahead needs its simul",
        ),
        (lambda: shield_for("env boolean x; sys Int(0..4096) y;"), {}, "over 4,096 combinations"),
        (
            lambda: shield_for(f"env Real(0..0.{'0' * 22}5, 0.{'0' * 22}1) x; sys boolean y;"),
            {},
            "22 decimals",
        ),
        (
            lambda: shield_for("// @noise 1\nenv Int(0..5) x; sys boolean y;"),
            {"monitor": False},
            "readings of x",
        ),
        (free_to_choose, {}, "chooses 14 bits of z"),
        (lambda: "absent.shield", {}, "absent.shield: cannot read it"),
        (lambda: cart.shield("model"), {"to": "rust"}, "to 'c', not to 'rust'"),
        (lambda: cart.shield("model"), {"prefix": "2*/"}, "cannot begin names in C"),
    ],
)
def test_a_refusal_has_its_reason_and_leaves_nothing(make, options, message, tmp_path):
    with pytest.raises((InputError, LimitError), match=message):
        repairrl.export_shield(make(), tmp_path / "out", **options)
    assert not [*tmp_path.iterdir()]


def test_too_large_a_diagram_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(diagram, "MOST_NODES", 50)
    with pytest.raises(LimitError, match="over 50 nodes"):
        repairrl.export_shield(worlds.shield_of("tabled", 0), tmp_path / "out")
    assert not [*tmp_path.iterdir()]


def test_only_an_earlier_export_is_overwritten(plain, tmp_path):
    header, _, replay = repairrl.export_shield(plain, tmp_path)
    repairrl.export_shield(plain, tmp_path, prefix="second")
    replay.write_text("int main(void) { return 0; }")
    with pytest.raises(InputError, match=r"replay\.c is not from an export"):
        repairrl.export_shield(plain, tmp_path, prefix="third")
    with pytest.raises(InputError, match="is not a folder"):
        repairrl.export_shield(plain, replay / "out")
    assert "second_start" in header.read_text() and replay.read_text().startswith("int main")


def test_a_full_disk_leaves_no_folder(plain, tmp_path, monkeypatch):
    def write(path, text, real=folder.write_atomically):
        if path.name == "replay.c":
            raise OSError(28, "No space left on device")
        real(path, text)

    monkeypatch.setattr(folder, "write_atomically", write)
    with pytest.raises(InputError, match="No space left"):
        repairrl.export_shield(plain, tmp_path / "out")
    assert not [*tmp_path.iterdir()]
