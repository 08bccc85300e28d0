"""Writes the fixtures of one release. See README.md in this folder."""

import contextlib
import copy
import json
import pickle
import sys
import tempfile
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv

import repairrl
from repairrl.envs import minepump
from tests.compatibility import worlds
from tests.compatibility.worlds import LABELS, Tank

INPUTS = Path(__file__).parent.absolute() / "inputs"


def load(name):
    return repairrl.Specification.parse((INPUTS / f"{name}.spectra").read_text())


def stepped(env, actions=(1, 0, 0, 0, 0)):
    """In mid-episode, after the first filling has shown that the inflow is 3."""
    env.reset(seed=0)
    for action in actions:
        env.step(action)
    return env


def wrappers():
    tank = load("tank")
    options = {"liveness": "enforce", "patience": 9, "penalty": 0.5, **LABELS}
    yield "single", stepped(repairrl.ShieldWrapper(Tank(), tank, **options))
    yield "unrepaired", stepped(repairrl.ShieldWrapper(Tank(2), tank, **options))
    yield (
        "refused",
        stepped(repairrl.ShieldWrapper(Tank(), tank, on_repair=worlds.refuse, fallback=0, **LABELS)),
    )
    inner = Tank()
    # Compiled from text, so that the bytecode names no file of the machine that recorded it.
    closures = eval(
        'lambda env: {"label_state": lambda *_: {"level": env.level}, "label_action": lambda a: {"fill": a}}',
        {},
    )(inner)
    yield "lambdas", stepped(repairrl.ShieldWrapper(inner, tank, **closures))
    # The journal's path stays relative, so that the pickle opens beside any copy of the folder.
    with mock.patch.object(Path, "absolute", lambda path: path):
        journalled = repairrl.ShieldWrapper(Tank(), tank, journal="journal", **LABELS)
    yield "journalled", stepped(journalled)
    pairs = np.array([[1, 0], [0, 0], [0, 1]])
    vector = gymnasium.vector.SyncVectorEnv([Tank, Tank])
    yield "vector", stepped(repairrl.ShieldVectorEnv(vector, tank, **options), pairs)
    vec_env = repairrl.ShieldVecEnv(DummyVecEnv([Tank, Tank]), tank, **options)
    vec_env.reset()
    for pair in pairs:
        vec_env.step(pair)
    yield "vec_env", vec_env


def weakened_minepump():
    labels = {"label_state": minepump.label_state, "label_action": minepump.label_action}
    env = repairrl.ShieldWrapper(minepump.MinepumpEnv(variant="deployment"), load("minepump"), **labels)
    env.reset(seed=0)
    while not env.repairs:
        env.step(0)
    return env


def objects():
    shield = repairrl.synthesize(load("tank"))
    episode, monitor = shield.start(liveness="enforce", patience=5), shield.monitor()
    episode.step({"level": 10}, {"fill": False})
    monitor.step({"level": 10, "fill": True})
    broken = load("minepump").edited({"assumption2": None})
    trace = [{"highwater": both, "methane": both, "pump": False} for both in (False, True)]
    return {
        "shield": shield,
        "episode": episode,
        "monitor": monitor,
        "specification": broken,
        "repair": repairrl.repair_specification(load("minepump"), [trace]),
        "verdict": repairrl.check(broken),
        "explanation": repairrl.explain(broken),
    }


def record_pickles():
    expected = {}
    for name, env in wrappers():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(env))
        with restored("journal"):
            expected[name] = worlds.behaviour_of_wrapper(env)
    env = weakened_minepump()
    Path("minepump.pickle").write_bytes(pickle.dumps(env))
    expected["minepump"] = worlds.plain({"before": worlds.state_of(env), "mask": env.action_masks()})
    for name, thing in objects().items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(thing))
        expected[name] = worlds.behaviour_of_object(name, thing)
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in expected.items())
    Path("expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    repairrl.synthesize(load("tank")).save("tank.shield")


def on_models():
    """For each method with a model: the options that select it, and a world that has drifted from it."""
    yield "grid", {"model": repairrl.Model.from_simulator(load("level"), worlds.flow, worlds.FILLS)}, Tank()
    table = repairrl.Model.from_table(worlds.STICKY_TABLE, **LABELS)
    yield "risk", {"model": table, "risk": 0.3, "horizon": 30}, worlds.StickyTank(0.3)


def record_methods():
    """A folder for each of those methods, and one for a written specification in the middle of things."""
    for name, options, world in on_models():
        Path(name).mkdir()
        with contextlib.chdir(name):
            record_method(options, world)
    Path("symbolic").mkdir()
    with contextlib.chdir("symbolic"):
        on_trial = stepped(repairrl.ShieldWrapper(Tank(), load("tank"), restore_after=8, seed=0, **LABELS))
        on_trial.unwrapped.inflow = 2
        worlds.events_of(on_trial, 9)
        suspicious = stepped(repairrl.ShieldWrapper(Tank(2), load("tank"), seed=0, **LABELS), [0])
        suspicious.unwrapped.level += 3
        suspicious.step(0)
        suspicious.unwrapped.level -= 3
        wrappers = {"on_trial": on_trial, "suspicious": suspicious}
        write(wrappers, {name: lambda env: worlds.events_of(env, 60) for name in wrappers})


def record_wrappers():
    """Wrappers alone, for a format that no recorded release wrote. Each has had a live repair."""
    found = {"symbolic": stepped(repairrl.ShieldWrapper(Tank(), load("tank"), seed=0, **LABELS))}
    for name, options, world in on_models():
        found[name] = stepped(repairrl.ShieldWrapper(world, load("level"), **options, **LABELS))
        while not found[name].version:
            worlds.events_of(found[name], 7)
    vector = gymnasium.vector.SyncVectorEnv([Tank, Tank])
    labels = {"label_states": worlds.label_state, "label_action": worlds.label_action}
    pairs = np.array([[1, 0], [0, 0], [0, 1]])
    found["batch"] = stepped(repairrl.ShieldVectorEnv(vector, load("tank"), **labels), pairs)
    write(found, dict.fromkeys(found, worlds.behaviour_of_wrapper))


def record_method(options, world):
    spec = load("level")
    shield = repairrl.synthesize(spec, **options)
    shield.save("level.shield")
    episode, monitor = shield.start(), shield.monitor()
    for level in (10, 12):
        episode.step({"level": level}, 1)
    episode.observe({"level": 14})
    monitor.step({"level": 10, "fill": True})
    warning = stepped(
        repairrl.ShieldWrapper(copy.copy(world), spec, on_violation="warn", **options, **LABELS)
    )
    worlds.events_of(warning, 400)
    with mock.patch.object(Path, "absolute", lambda path: path):
        repaired = stepped(repairrl.ShieldWrapper(world, spec, journal="journal", **options, **LABELS))
    while not repaired.version:
        worlds.events_of(repaired, 7)
    things = {"shield": shield, "episode": episode, "monitor": monitor, "model": options["model"]}
    with restored("journal"):
        write({**things, "warning": warning, "repaired": repaired}, worlds.NEXT)
    Path("journal/.lock").unlink()


def write(things, plays):
    for name, thing in things.items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(thing))
    lines = (f"{json.dumps(name)}: {json.dumps(plays[name](thing))}" for name, thing in things.items())
    Path("expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


@contextlib.contextmanager
def restored(folder):
    """Undo what playing on does to the journal."""
    files = {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
    yield
    for path, content in files.items():
        path.write_bytes(content)


def record_sweep():
    """A finished sweep without its pictures."""
    from repairrl.cli.app import main

    Path("sweep.toml").write_text(
        'case = "minepump"\nseeds = [0]\ntimesteps = 300\nepisodes = 1\narms = ["symbolic2", "adaptive"]\n'
    )
    with contextlib.suppress(SystemExit):
        main(["reproduce", "minepump", "--settings", "sweep.toml", "--out", "sweep", "--workers", "1"])
    Path("sweep.toml").unlink()
    for picture in (*Path("sweep").glob("*.png"), *Path("sweep").glob("report.*")):
        picture.unlink()


def record_program():
    from tests.compatibility import program

    facts = set()
    for part in (part for part in program.PARTS if hasattr(repairrl, "Model") or part not in program.LATER):
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            facts |= program.facts_of(part)
    for earlier in Path("..").glob("*/program.txt"):
        if not earlier.parent.samefile("."):
            facts -= set(earlier.read_text().splitlines())
    Path("program.txt").write_text("".join(f"{fact}\n" for fact in sorted(facts)))


if __name__ == "__main__":
    folder, *parts = sys.argv[1:]
    Path(folder).mkdir(exist_ok=True)
    with contextlib.chdir(folder):
        for part in parts:
            globals()[f"record_{part}"]()
        Path("journal/.lock").unlink(missing_ok=True)
