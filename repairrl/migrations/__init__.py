"""Stored formats of earlier releases, read as data and turned into today's."""
