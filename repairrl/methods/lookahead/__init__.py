"""Allows an action if a backup policy keeps the guarantees after it, in a simulation."""
