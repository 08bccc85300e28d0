"""The real Spectra as an oracle."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from repairrl._support.serving import seconds_left
from repairrl.errors import InputError, LimitError, UnrealizableError
from repairrl.game.explain.cores import minimal_formulas
from repairrl.game.game import spectra_game
from repairrl.game.oracle import EmbeddedOracle
from repairrl.game.plays import Play
from repairrl.spec.kernel import Formula, Kernel, Rule
from repairrl.spec.printing.official import Flat, flatten
from repairrl.spec.syntax.nodes import Var
from repairrl.spec.syntax.tree import walk
from repairrl.symbolic.arena import Arena
from repairrl.toolchain.process import Workspace
from repairrl.toolchain.spectra.launcher import BUILD_HINT, find_launcher
from repairrl.toolchain.spectra.transcript import KEEP, Mismatch, Transcript, read_transcript, replay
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
        """Spectra's verdict stands even if its counter-strategy, which takes far longer, never comes."""
        flat = flatten(spec.name, spec.kernel, reader="jar")
        with Workspace("Spectra") as work:
            said = self._ask_for_strategy(work, flat)
            if said.realizable or (said.realizable is None and self.realizable(spec)):
                return None
            if said.strategy and not said.error:
                try:
                    return replay(
                        spectra_game(Arena(spec.kernel), spec.kernel), said.strategy, flat.variables
                    )
                except Mismatch as mismatch:
                    raise work.failure(
                        f"printed a counter-strategy that does not fit: {mismatch}", ""
                    ) from None
            play = EmbeddedOracle().counter_play(spec)
            if play is None:
                raise work.failure("says unrealizable, and the embedded solver realizable", said.details)
        if play.states:  # A loss in the first step has no strategy to print.
            reason = "This version cannot" if said.unknown_option else said.error or "It printed none"
            logger.warning(
                "Spectra gave no counter-strategy (%s), so the embedded solver found the play.",
                reason,
            )
        return play

    def _ask_for_strategy(self, work: Workspace, flat: Flat) -> Transcript:
        """Half of the caller's time is kept back, so that the caller can still use the verdict."""
        share = min(seconds_left() / 2, math.inf if self._timeout is None else self._timeout)
        try:
            return self._run(work, flat, "--counter-strategy", partial=True, timeout=share)
        except LimitError:
            said = read_transcript(work.stdout(), "", 0)
            if said.realizable is None and share == self._timeout:
                raise
            return replace(said, error="It reached a limit")

    def core(self, spec: Specification) -> tuple[str, ...]:
        """The jar has no cores, so this takes a number of runs."""
        if self.realizable(spec):
            return ()
        return minimal_formulas(
            spec.kernel, spec.kernel.guarantees, lambda part: not self._realizable(spec.name, part)
        )

    def well_separated(self, spec: Specification) -> bool:
        with Workspace("Spectra") as work:
            flat = flatten(spec.name, spec.kernel, reader="jar")
            said = self._run(work, flat, "--well-separation", partial=True)
            if said.unknown_option:
                logger.warning("This Spectra has no --well-separation, so the embedded solver checks that.")
                return EmbeddedOracle().well_separated(spec)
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
                region = Importer(export, arena, spec.kernel, flat.variables).region()
            except InputError as error:
                raise work.failure(f"wrote no usable export: {error}", said.details) from None
        return shield_within(spec, arena, region, actions, ranks=ranks)

    def _run(
        self, work: Workspace, flat: Flat, *options: str, partial: bool = False, timeout: float | None = None
    ) -> Transcript:
        """With `partial`, an unknown option and an error after the answer are left to the caller."""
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
            timeout=self._timeout if timeout is None else timeout,
            keep=f"{KEEP}|Could not load BDD package",
            stop=launcher.stop_command(work.folder),
        )
        said = read_transcript(done.stdout, done.stderr, done.code)
        answered = said.realizable is not None or said.well_separated is not None
        if launcher.cudd and not answered and _NO_CUDD.search(done.stdout + done.stderr):
            logger.warning("Spectra cannot load CUDD, so it runs on its slower Java BDD package (--jtlv).")
            self.launcher = replace(launcher, cudd=False)
            return self._run(work, flat, *options, partial=partial, timeout=timeout)
        if launcher.kind == "docker" and done.code == 125:
            raise work.failure(f"could not be started by Docker. {BUILD_HINT}")
        if said.java_needed:
            raise work.failure(
                f"needs Java {said.java_needed} or later. {launcher.java_hint(said.java_needed)}", ""
            )
        if said.error and not (partial and (answered or said.unknown_option in options)):
            raise work.failure(f"failed: {said.error}", said.details)
        return said


def _verdict(work: Workspace, said: Transcript) -> bool:
    if said.realizable is None:
        raise work.failure("gave no verdict", said.details)
    return said.realizable


def _with_early_assumptions(kernel: Kernel) -> Kernel:
    """`asm G p` over inputs binds the state itself: a shield need not answer inputs that break it."""
    inputs = set(kernel.names("env"))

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
