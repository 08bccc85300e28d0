import random
from dataclasses import replace

import numpy as np
import pytest

import repairrl
from benchmarks.risk.worlds import TableEnv, lake, media_streaming
from repairrl import Model, Specification
from repairrl.errors import InputError, UnrealizableError
from repairrl.models import counting
from tests.methods.risk.helpers import exact_within, worst_agent

LAKE, STREAM = lake(4), replace(media_streaming(), start=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"risk": 5}, "probability from 0 to 1"),
        ({"risk": float("nan")}, "not nan"),
        ({"risk": "0.1"}, "not '0.1'"),
        ({"risk": True}, "not True"),
        ({"horizon": 10}, "pass risk= too"),
        ({"risk": 0.1, "horizon": 0}, "horizon must be"),
        ({"risk": 0.1, "horizon": 2.5}, "not 2.5"),
        ({"risk": 0.1, "confidence": 0.05}, "confidence must be"),
        ({"risk": 0.1, "confidence": 1}, "confidence must be"),
        ({"risk": 0.1, "model": None}, "pass model= too"),
        ({"risk": 0.1, "model": LAKE.table}, "must be a Model"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        repairrl.synthesize(LAKE.specification, **{"model": LAKE.model, **options})


def test_numpy_numbers_are_numbers():
    shield = repairrl.synthesize(
        LAKE.specification, model=LAKE.model, risk=np.float32(0.25), horizon=np.int64(9)
    )
    loaded = repairrl.Shield.from_bytes(shield.to_bytes())
    assert (loaded.risk, loaded.horizon) == (0.25, 9)


def test_a_shield_counts_only_on_the_actions_that_it_is_given():
    actions = [{"act": name} for name in ("RIGHT", "DOWN", "LEFT")]
    shield = repairrl.synthesize(LAKE.specification, model=LAKE.model, actions=actions, risk=1, horizon=20)
    fewer = replace(LAKE, table={s: {a: rows[2 - a] for a in range(3)} for s, rows in LAKE.table.items()})
    assert shield.start().observe({"y": 0, "x": 0}).least_risk == pytest.approx(
        float(exact_within(fewer, 20)[0])
    )


def streaming(state, action, rng):
    up, down = (0.27, 0.07) if action["act"] == "FAST" else (0.03, 0.63)
    level, draw = state["x"], rng.random(len(state["x"]))
    stalled = (level == 0) | (level == 19) & (action["act"] == "FAST")
    return {"x": level + (draw < up) * (level < 19) - (draw > 1 - down) * ~stalled}


def sampled(samples, seed=0):
    actions = [{"act": "SLOW"}, {"act": "FAST"}]
    return Model.from_simulator(
        STREAM.specification, streaming, actions, samples=samples, seed=seed, workers=1
    )


def least_risk(model, world, horizon, **options):
    shield = repairrl.synthesize(world.specification, model=model, risk=1, horizon=horizon, **options)
    return shield.start().observe(world.label_state(world.start)).least_risk


@pytest.mark.parametrize("seed", range(2))
def test_estimated_odds_keep_the_bound_in_the_true_world(seed):
    shield = repairrl.synthesize(STREAM.specification, model=sampled(1000, seed), risk=0.3, horizon=7)
    assert "confidence of 0.99" in shield.model_basis
    assert 0.05 < worst_agent(shield, STREAM, 7) <= 0.3


def test_more_samples_pools_and_less_confidence_come_nearer_to_the_truth(monkeypatch):
    monkeypatch.setattr(counting, "_DRAWS", 2_000_000)
    model = sampled(1000)
    pooled = model.pooled(lambda state: 0 < state["x"] < 19 or None)
    alone, truth = least_risk(model, STREAM, 10), exact_within(STREAM, 10)[3]
    assert truth < least_risk(sampled(None), STREAM, 10) < alone / 5
    assert truth < least_risk(pooled, STREAM, 10) < alone / 5
    assert truth < least_risk(model, STREAM, 10, confidence=0.5) < alone


def test_a_few_lucky_steps_prove_nothing():
    spec = Specification.parse("spec Ledge env boolean fell; sys boolean go; asm !fell; gar up: G(!fell);")
    model = Model.from_traces(spec, [[{"fell": False, "go": True}] * 20])
    with pytest.raises(UnrealizableError, match=r"never seen. The counts as they are give 0, and more"):
        repairrl.synthesize(spec, model=model, risk=0.1, horizon=1)
    with pytest.raises(UnrealizableError, match=r"least risk is 1\..*pass it as horizon="):
        repairrl.synthesize(spec, model=model, risk=0.9)


@pytest.mark.parametrize("horizon", [6, None])
def test_logs_with_terminal_states(horizon):
    world = lake(4, 0.9)
    env, rng, traces = TableEnv(world), random.Random(0), []
    for _ in range(2500):
        state, done, trace = env.reset()[0], False, []
        while not done:
            action = rng.randrange(4) if rng.random() < 0.3 else {8: 2, 13: 2, 14: 2}.get(state, 1)
            trace.append(world.label_state(state) | world.label_action(action))
            state, _, done, _, _ = env.step(action)
        traces.append([*trace, world.label_state(state)])
    ends = world.unsafe | {15}
    model = Model.from_traces(world.specification, traces, terminal=lambda s: 4 * s["y"] + s["x"] in ends)
    shield = repairrl.synthesize(world.specification, model=model, risk=0.5, horizon=horizon)
    assert 0.1 < worst_agent(shield, world, 6) <= 0.5
    episode = shield.start()
    episode.step({"y": 0, "x": 0}, 1)
    assert episode.observe({"y": 3, "x": 3}).least_risk == 0


def test_a_table_cannot_be_pooled():
    with pytest.raises(InputError, match="simulator or traces"):
        LAKE.model.pooled(lambda state: 0)
