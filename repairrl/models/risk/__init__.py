"""The path that models of an earlier release name, if they were pickled after they were solved."""
