"""Learning a weaker specification from the steps that broke an assumption."""
