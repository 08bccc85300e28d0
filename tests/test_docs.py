import doctest
import importlib
import re
import shutil
from pathlib import Path

import pytest

import repairrl.runtime
from repairrl.errors import ToolError
from tests.compatibility.worlds import LABELS, Tank

griffe = pytest.importorskip("griffe", reason="needs the 'docs' extra")

from tools import manual  # noqa: E402

ROOT = Path(__file__).parent.parent
PUBLIC = [member for members in manual.public_names().values() for member in members]
EXAMPLES = {
    part.path: part
    for owner in PUBLIC
    for part in (owner, *manual.members_of(owner))
    if part.docstring and ">>>" in part.docstring.value
}


def test_the_reference_has_every_exported_name():
    exported = {*repairrl._HOMES, *repairrl.__all__, *repairrl.runtime.__all__}
    assert exported <= {member.name for member in PUBLIC}


def test_every_public_name_has_its_arguments_result_errors_and_an_example():
    assert list(manual.all_gaps()) == []


def test_what_a_docstring_lacks_is_found():
    source = '''
    def mix(a, b) -> int:
        """Mix them.

        Args:
            a: The first.
        """
    '''
    with griffe.temporary_visited_module(source) as module:
        found = list(manual.gaps(module["mix"], needs_example=True))
    assert found == ["no example", "no Args for b", "no Returns", "no Raises"]


@pytest.mark.parametrize("path", EXAMPLES)
def test_an_example_prints_what_it_says(path, tmp_path, monkeypatch):
    """It runs in a copy of the repository's root, with the names of its own module."""
    for folder in ("examples", "specs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    part = EXAMPLES[path]
    try:
        names = dict(vars(importlib.import_module(part.module.path)))
    except ToolError as error:
        pytest.skip(str(error))
    example = doctest.DocTestParser().get_doctest(part.docstring.value, names, path, None, None)
    try:
        doctest.DebugRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(example)
    except doctest.DocTestFailure as failure:
        pytest.fail(f"{failure.example.source}printed {failure.got!r}, not {failure.example.want!r}")
    except doctest.UnexpectedException as failure:
        error = failure.exc_info[1]
        if isinstance(error, ToolError) and "extra" in str(error):
            pytest.skip(str(error))
        if isinstance(error, ModuleNotFoundError) and error.name in (
            "torch",
            "stable_baselines3",
            "sb3_contrib",
        ):
            pytest.skip(str(error))
        raise error from None


def test_every_link_in_the_docs_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            if target.parent.name == "reference":  # Generated, so the strict build checks these.
                continue
            assert target.exists(), f"{page.name}: {path}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {path}#{anchor}"


def test_the_tank_on_the_concepts_page_behaves_as_it_is_told():
    (text,) = re.findall(r"```spectra\n(.*?)```", (ROOT / "docs/concepts.md").read_text(), re.DOTALL)
    env = repairrl.ShieldWrapper(Tank(inflow=2), repairrl.Specification.parse(text), **LABELS)

    def play(*actions):
        env.reset(seed=0)
        level, *_, info = [env.step(action) for action in actions][-1]
        return level, bool(env.action_masks()[1]), info["shield"]["recovering"]

    assert play(1, 1) == (14, True, False)
    assert play(1, 1, 1, 0) == (15, False, False)
    env.unwrapped.inflow = 3
    assert env.step(0)[0] == 14
    level, *_, info = env.step(1)
    assert (level, info["shield"]["recovering"], env.action_masks().tolist()) == (17, True, [True, False])
    assert "next(level) <= level + 3" in env.specification.text
    assert play(1, 0, 0, 1) == (14, False, False)


def test_the_home_pages_example_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/index.md").read_text(), re.DOTALL)
    exec(example, {})
    assert "'overridden': False" in capsys.readouterr().out
