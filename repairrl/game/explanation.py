"""The path that pickles of release 0.1 name."""

from repairrl.game.explain.explanation import Explanation
from repairrl.game.explain.explanation import QuotedFormula as Source

__all__ = ["Explanation", "Source"]
