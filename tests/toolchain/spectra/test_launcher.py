import json

import pytest

from repairrl.errors import LimitError, ToolError
from repairrl.spec import Specification
from repairrl.toolchain.spectra.launcher import build_image, find_launcher
from repairrl.toolchain.spectra.oracle import SpectraOracle
from tests.standins import program

SPEC = "module M env boolean e; sys boolean s; gar alw s <-> e;"
REALIZABLE = "print('Result: Specification is realizable')"


@pytest.fixture
def jar(tmp_path, scratch, monkeypatch):
    """A jar, named relative to the current folder, and a PATH with nothing on it."""
    path = tmp_path / "my, jars" / "spectra-cli.jar"
    path.parent.mkdir()
    path.touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPECTRA_JAR", "my, jars/spectra-cli.jar")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return path


def on_path(tmp_path, name, source):
    """Install a program, and return a function that gives the arguments of its calls."""
    calls = tmp_path / f"{name}.calls"
    note = f"import json; print(json.dumps(sys.argv[1:]), file=open({str(calls)!r}, 'a'), flush=True)\n"
    program(tmp_path / "bin", name, note + source)
    return lambda: [json.loads(line) for line in calls.read_text().splitlines()]


def test_java_gets_cudd_only_where_the_library_is(jar, tmp_path):
    calls = on_path(tmp_path, "java", REALIZABLE)
    assert SpectraOracle().realizable(Specification.parse(SPEC))
    jar.with_name("libcudd.so").touch()
    assert SpectraOracle().realizable(Specification.parse(SPEC))
    without, with_cudd = calls()
    assert without[:3] + without[4:] == ["-jar", str(jar), "-i", "--jtlv"]
    assert with_cudd[:-1] == [f"-Djava.library.path={jar.parent}", "-jar", str(jar), "-i"]


def test_docker_runs_it_without_network_or_root(jar, tmp_path):
    calls = on_path(tmp_path, "docker", REALIZABLE)
    assert SpectraOracle().realizable(Specification.parse(SPEC))
    (call,) = calls()
    assert "--network=none" in call
    assert not call[call.index("--user") + 1].startswith("0:")
    assert f'type=bind,"source={jar}",target=/spectra/spectra-cli.jar,readonly' in call
    assert call[-4:] == ["repairrl-spectra", "-i", "/work/specification.spectra", "--jtlv"]


def test_the_deadline_kills_the_container(jar, tmp_path):
    calls = on_path(tmp_path, "docker", "time.sleep(120 * (sys.argv[1] == 'run'))")
    with pytest.raises(LimitError):
        SpectraOracle(timeout=2).realizable(Specification.parse(SPEC))
    run, kill = calls()
    assert kill == ["kill", run[run.index("--name") + 1]]


def test_a_missing_image_says_how_to_build_it(jar, tmp_path, monkeypatch, capfd):
    on_path(tmp_path, "java", REALIZABLE)
    source = "if sys.argv[1] == 'run': sys.exit(125)\nprint(Path(sys.argv[-1], 'Dockerfile').read_text())"
    on_path(tmp_path, "docker", source)
    monkeypatch.setenv("SPECTRA_IMAGE", "mine")
    with pytest.raises(ToolError, match="doctor --build-image"):
        SpectraOracle().realizable(Specification.parse(SPEC))
    assert build_image() == "mine"
    assert "ENTRYPOINT" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({}, "needs java or docker"),
        ({"SPECTRA_JAR": "absent.jar"}, "'absent.jar', which is not a file"),
        ({"SPECTRA_CLI": "my, jars/spectra-cli.jar"}, "not an executable file"),
        ({"SPECTRA_IMAGE": "mine"}, "no docker on PATH"),
    ],
)
def test_a_wrong_setting_is_named(jar, monkeypatch, setting, message):
    for name, value in setting.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ToolError, match=message):
        find_launcher()
