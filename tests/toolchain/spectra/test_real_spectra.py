"""The real Spectra, when SPECTRA_CLI or SPECTRA_JAR is set, against the embedded solver."""

import os

import pytest

from repairrl._support.resources import spec_path
from repairrl.game.oracle import EmbeddedOracle
from repairrl.spec import Specification
from repairrl.synthesis.shields import synthesize
from repairrl.toolchain.spectra.oracle import SpectraOracle
from tests.generators import random_spec

pytestmark = [
    pytest.mark.spectra,
    pytest.mark.skipif(
        not (os.environ.get("SPECTRA_CLI") or os.environ.get("SPECTRA_JAR")),
        reason="needs the real Spectra: set SPECTRA_CLI or SPECTRA_JAR",
    ),
]


@pytest.fixture(scope="module")
def oracle():
    return SpectraOracle(timeout=120)


@pytest.mark.parametrize("seed", range(12))
def test_it_agrees_on_random_specifications_and_its_plays_fit(oracle, seed):
    spec = random_spec(seed)
    assert (oracle.counter_play(spec) is None) == EmbeddedOracle().realizable(spec)


@pytest.mark.parametrize(
    "formula",
    [
        "alw !(x <= 1)",
        "alw y = x / 2",
        "alw a.min <= a[1] & y != 7",
        "alw (true T false)",
        "G x = 2 -> F(y = 0)",
    ],
)
def test_the_text_that_it_is_given_avoids_its_bugs(oracle, formula):
    spec = Specification.parse(
        f"module M env Int(2..5) x; env Int(0..3)[2] a; sys Int(0..3) y; gar {formula};"
    )
    assert oracle.realizable(spec) == EmbeddedOracle().realizable(spec)


def test_minepump(oracle):
    spec = Specification.load(spec_path("minepump"))
    assert not oracle.well_separated(spec)
    assert oracle.core(spec.edited({"assumption2": None})) == ("guarantee1", "guarantee2")
    assert oracle.synthesize(spec).to_bytes() == synthesize(spec).to_bytes()


@pytest.mark.parametrize("name", ["Zn", "^in", "^out", "util_0", "ite", "HIGH"])
def test_it_is_given_no_name_that_it_refuses(oracle, name):
    head = f"module M env {{HIGH, ^sys}} e; sys boolean {name};"
    spec = Specification.parse(f"{head} gar alw {name} <-> e = ^sys;")
    assert oracle.synthesize(spec).to_bytes() == synthesize(spec).to_bytes()
    assert oracle.counter_play(Specification.parse(f"{head} gar GF {name} & e = ^sys;")).loop is not None
