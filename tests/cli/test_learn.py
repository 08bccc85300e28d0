import random

import pytest

from benchmarks.learn.systems import systems

TANK = systems()[0]


@pytest.fixture(autouse=True)
def files(tmp_path):
    """A log with time stamps, from which one row in twenty is lost."""
    chance, rows = random.Random(0), ["episode,time,level,valve"]
    for number, states in enumerate(TANK.log(5000, seed=0)):
        lines = [f"{number},{at / 10},{s['level']}.0,{s.get('valve', '')}" for at, s in enumerate(states)]
        rows += [line for at, line in enumerate(lines) if at == 0 or chance.random() > 0.05]
    (tmp_path / "log.csv").write_text("\n".join(rows))
    (tmp_path / "short.csv").write_text("\n".join(rows[:20]))
    (tmp_path / "tank.spectra").write_text(TANK.bare.text)


def test_a_log_with_gaps_gives_the_true_dynamics(cli, tmp_path):
    done = cli("learn", "tank.spectra", "log.csv", "-o", "new.spectra", "--json")
    assert (done.code, done.json["realizable"], len(done.json["assumptions"])) == (0, True, 4)
    assert "gaps" in done.json["notes"][0]
    assert (
        "asm level_stays: G(valve = HOLD -> next(level) = level);" in (tmp_path / "new.spectra").read_text()
    )


def test_an_unrealizable_result_is_saved_and_exits_1(cli, tmp_path):
    done = cli("learn", "tank.spectra", "short.csv", "-o", "new.spectra")
    assert done.code == 1 and "UNREALIZABLE" in done.stdout and "never showed" in done.stdout
    assert "asm start" in (tmp_path / "new.spectra").read_text()


def test_a_log_is_never_overwritten(cli):
    assert cli("learn", "tank.spectra", "log.csv", "-o", "log.csv").code == 2
