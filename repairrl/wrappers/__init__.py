"""Thin adapters of the supervisor to Gymnasium and stable-baselines3."""
