from repairrl.spec import Specification

TEXT = "spec M // caf\u00e9\ninput boolean e;sys boolean s;\nguarantee -- answer\n G((e)->F(!PREV(s)));\n"


def test_format_prints_the_standard_layout(cli, tmp_path):
    (tmp_path / "m.spectra").write_text(TEXT, encoding="utf-8")
    assert cli("format", "m.spectra").stdout == (
        "module M // caf\u00e9\nenv boolean e;\nsys boolean s;\n"
        "guarantee -- answer\n    G(e -> F(!(PREV(s))));\n"
    )


def test_portable_rewrites_in_place(cli, tmp_path):
    (tmp_path / "m.spectra").write_text(TEXT, encoding="utf-8")
    assert cli("format", "m.spectra", "--portable", "-o", "m.spectra", "--json").json["portable"]
    spec = Specification.load(tmp_path / "m.spectra")
    assert spec.portable
    assert "caf\u00e9" in spec.text
    assert [guarantee.name for guarantee in spec.guarantees] == ["answer"]


def test_a_mistake_is_exit_2_and_writes_nothing(cli, tmp_path):
    (tmp_path / "m.spectra").write_text("module M\ngar G oops;")
    outcome = cli("format", "m.spectra", "-o", "out.spectra")
    assert outcome.code == 2
    assert "m.spectra:2:7: Unknown name 'oops'" in outcome.stderr
    assert not (tmp_path / "out.spectra").exists()


def test_real_variables_are_not_lost_to_a_portable_form_in_place(cli, tmp_path):
    text = "module M env Real(0..1, 0.25) x; sys boolean s; gar G(x >= 0.5 -> s);"
    (tmp_path / "m.spectra").write_text(text)
    assert cli("format", "m.spectra", "--portable", "-o", "m.spectra").code == 2
    assert (tmp_path / "m.spectra").read_text() == text
