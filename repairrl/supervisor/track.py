"""One copy of an environment, followed from step to step. It reports what it saw, and repairs nothing."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from repairrl.errors import NoSafeActionError
from repairrl.evidence.steps import StepLog
from repairrl.runtime import Decision, Episode, Shield, Violation
from repairrl.runtime.episode import Memory
from repairrl.runtime.labels import clipped_labels, flattened
from repairrl.runtime.readings import MISSING
from repairrl.runtime.tables import MODEL
from repairrl.supervisor.settings import Settings
from repairrl.variables import State, Value, Window

START = Window(-1, ())


@dataclass
class Events:
    """What has happened to one copy since it was last asked. `info["shield"]` has the same names."""

    violations: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    clipped: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    repaired: bool = False
    repair_failed: bool = False
    repairing: bool = False
    wrong_reading: bool = False
    withdrawn: bool = False
    restored: bool = False


@dataclass(frozen=True, eq=False)
class Incident:
    """A step that broke assumptions of `version`. It ends `window`, and has outputs if `complete`.

    With `statistics`, it is a watcher's alarm about many steps together, and its window is empty.
    """

    violations: tuple[Violation, ...]
    window: Window
    version: int | None
    complete: bool
    track: Track | None = None
    statistics: object = None
    earlier: tuple[State, ...] = ()

    @property
    def past(self) -> Window:
        """The window, after the `earlier` steps whose commands may still be on their way."""
        return Window(self.window.step, (*self.earlier, *self.window.states))

    @property
    def is_evidence(self) -> bool:
        """False if a reading on either side of the step was missing."""
        return self.statistics is not None or len(self.window.states) > bool(self.window.step)


class Track:
    """A step is `observe`, the supervisor's `review`, and `commit`.

    `decision` is what the shield allows on the latest observation, or None if there is none to decide on.
    The supervisor reads `incidents`, `breaches` and `log` whenever the track is `eventful`.
    """

    STATE = (
        *("log", "decision", "inputs", "incidents", "events", "eventful", "breaches"),
        *("_episode", "_unsure_until", "_judged_step", "_doubted", "second_look"),
    )

    def __init__(self, settings: Settings, version: int, shield: Shield, log: StepLog) -> None:
        self._settings = settings
        self.version, self.shield, self.log = version, shield, log
        self.best_effort = shield.best_effort
        self.decision: Decision | None = None
        self.inputs: Mapping[str, Any] = {}
        self.incidents: list[Incident] = []
        self.events: Events | None = None
        self.eventful = False
        self.second_look = 0
        """The step after one that was repaired. It may show that to have been a wrong reading."""
        self.breaches: list[list[str]] = []
        self._unsure_until, self._judged_step = 0, -1
        self._doubted: tuple[int, Collection[str]] = (-1, ())
        self._episode = self._resume(START, None)

    @property
    def steps(self) -> int:
        return self._episode.steps

    def window(self) -> Window:
        return self._episode.window()

    def past(self) -> Window:
        """The window, after the earlier steps whose commands may still be on their way."""
        window = self._episode.window(long=True)
        return Window(
            window.step, (*self.log.latest(self.steps)[: -len(window.states) or None], *window.states)
        )

    def finish(self) -> None:
        """No action will be taken on the latest observation, but the way to it is evidence too."""
        if self.decision is not None:
            self.decision = None
            self.log.states.append(self._episode.observed)
            self.log.final = True

    def final_breaches(self) -> list[str]:
        """The guarantees that the latest observation breaks if no action follows. They are given once."""
        if self.decision is None or self._judged_step == self.steps:
            return []
        self._judged_step = self.steps
        doubted = self._doubted[1] if self._doubted[0] == self.steps else ()
        unsure = {*doubted, *(f"next({name})" for name in doubted)}
        names = [breach.name for breach in self._episode.final_breaches() if unsure.isdisjoint(breach.values)]
        self._breached(names)
        return names

    def restart(self) -> None:
        """Forget the episode: the next observation is a first one, and no transition leads to it."""
        self._judged_step, self._doubted = -1, (-1, ())
        self.decision = None
        self.incidents = []
        self._unsure_until = self.second_look = 0
        settings = self._settings
        if self.shield.strategy.filter.needs is not None:
            self._episode = self._resume(START, None)
            return
        self._episode = self.shield.start(
            liveness=settings.liveness, patience=settings.patience, warn_after=settings.warn_after
        )

    def follow(self, version: int, shield: Shield, window: Window | None = None) -> None:
        """Go on under another shield, or after another past, and decide on the latest observation again."""
        self.version, self.shield, self.best_effort = version, shield, shield.best_effort
        self._episode = self._resume(window or self.window(), self._episode.waits, self._episode.carried)
        if self.decision is not None:
            self.incidents = [incident for incident in self.incidents if incident.complete]
            self.decision = self._episode.observe(self.inputs)
            self._note(self.decision.violations, complete=False)
            self.eventful = True

    @property
    def memory(self) -> Memory:
        return self._episode.memory

    @property
    def read(self) -> State:
        """The latest inputs as the shield took them, within their ranges."""
        layout = self.shield.strategy.checker.layout
        return layout.unpack(self._episode.observed or 0, layout.inputs.names)

    @property
    def is_ordinary(self) -> bool:
        """Whether its `memory` says all that there is to know, and nobody waits to hear from it."""
        decision = self.decision
        if decision is None or decision.violations or decision.pursuing or decision.stuck:
            return False
        is_quiet = not (self.incidents or self.events or self.second_look)
        return is_quiet and self.log.is_trusted and self._episode.is_exact

    def take_over(self, memory: Memory, *, judged: bool, unsure_until: int) -> None:
        """Go on from an ordinary memory. If `judged`, its final breaches have been given."""
        self._judged_step, self._doubted = memory.steps if judged else -1, (-1, ())
        self._unsure_until, settings = unsure_until, self._settings
        self.log.untrusted.update(range(memory.steps, unsure_until + 2 if unsure_until else 0))
        self._episode = Episode(
            self.shield, memory._replace(observed=None), settings.patience, settings.warn_after
        )
        if memory.observed is not None:
            layout = self.shield.strategy.checker.layout
            self.inputs = layout.unpack(memory.observed, layout.inputs.names)
            self.decision = self._episode.observe(self.inputs)

    def observe(self, inputs: Mapping[str, Any]) -> None:
        self.decision = None
        decision = self.decision = self._episode.observe(inputs)
        self.inputs = dict(inputs)
        if (details := decision.details) and "bounds" in details:
            self.eventful |= "stuck" in details or "outliers" in details
            if "missing" in details:
                self.log.untrusted.update((self.steps, self.steps + 1))
        if decision.violations:
            self._note(decision.violations, complete=False)
        if decision.warnings:
            self.happened().warnings += decision.warnings
            self.eventful = True
        elif decision.recovering:
            self.eventful = True

    @property
    def is_sure(self) -> bool:
        """Whether the way into the next observation is a true transition."""
        return self.steps >= self._unsure_until

    def misfit(self, values: Mapping[str, Value]) -> None:
        """A planner did not foresee these values of the latest observation. It has kept the step itself."""
        window = Window(self.steps, ())
        violation = Violation("assumption", MODEL, self.steps, dict(values), window)
        self.incidents.append(Incident((violation,), window, self.version, False, self, ()))
        self.eventful = True

    def skip(self, steps: int) -> int:
        """Go past steps on which the first action met the same inputs. Gives how many it did not log."""
        logged = min(steps, 3)
        self._episode.steps += steps - logged
        self.log.skip(steps - logged)
        for _ in range(logged):
            self.commit(0)
            self.observe(self.inputs)
        return steps - logged

    def distrust(self, steps: int = 1) -> None:
        """Learn nothing from the way into the next observations: it may not be a true transition."""
        self._unsure_until = max(self._unsure_until, self.steps + steps)
        self.log.untrusted.update(range(self.steps, self._unsure_until))

    def lose_past(self) -> None:
        """The steps before this one may not be the true ones, so what remembers them may be wrong too."""
        self.distrust(self.lost_steps)

    @property
    def lost_steps(self) -> int:
        return 3 if any(variable.owner == "aux" for variable in self.shield.variables) else 1

    def doubt(self, names: Collection[str]) -> None:
        """These inputs of the latest observation may be false. Only a violation without them is evidence."""
        self._doubted = self.steps, names
        shown = [v for incident in self.incidents if not incident.complete for v in incident.violations]
        if not shown or not set(names).isdisjoint(inputs_read(self.shield, shown)):
            self.incidents = [incident for incident in self.incidents if incident.complete]
            self.distrust()

    def as_first(self) -> Decision:
        """What the decision on the latest observation would be if it began an episode."""
        return self._resume(START, None).observe(self.inputs)

    @property
    def befores(self) -> frozenset[int] | None:
        return self._episode.befores

    def widen(self, befores: frozenset[int] | None) -> None:
        """The latest observation may also have followed one of these states or, with None, any."""
        self.decision = self._episode.widen(befores) or self.decision

    def intersect(self, other: Decision) -> None:
        """Allow only what another decision on this observation allows too, if that leaves an action."""
        if self.decision is not None:
            both = tuple(a and b for a, b in zip(self.decision.mask, other.mask, strict=True))
            if True in both:
                self.decision = replace(self.decision, mask=both)

    def mask_among(self, available: tuple[bool, ...]) -> tuple[bool, ...]:
        """The best of these actions that the version in force allows, when it prefers none of them."""
        return self._episode.mask_among(available)

    def flat(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """A copy of the inputs among these labels, with each cell of an array under its own name."""
        names = [variable.name for variable in self.shield.variables if variable.owner == "env"]
        return {name: value for name, value in flattened(inputs, names).items() if name in names}

    def clip(self, inputs: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """The labels with each number moved into its range, and the names of those that had to be."""
        return clipped_labels(self.shield.variables, self.flat(inputs))

    def commit(self, action: int | State) -> tuple[Violation, ...]:
        """Record the action taken, by its place among the shield's or by its outputs. Gives what it broke."""
        self.decision = None
        episode, log = self._episode, self.log
        broken = episode.commit(action)
        log.states.append(episode.states[2])
        if len(log.states) >= log.limit:
            self.eventful = True
        if broken:
            self._note([violation for violation in broken if violation.side == "assumption"], complete=True)
            self._breached([violation.name for violation in broken if violation.side == "guarantee"])
        return broken

    def _breached(self, names: list[str]) -> None:
        if names:
            self.breaches.append(names)
            self.eventful = True

    def happened(self) -> Events:
        self.events = self.events or Events()
        return self.events

    def no_safe_action(self) -> NoSafeActionError:
        return NoSafeActionError(
            f"No action is safe at step {self.steps} (inputs {self.inputs}), and none leads back "
            "to the winning region. Pass fallback= to say what to do in such a state."
        )

    def _note(self, violations: Sequence[Violation], *, complete: bool) -> None:
        if not violations:
            return
        step = violations[0].step
        self.log.refused.add(step)
        if step < self._unsure_until:
            return
        if shown := tuple(violation for violation in violations if not violation.echo):
            window, earlier = self.window(), self.past().states[: -3 if complete else -2]
            if not complete:
                marks = {MISSING + name: True for name in (self.decision.missing if self.decision else ())}
                window = Window(step, (*window.states[-2:], {**shown[0].window.states[-1], **marks}))
            # Under exact sensors, only the steps since the last missing reading are evidence.
            whole = _since_gap((*earlier, *window.states)) if not self.shield.sensors else None
            if whole is not None:
                window, earlier = Window(step, whole[-3:]), whole[:-3]
            self.incidents.append(Incident(shown, window, self.version, complete, self, None, earlier))
            self.eventful = True

    def _resume(self, window: Window, waits: dict[str, int] | None, carried: Any = None) -> Episode:
        settings = self._settings
        return self.shield.resume(
            window,
            waits=waits,
            risk_left=carried,
            liveness=settings.liveness,
            patience=settings.patience,
            warn_after=settings.warn_after,
        )


def _since_gap(states: tuple[State, ...]) -> tuple[State, ...] | None:
    """The states after the last with a missing reading. None if there is no such state."""
    gaps = [at for at, state in enumerate(states) if any(name.startswith(MISSING) for name in state)]
    return states[gaps[-1] + 1 :] if gaps else None


def inputs_read(shield: Shield, violations: Iterable[Violation]) -> set[str]:
    """What these assumptions read, directly or through their memory of the past."""
    checks = shield.strategy.checker.checks
    involved = [checks[name] for v in violations for name in (v.name, *checks[v.name].needs)]
    return {name for check in involved for name in (*check.reads, *check.reads_next)}
