"""Spectra text as a typed tree, and single formulas back as text."""

from repairrl.spec.syntax import nodes


def __getattr__(name: str) -> object:
    """Stored pickles of edited specifications name the tree's nodes as members of this package."""
    return getattr(nodes, name)
