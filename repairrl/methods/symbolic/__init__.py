"""Written assumptions: a GR(1) game, whose winning region is the filter."""
