import csv
import gzip

import numpy as np
import psutil
import pytest

from repairrl.errors import InputError, ToolError
from repairrl.verify import verify_network
from repairrl.verify.engine import solvers
from repairrl.verify.flight.policy import to_onnx
from repairrl.verify.readers.onnx_reader import read_onnx
from repairrl.verify.readers.vnnlib import parse_vnnlib
from tests.verify.networks import network, random_network, vnnlib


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
    assert set(psutil.Process().children(recursive=True)) <= set(before)


def test_z3_stands_in_where_marabou_is_missing(monkeypatch):
    monkeypatch.setattr(solvers, "find_spec", lambda name: None)
    assert solvers.choose_solver(None) == "z3"
    with pytest.raises(ToolError, match="Marabou is not installed"):
        solvers.choose_solver("marabou")
    with pytest.raises(InputError, match="Unknown solver 'Z3'"):
        solvers.choose_solver("Z3")


@pytest.mark.parametrize(("pin", "pinned"), [("0", 1), ("-0.0", 2), ("0.1", 2), ("-1e-40", 1)])
def test_pinned_inputs(tmp_path, solver, pin, pinned):
    # Always 0, although linear bounds on the whole box cannot tell.
    (path := tmp_path / "net.onnx").write_bytes(to_onnx(network(([[1, 1]] * 2, [0, 0]), ([[1, -1]], [0]))))
    box = [(-1, 1), (pin, pin), (pin, pin)][pinned - 1 :][:2]
    for solver_only in (False, True):
        options = {"solver": solver, "solver_only": solver_only, "timeout": 60}
        assert verify_network(path, vnnlib(box, 1, "(>= Y_0 0.1)"), **options).result == "unsat"
        assert verify_network(path, vnnlib(box, 1, "(>= Y_0 0)"), **options).witness[1] == float(pin)


def test_gzipped_property_as_windows_saves_it(tmp_path):
    (path := tmp_path / "net.onnx").write_bytes(to_onnx(network(([[2]], [0]))))
    text = "; caf\u00e9\n" + vnnlib([(-1, 1)], 1, "(>= Y_0 2)")
    (zipped := tmp_path / "p.vnnlib.gz").write_bytes(
        gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig"))
    )
    assert verify_network(path, zipped).witness == (1.0,)
