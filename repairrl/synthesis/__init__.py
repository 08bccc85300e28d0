"""From a solved game to the runtime's tables."""
