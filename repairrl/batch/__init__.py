"""The runtime's decisions for many copies at once, on NumPy.

No rule is written here a second time. Answers come from the runtime, one copy at a time, and are kept in
tables under all that they depend on.
"""
