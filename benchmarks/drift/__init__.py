"""Worlds that drift, for `drift.arms`. Each module with a `CASES` list adds rows to it."""
