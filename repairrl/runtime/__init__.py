"""Load a shield file, monitor and decide, with nothing but the standard library."""

from repairrl.runtime.decision import Decision, Step
from repairrl.runtime.episode import Episode
from repairrl.runtime.monitor import Monitor
from repairrl.runtime.shield import Shield
from repairrl.runtime.violation import Violation

__all__ = ["Decision", "Episode", "Monitor", "Shield", "Step", "Violation"]
