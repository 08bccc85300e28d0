"""Whole specifications as text: formatted, edited in place, or portable."""
