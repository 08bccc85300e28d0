"""The specifications and templates that ship with the package."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2


def data_root() -> Path:
    """The folder of the shipped files: `_data` in a wheel, and the repository's root in a checkout."""
    package = Path(__file__).parents[1]
    return package / "_data" if (package / "_data").is_dir() else package.parent


def spec_path(name: str) -> Path:
    """The shipped specification `specs/<name>.spectra`."""
    return data_root() / "specs" / f"{name}.spectra"


@functools.cache
def _environment() -> jinja2.Environment:
    import jinja2

    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(data_root() / "templates"),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )


def render(template: str, /, **context: object) -> str:
    """Render `templates/<template>`. Values are escaped in templates named `*.html.j2`."""
    return _environment().get_template(template).render(context)
