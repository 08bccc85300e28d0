"""How good repairs are, and how long they take."""
