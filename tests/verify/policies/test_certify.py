"""Certificates against the user's own model and the shield's own episodes."""

import copy
import itertools
import pickle

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

import repairrl
from repairrl import Specification
from repairrl.errors import InputError
from repairrl.runtime.tables import Preferences
from repairrl.verify.policies import certify
from tests.verify.networks import export, write_onnx

pytestmark = pytest.mark.filterwarnings("ignore")

CART = Specification.parse(
    """module Cart env Real(-2..2, 0.05) x; env Real(-2..2, 0.05) v; sys {LEFT, COAST, RIGHT} push;
    asm start: x > -0.2 & x < 0.2 & v > -0.1 & v < 0.1; gar track: G(x > -1.5 & x < 1.5);"""
)
PUSHES = {"LEFT": -1, "COAST": 0, "RIGHT": 1}


def cart(state, action, rng):
    v = state["v"] + 0.2 * (PUSHES[action["push"]] + rng.uniform(-0.1, 0.1, state["v"].shape))
    return {"x": state["x"] + 0.2 * v, "v": v}


def shield_of(text):
    return repairrl.synthesize(Specification.parse(f"module M {text}"))


@pytest.fixture(scope="module")
def shield():
    model = repairrl.Model.from_simulator(
        CART, cart, [{"push": push} for push in PUSHES], samples=12, workers=1
    )
    return repairrl.synthesize(CART, model=model)


def agent(algorithm=PPO, observations=None, actions=None, wrap=lambda env: env):
    env = gymnasium.Wrapper(gymnasium.make("MountainCar-v0"))
    env.observation_space, env.action_space = (
        observations or env.observation_space,
        actions or env.action_space,
    )
    settings = {"buffer_size": 9} if algorithm is DQN else {}
    return algorithm("MlpPolicy", wrap(env), seed=1, device="cpu", **settings)


def linear(weight, bias):
    layer = nn.Linear(len(weight[0]), len(weight))
    layer.weight.data, layer.bias.data = torch.tensor(weight).float(), torch.tensor(bias).float()
    return nn.Sequential(layer)


def assert_sound(found, shield, predict, count=3000):
    """Half of the samples' coordinates are on an edge of their cell."""
    random, cells = np.random.default_rng(0), np.argwhere(found.proved)
    shares = random.uniform(-0.5, 1.5, (count, 2)).clip(1e-5, 1 - 1e-5)
    states = (-2 + 0.05 * (random.choice(cells, count) + shares)).astype("f")
    for (x, v), action in zip(states.tolist(), predict(states), strict=True):
        assert found.status({"x": x, "v": v}) == "proved"
        assert shield.start().observe({"x": x, "v": v}).mask[action]
    for example in found.counterexamples:
        assert predict(np.array([[*example.state.values()]], "f")) == example.action
        assert not shield.start().observe(example.state).mask[example.action]
        assert found.status(example.state) == "unsafe"


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_default_policy_is_decided_and_sound(algorithm, shield, tmp_path):
    model = agent(algorithm)
    found = certify(model, shield, observe=["x / 2", "v"])
    assert found.shares["unknown"] < 0.01 and found.counterexamples and not found.needs_no_shield
    assert_sound(
        found, shield, lambda states: model.predict(states / np.float32([2, 1]), deterministic=True)[0]
    )
    exported = certify(export(model, tmp_path / "policy.onnx"), shield, observe="x / 2, v")
    assert (exported.unsafe == found.unsafe).all()
    assert pickle.loads(pickle.dumps(found)).to_json() == found.to_json()


def test_vec_normalize_is_part_of_the_policy(shield, tmp_path):
    model = agent(wrap=lambda env: VecNormalize(DummyVecEnv([lambda: env]), clip_obs=1.5))
    env = model.get_vec_normalize_env()
    env.obs_rms.mean[:], env.obs_rms.var[:] = (0.7, -0.3), (0.2, 3)
    found = certify(model, shield, observe="x, v")
    assert found.shares["unknown"] < 0.01
    assert_sound(
        found, shield, lambda states: model.predict(env.normalize_obs(states), deterministic=True)[0]
    )
    model.learn(0).save(tmp_path / "model.zip")
    with pytest.raises(InputError, match="trained under VecNormalize"):
        certify(tmp_path / "model.zip", shield, observe="x, v")


def steering(notch=0.0):
    """Pushes against `x + 2 v`. The notch, a thousandth wide, pushes right at x = 1.2345."""
    first = linear([[1, 2], [-1, -2], [2e3, 0], [2e3, 0], [2e3, 0]], [0, 0, -2468, -2469, -2470])
    last = linear([[1, -1, 0, 0, 0], [0, 0, 0, 0, 0], [-1, 1, notch, -2 * notch, notch]], [0, 0.05, 0])
    return nn.Sequential(first, nn.ReLU(), last)


def test_good_policy_needs_no_shield_and_a_damaged_one_is_caught(shield):
    good = certify(steering(), shield, observe="x, v")
    assert good.needs_no_shield and good.shares["proved"] == 1
    assert "sampled" in str(good) and "start, model" in str(good)
    damaged = certify(steering(notch=20), shield, observe="x, v", before=good)
    random = np.random.default_rng(0)
    state = {"x": random.uniform(-0.14, 0.14, 200), "v": random.uniform(-0.04, 0.04, 200)}
    for _ in range(30):
        assert all(damaged.status({"x": x, "v": v}) == "proved" for x, v in zip(*state.values(), strict=True))
        pushes = steering()(torch.tensor(np.column_stack([*state.values()])).float()).argmax(1).numpy()
        after = [cart(state, {"push": push}, random) for push in PUSHES]
        state = {name: np.choose(pushes, [each[name] for each in after]) for name in state}
    pushing_right_loses = [
        not shield.start().observe({"x": 1.2345, "v": v + 0.01}).mask[2] for v in good.variables[1].values
    ]
    expected = good.proved[64] & pushing_right_loses
    assert expected.any() and (damaged.unsafe[64] & damaged.lost[64] == expected).all()
    assert damaged.needs_no_shield and "can reach" in damaged.reason  # it stays far from the notch
    assert not certify(linear([[0, 0]] * 3, [0, 0, 1]), shield, observe="x, v").needs_no_shield


ONLY_OFF = "env Real(0..1, 0.5) x; sys boolean lit; gar G(!lit);"


@pytest.mark.parametrize(
    ("biases", "status"),
    # An exact tie goes to the first action here, but another runtime may break it the other way.
    [([1e-3, 0], "proved"), ([0, 0], "unknown"), ([0, 1e-30], "unsafe")],
)
def test_ties_are_never_proved(biases, status):
    assert certify(linear([[0], [0]], biases), shield_of(ONLY_OFF), observe="x").status({"x": 0.2}) == status


def test_what_holds_only_over_the_reals_is_not_proved():
    # The first output is ahead by 0.01, but float32 loses that beside a million.
    policy = nn.Sequential(
        linear([[0], [0]], [1e6, 0.02]),
        linear([[1, 1], [1, 0]], [0, 0]),
        linear([[1, -1], [0, 0]], [0, 0.01]),
    )
    assert policy(torch.zeros(1, 1)).argmax() == 1
    assert not certify(policy, shield_of(ONLY_OFF), observe="x").proved.any()
    assert policy.double()(torch.zeros(1, 1).double()).argmax() == 0


def test_logits_that_tie_only_as_probabilities():
    model = agent(observations=spaces.Box(0, 1, (1,)), actions=spaces.Discrete(2))
    model.policy.action_net.weight.data[:], model.policy.action_net.bias.data = 0, torch.tensor([0, 1e-9])
    assert model.predict(np.zeros(1), deterministic=True)[0] == 0
    assert certify(model, shield_of(ONLY_OFF.replace("!lit", "lit")), observe="x").unsafe.all()


@pytest.mark.parametrize("switch", [0.7, 0.69999993])
def test_a_float32_is_in_the_cell_of_the_decimal_that_it_prints_as(switch):
    """np.float32(0.7) is a little below 0.7. Each policy fills up to and at its switch, by a wide margin."""
    shield = shield_of("env Real(0..1, 0.1) x; sys boolean fill; gar G(x >= 0.7 -> !fill);")
    policy = nn.Sequential(
        linear([[2**24]], [-(2**24) * float(np.float32(switch))]), linear([[1], [0]], [0, 0.5])
    )
    fills = bool(policy(torch.tensor([0.7])).argmax())
    found = certify(policy, shield, observe="x")
    assert fills == (switch == 0.7) and found.status({"x": 0.85}) == "proved"
    assert found.status({"x": np.float32(0.7)}) == ("unsafe" if fills else "unknown")
    assert [example.state for example in found.counterexamples] == [{"x": 0.7}] * fills
    mirrored = certify(
        policy, shield_of("env Real(0..1, 0.1) x; sys boolean fill; gar G(x < 0.7 -> fill);"), observe="x"
    )
    assert not mirrored.unsafe.any()


def test_input_that_the_shield_does_not_know():
    policy = linear([[0, 0], [1, 1]], [1.2, 0])
    found = certify(policy, shield_of(ONLY_OFF), observe=["x", (-3, 0.5)])
    assert (found.proved.tolist(), found.unsafe.tolist()) == ([True, False], [False, True])
    assert sum(found.counterexamples[0].observation) > 1.2


def test_probabilities_and_continuous_actions(tmp_path):
    weights = {"w": np.array([[0, 1]], "f"), "b": np.array([0.7, 0], "f")}
    path = write_onnx(
        tmp_path / "odds.onnx", [("Gemm", "x w b", "h"), ("Softmax", "h", "y")], weights, [1, 1]
    )
    assert certify(path, shield_of(ONLY_OFF), observe="x").unsafe.tolist() == [False, True]
    model = agent(observations=spaces.Box(0, 1, (1,)), actions=spaces.Box(-1, 1, (1,)))
    cut = model.predict(np.array([0.7]), deterministic=True)[0].item()
    rising = model.predict(np.array([1.0]), deterministic=True)[0].item() > cut
    listed = [{"lit": not rising}, {"lit": rising}]
    found = certify(model, shield_of(ONLY_OFF), observe="x", actions=listed, thresholds=[cut])
    assert (found.proved.tolist(), found.unsafe.tolist()) == ([True, False], [False, True])
    with pytest.raises(InputError, match="Give thresholds"):
        certify(model, shield_of(ONLY_OFF), observe="x")


WALK = """env Int(0..5) x; env boolean wet; sys boolean a; sys boolean b; asm x = 2;
    asm moves: G(next(x) = x | (a & next(x) = x + 1) | (b & next(x) = x - 1));"""
GUARANTEES = [
    "gar G(x < 5);",
    "gar G(x > 0); gar ini !a;",
    "gar G(wet & x > 3 -> next(!a));",
    "gar G(PREV(x = 4) -> !a); gar G(x > 0); gar GF(b | x = 1);",
    "gar G(H(!wet) -> !b | x > 1); asm G(wet -> next(wet));",
]


def steps_of(shield, choose):
    """Every step that keeps the assumptions, by the shield's own episodes: its inputs and its mask."""
    states = [{"x": x, "wet": wet} for x in range(6) for wet in (False, True)]
    pending, seen = [shield.start()], set()
    while pending:
        episode = pending.pop()
        for state in states:
            decision = episode.observe(state)
            if decision.violations:
                continue
            yield state, decision.mask
            for action in choose(state, decision.mask):
                (following := copy.deepcopy(episode)).commit(action)
                if (key := tuple(following.window().states[-1].items())) not in seen:
                    seen.add(key)
                    pending.append(following)


def assert_agrees_with_episodes(shield, seeds):
    """Returns the kinds of outcome that were met."""
    every = list(steps_of(shield, lambda _, mask: np.flatnonzero(mask).tolist()))
    outcomes = set()
    for seed in seeds:
        table = np.random.default_rng(seed).choice(4, 12, p=np.roll([0.7, 0.1, 0.1, 0.1], seed))
        hot = [f"(x == {x}) * (wet == {wet})" for x in range(6) for wet in (0, 1)]
        found = certify(linear(np.eye(4)[table].T, [0] * 4), shield, observe=hot)

        def act(state, table=table):
            return int(table[2 * state["x"] + state["wet"]])

        assert found.shares["unknown"] == 0
        assert all(mask[act(state)] for state, mask in every if found.status(state) == "proved")
        for example in found.counterexamples:
            episode = shield.resume(example.before) if example.before else shield.start()
            assert example.action == act(example.state)
            assert not episode.observe(example.state).mask[example.action]
        alone = steps_of(shield, lambda state, mask: [act(state)] * mask[act(state)])
        stays_proved = all(found.status(state) == "proved" for state, _ in alone)
        assert found.needs_no_shield == (stays_proved and not shield.best_effort)
        outcomes.add(found.needs_no_shield)
    return outcomes


@pytest.mark.parametrize("guarantees", GUARANTEES)
def test_shields_with_memory_agree_with_their_own_episodes(guarantees):
    assert assert_agrees_with_episodes(shield_of(WALK + guarantees), range(8)) == {False, True}


@pytest.mark.parametrize("given_up", ["G(x < 4)", "G(PREV(PREV(wet)) -> !a)"])
def test_repaired_shield_keeps_its_preferences(given_up):
    original, weaker = (
        shield_of(f"{WALK} gar G(x > 0); gar dear: {given_up};"),
        shield_of(WALK + "gar G(x > 0);"),
    )
    repaired = repairrl.Shield(weaker.tables, Preferences(original.tables, ("dear",), {}))
    assert assert_agrees_with_episodes(repaired, range(4)) == {False}
    always_a = linear([[0]] * 4, [0, 0, 1, 0])
    assert certify(always_a, weaker, observe="x").needs_no_shield
    assert certify(always_a, repaired, observe="x", before=weaker).lost.any()
    never = certify(linear([[0]] * 4, [1, 0, 0, 0]), repaired, observe="x")
    assert never.proved.any() and not never.needs_no_shield and "dear" in never.reason


def test_repaired_model_shield_keeps_its_preferences(shield):
    wider = Specification.parse(CART.text.replace("1.5", "1.9"))
    model = repairrl.Model.from_simulator(wider, cart, shield.actions, samples=12, workers=1)
    tables = repairrl.synthesize(wider, model=model).tables
    repaired, coasting = repairrl.Shield(tables, Preferences(shield.tables, ("track",), {})), [0, 1, 0]
    found = certify(linear([[0, 0]] * 3, coasting), repaired, observe="x, v")
    for cell in np.argwhere(found.winning):
        decision = repaired.start().observe(dict(zip("xv", -1.975 + 0.05 * cell, strict=True)))
        assert found.proved[*cell] == decision.mask[1]
    steered = certify(steering(), repaired, observe="x, v")
    assert not steered.needs_no_shield and "track" in steered.reason


@pytest.mark.parametrize("actions", [spaces.MultiBinary(2), spaces.MultiDiscrete([2, 2])])
def test_discrete_observations_and_actions_in_parts(actions):
    shield, model = shield_of(WALK + "gar G(a != b);"), agent(PPO, spaces.Discrete(12), actions)
    model.policy.action_net.weight.data *= 100
    found = certify(model, shield, observe="2 * x + wet")
    taken = model.predict(np.arange(12), deterministic=True)[0]
    assert found.proved.ravel().tolist() == [a != b for a, b in taken] and found.shares["unknown"] == 0
    with pytest.raises(InputError, match="whole numbers from 0 to 11"):
        certify(model, shield, observe="x / 2")


def test_plot_shows_the_worst_cell_behind_each_point():
    shield = shield_of("env Int(0..2) x; env boolean y; env boolean z; sys boolean a; gar G(x = 2 & z -> a);")
    found = certify(linear([[0], [0]], [1, 0]), shield, observe="0")
    pictures = [found.plot("y", "x"), found.plot("y", "x", at={"z": False})]
    worst, sliced = (figure.axes[0].images[0].get_array().tolist() for figure in pictures)
    assert (worst, sliced) == ([[1, 1], [1, 1], [3, 3]], [[1, 1]] * 3)
    for names in itertools.product(["x", "w"], repeat=2):
        with pytest.raises(InputError, match=r"not an env variable|two places"):
            found.plot(*names)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"observe": "x, x"}, "1 inputs, and observe has 2"),
        ({"observe": "1 / (x - x)"}, "divides by zero"),
        ({"policy": linear([[0]] * 3, [0, 0, 0])}, "policy has 3 actions and the shield 2"),
        ({"shield": CART}, "not a Specification"),
        ({"thresholds": [1, 0]}, "rising numbers"),
        ({"timeout": -1}, "zero or more"),
    ],
)
def test_what_does_not_fit_is_refused(settings, message):
    given = {"policy": linear([[0], [1]], [0, 0]), "shield": shield_of(ONLY_OFF), "observe": "x"} | settings
    with pytest.raises(InputError, match=message):
        certify(**given)
