"""Simulators that are played while the agent acts, from wherever it is."""
