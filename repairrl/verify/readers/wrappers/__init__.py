"""Reads the wrappers between an environment and its policy. What cannot be read is refused by name."""
