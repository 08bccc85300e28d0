"""Proofs about a trained network. Needs the `verify` extra."""

from repairrl.verify.api import Verification, verify_network

__all__ = ["Verification", "verify_network"]
