"""Weakening the assumptions until they admit what was seen."""
