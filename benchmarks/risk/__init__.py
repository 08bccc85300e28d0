"""Shields with a bound on risk."""
