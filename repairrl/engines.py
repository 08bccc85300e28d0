"""Oracles and learners by name. A missing external tool is an error, never a switch of engine."""

from __future__ import annotations

from typing import TYPE_CHECKING

from repairrl.errors import InputError

if TYPE_CHECKING:
    from repairrl.game.oracle import Oracle
    from repairrl.repair.learning.learner import Learner


def get_oracle(name: str) -> Oracle:
    if name == "embedded":
        from repairrl.game.oracle import EmbeddedOracle

        return EmbeddedOracle()
    if name == "spectra":
        from repairrl.toolchain.spectra.oracle import SpectraOracle

        return SpectraOracle()
    raise InputError(f"Unknown oracle {name!r}: use 'embedded' or 'spectra'.")


def get_learner(name: str) -> Learner:
    if name == "clingo":
        from repairrl.repair.learning.learner import ClingoLearner

        return ClingoLearner()
    if name == "ilasp":
        from repairrl.toolchain.ilasp import IlaspLearner

        return IlaspLearner()
    raise InputError(f"Unknown learner {name!r}: use 'clingo' or 'ilasp'.")
