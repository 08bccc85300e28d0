"""What the agent sees of Seaquest: the paper's stacked frames, or a few numbers from the console's memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from ale_py import ALEInterface

# Addresses in the console's 128 bytes. Those of lanes are the first of four, from the deepest lane up.
ENEMY_X, ENEMY_FORMATION, DIVERS_ABOARD, PLAYER_X, SWIMMER_X = 30, 36, 62, 70, 71
FACING, LANE_FLAGS, PLAYER_Y, OXYGEN, TORPEDO_X, CEREMONY, DYING = 86, 89, 97, 102, 103, 104, 105
SURFACE_Y = 13
SCREEN_WIDTH = 160

# A formation's three bits say which of three places, 16 pixels apart, hold an enemy.
_PLACES = [[16 * place for place in range(3) if formation & 4 >> place] for formation in range(8)]
_LANE_DEPTHS = (92, 68, 44, 20)
_NOTHING = (0.0, 0.0)


def has_diver(ram: bytes, lane: int) -> bool:
    """A lane's swimmer is a diver, unless the enemy there is a submarine: then it is a torpedo."""
    return 0 < ram[SWIMMER_X + lane] < SCREEN_WIDTH and not 3 < ram[LANE_FLAGS + lane] % 8 < 7


def features(ram: bytes) -> NDArray[np.float32]:
    """Oxygen, depth, x, facing, divers aboard, torpedo under way; then six numbers for each lane.

    A lane has how level with it the submarine is, which way it moves, and for its nearest enemy and its
    diver, presence and horizontal offset.
    """
    x, depth = ram[PLAYER_X], ram[PLAYER_Y] - SURFACE_Y
    values = [
        ram[OXYGEN] / 32 - 1,
        depth / 48 - 1,
        x / 80 - 1,
        -1.0 if ram[FACING] else 1.0,
        ram[DIVERS_ABOARD] / 6,
        ram[TORPEDO_X] > 0,
    ]
    for lane, lane_depth in enumerate(_LANE_DEPTHS):
        nearest = SCREEN_WIDTH
        for offset in _PLACES[ram[ENEMY_FORMATION + lane] & 7]:
            enemy = (ram[ENEMY_X + lane] + offset) & 255
            if enemy < SCREEN_WIDTH and abs(enemy - x) < abs(nearest):
                nearest = enemy - x
        values += (max(0.0, 1 - abs(depth - lane_depth) / 24), -1.0 if ram[LANE_FLAGS + lane] & 8 else 1.0)
        values += (1.0, nearest / SCREEN_WIDTH) if nearest < SCREEN_WIDTH else _NOTHING
        values += (1.0, (ram[SWIMMER_X + lane] - x) / SCREEN_WIDTH) if has_diver(ram, lane) else _NOTHING
    return np.array(values, np.float32)


def feature_space() -> gymnasium.spaces.Box:
    return gymnasium.spaces.Box(-1.0, 1.0, (6 + 6 * len(_LANE_DEPTHS),), np.float32)


class FrameStack:
    """Four grey 84 x 84 frames, oldest first. Each is the maximum of two, because sprites flicker."""

    def __init__(self) -> None:
        import cv2

        self._cv2 = cv2
        self._screens = np.zeros((2, 210, SCREEN_WIDTH), np.uint8)
        self._stack = np.zeros((4, 84, 84), np.uint8)
        self.space = gymnasium.spaces.Box(0, 255, self._stack.shape, np.uint8)

    def capture(self, ale: ALEInterface, slot: int) -> None:
        ale.getScreenGrayscale(self._screens[slot])

    def push(self, *, first: bool) -> NDArray[Any]:
        screen = np.maximum(self._screens[0], self._screens[1])
        frame = self._cv2.resize(screen, (84, 84), interpolation=self._cv2.INTER_AREA)
        self._stack = np.stack([frame] * 4) if first else np.concatenate([self._stack[1:], frame[None]])
        return self._stack.copy()
