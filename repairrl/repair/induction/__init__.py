"""Learning assumptions from logs, for a specification that has few or none."""
