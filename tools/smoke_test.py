"""Try each dependency of the core once, through the installed RepairRL. Run it in a scratch folder."""

from __future__ import annotations

import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import repairrl
from repairrl._support.resources import spec_path
from repairrl.cli.app import COMMANDS
from repairrl.envs.minepump import label_action, label_state
from repairrl.errors import InputError
from repairrl.symbolic.bdd import available_engines
from repairrl.toolchain.spectra.export import read_export

MINEPUMP = str(spec_path("minepump"))
BELT = "module Belt env Int(0..9) x; sys boolean stop; asm low: G(x < 5); gar halt: G(x > 3 -> stop);"


def run(*arguments: str, code: int = 0, **variables: str) -> str:
    command = [sys.executable, "-I", "-m", "repairrl", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, check=False)
    assert done.returncode == code, f"{arguments} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def commands() -> None:
    listed = run("--help")
    assert all(name in listed for name in COMMANDS)
    assert "--timeout" in run("check", "--help")
    run("check", code=2)
    for engine in available_engines():
        run("check", MINEPUMP, "--timeout", "100", "--memory", "4000", REPAIRRL_BDD=engine)
    run("explain", MINEPUMP)
    run("synth", MINEPUMP, "-o", "minepump.shield")
    repairrl.Shield.load("minepump.shield")
    run("export", "minepump.shield", "--to", "c", "-o", "pump")
    assert "SHIELD_VAR_methane" in Path("pump/shield.h").read_text(encoding="utf-8")
    Path("trace.csv").write_text("highwater,methane,pump\n0,0,0\n1,1,0\n0,0,0\n", encoding="utf-8")
    run("monitor", MINEPUMP, "trace.csv", code=1)
    assert json.loads(run("repair", MINEPUMP, "trace.csv", "--json", "-o", "repaired.spectra"))["changes"]
    run("monitor", "repaired.spectra", "trace.csv")


def readme() -> None:
    text = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    names: dict[str, Any] = {}
    exec(example, names)
    assert names["info"]["shield"]["overridden"] and not names["terminated"]
    assert repairrl.evaluate(lambda _: 1, names["env"], 3).alone.breaches.mean == 1


def live_repair() -> None:
    class Belt(gymnasium.Env[int, int]):
        observation_space, action_space = gymnasium.spaces.Discrete(10), gymnasium.spaces.Discrete(2)

        def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
            return 0, {}

        def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
            return 7, 0.0, False, False, {}

    def shielded(**options: Any) -> repairrl.ShieldWrapper:
        return repairrl.ShieldWrapper(
            Belt(),
            repairrl.Specification.parse(BELT),
            label_state=lambda obs, info: {"x": obs},
            label_action=lambda action: {"stop": bool(action)},
            **options,
        )

    for env in (shielded(journal="journal"), pickle.loads(pickle.dumps(shielded()))):
        env.reset(seed=0)
        env.step(0)
        assert len(env.repairs) == 1 and list(env.action_masks()) == [False, True]
        env.close()
    assert "low" in run("history", "journal", "--html", "journal.html")


def vector_environment() -> None:
    worlds = gymnasium.make_vec("repairrl/Minepump-v0", 2, vectorization_mode="sync")
    envs = repairrl.ShieldVectorEnv(worlds, MINEPUMP, label_state=label_state, label_action=label_action)
    envs.reset(seed=0)
    for _ in range(300):
        envs.step(np.ones(2, dtype=int))
    assert envs.action_masks().any(axis=1).all() and not envs.repairs


def external_tools() -> None:
    """The libraries that only the adapters to Spectra use."""
    docker = Path("docker")
    docker.write_text("#!/bin/sh\nexit 0\n", encoding="utf-8")
    docker.chmod(0o755)
    run("doctor", "--build-image", PATH=str(Path.cwd()), SPECTRA_JAR="", SPECTRA_CLI="", ILASP_BIN="")
    Path("fixpoints.bdd").touch()
    Path("vars.doms").write_bytes(b"\xac\xed\x00\x05\x74\x00\x00")  # Java's form of an empty string.
    try:
        read_export(".", "M")
    except InputError as error:
        assert "vars.doms" in str(error)
    else:
        raise AssertionError("An empty export was accepted.")


if __name__ == "__main__":
    for trial in (commands, readme, live_repair, vector_environment, external_tools):
        trial()
        print(f"ok: {trial.__name__.replace('_', ' ')}", flush=True)
