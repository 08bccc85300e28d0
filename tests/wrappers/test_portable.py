"""A pickled wrapper is plain data, and its copy goes on exactly as the original does."""

import contextlib
import copy
import pickle
import pickletools
import random
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import repairrl
from repairrl.runtime import Episode, registry
from repairrl.runtime.tables import Preferences
from repairrl.wrappers import portable
from tests.compatibility import worlds
from tests.compatibility.worlds import LABELS, StickyTank, Tank

registry.register("ration", "tests.methods.ration", "ration")

INPUTS = Path(worlds.__file__).parent / "inputs"
TANK, LEVEL = INPUTS / "tank.spectra", INPUTS / "level.spectra"
STOVE = "module Stove env Int(0..20) heat; sys boolean burn; gar mild: G(heat <= 12);"


def named_in(data):
    """This package's modules in a pickle, and in the pickles inside it."""
    found = set()
    for _, argument, _ in pickletools.genops(data):
        if isinstance(argument, bytes) and argument.startswith(pickle.PROTO):
            with contextlib.suppress(ValueError):
                found |= named_in(argument)
        elif isinstance(argument, str) and argument.startswith("repairrl"):
            found.add(argument)
    return found


class Drifting(Tank):
    """The inflow is 3 for a while, and later again. Two readings are wrong."""

    time = 0

    def step(self, action):
        self.time += 1
        self.inflow = 3 if 8 < self.time < 20 or self.time > 70 else 2
        level, *rest = super().step(action)
        return max(level - 4, 0) if self.time in (3, 27) else level, *rest


def symbolic(**options):
    return {"specification": TANK, "liveness": "enforce", "patience": 6, "warn_after": 4, **options}


def grid():
    return {"specification": LEVEL, "model": repairrl.Model.from_simulator(LEVEL, worlds.flow, worlds.FILLS)}


def risk():
    model = repairrl.Model.from_table(worlds.STICKY_TABLE, **LABELS)
    return {"specification": LEVEL, "model": model, "risk": 0.3, "horizon": 30}


def ration():
    labels = {
        "label_state": lambda level, _: {"heat": max(level - 10, 0)},
        "label_action": lambda a: {"burn": a},
    }
    return {"specification": repairrl.Specification.parse(STOVE), "ration": 5, **labels}


def single(world, options):
    return repairrl.ShieldWrapper(gymnasium.wrappers.Autoreset(world()), **options)


def vector(world, options):
    return repairrl.ShieldVectorEnv(gymnasium.vector.SyncVectorEnv([world] * 3), **options)


def vec_env(world, options):
    envs = pytest.importorskip("stable_baselines3.common.vec_env").DummyVecEnv([world] * 3)
    envs.seed(0)
    return repairrl.ShieldVecEnv(envs, **options)


def sticky():
    return StickyTank(0.5)


def differences(ours, theirs, path="", seen=None):
    """Where the inner objects of two wrappers differ. It knows nothing of what they say that they store."""
    seen = {} if seen is None else seen
    if type(ours) is not type(theirs):
        yield path
    elif isinstance(ours, Episode):
        yield from differences(ours.memory, theirs.memory, path, seen)
    elif isinstance(ours, dict) and ours.keys() - _PASSED_OVER == theirs.keys() - _PASSED_OVER:
        for key in ours.keys() - _PASSED_OVER:
            yield from differences(ours[key], theirs[key], f"{path}.{key}", seen)
    elif isinstance(ours, list | tuple) and len(ours) == len(theirs):
        for at, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(*pair, f"{path}[{at}]", seen)
    elif type(ours).__module__.startswith(_INNER) and hasattr(ours, "__dict__"):
        if seen.setdefault(id(ours), path) == path:
            yield from differences(vars(ours), vars(theirs), path, seen)
    elif isinstance(ours, _DATA) and not np.array_equal(ours, theirs):
        yield path


_INNER = ("repairrl.wrappers", "repairrl.supervisor", "repairrl.evidence", "repairrl.methods.risk.")
_DATA = (int, float, str, set, frozenset, list, tuple, dict, np.ndarray)
# Caches, what lasts for less than a step, and what a copy holds in another form.
_PASSED_OVER = {
    *("_allowed", "_permitted", "_nearest_cache", "_states", "_shares", "_fields", "_odds", "_reports"),
    *("_outlook", "_rewires", "_examiner", "_about_inputs"),
    *("_stamp", "_lane", "lane", "_move", "_taken_back"),
    *("_saved_kwargs", "method", "journal", "_specifications", "_texts"),
}

CASES = [
    (single, Drifting, lambda: symbolic(restore_after=6), 90, {"wrong_reading", "repaired", "restored"}),
    (single, Drifting, lambda: symbolic(on_repair=worlds.refuse), 25, {"repair_failed"}),
    (vec_env, Drifting, lambda: symbolic(on_violation="warn"), 35, {"violations", "overridden"}),
    (vector, Drifting, grid, 35, {"repaired", "overridden"}),
    (single, Drifting, ration, 35, {"repaired", "overridden"}),
    (vector, sticky, risk, 130, {"repaired", "overridden"}),
]


@pytest.mark.parametrize(("wrap", "world", "options", "steps", "events"), CASES)
def test_a_wrapper_that_is_pickled_at_every_step_runs_as_one_that_is_not(wrap, world, options, steps, events):
    given = {**LABELS, "seed": 1, "fallback": 0, "repair_timeout": None, **options()}
    plain, env, chance, seen = wrap(world, given), wrap(world, given), random.Random(0), set()
    for each in (plain, env):
        each.reset(**({} if wrap is vec_env else {"seed": 0}))
    for step in range(steps):
        earlier, env = env, pickle.loads(pickle.dumps(env)) if step % 4 else copy.deepcopy(env)
        assert list(differences(earlier, env)) == []
        action = int(chance.random() < 0.6) if wrap is single else np.array(chance.choices((0, 1), k=3))
        assert np.array_equal(env.action_masks(), plain.action_masks())
        ours, theirs = env.step(action), plain.step(action)
        assert worlds.plain(ours) == worlds.plain(theirs)
        for info in ours[-1] if wrap is vec_env else [ours[-1]]:
            seen |= {event for event in events if any(np.ravel(info["shield"][event]))}
    assert seen == events
    assert worlds.state_of(env) == worlds.state_of(plain)
    assert env.specification.path == plain.specification.path
    assert named_in(pickle.dumps(env)) == {type(env).__module__}


def test_a_copy_shares_the_journal_and_is_made_again_from_its_spec(tmp_path):
    env = repairrl.ShieldWrapper(gymnasium.make(spec_of_tank()), **grid(), journal=tmp_path, **LABELS)
    assert env.spec.additional_wrappers[-1].kwargs["model"] is not None
    env.reset()
    data = pickle.dumps(env)
    assert named_in(data) == {"repairrl.wrappers.single"}
    twin = pickle.loads(data)
    twin.step(1)
    env.reset()
    assert env.version == twin.version == gymnasium.make(twin.spec).version == 1


def spec_of_tank():
    return gymnasium.envs.registration.EnvSpec("Tank-v0", Tank, disable_env_checker=True)


def test_shields_episodes_and_monitors_name_only_their_public_classes():
    env = repairrl.ShieldWrapper(Tank(), TANK, repair_timeout=None, **LABELS)
    env.reset()
    env.step(1)
    shield, monitor = env.shield, env.shield.monitor()
    monitor.step({"level": 10, "fill": True})
    assert env.version == 1
    assert named_in(pickle.dumps([shield, monitor])) == {"repairrl.runtime.shield"}
    assert named_in(pickle.dumps(shield.start())) == {"repairrl.runtime.shield", "repairrl.runtime.episode"}
    twin, state = pickle.loads(pickle.dumps(monitor)), {"level": 20, "fill": True}
    broken = twin.step(state)
    assert broken == monitor.step(state) and {v.side for v in broken} == {"assumption", "guarantee"}


def test_a_newer_format_is_refused(monkeypatch):
    env = repairrl.ShieldWrapper(Tank(), TANK, on_violation="warn", **LABELS)
    with monkeypatch.context() as later:
        later.setattr(portable, "FORMAT_VERSION", portable.FORMAT_VERSION + 1)
        data = pickle.dumps(env)
    with pytest.raises(repairrl.InputError, match="newer RepairRL"):
        pickle.loads(data)


def test_a_copy_repairs_an_edited_specification_with_unnamed_formulas_alike():
    text = re.sub(r"(asm|gar) \w+:", r"\1", TANK.read_text()).replace("asm ", "asm G(level >= 0);\nasm ", 1)
    spec = repairrl.Specification.parse(text)
    spec = spec.edited({spec.assumptions[0].name: None}).protecting([spec.guarantees[0].name])
    env = repairrl.ShieldWrapper(Tank(), spec, repair_timeout=None, **LABELS)
    env.reset(seed=0)
    twin = copy.deepcopy(env)
    assert worlds.behaviour_of_wrapper(twin) == worlds.behaviour_of_wrapper(env)
    assert twin.version == 1


def test_a_weakened_goal_and_its_original_each_keep_their_wait():
    text = "module M env boolean open; sys boolean go; gar walk: GF({});"
    specs = (repairrl.Specification.parse(text.format(goal)) for goal in ("go", "go | !open"))
    original, weaker = (repairrl.synthesize(spec).tables for spec in specs)
    shield = repairrl.Shield(weaker, Preferences(original, ("walk",), {}))
    episode = shield.start(liveness="enforce", patience=3)
    for _ in range(4):
        episode.observe({"open": False})
        episode.commit({"go": False})
    assert episode.waits == {"walk": 0}
    twin = pickle.loads(pickle.dumps(episode))
    assert twin.observe({"open": False}).mask == episode.observe({"open": False}).mask == (False, True)
