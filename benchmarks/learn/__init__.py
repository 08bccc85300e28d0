"""Assumptions learnt from logs."""
