"""A shield as C, for a controller on a chip.

The runtime works each answer out when it is first asked for. Here all answers are worked out at once, as
BDDs over the bits of a step (`circuit`, `logic`), and stored as one diagram (`diagram`). The C only walks it.
"""
