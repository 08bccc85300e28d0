"""Specifications as symbolic GR(1) games: solving them, explaining them, and making shields of them."""
