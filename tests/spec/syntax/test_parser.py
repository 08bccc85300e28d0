from repairrl.spec.syntax import parser
from repairrl.spec.syntax.builder import Builder

TEXT = "module M env boolean a; sys boolean b; gar G(a -> next(b));"


def parsed_with(cache, monkeypatch):
    monkeypatch.setattr(parser, "_CACHE", cache)
    return parser._parser.__wrapped__().parse(TEXT)


def test_the_builder_has_a_method_for_each_rule_that_needs_one():
    names = {
        rule.alias or rule.origin.name
        for rule in parser._parser().rules
        if rule.alias or not rule.options.expand1
    }
    assert [name for name in names if not name.startswith("_") and not hasattr(Builder, name)] == []


def test_a_damaged_cache_is_built_again(tmp_path, monkeypatch, capfd):
    expected, cache = parser._parser().parse(TEXT), tmp_path / "folder" / "cache"
    assert parsed_with(cache, monkeypatch) == expected
    cache.write_bytes(damaged := cache.read_bytes()[:999])
    assert parsed_with(cache, monkeypatch) == expected
    assert len(cache.read_bytes()) > len(damaged)
    assert parsed_with(cache, monkeypatch) == expected
    assert capfd.readouterr() == ("", "")


def test_it_does_without_a_cache_that_it_cannot_write(tmp_path, monkeypatch, capfd):
    expected = parser._parser().parse(TEXT)
    (tmp_path / "file").touch()
    assert parsed_with(tmp_path / "file" / "folder" / "cache", monkeypatch) == expected
    assert capfd.readouterr() == ("", "")
