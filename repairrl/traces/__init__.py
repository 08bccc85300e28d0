"""Readers of recorded steps."""
