"""Where a policy needs no shield: proofs that its action is one that a shield allows, cell by cell."""

from repairrl.verify.policies.api import certify
from repairrl.verify.policies.certificate import Certificate, Counterexample

__all__ = ["Certificate", "Counterexample", "certify"]
