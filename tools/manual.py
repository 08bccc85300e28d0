"""MkDocs hooks that add the API reference and the examples to the manual.

`python -m tools.manual` lists what the docstrings of the public names still lack.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

ROOT = Path(__file__).parent.parent

# Users get these from a method, so their constructors are not public.
NEVER_CONSTRUCTED = {"Episode", "Model", "Monitor", "Shield", "Specification"}

PAGES = {
    "wrappers": ("Wrappers", "Import these from `repairrl`."),
    "specifications": ("Specifications", "Import these from `repairrl`."),
    "runtime": ("Runtime", "Import these from `repairrl.runtime`, which needs only the standard library."),
    "models": ("Models", "Import these from `repairrl`."),
    "verification": ("Verification", "Import these from `repairrl`. They need the `verify` extra."),
    "results": ("Result types", "The functions and wrappers return these read-only objects."),
    "environments": ("Environments", "Make these with `gymnasium.make`. Each is in `repairrl.envs`."),
    "errors": ("Errors", "Import these from `repairrl.errors`."),
}
_PAGE_OF_PACKAGE = {"verify": "verification", "envs": "environments"}
_ENVIRONMENT_NAMES = re.compile(r"\w+Env|label_\w+|specification_text")

Documented = griffe.Class | griffe.Function


@functools.cache
def public_names() -> dict[str, list[Documented]]:
    """The public classes and functions, by page. They are read from the source, which imports nothing."""
    package = griffe.load("repairrl", search_paths=[ROOT], resolve_aliases=True)
    exported = [
        *(member for member in package.members.values() if _is_ours(member) and not member.is_module),
        *(package["runtime"][str(name)] for name in package["runtime"].exports),
        *package["errors"].classes.values(),
        *(
            member
            for module in package["envs"].modules.values()
            if not module.is_alias
            for name, member in module.members.items()
            if _ENVIRONMENT_NAMES.fullmatch(name) and not member.is_alias
        ),
    ]
    found = {m.path: m for m in map(_target, exported) if m.is_class or m.is_function}
    pages: dict[str, list[Documented]] = {page: [] for page in PAGES}
    for member in found.values():
        home = member.path.split(".")[1]
        pages[_PAGE_OF_PACKAGE.get(home, home if home in PAGES else "specifications")].append(member)
    waiting = list(found.values())
    while waiting:
        for result in _results_of(waiting.pop(0)):
            if result.path not in found:
                found[result.path] = result
                pages["results"].append(result)
                waiting.append(result)
    pages["wrappers"].sort(key=lambda member: member.name != "ShieldWrapper")
    return {page: members for page, members in pages.items() if members}


def _is_ours(member: Any) -> bool:
    path = member.target_path if member.is_alias else member.path
    return path.startswith("repairrl.") and not member.name.startswith("_")


def _target(member: Any) -> Any:
    return member.final_target if member.is_alias else member


def members_of(owner: Documented) -> list[Any]:
    """Its public members, with the inherited ones."""
    return [_target(m) for name, m in owner.all_members.items() if not name.startswith("_")]


def _is_dataclass(member: Any) -> bool:
    return member.is_class and "dataclass" in member.labels


def _results_of(owner: Documented) -> Iterator[griffe.Class]:
    """The dataclasses that it returns or holds. A specification's syntax tree is not public."""
    for member in [owner] if owner.is_function else members_of(owner):
        annotation = getattr(member, "annotation", None)
        for part in annotation.iterate(flat=True) if isinstance(annotation, griffe.Expr) else ():
            if isinstance(part, griffe.ExprName) and part.canonical_path.startswith("repairrl."):
                result = _target(owner.modules_collection[part.canonical_path])
                if _is_dataclass(result) and not result.path.startswith("repairrl.spec."):
                    yield result


def gaps(owner: Documented, *, needs_example: bool) -> Iterator[str]:
    """What is missing from the docstring of a public name, and from those of its members."""
    sections = _sections(owner)
    if not owner.docstring:
        yield "no docstring"
    if needs_example and not (owner.docstring and ">>>" in owner.docstring.value):
        yield "no example"
    if owner.is_function:
        yield from _call_gaps(owner, sections)
        return
    if not _is_dataclass(owner) and owner.name not in NEVER_CONSTRUCTED and "__init__" in owner.members:
        yield from _call_gaps(owner["__init__"], sections)
    texts = [kind.docstring.value for kind in (owner, *owner.mro()) if kind.docstring]
    described = {name for text in texts for name in re.findall(r"(?m)(?:`|^    )(\w+)[`:]", text)}
    for member in members_of(owner):
        if member.docstring and member.is_function:
            yield from (f"{member.name}: {gap}" for gap in _call_gaps(member, _sections(member)))
        elif not member.docstring and member.name not in described and not _is_foreign(owner, member):
            yield f"{member.name}: not described"


def _is_foreign(owner: griffe.Class, member: Any) -> bool:
    """Whether the member may be one that Gymnasium or stable-baselines3 describes."""
    bases = (base.canonical_path for kind in (owner, *owner.mro()) for base in kind.bases)
    extends_a_library = any(base.startswith(("gymnasium.", "stable_baselines3.")) for base in bases)
    return extends_a_library and "property" not in member.labels and member.name != "action_masks"


def _sections(member: Any) -> dict[str, list[str]]:
    parsed = member.docstring.parse("google", warnings=False) if member.docstring else ()
    named = ("parameters", "attributes")
    return {s.kind.value: [x.name.lstrip("*") for x in s.value if s.kind.value in named] for s in parsed}


def _call_gaps(function: griffe.Function, sections: dict[str, list[str]]) -> Iterator[str]:
    arguments = [parameter.name for parameter in function.parameters if parameter.name not in ("self", "cls")]
    if missing := [name for name in arguments if name not in sections.get("parameters", ())]:
        yield f"no Args for {', '.join(missing)}"
    # The summary of a method without arguments says what it returns.
    if arguments and str(function.returns) != "None" and not {"returns", "yields"} & set(sections):
        yield "no Returns"
    raises = any(
        isinstance(node, ast.Raise) for node in ast.walk(ast.parse(textwrap.dedent(function.source)))
    )
    can_fail = raises or (function.parent.is_module and not function.path.startswith("repairrl.envs."))
    if can_fail and "raises" not in sections:
        yield "no Raises"


def all_gaps() -> list[str]:
    """Result types and errors appear in the examples of the functions that give them."""
    return [
        f"{member.path}: {gap}"
        for page, members in public_names().items()
        for member in members
        for gap in gaps(member, needs_example=page not in ("results", "errors") and not _is_dataclass(member))
    ]


class LiteralDefaults(griffe.Extension):
    """Show a default such as `Options.penalty` or `EPISODE_STEPS` as the value that it stands for."""

    def on_function(self, *, func: griffe.Function, **_: Any) -> None:
        for parameter in func.parameters:
            if isinstance(parameter.default, griffe.ExprName | griffe.ExprAttribute):
                with contextlib.suppress(KeyError, griffe.AliasResolutionError):
                    named = func.modules_collection[parameter.default.canonical_path]
                    if named.is_attribute and isinstance(named.value, str):
                        parameter.default = named.value


def _reference_page(page: str) -> str:
    title, introduction = PAGES[page]
    lines = [f"# {title}", "", introduction]
    for member in public_names()[page]:
        lines += ["", f"::: {member.path}"]
        if _is_dataclass(member) or member.name in NEVER_CONSTRUCTED:
            lines += ["    options:", "      merge_init_into_class: false"]
    return "\n".join(lines)


def _examples() -> dict[str, Path]:
    files = sorted(path for path in (ROOT / "examples").iterdir() if path.suffix in (".py", ".spectra"))
    return {f"examples/{path.name}.md": path for path in files}


def on_config(config: Any) -> None:
    public_names.cache_clear()
    sections = {title: pages for entry in config.nav for title, pages in entry.items()}
    sections["Examples"][:] = [page for page, path in _examples().items() if path.suffix == ".py"]
    sections["API reference"][:] = [f"reference/{page}.md" for page in public_names()]
    listed = {page for pages in sections.values() for page in ([pages] if isinstance(pages, str) else pages)}
    sections["Guides"] += sorted({path.name for path in Path(config.docs_dir).glob("*.md")} - listed)


def on_files(files: Any, config: Any) -> None:
    from mkdocs.structure.files import File, InclusionLevel

    for page in public_names():
        files.append(File.generated(config, f"reference/{page}.md", content=_reference_page(page)))
    for page, path in _examples().items():
        language = "python" if path.suffix == ".py" else "spectra"
        content = f"# {path.name}\n\n```{language}\n{path.read_text(encoding='utf-8')}```\n"
        files.append(File.generated(config, page, content=content, inclusion=InclusionLevel.NOT_IN_NAV))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """The pages are written to be read in the repository too, where links and tables differ a little."""
    markdown = re.sub(r"\]\(\.\./(examples/[\w.]+)\)", r"](\1.md)", markdown)
    return re.sub(r"(?m)^\|.*", _table_row, markdown)


def _table_row(row: re.Match[str]) -> str:
    """A bar in code needs no backslash here, and a number stays on one line with its unit."""
    text = re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0])
    return re.sub(r"(?<=\d) (?=(?:[kMG]B|[mµ]?s)\b)", "\N{NO-BREAK SPACE}", text)


if __name__ == "__main__":
    sys.exit("\n".join(all_gaps()) or 0)
