"""A world that keeps its assumptions, and itself records each forbidden action that reaches it."""

import functools
import itertools

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

import repairrl

STAY, WALK, JUMP, BACK = range(4)
STRIDES = (0, 1, 2, -1)
PIT, GOAL = 3, 6
TEXT = """module Ledge
env Int(0..6) cell;
sys Int(0..3) stride;  // One more than the number of cells, so that 0 is a step back.
asm start: cell = 0;
asm moves: G(cell + stride >= 1 & cell + stride <= 7 -> next(cell) + 1 = cell + stride);
asm stops: G(cell + stride < 1 -> next(cell) = 0);
asm arrives: G(cell + stride > 7 -> next(cell) = 6);
gar sets_off: stride != 1;
gar no_fall: G(cell != 3);
gar rests: G(stride = 3 -> next(stride) != 3);
"""
LABELS = {
    "label_state": lambda obs, info: {"cell": int(np.ravel(obs)[0])},
    "label_action": lambda action: {"stride": STRIDES[action] + 1},
}
FROM_INFO = {**LABELS, "label_state": lambda obs, info: {"cell": int(info["cell"])}}


class Ledge(gymnasium.Env):
    """Ends on the last cell. With `lives`, it also reports an end on cell 4, and would go on from there.

    `reuses` changes one observation and one info in place. `slip` is added to the step that reaches the goal
    from cell 4 by walking, which breaks an assumption. `own` names the way in which it masks BACK on cell 2.
    """

    def __init__(self, *, reuses=False, lives=False, own=None, slip=False):
        self.observation_space = spaces.Box(0, GOAL, (1,))
        self.action_space = spaces.Discrete(4)
        self.reuses, self.lives, self.own, self.slip = reuses, lives, own, slip
        self.array, self.info = np.zeros(1, dtype=np.float32), {}
        self.faults, self.steps, self.slips = [], 0, 0
        if own == "method":
            self.action_masks = self.permitted

    def permitted(self):
        return np.array([1, 1, 1, self.own is None or self.cell != 2], dtype=np.int8)

    def safe(self):
        """Worked out by hand, and not by a shield."""
        return [
            self.cell + STRIDES[action] != PIT
            and (self.last, action) not in ((None, STAY), (JUMP, JUMP))
            and bool(self.permitted()[action])
            for action in range(4)
        ]

    def sight(self):
        if not self.reuses:
            self.array, self.info = self.array.copy(), {}
        for key in [key for key in self.info if key.startswith("statistics")]:
            del self.info[key]  # RecordEpisodeStatistics refuses to find its own key.
        self.array[0] = self.info["cell"] = self.cell
        if self.own == "info":
            self.info["action_mask"] = self.permitted()
        return self.array, self.info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.last = 0, None
        if self.reuses and self.steps % 2:
            self.info.clear()
        return self.sight()

    def step(self, action):
        action, before = int(action), self.cell
        if not self.safe()[action]:
            self.faults.append((self.cell, self.last, action))
        slips = self.slip and (before, action) == (4, WALK)
        self.cell = int(np.clip(before + STRIDES[action] + slips, 0, GOAL))
        self.last, self.steps, self.slips = action, self.steps + 1, self.slips + slips
        observation, info = self.sight()
        ended = self.cell == GOAL or (self.lives and self.cell == 4 != before)
        return observation, 1.0, ended, False, info


class Ledges(VectorEnv):
    """Natively batched, like ALE: it resets at the goal alone, whatever ends it reports, and gives no final
    observation. It knows no `reset_mask`."""

    def __init__(self, worlds, mode):
        self.worlds, self.num_envs, self.metadata = worlds, len(worlds), {"autoreset_mode": mode}
        self.single_observation_space, self.single_action_space = (
            spaces.Box(0, GOAL, (1,)),
            spaces.Discrete(4),
        )
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def sights(self):
        cells = np.array([world.cell for world in self.worlds])
        return cells[:, None].astype(np.float32), {"cell": cells}

    def reset(self, *, seed=None, options=None):
        for world in self.worlds:
            world.reset()
        return self.sights()

    def step(self, actions):
        ends = np.zeros(self.num_envs, dtype=bool)
        for copy, world in enumerate(self.worlds):
            if world.cell == GOAL:
                world.reset()
                continue
            ends[copy] = world.step(actions[copy])[2]
            if world.cell == GOAL and self.metadata["autoreset_mode"].name == "SAME_STEP":
                world.reset()
        observations, infos = self.sights()
        return observations, np.ones(self.num_envs), ends, np.zeros_like(ends), infos


@functools.cache
def shield():
    return repairrl.ShieldWrapper(Ledge(), repairrl.Specification.parse(TEXT), **LABELS).shield


def false_evidence(wrapper):
    """A list that will gather each false start or false transition that is handed to the learner."""
    evidence, found = wrapper._supervisor.versions.evidence, []
    add = evidence.experience.add

    def checking(start, keys, **options):
        states = [evidence.keys.decode(key) for key in keys]
        found.extend(states[:1] if start == 0 and states[0]["cell"] else [])
        for old, new in itertools.pairwise(states):
            if new["cell"] != np.clip(old["cell"] + old["stride"] - 1, 0, GOAL):
                found.append((old, new))
        add(start, keys, **options)

    evidence.experience.add = checking
    return found
