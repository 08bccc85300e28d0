"""`python -m benchmarks NAME ...` runs one benchmark. Without a name, it lists them all."""

import ast
import importlib
import sys
from difflib import get_close_matches
from pathlib import Path

FOLDER = Path(__file__).parent


def find_benchmarks() -> dict[str, str]:
    """Each module or package with a `main()`, and its docstring's first line. None is imported: too slow."""
    found = {}
    for path in sorted([*FOLDER.rglob("[!_]*.py"), *FOLDER.glob("*/__init__.py")]):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        runs = any(isinstance(node, ast.FunctionDef) and node.name == "main" for node in tree.body)
        if runs and path.parent.name != "baselines":
            name = ".".join(path.relative_to(FOLDER).with_suffix("").parts).removesuffix(".__init__")
            found[name] = (ast.get_docstring(tree) or "").partition("\n")[0]
    return found


def main() -> int | None:
    found = find_benchmarks()
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in found:
        sys.argv = [f"benchmarks {name}", *arguments]
        return importlib.import_module(f"benchmarks.{name}").main()
    if name not in ("-h", "--help"):
        close = [other for other in found if name in other.split(".")] or get_close_matches(name, found)
        print(f"There is no benchmark {name!r}. Choose from: {', '.join(close or found)}.", file=sys.stderr)
        return 2
    print("Usage: python -m benchmarks NAME [--help] ...\n")
    for name, summary in found.items():
        print(f"{name:20}{summary}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
