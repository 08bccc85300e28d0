import random
from pathlib import Path

import pytest
from lark import Token as LarkToken
from lark import Tree, UnexpectedInput

from repairrl.spec.syntax import lalr, parser
from repairrl.spec.syntax.builder import Builder
from tests.generators import random_text


class Recorder:
    def __getattr__(self, name):
        return lambda children: Tree(name, children)


def plain(node):
    if isinstance(node, Tree):
        return str(node.data), [plain(child) for child in node.children]
    if isinstance(node, LarkToken | lalr.Token):
        return node.type, node.value, node.start_pos, node.end_pos, node.line, node.column
    return node


def agree(text):
    """Whether the text parses. Both parsers must say the same, and build the same tree."""
    try:
        expected = plain(parser._lark().parse(text))
    except UnexpectedInput:
        with pytest.raises(lalr.NoParseError):
            lalr.parse(parser._tables(), Recorder(), text)
        return False
    assert plain(lalr.parse(parser._tables(), Recorder(), text)) == expected, text
    return True


def test_trees_and_positions_are_those_of_lark():
    texts = [path.read_text(encoding="utf-8") for path in Path("specs").glob("*.spectra")]
    assert all(map(agree, [*texts, *(text.replace("\n", "\r\n") for text in texts), "\n\nmodule M"]))


def test_every_construct_of_the_probes_parses_alike(shared):
    paths = sorted((shared / "spectra" / "probes").glob("*.spectra"))
    assert sum(agree(path.read_text(encoding="utf-8")) for path in paths) > 90


def test_damaged_texts_are_refused_or_read_alike():
    verdicts = []
    for seed in range(150):
        rng, text = random.Random(seed), random_text(seed)
        at = rng.randrange(len(text))
        mark = rng.choice(["", " ", "\n", "(", "!", "-", "--", "/*", "é", "'", ";", "G", "1", "..", "^"])
        verdicts.append(agree(text[:at] + mark + text[at + rng.randint(0, 2) :]))
    assert 20 < sum(verdicts) < 130
    assert not agree("")


def test_the_builder_has_a_method_for_each_rule_that_needs_one():
    assert all(
        hasattr(Builder, method)
        for _, _, _, method, single in parser._tables().rules
        if method and not single
    )


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:999], lambda data: data.replace(b"Spectra", b"Another")]
)
def test_damaged_or_stale_tables_are_built_again(damage, tmp_path, monkeypatch):
    parser._lark()
    monkeypatch.setattr(parser, "_CACHE", tmp_path)
    tables = parser._tables.__wrapped__()
    (path,) = tmp_path.iterdir()
    path.write_bytes(damaged := damage(path.read_bytes()))
    assert parser._tables.__wrapped__() == tables
    assert path.read_bytes() != damaged
