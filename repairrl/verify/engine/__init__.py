"""Decides whether a box holds an input that meets some constraints."""
