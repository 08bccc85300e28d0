"""Shields for chance: least risks on a model's odds, and the test and repair for odds that drift."""
