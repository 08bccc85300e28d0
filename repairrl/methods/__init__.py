"""The ways to build and repair a shield. Each has a folder here, and a line in `runtime/registry.py`."""
