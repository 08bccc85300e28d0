import shutil

from repairrl._support.resources import spec_path
from repairrl.runtime import Shield

MINEPUMP = spec_path("minepump")


def test_it_writes_a_shield_for_the_given_actions(cli, tmp_path):
    (tmp_path / "actions.csv").write_text("pump\ntrue\nfalse\n")
    done = cli("synth", MINEPUMP, "--actions", "actions.csv", "--json")
    assert (done.code, done.json["realizable"], done.json["path"]) == (0, True, "minepump.shield")
    shield = Shield.load(tmp_path / "minepump.shield")
    assert shield.actions == ({"pump": True}, {"pump": False})
    assert shield.specification_text == MINEPUMP.read_text()


def test_an_unrealizable_specification_leaves_the_old_file(cli, tmp_path):
    (tmp_path / "s.spectra").write_text("module Small env boolean x; sys boolean y; gar calm: G !x;")
    (tmp_path / "old").write_text("old")
    done = cli("synth", "s.spectra", "-o", "old", "--json")
    assert (done.code, done.json["realizable"], done.json["path"]) == (1, False, None)
    assert "calm" in done.json["reason"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["old", "s.spectra"]
    assert (tmp_path / "old").read_text() == "old"


def test_a_forced_win_is_warned_of(cli, tmp_path):
    (tmp_path / "s.spectra").write_text("module Small env boolean x; sys boolean y; asm G !y; gar G y;")
    done = cli("synth", "s.spectra")
    assert done.code == 0 and "FORCED WIN" in done.stderr


def test_it_never_overwrites_its_input(cli, tmp_path):
    shutil.copy(MINEPUMP, tmp_path / "s.spectra")
    assert cli("synth", "s.spectra", "-o", "s.spectra").code == 2
    assert (tmp_path / "s.spectra").read_text() == MINEPUMP.read_text()


def test_a_time_limit_is_neither_yes_nor_no(cli, tmp_path):
    done = cli("synth", MINEPUMP, "--timeout", "0", "--json")
    assert done.code == 3 and "realizable" not in done.json
    assert not list(tmp_path.iterdir())
