"""A sweep's tables and pictures."""
