"""Measures the shielded Seaquest: false alarms, the scripted diver under each arm, and speed."""

from __future__ import annotations

import logging
import random
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import ale_py
import gymnasium

import repairrl
from benchmarks.common import argument_parser, print_heading, print_row
from repairrl.envs import seaquest as game
from repairrl.envs import seaquest_views as views
from repairrl.experiments.cases.seaquest import CASE, least_change, shield
from repairrl.experiments.records import ObservationKind
from repairrl.experiments.reporting import metrics
from repairrl.experiments.running.evaluation import evaluate
from repairrl.experiments.running.settings import budget


def shielded(observation: ObservationKind) -> gymnasium.Env[Any, Any]:
    return repairrl.ShieldWrapper(
        game.SeaquestEnv(observation=observation),
        shield(),
        label_state=game.label_state,
        label_action=game.label_action,
        on_violation="warn",
        replace=least_change,
    )


def soak(steps: int = 200_000) -> None:
    """Episodes take turns: random, scripted, and random but steering down half of the time."""
    env, choices = shielded("features"), random.Random(0)
    endings: Counter[str] = Counter()
    violations = 0
    env.reset(seed=0)
    for _ in range(steps):
        action = choices.randrange(len(game.ACTIONS))
        kind = endings.total() % 3
        if kind == 1:
            action = game.ACTIONS.index("DOWN")
        elif kind == 2 and choices.random() < 0.5:
            action = game.steer(action, "DOWN")
        *_, info = env.step(action)
        violations += len(info["shield"]["violations"])
        if "ending" in info:
            endings[info["ending"]] += 1
            env.reset()
    print(f"{steps:,} steps: {violations} violations, {endings['oxygen']} out of oxygen, {dict(endings)}")


def arms() -> None:
    print_heading("Shield", "Success", "Passed the rate change", "Endings", "Repairs")
    for arm in CASE.arms:
        evaluation = evaluate(budget("seaquest", "quick").run(arm.name, 0), CASE.script, 20)
        found = metrics.summary(evaluation.record.episodes) or {}
        repairs = [f"{repair.seconds:.2f} s" for repair in evaluation.repairs]
        cells = arm.name, f"{found['success']:.2f}", found["fault_seen"], found["endings"], repairs
        print_row(*cells)


def bare_step(observation: ObservationKind) -> Callable[[int], None]:
    """ALE's own loop, with nothing but the same frame skip, observation and restart."""
    ale = ale_py.ALEInterface()
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(str(ale_py.roms.get_rom_path("seaquest")))
    buttons, frames = ale.getLegalActionSet(), views.FrameStack()
    for _ in range(140):
        ale.act(buttons[0])
    start = ale.cloneState()

    def step(action: int) -> None:
        for frame in range(game.FRAME_SKIP):
            ale.act(buttons[action])
            if observation == "pixels" and frame >= 2:
                frames.capture(ale, frame - 2)
        ram = ale.getRAM().tobytes()
        frames.push(first=False) if observation == "pixels" else views.features(ram)
        if ram[views.DYING]:
            ale.restoreState(start)

    return step


def shielded_step(observation: ObservationKind) -> Callable[[int], None]:
    env = shielded(observation)
    env.reset(seed=0)

    def step(action: int) -> None:
        if env.step(action)[2]:
            env.reset()

    return step


def speed(rounds: int = 40, steps: int = 500) -> None:
    """The two take turns, so that a busy machine slows both alike."""
    choices = random.Random(0)
    print_heading("Observation", "Bare emulator, steps/s", "Shielded, steps/s", "Ratio")
    for observation in ("features", "pixels"):
        steppers = [make(observation) for make in (shielded_step, bare_step)]
        seconds = [0.0, 0.0]
        for _ in range(rounds):
            actions = [choices.randrange(len(game.ACTIONS)) for _ in range(steps)]
            actions = [game.steer(action, "DOWN") if choices.random() < 0.2 else action for action in actions]
            for i, step in enumerate(steppers):
                started = time.process_time()
                for action in actions:
                    step(action)
                seconds[i] += time.process_time() - started
        ours, bare = (rounds * steps / spent for spent in seconds)
        print_row(observation, f"{bare:,.0f}", f"{ours:,.0f}", f"{ours / bare:.1%}")


def main() -> None:
    logging.getLogger("repairrl").setLevel(logging.ERROR)
    parts: dict[str, Callable[[], None]] = {"soak": soak, "arms": arms, "speed": speed}
    for name in argument_parser(__doc__, parts).parse_args().parts:
        parts[name]()
