import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

import repairrl
from repairrl._support.resources import spec_path
from repairrl.errors import InputError, LimitError, UnrealizableError

ROOT = Path(__file__).parent.parent
MINEPUMP = spec_path("minepump")


def python(source):
    done = subprocess.run([sys.executable, "-c", source], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_core_names_load_no_optional_package():
    loaded = python("import sys; from repairrl import *; print(*sys.modules)").split()
    assert not {"torch", "stable_baselines3", "onnx", "ray", "ale_py"} & set(loaded)


def test_the_readmes_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    mask, decision = python(example).splitlines()
    assert mask == "[ True False  True  True]"
    assert "'proposed': 1" in decision
    assert "'overridden': True" in decision


@pytest.mark.parametrize("timeout", [None, 60])
def test_the_commands_as_functions(timeout):
    broken = repairrl.Specification.load(MINEPUMP).edited({"assumption2": None})
    assert repairrl.check(MINEPUMP, timeout=timeout)
    assert not repairrl.check(broken, timeout=timeout)
    assert repairrl.explain(broken, timeout=timeout).core == ("guarantee1", "guarantee2")
    assert not repairrl.synthesize(MINEPUMP, timeout=timeout).is_winning({"highwater": True, "methane": True})
    with pytest.raises(UnrealizableError):
        repairrl.synthesize(broken, timeout=timeout)


def test_a_limit_is_neither_yes_nor_no():
    with pytest.raises(LimitError):
        repairrl.check(MINEPUMP, timeout=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learner": "ilsap"}, "Unknown learner"),
        ({"oracle": "jar"}, "Unknown oracle"),
        ({"alternatives": -1}, "alternatives"),
        ({"actions": [{"pmup": True}]}, "pmup"),
        ({"traces": [{"highwater": True, "methane": True, "pump": False}]}, "list of traces"),
        ({"traces": [[{"highwater": True, "methane": 7, "pump": False}]]}, "methane"),
    ],
)
def test_a_wrong_argument_to_a_repair_is_named(options, message):
    trace = [{"highwater": True, "methane": True, "pump": False}]
    with pytest.raises(InputError, match=message):
        repairrl.repair_specification(MINEPUMP, **{"traces": [trace], **options})


def test_a_trace_may_be_a_generator():
    steps = ({"highwater": both, "methane": both, "pump": False} for both in (False, True))
    assert len(repairrl.repair_specification(MINEPUMP, [steps]).changes) == 2


def test_a_trace_may_come_through_a_pipe():
    source, sink = os.pipe()
    os.write(sink, b"highwater,methane,pump\n0,0,0\n1,1,0\n")
    os.close(sink)
    assert len(repairrl.repair_specification(MINEPUMP, f"/dev/fd/{source}").changes) == 2
    os.close(source)


def test_a_repairs_shield_goes_on_trying_for_what_it_weakened(tmp_path):
    trace = [{"highwater": both, "methane": both, "pump": False} for both in (False, True)]
    repair = repairrl.repair_specification(MINEPUMP, [trace])
    unused = pickle.loads(pickle.dumps(repair)).shield
    repair.shield.save(tmp_path / "repaired.shield")
    for shield in (repair.shield, unused, repairrl.Shield.load(tmp_path / "repaired.shield")):
        assert shield.best_effort == ("guarantee1",)


def test_every_error_is_exported():
    from repairrl import errors

    for name, value in vars(errors).items():
        if isinstance(value, type):
            assert name in repairrl.__all__ and getattr(repairrl, name) is value
