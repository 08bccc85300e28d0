"""The environment and the labels that the recorded pickles name, and the ways to play on with each."""

import json
from pathlib import Path

import gymnasium
import numpy as np


class Tank(gymnasium.Env):
    """Action 1 adds `inflow` to the level, and action 0 takes one away. The specification expects 2."""

    def __init__(self, inflow=3):
        self.observation_space = gymnasium.spaces.Discrete(21)
        self.action_space = gymnasium.spaces.Discrete(2)
        self.inflow = inflow

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.steps = 10, 0
        return self.level, {}

    def step(self, action):
        self.level = int(np.clip(self.level + (self.inflow if action else -1), 0, 20))
        self.steps += 1
        return self.level, 1.0, False, self.steps == 30, {}


class StickyTank(Tank):
    """With the chance `sticks`, action 0 adds one to the level. The table expects 0.1."""

    def __init__(self, sticks=0.1):
        super().__init__(2)
        self.sticks = sticks

    def step(self, action):
        self.level += 2 * (not action and self.level < 20 and self.np_random.random() < self.sticks)
        return super().step(action)


STICKY_TABLE = {
    level: {
        0: [(0.9, max(level - 1, 0), 1, False), (0.1, level + 1 if level < 20 else 19, 1, False)],
        1: [(1.0, min(level + 2, 20), 1, False)],
    }
    for level in range(21)
}
FILLS = [{"fill": False}, {"fill": True}]


def flow(state, action, rng):
    return {"level": state["level"] + (2 if action["fill"] else -1)}


def label_state(observation, info):
    return {"level": observation}


def label_action(action):
    return {"fill": bool(action)}


def refuse(repair):
    return False


LABELS = {"label_state": label_state, "label_action": label_action}
PROPOSALS = [1] * 8 + [0] * 22 + [1] * 8
REPORTED = ("executed", "overridden", "in_winning_region", "repaired", "version")


def plain(value):
    """The value as it comes back from a JSON file."""
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def state_of(env):
    repairs = [[(c.name, c.before, c.after) for c in repair.changes] for repair in env.repairs]
    failures = [(failure.kind, failure.message, failure.violations) for failure in env.failures]
    text = env.specification.text
    return {"version": env.version, "repairs": repairs, "failures": failures, "text": text}


def play_single(env, proposals=PROPOSALS):
    steps = []
    for action in proposals:
        mask = env.action_masks()
        observation, reward, _, truncated, info = env.step(action)
        steps.append([mask, observation, reward, *(info["shield"][key] for key in (*REPORTED, "pursuing"))])
        if truncated:
            env.reset()
    return steps


def play_vector(envs):
    steps = []
    for action in PROPOSALS:
        masks = envs.action_masks()
        observations, rewards, _, _, infos = envs.step(np.array([action, 1 - action]))
        steps.append([masks, observations, rewards, *(infos["shield"].get(key) for key in REPORTED)])
    return steps


def play_vec_env(envs):
    steps = []
    for action in PROPOSALS:
        masks = envs.env_method("action_masks")
        observations, rewards, _, infos = envs.step(np.array([action, 1 - action]))
        steps.append([masks, observations, rewards, *([i["shield"][key] for i in infos] for key in REPORTED)])
    return steps


PLAYERS = {"ShieldWrapper": play_single, "ShieldVectorEnv": play_vector, "ShieldVecEnv": play_vec_env}


def behaviour_of_wrapper(env):
    """What is in force, each of the next steps across the end of an episode, and what is in force then."""
    return plain({"before": state_of(env), "steps": PLAYERS[type(env).__name__](env), "after": state_of(env)})


def events_of(env, steps):
    """The masks and budgets of the first steps, and then when anything was broken, withdrawn or restored."""
    found = []
    for step in range(steps):
        mask, (*_, truncated, info) = env.action_masks(), env.step(int(step % 5 < 3))
        report = info["shield"]
        events = [key for key in ("violations", "wrong_reading", "withdrawn", "restored") if report[key]]
        if events or step < 35:
            found.append([step, mask, events, report["version"], round(report.get("risk_left", 0), 9)])
        if truncated and (broken := env.reset()[1]["shield"]["violations"]):
            found.append([step, None, broken])
    return plain(found)


def decisions_of(episode, level=10):
    found = []
    for action in PROPOSALS[:12]:
        step = episode.step({"level": level}, action)
        broken = [violation.name for violation in step.violations]
        found.append([step.decision.mask, broken, round(step.decision.risk_left or 0, 9)])
        level += 2 if step.outputs["fill"] else -1
    return plain(found)


def behaviour_of_shield(shield):
    return {
        "text": shield.specification_text,
        "actions": [dict(action) for action in shield.actions],
        "winning": [level for level in range(21) if shield.is_winning({"level": level})],
        "steps": behaviour_of_episode(shield.start(liveness="enforce", patience=5), level=10),
    }


def behaviour_of_episode(episode, level=9):
    steps = []
    for action in PROPOSALS:
        step = episode.step({"level": level}, action)
        steps.append([level, step.decision.mask, step.decision.pursuing, episode.steps, episode.waits])
        level += 2 if step.outputs["fill"] else -1
    return steps


def behaviour_of_monitor(monitor):
    states = [{"level": level, "fill": True} for level in (15, 17)]
    return [[(v.side, v.name, v.step, v.values) for v in monitor.step(state)] for state in states]


def behaviour_of_specification(specification):
    import repairrl

    return {
        "text": specification.text,
        "constraints": [(c.name, c.side, c.protected) for c in specification.constraints],
        "realizable": bool(repairrl.check(specification)),
        "edited_again": specification.edited({"guarantee1": None}).text,
    }


def behaviour_of_repair(repair):
    repair.explain()
    return {
        "changes": [(c.side, c.name, c.before, c.after, c.reason, c.conflict) for c in repair.changes],
        "violations": [(v.name, v.step, v.values) for v in repair.violations],
        "json": [change["name"] for change in repair.to_json()["changes"]],
        "region": [repair.region.before, repair.region.after],
        "text": repair.specification.text,
        "wins": repair.shield.is_winning({"highwater": True, "methane": True}),
    }


def behaviour_of_verdict(verdict):
    return [bool(verdict), str(verdict), verdict.oracle, verdict.seconds, verdict.confirmed_by]


def behaviour_of_explanation(explanation):
    found = explanation.to_json()
    return [str(explanation).splitlines()[0], explanation.core, found["play"], found["formulas"]]


def behaviour_of_object(name, thing):
    return plain(globals()[f"behaviour_of_{name}"](thing))


def behaviour_of_model(model):
    import repairrl

    spec = repairrl.Specification.load(Path(__file__).parent / "inputs" / "level.spectra")
    bound = {"risk": 0.3, "horizon": 30} if model.kind == "table" else {}
    return decisions_of(repairrl.synthesize(spec, model=model, **bound).start())


NEXT = {
    "shield": lambda shield: decisions_of(shield.start()),
    "episode": lambda episode: decisions_of(episode, 14),
    "monitor": lambda monitor: [[v.name for v in monitor.step({"level": n, "fill": True})] for n in (12, 19)],
    "model": behaviour_of_model,
    "warning": lambda env: events_of(env, 900 if env.shield.risk else 40),
    "repaired": lambda env: [plain(state_of(env)), events_of(env, 40)],
}
"""How to play on with each pickle in a method's folder."""
