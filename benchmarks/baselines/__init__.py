"""Other people's tools, for comparison. Each is a script, since it may need a Python of its own."""
