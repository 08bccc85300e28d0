"""Spectra text and its typed, immutable syntax tree."""

from repairrl.spec.specification import Specification

__all__ = ["Specification"]
