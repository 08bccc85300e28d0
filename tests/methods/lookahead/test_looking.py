"""Looking ahead in a user's simulator: what it allows, what it substitutes, and what it refuses."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest

import repairrl
from repairrl import Model, Specification
from repairrl.errors import InputError, NoSafeActionError, UnrealizableError
from repairrl.models.running.draws import HeldGenerator
from tests.methods.lookahead.worlds import (
    BOX,
    CART,
    TEXT,
    THREE,
    Cart,
    hostile,
    label,
    options,
    roll,
    shielded,
)


@pytest.mark.parametrize("space", [BOX, THREE])
def test_a_backup_is_found_under_which_a_hostile_agent_comes_close_to_the_limit_and_no_further(space):
    env = shielded(Cart(space), backup=None)
    reports, furthest = hostile(env, 200)
    assert (env.unwrapped.breaches, env.version) == (0, 0) and 1.85 < furthest <= 2
    assert all(report["in_winning_region"] and not report["broken_guarantees"] for report in reports)
    assert reports[0]["allowed"] and "evidence" in env.shield.model_basis
    hostile(shielded(watched := Cart(space), monitor_only=True), 50)
    assert watched.breaches > 0


def test_a_mask_has_what_full_braking_can_save_and_nothing_else():
    def saved(place, speed, action):
        """By exhaustive play against the steady worst wind, either way."""
        for side in (1, -1):
            x, v, push = side * place, side * speed, side * action
            for _ in range(40):
                x, v, push = x + 0.1 * v, v + 0.1 * (3 * push + 0.1), -1
                if x > 2:
                    return False
        return True

    env, rng, ours, theirs = (
        shielded(Cart(THREE), backup=None, lookahead=30),
        np.random.default_rng(0),
        [],
        [],
    )
    for env.unwrapped.start in rng.uniform((-2, -3), (2, 3), (150, 2)):
        env.unwrapped.reset = lambda seed, options: (env.unwrapped.start, {})
        ours += [*(env.reset()[1]["shield"]["in_winning_region"] & env.action_masks())]
        theirs += [saved(*env.unwrapped.start, action) for action in (-1, 0, 1)]
    assert not np.any(np.greater(ours, theirs)) and 0.9 * sum(theirs) < sum(ours) < 0.9 * len(ours)


def test_a_replacement_changes_only_what_it_must():
    spec = Specification.parse("module M env Real(-5..5) x; env Real(-5..5) y; gar G(x <= 0.5);")
    space = gymnasium.spaces.Box(-1, 1, (2,))

    class Puck(gymnasium.Env):
        observation_space = action_space = space
        reset = staticmethod(lambda seed, options: (np.zeros(2), {}))
        step = staticmethod(lambda action: (action, 0, False, False, {}))

    model = Model.from_simulator(
        spec, lambda s, a, rng: {"x": s["x"] + a[:, 0], "y": s["y"] + a[:, 1]}, space
    )
    labels = {"label_state": lambda o, _: {"x": o[0], "y": o[1]}}
    env = repairrl.ShieldWrapper(Puck(), spec, model=model, lookahead=3, backup=[0, 0], **labels)
    env.reset()
    x, y = env.step(np.float32([1, 0.8]))[4]["shield"]["executed"]
    assert 0.45 < x < 0.5 and y == np.float32(0.8)


def test_a_guarantee_may_read_the_action_and_multiply():
    spec = Specification.parse(TEXT + "sys Real(-1..1) push; gar power: G(push * speed <= 1);")
    with pytest.raises(InputError, match="power reads an output, so the wrapper needs label_action"):
        shielded(specification=spec)
    more = {"specification": spec, "label_action": lambda action: {"push": action[0]}}
    env, powers = shielded(**more), []
    observation, _ = env.reset(seed=0)
    for _ in range(20):
        speed, (observation, *_, info) = observation[1], env.step(np.float32([1]))
        powers.append(speed * info["shield"]["executed"][0])
    assert 0.9 < max(powers) <= 1
    assert ["power"] in [
        each["broken_guarantees"] for each in hostile(shielded(monitor_only=True, **more), 8)[0]
    ]


def test_a_breach_is_reported_and_the_way_back_is_taken():
    env = shielded(on_violation="warn")
    env.reset(seed=0)
    env.unwrapped.state[:] = 2.2, 0
    reports = [env.step(np.float32([1]))[4]["shield"] for _ in range(15)]
    assert (reports[0]["violations"], reports[0]["recovering"]) == (["model"], True)
    assert reports[1]["broken_guarantees"] == ["clear"] and reports[1]["executed"] == -1
    assert reports[-1]["in_winning_region"] and not reports[-1]["broken_guarantees"]


def test_it_goes_on_from_what_is_possible_while_a_reading_is_missing():
    def flaky(observation, info):
        return label(observation, info) | ({"place": None} if world.age in gaps else {})

    world, gaps = Cart(), range(5, 40)
    reports, _ = hostile(env := shielded(world, label_state=flaky), 100)
    assert (world.breaches, env.version, reports[20]["missing"], reports[45]["missing"]) == (
        0,
        0,
        ["place"],
        [],
    )
    gaps = [0]
    env.reset()
    with pytest.raises(NoSafeActionError, match="place is missing"):
        env.step(np.float32([0]))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_of_a_wrapper_goes_on_as_the_original_does(clone):
    env = shielded(Cart(drive=2.0), parameters={"drive": 3.0})
    hostile(env, 7)
    other = clone(env)
    for _ in range(30):
        ours, theirs = (each.step(np.float32([1]))[4]["shield"] for each in (env, other))
        assert ours == theirs


def test_nan_from_the_simulator_is_unsafe():
    def cliff(state, action, rng):
        after = roll(state, action, rng)
        return after | {"speed": np.where(after["place"] > 1, np.nan, after["speed"])}

    env = shielded(step=cliff)
    assert 0.8 < hostile(env, 45)[1] <= 1


def test_an_exception_names_the_simulator():
    def broken(state, action, rng):
        raise KeyError("oops")

    with pytest.raises(KeyError, match=r"The simulator \S+broken raised this"):
        shielded(step=broken)


def test_the_error_names_the_start_from_which_the_backup_fails():
    spec = Specification.parse(TEXT + "asm start: place = 1.9 & speed >= 4;")
    with pytest.raises(
        UnrealizableError, match=r"No backup was found.*place = 1\.9.*within 1 steps. Pass backup="
    ):
        shielded(specification=spec, backup=None, lookahead=3)
    with pytest.raises(UnrealizableError, match="The backup is not safe: from the start place"):
        shielded(backup=[1.0])


def shared(state, action, rng):
    return {**state, "speed": state["speed"] + rng.normal()}


def foreign(state, action, rng):
    return roll(state, action, np.random.default_rng())


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"lookahead": 0}, "from 1 to 10,000"),
        ({"lookahead": 2.5}, "from 1 to 10,000"),
        ({"lookahead": None}, "from 1 to 10,000"),
        ({"lookahead": None, "backup": None, "label_action": lambda _: {}}, "Pass lookahead="),
        ({"model": None}, "needs model="),
        ({"risk": 0.1}, "cannot go with lookahead="),
        ({"fallback_actions": [[0]]}, "Leave out fallback_actions"),
        ({"model": Model.from_simulator(CART, roll, THREE)}, "The model has the actions Discrete"),
        ({"backup": lambda _: [[0, 0, 0]]}, "The backup gave"),
        ({"step": shared}, "Draw one value for each"),
        ({"step": foreign}, "must draw from rng alone"),
        ({"step": lambda *_: {"place": 0}}, "with the shape"),
        ({"parameters": {"drive": "3"}}, "must be a number"),
        ({"specification": Specification.parse(TEXT + "gar GF(place > 1);")}, "is a goal"),
        ({"specification": Specification.parse(TEXT + "gar place < 1;")}, "has no G"),
        ({"specification": Specification.parse(TEXT + "gar G(next(place) > place);")}, "another step"),
        ({"specification": Specification.parse(TEXT.replace("place;", "place; // @noise 1"))}, "annotation"),
    ],
)
def test_what_it_cannot_take_is_refused_with_the_reason(more, message):
    with pytest.raises(InputError, match=message):
        shielded(**more)


def test_its_shield_decides_nothing_without_the_simulator():
    env = shielded()
    stored = repairrl.Shield.from_bytes(env.shield.to_bytes())
    for use in (
        lambda: repairrl.ShieldWrapper(Cart(), stored, label_state=label),
        stored.start,
        lambda: stored.is_winning({}),
    ):
        with pytest.raises(InputError, match="needs its simulator"):
            use()
    with pytest.raises(InputError, match="Give lookahead= to a wrapper"):
        repairrl.synthesize(CART, model=options()["model"], lookahead=5)


def test_a_grid_that_is_too_large_suggests_looking_ahead():
    spec = Specification.parse("module M env Real(0..1, 0.001)[6] x; sys boolean go;")
    with pytest.raises(InputError, match="lookahead="):
        Model.from_simulator(spec, roll, [{"go": True}])


def test_a_stride_between_the_shortest_and_the_longest_does_not_end_in_a_pit():
    spec = Specification.parse("module M env Int(0..30) p; env {DRY, WET} sky; asm p = 0; gar G(p != 10);")

    def walk(state, action, rng):
        return {**state, "p": np.minimum(state["p"] + (action > 0) * rng.integers(1, 4, len(action)), 30)}

    world, model = Cart(THREE), Model.from_simulator(spec, walk, THREE)
    world.reset = lambda seed, options: (place, {})
    env = repairrl.ShieldWrapper(
        world, spec, model=model, lookahead=3, label_state=lambda p, _: {"p": p, "sky": "WET"}
    )
    may_walk = []
    for place in range(5, 10):  # noqa: B007
        env.reset()
        may_walk.append(env.action_masks()[2])
    assert may_walk == [True, True, False, False, False]


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.binomial(1, 0.03, n),
        lambda rng, n: rng.triangular(-1, 0, 1, size=n),
        lambda rng, n: rng.laplace(0, scale=0.1, size=n),
        lambda rng, n: rng.normal(0, 0.2, (2, n)).sum(axis=0),
    ],
)
def test_draws_of_other_distributions_are_held_at_their_ends_too(draw):
    def gusty(state, action, rng):
        return roll(state, action, rng, slope=draw(rng, len(action)))

    env = shielded(world := Cart(), step=gusty, on_violation="raise")
    env.reset(seed=0)
    for _ in range(150):
        world.parameters["slope"] = draw(world.np_random, 1)
        env.step(np.float32([1]))
        env.unwrapped.age = 0
    assert world.breaches == 0 and world.state[0] > 1.5


def test_a_label_may_touch_the_end_of_its_range():
    spec = Specification.parse(
        "module M env Real(-1..1) c; env Real(-30..30) w; gar G(c > 0.7 & abs(w) < 3);"
    )
    given = {"lookahead": 5, "backup": 1, "label_state": lambda o, _: {"c": o[0], "w": o[5]}}
    env = repairrl.ShieldWrapper(
        world := gymnasium.make("Acrobot-v1"), spec, model=Model.from_env(world), **given
    )
    observation, _ = env.reset(seed=0)
    assert env.action_masks().all()
    for _ in range(150):
        observation, *_, info = env.step(2 * int(observation[5] > 0))
    assert env._planner._looker.steps > 5 and not info["shield"]["broken_guarantees"]


def test_a_held_draw_may_have_parameters_for_each_state():
    (rng := HeldGenerator()).hold(np.array([[0, 0.5, 1]]), fades=False)
    assert rng.triangular(0, np.array([1, 2, 3]), np.array([2, 4, 6])) == pytest.approx([0, 2, 6], abs=0.3)
