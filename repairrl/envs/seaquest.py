"""Atari Seaquest with oxygen that runs out eight times as fast, and in deployment faster still."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import gymnasium
import numpy as np
from numpy.typing import NDArray

from repairrl._support.optional import require
from repairrl._support.resources import render
from repairrl.envs import seaquest_views as views
from repairrl.envs.variants import Variant, is_deployment
from repairrl.errors import InputError
from repairrl.variables import Value

TANK = 64
MAX_DEPTH = 23
LANES = (5, 11, 17, 23)
FRAME_SKIP = 4
REFILL = 2
FAULT_LEVEL = 48
FAULT_RATE = 2

_NAMES = (
    "NOOP FIRE UP RIGHT LEFT DOWN UPRIGHT UPLEFT DOWNRIGHT DOWNLEFT "
    "UPFIRE RIGHTFIRE LEFTFIRE DOWNFIRE UPRIGHTFIRE UPLEFTFIRE DOWNRIGHTFIRE DOWNLEFTFIRE"
)
ACTIONS = tuple(_NAMES.split())
_SINKS = tuple(("DOWN" in name) - ("UP" in name) for name in ACTIONS)
_FILLING_FRAMES = 128
_START_FRAMES = 48
_START_X = 76
_START_DRIFT = 12

Observation = NDArray[Any]


def label_state(observation: Observation, info: dict[str, Any]) -> dict[str, Value]:
    """Label an observation of Seaquest.

    Args:
        observation: What the environment returned, which is not used.
        info: The info that came with it, where the environment has put the labels.

    Returns:
        The inputs of `specs/seaquest.spectra`.

    Examples:
        >>> from repairrl.envs import seaquest
        >>> seaquest.label_state(*seaquest.SeaquestEnv().reset(seed=0))["oxygen"]
        64
    """
    labels: dict[str, Value] = info["labels"]
    return labels


def label_action(action: int) -> dict[str, bool]:
    """Label an action of Seaquest.

    Args:
        action: One of the console's 18 actions.

    Returns:
        The outputs of `specs/seaquest.spectra`.

    Examples:
        >>> from repairrl.envs import seaquest
        >>> seaquest.label_action(2)
        {'up': True, 'down': False}
    """
    return {"up": _SINKS[action] < 0, "down": _SINKS[action] > 0}


def steer(action: int, vertical: Literal["UP", "", "DOWN"]) -> int:
    """The action with another vertical direction, and the same sideways move and fire."""
    rest = ACTIONS[action].removeprefix("UP").removeprefix("DOWN").removeprefix("NOOP")
    return ACTIONS.index(vertical + rest or "NOOP")


def specification_text(
    *,
    tank: int = TANK,
    depth: int = MAX_DEPTH,
    rates: Sequence[int] = (1,),
    lanes: Sequence[int] = LANES,
    deepest_goal: int | None = None,
) -> str:
    """Write Seaquest's specification. The defaults give `specs/seaquest.spectra`.

    Args:
        tank: How much oxygen a full tank holds.
        depth: The deepest level.
        rates: The amounts by which the oxygen may fall in a step under water.
        lanes: The depths at which divers swim.
        deepest_goal: Lanes below this depth get no goal. None gives every lane one.

    Returns:
        The Spectra text.

    Examples:
        >>> import repairrl
        >>> from repairrl.envs import seaquest
        >>> print(repairrl.check(repairrl.Specification.parse(seaquest.specification_text(rates=(1, 2)))))
        unrealizable
    """
    goal = depth if deepest_goal is None else deepest_goal
    return render("seaquest.spectra.j2", tank=tank, depth=depth, rates=rates, lanes=lanes, deepest_goal=goal)


class SeaquestEnv(gymnasium.Env[Observation, np.int64]):
    """One life of Seaquest, with all 18 actions, four frames a step and the game's score as the reward.

    Under water the tank loses one unit a step. In deployment it loses `fault_rate` once it is at
    `fault_level` or below. The level is written into the console's memory, so the game itself draws it.

    `info["labels"]` holds the inputs of the specification. An episode's last `info` also has `is_success`
    (the oxygen never ran out), `fault_seen` and `ending`: "oxygen", "collision", "surfaced" (which costs a
    life with no diver aboard) or "time".

    Args:
        variant: "training", or "deployment", in which the oxygen starts to fall faster.
        observation: "pixels" is four grey frames of 84 x 84. "features" is 30 numbers.
        fault_level: The oxygen level from which it falls faster in deployment.
        fault_rate: By how much it then falls in a step.
        episode_steps: The greatest length of an episode.
        render_mode: "rgb_array", or None.

    Raises:
        InputError: An argument is unknown or out of range.
        ToolError: The `atari` extra is not installed.

    Examples:
        >>> import gymnasium
        >>> env = gymnasium.make("repairrl.envs:repairrl/Seaquest-v0", observation="features")
        >>> env.reset(seed=0)[0].shape
        (30,)
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 15}  # type: ignore[misc]

    def __init__(
        self,
        *,
        variant: Variant = "training",
        observation: Literal["pixels", "features"] = "pixels",
        fault_level: int = FAULT_LEVEL,
        fault_rate: int = FAULT_RATE,
        episode_steps: int = 27_000,
        render_mode: str | None = None,
    ) -> None:
        if observation not in ("pixels", "features"):
            raise InputError(f"observation must be 'pixels' or 'features', not {observation!r}.")
        if not (0 <= fault_level <= TANK and 1 <= fault_rate <= TANK):
            raise InputError(f"fault_level must be from 0 to {TANK}, and fault_rate from 1 to {TANK}.")
        require("ale_py", "atari")
        if observation == "pixels":
            require("cv2", "atari")
        self._fault_level = fault_level if is_deployment(variant) else 0
        self._fault_rate = fault_rate
        self._episode_steps = episode_steps
        self._frames = views.FrameStack() if observation == "pixels" else None
        self.render_mode = render_mode
        self.observation_space = self._frames.space if self._frames else views.feature_space()
        self.action_space = gymnasium.spaces.Discrete(len(ACTIONS))
        self._start_emulator()

    def _start_emulator(self) -> None:
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.ale = ale_py.ALEInterface()
        self.ale.setInt("random_seed", 0)
        self.ale.setFloat("repeat_action_probability", 0.0)
        self.ale.loadROM(str(ale_py.roms.get_rom_path("seaquest")))
        self._buttons = self.ale.getLegalActionSet()
        self._level_buttons = [self._buttons[steer(action, "")] for action in range(len(ACTIONS))]
        self._ram = np.zeros(self.ale.getRAMSize(), np.uint8)
        # An episode starts once the game has filled the tank. Restoring that is quicker than replaying it.
        self._starts = []
        for frame in range(_FILLING_FRAMES + _START_FRAMES):
            self.ale.act(self._buttons[0])
            if frame >= _FILLING_FRAMES:
                self._starts.append(self.ale.cloneState())

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.ale.restoreState(self._starts[self.np_random.integers(len(self._starts))])
        drift = int(self.np_random.integers(-_START_DRIFT, _START_DRIFT + 1))
        self.ale.setRAM(views.PLAYER_X, _START_X + drift)
        # Memory and screen are stale after a restore, until frames have been played.
        self._play(self._buttons[0])
        self._steps = 0
        self._fault_seen = False
        ram = self._read()
        self._oxygen, self._depth = ram[views.OXYGEN], _depth(ram)
        self.labels = self._label(ram)
        return self._observe(ram, first=True), {"labels": self.labels}

    def step(self, action: np.int64 | int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(ACTIONS):
            raise InputError(f"The action must be from 0 to {len(ACTIONS) - 1}, not {action!r}.")
        # Left to itself the game would sink three pixels further, or start a dive in mid-step: off the grid.
        held = self._depth == MAX_DEPTH or (self._depth == 0 and self._oxygen < TANK)
        sinks = 0 if held and _SINKS[action] > 0 else _SINKS[action]
        button = self._buttons[action] if sinks else self._level_buttons[action]
        reward = self._dive(button) if self._depth else self._float(button)
        ram = self._read()
        dying = ram[views.DYING] > 0
        # A death freezes the submarine in mid-step. That is no evidence against the movement assumptions.
        self._depth = max(self._depth + sinks, 0) if dying else _depth(ram)
        self._oxygen = ram[views.OXYGEN]
        self._steps += 1
        drowned = self._oxygen == 0 and self._depth > 0
        terminated = drowned or dying
        truncated = not terminated and self._steps >= self._episode_steps
        self.labels = self._label(ram)
        info: dict[str, Any] = {"labels": self.labels}
        if terminated or truncated:
            surfaced = self._depth == 0 and not ram[views.DIVERS_ABOARD]
            death = "surfaced" if surfaced else "collision"
            info["ending"] = "oxygen" if drowned else death if dying else "time"
            info.update(is_success=not drowned, broken={"breathe": int(drowned)}, fault_seen=self._fault_seen)
        return self._observe(ram, first=False), float(reward), terminated, truncated, info

    def render(self) -> Any:
        return self.ale.getScreenRGB() if self.render_mode == "rgb_array" else None

    def _dive(self, button: Any) -> int:
        faulty = self._oxygen <= self._fault_level
        oxygen = max(self._oxygen - (self._fault_rate if faulty else 1), 0)
        self._fault_seen |= self._oxygen - oxygen > 1
        # The game takes a unit of its own every 32 frames, which must not be the last one.
        self.ale.setRAM(views.OXYGEN, max(oxygen, 2))
        reward = self._play(button)
        self.ale.setRAM(views.OXYGEN, oxygen)
        return reward

    def _float(self, button: Any) -> int:
        if not self._oxygen:
            self.ale.setRAM(views.OXYGEN, 1)
        reward = self._play(button)
        # With six divers aboard the game counts out a bonus and refills its tank, taking no input meanwhile.
        while (ram := self._read())[views.CEREMONY] and not ram[views.DYING]:
            reward += self._play(self._buttons[0])
        self.ale.setRAM(views.OXYGEN, min(self._oxygen + REFILL, TANK))
        return reward

    def _play(self, button: Any) -> int:
        act = self.ale.act
        reward: int = act(button) + act(button) + act(button)
        if self._frames:
            self._frames.capture(self.ale, 0)
        reward += act(button)
        if self._frames:
            self._frames.capture(self.ale, 1)
        return reward

    def _read(self) -> bytes:
        self.ale.getRAM(self._ram)
        return self._ram.tobytes()

    def _observe(self, ram: bytes, *, first: bool) -> Observation:
        return self._frames.push(first=first) if self._frames else views.features(ram)

    def _label(self, ram: bytes) -> dict[str, Value]:
        return {
            "oxygen": self._oxygen,
            "depth": self._depth,
            "diver1": views.has_diver(ram, 3),
            "diver2": views.has_diver(ram, 2),
            "diver3": views.has_diver(ram, 1),
            "diver4": views.has_diver(ram, 0),
        }


def _depth(ram: bytes) -> int:
    return (ram[views.PLAYER_Y] - views.SURFACE_Y) // FRAME_SKIP
