"""The real Spectra as an oracle."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from repairrl.errors import InputError, UnrealizableError
from repairrl.game.explain.cores import minimal_formulas
from repairrl.game.game import spectra_game
from repairrl.game.plays import Play
from repairrl.spec.kernel import Formula, Kernel, Rule
from repairrl.spec.printing.official import Flat, flatten
from repairrl.spec.syntax.nodes import Var
from repairrl.spec.syntax.tree import walk
from repairrl.symbolic.arena import Arena
from repairrl.toolchain.process import Workspace
from repairrl.toolchain.spectra.launcher import BUILD_HINT, find_launcher
from repairrl.toolchain.spectra.replay import Mismatch, replay
from repairrl.toolchain.spectra.transcript import KEEP, Transcript, read_transcript
from repairrl.variables import State

if TYPE_CHECKING:
    from repairrl.runtime import Shield
    from repairrl.spec import Specification

logger = logging.getLogger(__name__)

_FILE = "specification.spectra"
_NO_CUDD = re.compile(r"UnsatisfiedLinkError|Could not load BDD package")


class SpectraOracle:
    """Spectra's command line, found through SPECTRA_CLI or SPECTRA_JAR. `timeout` bounds each run of it.

    Spectra is given the kernel: plain variables and formulas, clear of every construct that it gets wrong.
    """

    name = "spectra"

    def __init__(self, *, timeout: float | None = None) -> None:
        self.launcher = find_launcher()
        self._timeout = timeout

    def realizable(self, spec: Specification) -> bool:
        return self._realizable(spec.name, spec.kernel)

    def _realizable(self, module: str, kernel: Kernel) -> bool:
        with Workspace("Spectra") as work:
            return _verdict(work, self._run(work, flatten(module, kernel, reader="jar")))

    def counter_play(self, spec: Specification) -> Play | None:
        flat = flatten(spec.name, spec.kernel, reader="jar")
        with Workspace("Spectra") as work:
            said = self._run(work, flat, "--counter-strategy", partial=True)
            if _verdict(work, said):
                return None
            try:
                # A loss in the first step has no strategy to print, and Spectra may fail to print none.
                return replay(spectra_game(Arena(spec.kernel), spec.kernel), said.strategy or {}, flat.names)
            except Mismatch as mismatch:
                if said.error or not said.strategy:
                    raise work.failure(
                        f"printed no counter-strategy. {said.error or ''}", said.details
                    ) from None
                raise work.failure(f"printed a counter-strategy that does not fit: {mismatch}", "") from None

    def core(self, spec: Specification) -> tuple[str, ...]:
        """The jar has no cores, so this takes a number of runs."""
        if self.realizable(spec):
            return ()
        return minimal_formulas(
            spec.kernel, spec.kernel.guarantees, lambda part: not self._realizable(spec.name, part)
        )

    def well_separated(self, spec: Specification) -> bool:
        with Workspace("Spectra") as work:
            said = self._run(work, flatten(spec.name, spec.kernel, reader="jar"), "--well-separation")
            if said.well_separated is None:
                raise work.failure("did not say whether the specification is well-separated", said.details)
            return said.well_separated

    def synthesize(
        self, spec: Specification, actions: Sequence[State] | None = None, *, ranks: bool = True
    ) -> Shield:
        """A shield inside the winning region that Spectra computes."""
        from repairrl.toolchain.spectra.export import read_export
        from repairrl.toolchain.spectra.importer import Importer, shield_within

        flat = flatten(spec.name, _with_early_assumptions(spec.kernel), reader="jar")
        with Workspace("Spectra") as work:
            said = self._run(work, flat, "-s", "-o", f"{self.launcher.seen_as(work.folder)}/out")
            if not _verdict(work, said):
                raise UnrealizableError(
                    "Spectra finds the specification unrealizable. `repairrl explain` shows why."
                )
            arena = Arena(spec.kernel)
            try:
                export = read_export(work.folder / "out", spec.name)
                region = Importer(export, arena, spec.kernel, flat.names).region()
            except InputError as error:
                raise work.failure(f"wrote no usable export: {error}", said.details) from None
        return shield_within(spec, arena, region, actions, ranks=ranks)

    def _run(self, work: Workspace, flat: Flat, *options: str, partial: bool = False) -> Transcript:
        """With `partial`, an error after the verdict is left to the caller."""
        launcher = self.launcher
        (work.folder / _FILE).write_text(flat.text, encoding="utf-8")
        arguments = [
            "-i",
            f"{launcher.seen_as(work.folder)}/{_FILE}",
            *options,
            *["--jtlv"] * (not launcher.cudd),
        ]
        done = work.run(
            launcher.command(work.folder, arguments),
            timeout=self._timeout,
            keep=f"{KEEP}|Could not load BDD package",
            stop=launcher.stop_command(work.folder),
        )
        said = read_transcript(done.stdout, done.stderr, done.code)
        answered = said.realizable is not None or said.well_separated is not None
        if launcher.cudd and not answered and _NO_CUDD.search(done.stdout + done.stderr):
            logger.warning("Spectra cannot load CUDD, so it runs on its slower Java BDD package (--jtlv).")
            self.launcher = replace(launcher, cudd=False)
            return self._run(work, flat, *options, partial=partial)
        if launcher.kind == "docker" and done.code == 125:
            raise work.failure(f"could not be started by Docker. {BUILD_HINT}")
        if said.error and not (partial and answered):
            raise work.failure(f"failed: {said.error}", said.details)
        return said


def _verdict(work: Workspace, said: Transcript) -> bool:
    if said.realizable is None:
        raise work.failure("gave no verdict", said.details)
    return said.realizable


def _with_early_assumptions(kernel: Kernel) -> Kernel:
    """`asm G p` over inputs binds the state itself: a shield need not answer inputs that break it."""
    inputs = {variable.name for variable in kernel.variables if variable.owner == "env"}

    def early(rule: Rule) -> Rule:
        over_inputs = all(node.name in inputs for node in walk(rule.expr) if isinstance(node, Var))
        return Rule("invariant", rule.expr) if rule.kind == "state" and over_inputs else rule

    def tightened(formula: Formula) -> Formula:
        return (
            replace(formula, rules=tuple(map(early, formula.rules)))
            if formula.side == "assumption"
            else formula
        )

    return Kernel(kernel.variables, tuple(map(tightened, kernel.formulas)))
