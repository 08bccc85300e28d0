"""A model's listed cells: a game on arrays, repaired by a margin."""
