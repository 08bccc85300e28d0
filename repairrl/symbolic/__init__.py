"""Variables and formulas as BDDs: back ends, arithmetic, variable order and compilation."""
