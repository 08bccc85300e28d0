"""Plumbing that every layer may use: files, optional imports, resources and limits."""
