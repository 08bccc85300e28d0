"""A world's dynamics as arrays, from a simulator, a table or traces, and the games played on them."""
