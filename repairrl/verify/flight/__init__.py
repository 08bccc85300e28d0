"""Where a collision-avoidance policy is provably safe, and a guard for everywhere else."""

from repairrl.verify.flight.guard import FlightGuard
from repairrl.verify.flight.proof import FlightProof
from repairrl.verify.flight.run import verify_flight

__all__ = ["FlightGuard", "FlightProof", "verify_flight"]
