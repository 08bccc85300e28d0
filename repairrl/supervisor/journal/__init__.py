"""The record of every version of a specification, in memory and on disk."""
