"""Proofs about networks."""
