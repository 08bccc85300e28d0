"""Shields on sampled models."""
