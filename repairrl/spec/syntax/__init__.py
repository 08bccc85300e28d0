"""Spectra text as a typed tree, and single formulas back as text."""
