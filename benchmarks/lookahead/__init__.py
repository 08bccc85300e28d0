"""Shields that look ahead."""
