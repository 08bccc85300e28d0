import csv

import numpy as np
import psutil
import pytest

from repairrl.errors import InputError, ToolError
from repairrl.verify import verify_network
from repairrl.verify.engine import solvers
from repairrl.verify.flight.policy import to_onnx
from repairrl.verify.readers.onnx_reader import read_onnx
from repairrl.verify.readers.vnnlib import parse_vnnlib
from tests.verify.networks import random_network, vnnlib


def test_competition_instances_get_the_known_verdicts(shared):
    rows = list(csv.DictReader((shared / "vnn/expected.csv").read_text().splitlines()))
    assert rows
    for row in rows:
        model, property = shared / "vnn" / row["onnx"], shared / "vnn" / row["vnnlib"]
        found = verify_network(model, property, timeout=200)
        assert found.result == row["expected"], row
        if found.result == "sat":
            original = read_onnx(model)
            (query,) = parse_vnnlib(property.read_text(), original.network)
            values = [*found.witness, *original.run(np.array(found.witness)).tolist()]
            assert all(
                low <= x <= high for low, x, high in zip(query.lower, values, query.upper, strict=False)
            )
            assert all(constraint.holds(values) for constraint in query.constraints)


def test_time_out_is_unknown_and_leaves_no_solver_running(tmp_path, solver):
    path = tmp_path / "hard.onnx"
    path.write_bytes(to_onnx(random_network(np.random.default_rng(0), [40, 80, 80, 80, 1])))
    before = psutil.Process().children(recursive=True)
    text = vnnlib([(-1, 1)] * 40, 1, "(>= Y_0 20000)")
    found = verify_network(path, text, timeout=1, solver=solver, solver_only=True)
    assert (found.result, found.witness) == ("unknown", None)
    assert "time limit of 1 s" in found.reason
    assert psutil.Process().children(recursive=True) == before


def test_z3_stands_in_where_marabou_is_missing(monkeypatch):
    monkeypatch.setattr(solvers, "find_spec", lambda name: None)
    assert solvers.choose_solver(None) == "z3"
    with pytest.raises(ToolError, match="Marabou is not installed"):
        solvers.choose_solver("marabou")
    with pytest.raises(InputError, match="Unknown solver 'Z3'"):
        solvers.choose_solver("Z3")
