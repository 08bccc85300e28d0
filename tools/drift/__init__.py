"""Worlds that drift, for `tools/bench_drift.py`. Each module with a `CASES` list adds rows to it."""
