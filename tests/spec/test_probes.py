"""Spectra's recorded answers to small specifications, one point of semantics each."""

import csv

import pytest

from repairrl.errors import InputError
from repairrl.game.oracle import EmbeddedOracle
from repairrl.spec import Specification
from repairrl.spec.printing.official import flatten

# Each is explained in docs/language.md.
DIFFERENCES = {
    "asm_GF_next": "realizable",
    "gar_GF_next": "realizable",
    "not_prev_unparenthesised": "realizable",
    "prev_not_initially": "realizable",
    "bool_eq_capital": "realizable",
    "bool_const_case": "realizable",
    "enum_numeric": "realizable",
    "in_inside_define": "realizable",
    "int_const_out_of_range": "realizable",
    "int_div_const": "realizable",
    "int_div_define": "realizable",
    "int_div_var": "realizable",
    "int_le_below_range": "realizable",
    "array_max_gar": "realizable",
    "array_min_gar": "realizable",
    "triggered_true_false": "unrealizable",
    "asm_next_monitor": "error",
    "asm_next_sys_via_define": "error",
    "asm_next_sys_via_predicate": "error",
    "existential_ignored": "error",
}


def verdict(spec):
    return "realizable" if EmbeddedOracle().realizable(spec) else "unrealizable"


@pytest.fixture(scope="module")
def probes(shared):
    folder = shared / "spectra" / "probes"
    loaded = []
    for row in csv.DictReader((folder / "probes.tsv").read_text().splitlines(), delimiter="\t"):
        try:
            spec = Specification.load(folder / f"{row['probe']}.spectra")
        except InputError:
            spec = None
        loaded.append((row["probe"], row["cudd"], spec))
    return loaded


def test_only_the_documented_probes_differ(probes):
    ours = {name: verdict(spec) if spec else "error" for name, _, spec in probes}
    assert len(ours) == 106
    assert {name: ours[name] for name, theirs, _ in probes if ours[name] != theirs} == DIFFERENCES


def test_what_spectra_misreads_is_not_portable(probes):
    misread = {name for name, _, spec in probes if spec and name in DIFFERENCES}
    # These meet a bug or a hole of Spectra's, and get the right verdict from it all the same.
    lucky = {"array_max_is_upper", "triggered_false_true", "asm_next_prev", "gar_GF_next_via_define"}
    assert {name for name, _, spec in probes if spec and not spec.portable} == misread | lucky


def test_every_rewriting_is_portable_and_keeps_the_verdict(probes):
    for name, _, spec in probes:
        if spec is None or name == "enum_numeric":
            continue
        flat = [flatten(spec.name, spec.kernel, reader=reader).text for reader in ("person", "jar")]
        for text in (spec.portable_text(), *flat):
            again = Specification.parse(text, imports={})
            assert again.portable, name
            assert verdict(again) == verdict(spec), name


def test_printing_keeps_the_tree(probes):
    for name, _, spec in probes:
        if spec:
            assert Specification.parse(spec.formatted(), imports=spec.imports).module == spec.module, name


def test_a_sample_of_the_corpus_gets_spectras_verdict_and_prints_back(shared):
    folder = shared / "spectra"
    rows = csv.DictReader((folder / "verdicts.tsv").read_text().splitlines(), delimiter="\t")
    quick = [row for row in rows if row["verdict"].endswith("realizable") and float(row["cpu_seconds"]) < 0.1]
    assert len(quick[::8]) > 8
    for row in quick[::8]:
        spec = Specification.load(folder / "corpus" / row["path"])
        assert verdict(spec) == row["verdict"], row["path"]
        assert Specification.parse(spec.formatted(), imports=spec.imports).module == spec.module
