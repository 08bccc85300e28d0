"""The path that pickled monitors of earlier releases name."""

from typing import Any

from repairrl.migrations import pickles
from repairrl.runtime.shield import Shield


def Judge(tables: Any) -> Shield:
    return Shield(pickles.tables_around(tables))  # type: ignore[arg-type]
