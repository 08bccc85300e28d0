"""Readers of networks and properties."""
