"""The environment and the labels that the recorded pickles name, and the ways to play on with each."""

import json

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
