"""Spectra text as a typed tree, and single formulas back as text."""

from repairrl.migrations.pickles import former_names

__getattr__ = former_names(__name__)
