from repairrl.toolchain.spectra.transcript import START, read_transcript

# By transcript: the verdict, and a part of the error with its details.
EXPECTED = {
    "counter_strategy": (False, None),
    "counter_strategy_cudd": (False, None),
    "counter_strategy_enum": (False, None),
    "counter_strategy_jtlv_format": (False, None),
    "counter_strategy_realizable": (True, None),
    "empty_file": (None, "BasicIndexOutOfBoundsException"),
    "jit_jtlv": (True, None),
    "missing_file": (None, "FileNotFoundException"),
    "no_args": (None, "No Spectra file name provided"),
    "realizable_cudd": (True, None),
    "realizable_jtlv": (True, None),
    "static_cudd": (True, None),
    "static_enum_jtlv": (True, None),
    "static_jtlv": (True, None),
    "syntax_error": (None, "missing ';' at 'sys'"),
    "synth_unrealizable": (False, None),
    "unknown_flag": (None, "Unrecognized option: --nope"),
    "unrealizable_cudd": (False, None),
    "unrealizable_jtlv": (False, None),
    "well_separation": (None, None),
}


def recorded(recordings, name):
    out, err, code = ((recordings / f"{name}.{part}").read_text() for part in ("stdout", "stderr", "exit"))
    return read_transcript(out, err, int(code))


def test_every_recorded_transcript(recordings):
    assert {path.stem for path in recordings.glob("*.cmd")} == EXPECTED.keys()
    for name, (realizable, error) in EXPECTED.items():
        said = recorded(recordings, name)
        assert said.realizable is realizable, name
        assert error in f"{said.error} {said.details}" if said.error else error is None, name
        assert "log4j" not in said.details
        assert said.well_separated is (False if name == "well_separation" else None), name
        assert bool(said.strategy) == (name.startswith("counter") and not realizable), name


def test_both_formats_give_the_same_counter_strategy(recordings):
    def plays(name):
        strategy = recorded(recordings, name).strategy
        return {
            tuple(edge.values[v] for edge in (first, second) for v in ("highwater", "methane", "pump"))
            for first in strategy[START]
            for second in strategy[first.target]
            if second.target not in strategy
        }

    start = ("false", "false", "false", "true", "true")
    assert (
        plays("counter_strategy")
        == plays("counter_strategy_jtlv_format")
        == {(*start, "false"), (*start, "true")}
    )


def test_contradictory_results_are_no_verdict():
    both = "Result: Specification is realizable\r\nResult: Specification is unrealizable\r\n"
    assert read_transcript(both, "", 0).realizable is None
