"""The Spectra oracle, against stand-in programs that replay the recordings."""

import pytest

import repairrl
from repairrl.errors import LimitError, ToolError, UnrealizableError
from repairrl.runtime import Shield
from repairrl.spec import Specification
from repairrl.synthesis.shields import synthesize
from repairrl.toolchain.spectra.oracle import SpectraOracle
from tests.standins import program

SIMPLE = "module M env boolean e; sys boolean s; gar alw s <-> e;"
REALIZABLE = "print('Result: Specification is realizable')"
UNREALIZABLE = "print('Result: Specification is unrealizable', flush=True)"
LOST = "module M env boolean e; gar GF e;"


@pytest.fixture
def spectra(tmp_path, scratch, monkeypatch):
    """Install a program as Spectra. Each call's arguments are added to the file `calls`."""

    def install(source):
        note = f"print(*sys.argv[1:], sep='|', file=open({str(tmp_path / 'calls')!r}, 'a'), flush=True)\n"
        monkeypatch.setenv("SPECTRA_CLI", str(program(tmp_path / "my tools", "spectra-cli", note + source)))

    return install


@pytest.fixture
def replaying(spectra, recordings):
    def install(name, first=""):
        stem = str(recordings / name)
        spectra(
            f"{first}\nsys.stdout.write(Path({stem!r} + '.stdout').read_text())\n"
            f"sys.stderr.write(Path({stem!r} + '.stderr').read_text())\n"
            f"sys.exit(int(Path({stem!r} + '.exit').read_text()))"
        )
        return SpectraOracle()

    return install


def test_verdicts_come_from_stdout(replaying, scratch):
    spec = Specification.parse(SIMPLE)
    assert replaying("realizable_cudd").realizable(spec) is True
    assert replaying("unrealizable_jtlv").realizable(spec) is False
    assert replaying("well_separation").well_separated(spec) is False
    assert replaying("counter_strategy_realizable").counter_play(spec) is None
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("syntax_error", "missing ';' at 'sys'"),
        ("missing_file", "FileNotFound"),
        ("well_separation", "no verdict"),
    ],
)
def test_an_error_is_shown_with_its_log(replaying, scratch, name, message):
    with pytest.raises(ToolError, match=message):
        replaying(name).realizable(Specification.parse(SIMPLE))
    assert {path.name for path in scratch.glob("*/*")} == {"run.log", "specification.spectra"}


def test_a_crash_after_the_verdict_is_not_trusted_and_a_hang_is_a_limit(spectra):
    spectra(REALIZABLE + "; sys.stdout.flush(); os.kill(os.getpid(), 9)")
    with pytest.raises(ToolError, match="killed by signal 9"):
        SpectraOracle().realizable(Specification.parse(SIMPLE))
    spectra("time.sleep(120)")
    with pytest.raises(LimitError):
        SpectraOracle(timeout=0.3).realizable(Specification.parse(SIMPLE))


@pytest.mark.parametrize("name", ["counter_strategy_cudd", "counter_strategy_jtlv_format"])
def test_a_dead_end_becomes_a_play_with_the_unanswerable_inputs(replaying, recordings, name):
    play = replaying(name).counter_play(Specification.load(recordings / "minepump_unrealizable.spectra"))
    assert [tuple(state.values()) for state in play.states] == [(False,) * 4, (True, True, False, False)]
    assert play.loop is None
    assert play.stuck_on.keys() == {"highwater", "methane"}


def test_a_cycle_over_enums_integers_and_arrays(replaying, recordings):
    spec = Specification.load(recordings / "enum_unrealizable.spectra")
    play = replaying("counter_strategy_enum").counter_play(spec)
    assert play.states[play.loop :] == ({"m": "A", "r[0]": False, "r[1]": False, "y": 1},)


def test_a_loss_in_the_first_step_needs_no_strategy(spectra):
    spectra(
        "print('Result: Specification is unrealizable\\nError: Could not generate concrete counter-strategy')"
    )
    play = SpectraOracle().counter_play(Specification.parse("module M env boolean e; sys boolean s; gar !e;"))
    assert (play.states, play.stuck_on) == ((), {"e": True})


@pytest.mark.parametrize(
    ("failure", "reason"),
    [
        ("print('Error: Could not generate concrete counter-strategy')", "Could not generate"),
        ("print('automaton:\\nINI -> S0 {e:true} / {};'); sys.exit('OutOfMemoryError')", "exit code 1"),
        ("time.sleep(120)", "reached a limit"),
    ],
)
def test_the_verdict_outlives_the_counter_strategy(spectra, scratch, caplog, failure, reason):
    spectra(f"{UNREALIZABLE}\n{failure}")
    play = SpectraOracle(timeout=2).counter_play(Specification.parse(LOST))
    assert play.states[play.loop :] == ({"e": False},)
    assert reason in caplog.text and not list(scratch.iterdir())


def test_explain_keeps_the_verdict_within_its_own_time_limit(spectra):
    spectra(
        "if '--well-separation' in sys.argv: sys.exit(print('Result: Specification is well-separated'))\n"
        f"{UNREALIZABLE} if 'GF' in Path(sys.argv[2]).read_text() else {REALIZABLE}\n"
        "time.sleep(120 * ('--counter-strategy' in sys.argv))"
    )
    found = repairrl.explain(Specification.parse(LOST), oracle="spectra", timeout=8)
    assert not found.realizable and found.play.loop is not None


def test_no_verdict_in_time_is_a_limit_and_a_wrong_one_is_an_error(spectra):
    spectra("time.sleep(120)")
    with pytest.raises(LimitError):
        SpectraOracle(timeout=0.3).counter_play(Specification.parse(LOST))
    spectra(UNREALIZABLE)
    with pytest.raises(ToolError, match="embedded solver realizable"):
        SpectraOracle().counter_play(Specification.parse(SIMPLE))


def test_an_older_jar_gives_the_verdict_and_the_embedded_solver_the_rest(spectra, recordings, caplog):
    refusal = (recordings / "unknown_flag.stderr").read_text()
    spectra(f"sys.exit({refusal!r}.replace('--nope', sys.argv[3])) if sys.argv[3:] else {UNREALIZABLE}")
    spec = Specification.parse(LOST)
    assert SpectraOracle().well_separated(spec)
    assert SpectraOracle().counter_play(spec).loop is not None
    assert "no --well-separation" in caplog.text and "This version cannot" in caplog.text


def test_a_java_that_is_too_old_is_named(spectra):
    spectra(
        "sys.exit('java.lang.UnsupportedClassVersionError: Main has been compiled by a newer "
        "Java Runtime (class file version 67.0), this version only recognizes versions up to 61.0')"
    )
    with pytest.raises(ToolError, match="needs Java 23 or later"):
        SpectraOracle().realizable(Specification.parse(SIMPLE))


def test_a_play_comes_back_under_our_names_and_values(spectra):
    spectra(
        f"{UNREALIZABLE}\n"
        "print('automaton:\\nINI -> S0 {x_in:x_sys, A_2[0]:true, v:3} / {x_Zn:x_2};')\n"
        "print('S0 -> S0 {x_in:x_sys, A_2[0]:true, v:3} / {x_Zn:x_2};')"
    )
    head = "module M env {A, ^sys} ^in; env boolean[1] A; env Real(-1..1, 0.5) v; sys {1, 2} Zn;"
    play = SpectraOracle().counter_play(Specification.parse(f"{head} gar GF v < 0;"))
    assert play.states == ({"in": "sys", "A[0]": True, "v": 0.5, "Zn": "2"},)


def test_a_counter_strategy_of_another_game_is_refused(replaying, recordings):
    spec = Specification.load(recordings / "minepump_unrealizable.spectra").edited({"guarantee2_1": None})
    with pytest.raises(ToolError, match="does not fit"):
        replaying("counter_strategy").counter_play(spec)


def test_a_core_takes_repeated_checks(spectra):
    spectra(
        "text = Path(sys.argv[2]).read_text()\n"
        "conflict = 'gar go_on:' in text and 'gar stop:' in text\n"
        "print('Result: Specification is', 'un' * conflict + 'realizable')"
    )
    text = SIMPLE + "guarantee -- go on\n G s; gar other: GF s; gar stop: G !s;"
    assert SpectraOracle().core(Specification.parse(text)) == ("go on", "stop")
    assert SpectraOracle().core(Specification.parse(SIMPLE)) == ()


def test_without_cudd_it_runs_on_java_bdds_and_says_so(spectra, tmp_path, caplog):
    spectra(f"{REALIZABLE} if '--jtlv' in sys.argv else sys.exit('java.lang.UnsatisfiedLinkError: no cudd')")
    oracle = SpectraOracle()
    assert all(oracle.realizable(Specification.parse(SIMPLE)) for _ in range(2))
    assert [line.endswith("--jtlv") for line in (tmp_path / "calls").read_text().splitlines()] == [
        False,
        True,
        True,
    ]
    assert "cannot load CUDD" in caplog.text


def test_synthesis_imports_the_export(replaying, recordings, cli, tmp_path):
    source = recordings / "minepump.spectra"
    copying = (
        "out = Path(sys.argv[sys.argv.index('-o') + 1], 'jit'); out.mkdir(parents=True)\n"
        f"for file in Path({str(recordings / 'minepump_jit_jtlv' / 'jit')!r}).iterdir():\n"
        "    (out / file.name).write_bytes(file.read_bytes())"
    )
    replaying("jit_jtlv", copying)
    assert cli("synth", source, "--oracle", "spectra", "-o", "m.shield").code == 0
    assert "|-s|-o|" in (tmp_path / "calls").read_text()
    assert Shield.load(tmp_path / "m.shield").to_bytes() == synthesize(Specification.load(source)).to_bytes()
    with pytest.raises(UnrealizableError):
        replaying("synth_unrealizable").synthesize(Specification.load(source))
    with pytest.raises(ToolError, match="no usable export"):
        replaying("jit_jtlv").synthesize(Specification.load(source))


def test_cross_check_fails_loudly_when_the_oracles_disagree(spectra, cli, tmp_path):
    (tmp_path / "yes.spectra").write_text(SIMPLE)
    (tmp_path / "no.spectra").write_text(SIMPLE + "gar GF s;")
    spectra(REALIZABLE)
    assert cli("check", "yes.spectra", "--cross-check", "--json").json["confirmed_by"] == "spectra"
    outcome = cli("check", "no.spectra", "--cross-check")
    assert outcome.code == 2
    assert "disagree" in outcome.stderr


def test_a_missing_spectra_is_exit_2_with_how_to_get_it(scratch, cli, tmp_path):
    (tmp_path / "m.spectra").write_text(SIMPLE)
    outcome = cli("check", "m.spectra", "--oracle", "spectra", "--json")
    assert outcome.code == 2
    assert "SPECTRA_JAR" in outcome.json["error"]
