"""Weakening the guarantees until the game can be won again."""
