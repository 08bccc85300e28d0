"""A user's program, written against the releases. Each part yields facts that later releases must keep.

A fact is a line of text: an argument with its default, a flag, an exit code, a JSON key or a result. A later
release may add facts. Nothing here imports a module that was not public.
"""

import contextlib
import inspect
import io
import json
import logging
import os
import re
import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np

import repairrl
from repairrl import errors, runtime
from tests.compatibility import worlds
from tests.compatibility.worlds import LABELS, Tank, plain, refuse

INPUTS = Path(__file__).parent.absolute() / "inputs"
TRACE = [{"highwater": both, "methane": both, "pump": False} for both in (False, True)]
PUMP = [{"pump": False}, {"pump": True}]
COMMANDS = "check synth explain format monitor repair history run reproduce verify doctor".split()  # noqa: SIM905


def facts_of(part):
    """Run one part in the current folder, which it fills with files."""
    shutil.copytree(INPUTS, ".", dirs_exist_ok=True)
    handlers = logging.root.handlers[:]
    try:
        return {f"{part.__name__}: {fact}" for fact in part()}
    finally:
        logging.root.handlers[:] = handlers


def keys(label, value):
    """The path of each key in a JSON value, with the kind of what it holds unless that is null."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{label}.{key}"
            yield from keys(f"{label}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            yield from keys(f"{label}[]", item)
    elif value is not None:
        kind = {bool: "bool", str: "text"}.get(type(value), "number")
        yield f"{label} is {kind}"


def signature(label, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{label} takes {parameter.name} at {position}"
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            yield f"{label} takes {parameter.name}"
        if parameter.default is not parameter.empty:
            yield f"{label} has the default {parameter.name}={parameter.default!r}"


def members(label, thing):
    """The public members that RepairRL's own classes give to an object, and the arguments of its methods."""
    ours = [kind for kind in type(thing).__mro__ if kind.__module__.startswith("repairrl")]
    names = {name for kind in ours for name in (*vars(kind), *getattr(kind, "__dataclass_fields__", ()))}
    for name in sorted(name for name in names if not name.startswith("_")):
        yield f"{label} has {name}"
        if inspect.isroutine(member := getattr(thing, name)):
            yield from signature(f"{label}.{name}", member)


def raised(work):
    try:
        work()
    except repairrl.RepairRLError as error:
        return type(error).__name__
    return "nothing"


def run_command(line):
    output = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["repairrl", *line.split()]),
        mock.patch.dict(os.environ, COLUMNS="200"),
        contextlib.redirect_stdout(output),
    ):
        try:
            runpy.run_module("repairrl", run_name="__main__")
        except SystemExit as stop:
            return stop.code, output.getvalue()
    return 0, output.getvalue()


def command(line, *values):
    """The exit code and the JSON keys of a command, and the values of the keys that are named."""
    code, output = run_command(f"{line} --json")
    result = json.loads(output)
    yield f"{line} exits {code}"
    yield from keys(f"{line} ", result)
    yield from (f"{line} gives {key} = {result[key]!r}" for key in values)


def files(folder):
    yield from (f"{folder} holds {path.name}" for path in Path(folder).iterdir())


def specifications():
    spec = repairrl.Specification.load("minepump.spectra")
    yield from members("Specification", spec)
    same = repairrl.Specification.parse(spec.text, path="minepump.spectra", imports={})
    yield f"{same.name} {same.path} {dict(same.imports)} {same.portable} {same.text == spec.text}"
    yield f"{[c.name for c in spec.assumptions]} {[c.name for c in spec.guarantees]} {len(spec.constraints)}"
    yield f"{[(v.name, v.owner, tuple(v.values)) for v in spec.variables]}"
    yield f"protected {[c.name for c in spec.protecting(['guarantee1']).guarantees if c.protected]}"
    yield f"edited {spec.edited({'assumption2': None}).text!r}"
    yield f"formatted {spec.formatted()!r}"
    yield f"portable {repairrl.Specification.parse(spec.portable_text()).portable}"
    yield f"a formula {spec.is_formula(spec.constraint('guarantee1'))}"
    yield f"bad text raises {raised(lambda: repairrl.Specification.parse('gar G('))}"
    for name, kind in vars(errors).items():
        if name.endswith("Error"):
            bases = [base.__name__ for base in (repairrl.RepairRLError, ValueError) if issubclass(kind, base)]
            yield f"{name} is {bases} and exits {kind.exit_code}"


def functions():
    for name in ("check", "explain", "synthesize", "repair_specification", "check_labels"):
        yield from signature(name, getattr(repairrl, name))
    options = {"oracle": "embedded", "timeout": 60}
    broken = repairrl.Specification.load("minepump.spectra").edited({"assumption2": None})
    verdict = repairrl.check("minepump.spectra", **options)
    explanation = repairrl.explain(broken, actions=PUMP, **options)
    yield f"{verdict} {bool(verdict)} {verdict.oracle}; core {explanation.core}"
    yield f"no shield raises {raised(lambda: repairrl.synthesize(broken, actions=PUMP, **options))}"
    yield f"no time raises {raised(lambda: repairrl.check(broken, timeout=0))}"
    repair = repairrl.repair_specification(
        "minepump.spectra",
        [TRACE],
        protect=["guarantee2"],
        actions=PUMP,
        keep_guarantees=False,
        alternatives=1,
        learner="clingo",
        memory_mb=4000,
        tasks_folder=".",
        **options,
    )
    yield f"changed {[(change.side, change.name) for change in repair.changes]}"
    yield f"explained {'guarantee1' in repair.explain()}; tasks {bool(list(Path().glob('task_*.las')))}"
    yield from keys("Repair.to_json ", repair.to_json())
    yield from keys("Explanation.to_json ", explanation.to_json())
    try:
        repairrl.repair_specification("minepump.spectra", "trace.csv", protect=["guarantee1"])
    except errors.NoRepairError as error:
        yield f"conflict {error.conflict}"
    report = repairrl.check_labels(Tank(), "tank.spectra", fallback_actions=None, steps=50, seed=1, **LABELS)
    yield f"labels {report.ok} {sorted({(found.kind, found.name) for found in report.problems})}"
    results = {"Verdict": verdict, "Explanation": explanation, "Repair": repair, "LabelReport": report}
    parts = {"change": repair.changes[0], "violation": repair.violations[0], "region": repair.region}
    for label, thing in {**results, **parts, "play": explanation.play, "problem": report.problems[0]}.items():
        yield from members(label, thing)


def bare_runtime():
    repairrl.synthesize("tank.spectra").save("tank.shield")
    shield = runtime.Shield.load("tank.shield", actions=[{"fill": True}, {"fill": False}])
    yield f"the same class {runtime.Shield is repairrl.Shield}"
    copy = runtime.Shield.from_bytes(shield.to_bytes()).with_actions([{"fill": False}, {"fill": True}])
    yield f"{[dict(a) for a in copy.actions]} {copy.forced_win} {copy.has_ranks} {dict(copy.imports)}"
    yield f"{[v.name for v in copy.variables]} {copy.specification_text == Path('tank.spectra').read_text()}"
    yield f"winning {[level for level in range(21) if shield.is_winning({'level': level})]}"
    episode = shield.start(liveness="enforce", patience=5, warn_after=None)
    for level in (10, 12, 14):
        decision = episode.observe({"level": level})
        yield f"at {level}: {decision.mask} {episode.allows(0)} {episode.nearest({'fill': True})}"
        yield f"at {level} broke {episode.commit(0)}"
    later = shield.resume(episode.window(), waits=episode.waits, liveness="achievable", warn_after=10)
    step = later.step({"level": 16}, {"fill": True}, fallback=1)
    yield f"resumed {step.outputs} {step.overridden} {step.violations}"
    monitor = shield.monitor()
    monitor.observe({"level": 10})
    monitor.commit({"fill": True})
    (violation,) = monitor.step({"level": 13, "fill": False})
    monitor.reset()
    yield f"{violation.describe()}; then {monitor.steps}"
    yield from keys("Violation.to_json ", violation.to_json())
    for thing in (shield, episode, decision, step, monitor, violation):
        yield f"exported {type(thing).__name__} {isinstance(thing, getattr(runtime, type(thing).__name__))}"
        yield from members(type(thing).__name__, thing)


def filled(env):
    env.reset(seed=0)
    return [env.step(1) for _ in range(4)]


def wrappers():
    yield from signature("ShieldWrapper", repairrl.ShieldWrapper)
    seen = []
    options = {
        "on_violation": "repair",
        "replace": "nearest",
        "fallback": 0,
        "penalty": 0.25,
        "seed": 1,
        "journal": "journal",
        "on_repair": seen.append,
        "liveness": "enforce",
        "patience": 20,
        "warn_after": 100,
        "repair_timeout": 60,
        "keep_guarantees": True,
        "oracle": "embedded",
        "learner": "clingo",
    }
    env = repairrl.ShieldWrapper(Tank(), "tank.spectra", **options, **LABELS)
    steps = filled(env)
    yield f"levels and rewards {[step[:2] for step in steps]}; mask {env.action_masks()}"
    yield from keys("info ", plain([step[4] for step in steps]))
    yield f"first step {[steps[0][4]['shield'][key] for key in ('repaired', 'version')]}"
    yield f"version {env.version}; approved {[change.name for change in seen[0].changes]}"
    yield from members("ShieldWrapper", env)
    yield from members("an entry of repairs", env.repairs[0])
    env.rollback(0)
    env.close()
    yield f"rolled back to {env.version}"
    yield from files("journal")
    yield from command("history journal --html story.html", "version")
    yield f"a page {Path('story.html').exists()}"

    def wrap(inflow=2, **options):
        return repairrl.ShieldWrapper(Tank(inflow), repairrl.synthesize("tank.spectra"), **options, **LABELS)

    yield f"on_violation raise {raised(lambda: filled(wrap(3, on_violation='raise')))}"
    warned = filled(wrap(3, on_violation="warn", fallback=lambda _: 0))[0][4]["shield"]
    yield f"on_violation warn {warned['version']} {list(warned['violations'])}"
    yield f"scores {[step[0] for step in filled(wrap(scores=lambda _: [0.0, 1.0]))]}"
    yield f"replace {[step[0] for step in filled(wrap(replace=lambda obs, proposed, allowed: allowed[0]))]}"
    yield f"monitor_only {filled(wrap(monitor_only=True))[3][4]['shield']['would_execute']}"
    yield f"check_labels of a wrapper {repairrl.check_labels(wrap(), steps=20).ok}"
    refusing = wrap(3, on_repair=refuse, fallback=0)
    filled(refusing)
    yield f"refused {refusing.failures[0].kind} {refusing.failures[0].violations}"
    yield from members("an entry of failures", refusing.failures[0])
    box = gymnasium.wrappers.TransformAction(Tank(2), lambda a: a[0] > 0, gymnasium.spaces.Box(-1, 1))
    continuous = repairrl.ShieldWrapper(
        box,
        "tank.spectra",
        label_state=LABELS["label_state"],
        label_action=lambda action: {"fill": action[0] > 0},
        fallback_actions=[np.float32([-1]), np.float32([1])],
    )
    continuous.reset()
    yield f"a Box {[continuous.step(np.float32([0.5]))[0] for _ in range(4)]}"
    envs = repairrl.ShieldVectorEnv(gymnasium.vector.SyncVectorEnv([Tank] * 2), "tank.spectra", **LABELS)
    envs.reset(seed=0)
    yield from keys("vector info ", plain(envs.step(np.array([1, 0]))[4]))
    yield f"vector {envs.version} {envs.action_masks().tolist()}"
    yield from members("ShieldVectorEnv", envs)


def commands():
    for name in COMMANDS:
        yield from (f"{name} has {flag}" for flag in re.findall(r"[ ,](--?[a-z][\w-]*)", help_of(name)))
    yield f"--version exits {run_command('--version')[0]}"
    Path("broken.spectra").write_text(re.sub("asm assumption2.*", "", Path("minepump.spectra").read_text()))
    limits = "--timeout 60 --memory 4000"
    yield from command(f"check minepump.spectra --oracle embedded {limits}", "realizable")
    yield from command("check broken.spectra", "realizable")
    yield from command("check broken.spectra --timeout 0")
    yield from command("check missing.spectra")
    yield from command(
        f"synth minepump.spectra -o a.shield --actions actions.csv --no-ranks {limits}", "path"
    )
    yield from command("synth broken.spectra", "realizable")
    yield from command(f"explain broken.spectra --dot play.dot --actions actions.csv {limits}", "core")
    yield from command("explain minepump.spectra", "needed_assumptions")
    yield from command("format minepump.spectra --portable -o portable.spectra", "portable")
    yield from command(f"monitor minepump.spectra trace.csv --actions actions.csv --limit 5 {limits}")
    options = "--protect guarantee2 --alternatives 1 --actions actions.csv --learner clingo --oracle embedded"
    yield from command(f"repair minepump.spectra trace.csv -o new.spectra {options} {limits}", "path")
    yield from command("repair minepump.spectra trace.csv --keep-guarantees --emit-tasks tasks")
    yield from command("repair minepump.spectra trace.csv --protect guarantee1", "conflict")
    yield from command("run minepump --shield adaptive --agent scripted --episodes 1 --seed 1 --out run")
    yield from files("run")
    yield from files(".")
    yield from keys("doctor ", json.loads(run_command("doctor --json")[1]))


def help_of(name):
    return re.sub(r"\x1b\[[\d;]*m", "", run_command(f"{name} --help")[1])


def stable_baselines():
    from sb3_contrib import MaskablePPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    envs = repairrl.ShieldVecEnv(DummyVecEnv([Tank] * 2), "tank.spectra", penalty=1.0, **LABELS)
    model = MaskablePPO("MlpPolicy", envs, n_steps=16, batch_size=32, n_epochs=1, seed=0, device="cpu")
    model.learn(32, callback=repairrl.ShieldCallback(), log_interval=None)
    yield from (f"logs {name}" for name in model.logger.name_to_value if name.startswith("shield/"))
    yield f"version {envs.version}"
    yield from members("ShieldVecEnv", envs)
    yield from command("run minepump --shield static-star --timesteps 2001 --episodes 1 --out trained")
    yield from files("trained")


def seaquest():
    options = "--observation features --fault-level 40 --fault-rate 2"
    yield from command(f"run seaquest --shield static --agent scripted --episodes 1 {options}")


def environments():
    from repairrl.envs import minepump

    yield from (f"registered {name}" for name in gymnasium.registry if name.startswith("repairrl/"))
    env = gymnasium.make("repairrl.envs:repairrl/MinepumpDeployment-v0", episode_steps=1, observe_pump=True)
    observation, info = env.reset(seed=0)
    yield f"{minepump.label_state(observation, info)} {minepump.label_action(1)} {observation.shape}"
    yield from keys("the last info ", env.step(0)[4])


def verification():
    import torch

    yield from signature("verify_network", repairrl.verify_network)
    yield from signature("FlightGuard", repairrl.FlightGuard)
    network = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.ReLU())
    found = repairrl.verify_network(network, "negative.vnnlib", timeout=60, solver="z3", solver_only=True)
    yield f"{found.result} by {found.reason}"
    yield from members("Verification", found)
    yield from command("verify flight --resolution 200 --workers 1 --timeout 120 --out flight", "result")
    yield from files("flight")
    Path("wide.vnnlib").write_text(
        "".join(f"(declare-const X_{i} Real) (assert (<= 0 X_{i} 1))\n" for i in range(3))
        + "(declare-const Y_0 Real) (assert (<= Y_0 1000))\n"
    )
    yield from command("verify flight/policy.onnx wide.vnnlib --solver z3 --timeout 60", "result")
    env = repairrl.FlightGuard(
        gymnasium.make("repairrl.envs:repairrl/Flight-v0"), "flight/proof.npz", fallback=[1]
    )
    env.reset(seed=0)
    yield from keys("FlightGuard info ", plain(env.step(np.float32([0]))[4]["shield"]))


def models():
    for name in ("from_simulator", "from_table", "from_traces"):
        yield from signature(f"Model.{name}", getattr(repairrl.Model, name))
    yield from signature("plot_shield", repairrl.plot_shield)
    model = repairrl.Model.from_simulator("level.spectra", worlds.flow, worlds.FILLS, seed=1, workers=1)
    yield from members("Model", model)
    repairrl.synthesize("level.spectra", model=model).save("level.shield")
    shield = repairrl.Shield.load("level.shield")
    yield f"{model.kind} {bool(shield.model_basis)} {shield.risk}"
    yield f"winning {[level for level in range(21) if shield.is_winning({'level': level})]}"
    env = repairrl.ShieldWrapper(Tank(), "level.spectra", model=model, journal="journal", **LABELS)
    steps = filled(env)
    yield f"levels {[step[0] for step in steps]}; {steps[0][4]['shield']['violations']}; {env.version}"
    yield from keys("info ", plain([step[4] for step in steps]))
    yield from command("history journal", "version")


def risk():
    model = repairrl.Model.from_table(worlds.STICKY_TABLE, **LABELS)
    options = {"model": model, "risk": 0.3, "horizon": 30, "confidence": 0.99}
    shield = repairrl.synthesize("level.spectra", **options)
    yield f"{model.kind} {shield.risk} {shield.horizon} {worlds.decisions_of(shield.start())}"
    episode = shield.start()
    episode.step({"level": 10}, 1)
    episode.observe({"level": 12})
    decision = shield.resume(episode.window(), risk_left=episode.risk_left).observe({"level": 12})
    yield f"resumed {decision.mask} {decision.least_risk:.6f} {decision.risk_left:.6f}"
    yield f"too low raises {raised(lambda: repairrl.synthesize('level.spectra', model=model, risk=0))}"
    steps = filled(repairrl.ShieldWrapper(worlds.StickyTank(), "level.spectra", **options, **LABELS))
    yield f"levels {[step[0] for step in steps]}"
    yield from keys("info ", plain([step[4] for step in steps]))
    counted = repairrl.Model.from_traces("level.spectra", [log()])
    yield f"counted {counted.kind} {counted.pooled(lambda state: 'all').kind}"


def log():
    level = 10
    for fill in [True, False, False, True, True, False, False, False, False] * 30:
        yield {"level": level, "fill": fill}
        level += 2 if fill else -1


def learning():
    yield from signature("learn", repairrl.learn)
    learnt = repairrl.learn("level.spectra", Tank(2), steps=1000, seed=0, **LABELS)
    yield from members("what learn gives", learnt)
    env = repairrl.ShieldWrapper(Tank(2), learnt.specification, **LABELS)
    yield f"levels {[step[0] for step in filled(env)]}; version {env.version}"
    Path("log.csv").write_text("level,fill\n" + "".join(f"{s['level']},{int(s['fill'])}\n" for s in log()))
    yield from command("learn level.spectra log.csv --extrapolate -o learnt.spectra", "path")


def certifying():
    import torch

    yield from signature("certify", repairrl.certify)
    shield = repairrl.synthesize("tank.spectra", actions=worlds.FILLS)
    for threshold in (10.5, 15.5):
        network = torch.nn.Linear(1, 2)
        network.weight.data, network.bias.data = torch.tensor([[1.0], [0.0]]), torch.tensor([0, threshold])
        found = repairrl.certify(torch.nn.Sequential(network), shield, observe=["level"], workers=1)
        yield f"filling below {threshold}: {sorted((k, round(v, 6)) for k, v in found.shares.items())}"
    yield from members("Certificate", found)
    yield from keys("Certificate.to_json ", found.to_json())


LATER = {models: None, risk: None, learning: None, certifying: "torch"}
"""The parts that release 0.1 cannot run."""

PARTS = {
    specifications: None,
    functions: None,
    bare_runtime: None,
    wrappers: None,
    commands: None,
    environments: None,
    stable_baselines: "sb3_contrib",
    seaquest: "ale_py",
    verification: "z3",
    **LATER,
}
"""Each part, and the optional package that it needs."""
