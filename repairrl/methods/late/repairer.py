"""A saved shield with a queue of commands may begin a new run. Its repairs keep the queue."""

from repairrl.methods.grid.repairer import REPAIRER

__all__ = ["REPAIRER"]
