"""How fast specifications are decided."""
