"""Least risks by their definitions, in exact fractions, for tables in Gymnasium's form."""

import copy
import itertools
import random
from fractions import Fraction

import numpy as np

from repairrl.methods.risk.counts import odds_of
from repairrl.models.model import Model, ModelView


def arrays(world):
    """The world's odds and safe moves, as the solver takes them."""
    model = Model.from_table(world.table, label_state=world.label_state, label_action=world.label_action)
    odds = odds_of(ModelView(model, world.specification.variables).outcomes(), 0.99)
    safe = np.ones((len(world.actions), len(world.table)), dtype=bool)
    safe[:, list(world.unsafe)] = False
    return odds, safe


def exact_row(world, state, action):
    """The chance of a breach at once, and of going on in each safe state."""
    row = world.table[state][action]
    total, breach, onward = sum(Fraction(p) for p, *_ in row), Fraction(0), {}
    for chance, after, _, ends in row:
        if after in world.unsafe:
            breach += Fraction(chance) / total
        elif not ends:
            onward[after] = onward.get(after, 0) + Fraction(chance) / total
    return breach, onward


def exact_rows(world):
    return {
        state: [exact_row(world, state, action) for action in actions]
        for state, actions in world.table.items()
        if state not in world.unsafe
    }


def mean(row, risks):
    return row[0] + sum(chance * risks[after] for after, chance in row[1].items())


def exact_within(world, horizon):
    rows = exact_rows(world)
    risks = dict.fromkeys(rows, 0)
    for _ in range(horizon):
        risks = {state: min(mean(row, risks) for row in rows[state]) for state in rows}
    return risks


def exact_ever(world):
    """Policy iteration with Gauss-Jordan elimination, outside the states that can stay safe for ever."""
    rows = exact_rows(world)
    sure, smaller = None, set(rows)
    while smaller != sure:
        sure = smaller
        smaller = {s for s in sure if any(not breach and set(onward) <= sure for breach, onward in rows[s])}
    policy = {state: rows[state][0] for state in rows if state not in sure}
    while True:
        system = {
            s: {a: p for a, p in row[1].items() if a in policy} | {None: row[0]} for s, row in policy.items()
        }
        for state, pivot in system.items():
            stays = pivot.pop(state, 0)
            pivot.update({key: value / (1 - stays) for key, value in pivot.items()})
            for other in system.values():
                if share := other.pop(state, 0):
                    other.update({key: other.get(key, 0) + share * value for key, value in pivot.items()})
        risks = dict.fromkeys(sure, 0) | {state: row[None] for state, row in system.items()}
        best = {state: min(rows[state], key=lambda row: mean(row, risks)) for state in policy}
        better = {state: row for state, row in best.items() if mean(row, risks) < risks[state]}
        if not better:
            return risks
        policy |= better


def worst_agent(shield, world, steps):
    """The greatest chance of a breach within so many steps, over all agents that obey the masks."""
    rows, known = exact_rows(world), {}

    def worst(episode, state):
        if episode.steps == steps:
            return 0
        mask = episode.observe(world.label_state(state)).mask
        key = state, episode.steps, episode.risk_left
        if key not in known:
            risks = []
            for action in itertools.compress(range(len(mask)), mask):
                after = copy.copy(episode)
                after.commit(action)
                row = rows[state][action]
                risks.append(mean(row, {each: worst(copy.copy(after), each) for each in row[1]}))
            known[key] = max(risks)
        return known[key]

    return worst(shield.start(), world.start)


def play(env, steps, seed=0):
    """The shield's reports while a random agent plays, with those of the resets."""
    rng, reports, done = random.Random(seed), [], True
    for _ in range(steps):
        if done:
            reports.append(env.reset()[1]["shield"])
        *_, terminated, truncated, info = env.step(rng.randrange(env.action_space.n))
        reports.append(info["shield"])
        done = terminated or truncated
    return reports
