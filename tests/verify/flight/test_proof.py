import json

import numpy as np
import onnxruntime
import pytest

from repairrl.envs.flight import MAX_ACCELERATION, SCALES, FlightState
from repairrl.errors import InputError
from repairrl.verify.engine.solvers import solve
from repairrl.verify.flight import FlightProof, run, verify_flight
from repairrl.verify.flight.cells import Status
from repairrl.verify.flight.geometry import DOMAIN, sample_critical
from repairrl.verify.flight.policy import SHIPPED, load_policy, to_onnx, train_policy
from repairrl.verify.flight.refine import Refiner, cell_query, largest_flagged_cell
from repairrl.verify.flight.replay import collides, trajectory
from tests.verify.networks import network


def violations(model, states):
    """By ONNX Runtime in float32 and the simulator, so by none of the code that made the proof."""
    (actions,) = onnxruntime.InferenceSession(model).run(None, {"observation": (states / SCALES).astype("f")})
    return FlightState(*states.T).collides(MAX_ACCELERATION * actions[:, 0].clip(-1, 1).astype(float))


def test_most_of_the_critical_set_is_proved(proof):
    volume = proof.to_json()["volume"]
    assert proof.result == "sat" and volume["proved"] >= 0.9 and volume["decided"] >= 0.99


def test_a_million_states_of_proved_cells_hold_no_violation(proof):
    random = np.random.default_rng(0)
    cells = random.choice(proof.cells.having(Status.PROVED), 1_000_000)
    # Clipping puts half of the coordinates on a face, where a violation is likeliest.
    shares = random.uniform(-0.5, 1.5, (len(cells), 3)).clip(0, 1)
    lower, upper = proof.cells.lower[cells], proof.cells.upper[cells]
    assert not violations(SHIPPED, lower + shares * (upper - lower)).any()


def test_cells_tile_the_domain_and_cover_the_critical_set(proof):
    cells = proof.cells
    volumes = (cells.upper - cells.lower).astype(float).prod(axis=1)
    assert volumes[cells.status != Status.SPLIT].sum() == pytest.approx(np.prod(DOMAIN[1] - DOMAIN[0]))
    states = sample_critical(100_000, np.random.default_rng(1))
    status = cells.status_at(states)
    assert not np.isin(status, (Status.OUTSIDE, Status.SPLIT)).any()
    assert [cells.proves(state) for state in states[:2000].tolist()] == list(status[:2000] == Status.PROVED)
    assert (
        cells.proves((1000, -50, 20)) and not cells.proves((1000, -101, 10)) and not cells.proves((0, 0, 41))
    )


def test_confirmed_cells_are_small_and_collide_in_the_environment(proof):
    cells = proof.cells
    flagged = cells.having(Status.CONFIRMED, Status.FLAGGED)
    lower, witness, upper = cells.lower[flagged], cells.witness[flagged], cells.upper[flagged]
    assert (upper - lower <= largest_flagged_cell(32)).all() and (
        (lower <= witness) & (witness <= upper)
    ).all()
    for cell in cells.having(Status.CONFIRMED)[::100]:
        start = cells.witness[cell].astype(float)
        assert FlightState(*start).avoidable and trajectory(proof.policy, start, held=True)["collision"]
        assert trajectory(proof.policy, start, held=False)["collision"] == cells.collides_in_loop[cell]


def test_complete_solvers_agree_on_cells(proof, solver):
    cells = proof.cells
    small = (cells.upper - cells.lower)[:, 0] <= 40
    for status, verdict in ((Status.PROVED, "unsat"), (Status.CONFIRMED, "sat")):
        for cell in np.random.default_rng(0).choice(np.flatnonzero(small & (cells.status == status)), 4):
            query = cell_query(proof.policy, cells.lower[cell].astype(float), cells.upper[cell].astype(float))
            assert solve(query, solver).verdict == verdict


def test_a_damaged_network_is_caught(proof):
    # A notch 16 ft wide around z = 1010 reverses the policy there.
    first, second, last = proof.policy.layers
    (usual,) = proof.policy(np.array([1010, -45, 20]) / SCALES)
    notch = np.array([[SCALES[0] / 8, 0, 0]] * 3), -(1010 / 8 + np.array([-1, 0, 1]))
    middle = np.block([[second.weight, np.zeros((32, 3))], [np.zeros((1, 32)), np.array([[1, -2, 1]])]])
    damaged = network(
        (np.vstack([first.weight, notch[0]]), np.append(first.bias, notch[1])),
        (middle, np.append(second.bias, 0)),
        (np.append(last.weight, [[-2 * np.sign(usual)]], axis=1), last.bias),
    )
    lower, upper = (960, -46.875, 17.5), (1120, -43.75, 20.3125)
    assert not len(Refiner(proof.policy, 32, "z3").refine(lower, upper).having(Status.CONFIRMED))
    cells = Refiner(damaged, 32, run.choose_solver(None)).refine(lower, upper)
    states = np.random.default_rng(0).uniform(lower, upper, (100_000, 3))
    unsafe = violations(to_onnx(damaged), states)
    assert unsafe.any() and len(cells.having(Status.CONFIRMED))
    assert not (cells.status_at(states[unsafe]) == Status.PROVED).any()


def test_an_output_beyond_the_action_limit_proves_nothing_more():
    refiner = Refiner(network(([[0, 0, 0]], [50])), 200, "z3")
    needs_11, needs_2 = ((-50, 0, 5), (-49, 1, 5.125)), ((0, 0, 10), (1, 1, 10.125))
    assert refiner.refine(*needs_11).status.tolist() == [Status.CONFIRMED]
    assert refiner.refine(*needs_2).status.tolist() == [Status.PROVED]


def test_limits_leave_cells_unknown(proof, monkeypatch):
    stopped = verify_flight(proof.policy, timeout=0)
    assert stopped.result == "unknown" and stopped.to_json()["volume"]["unknown"] > 0.5
    monkeypatch.setattr(run, "MAX_NODES", 10)
    stopped = verify_flight(proof.policy, resolution=100)
    assert stopped.result == "unknown" and "coarser resolution" in stopped.limit


def test_proof_file(proof, tmp_path):
    path = tmp_path / "proof.npz"
    proof.save(path)
    loaded = FlightProof.load(tmp_path)
    assert loaded.to_json() == proof.to_json() and to_onnx(loaded.policy) == SHIPPED.read_bytes()
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="cannot read it as a flight proof"):
        FlightProof.load(path)
    np.savez(path, header=json.dumps({"version": 2}))
    with pytest.raises(InputError, match="newer RepairRL"):
        FlightProof.load(path)


def test_training_learns_to_avoid():
    states = sample_critical(2000, np.random.default_rng(0))
    untrained, trained = (train_policy(steps, 0, lambda share: None) for steps in (0, 16_384))
    assert collides(trained, states, held=True).mean() < collides(untrained, states, held=True).mean() - 0.2


def test_policy_of_the_wrong_shape_is_refused(tmp_path):
    (tmp_path / "net.onnx").write_bytes(to_onnx(network(([[1, 1]], [0]))))
    with pytest.raises(InputError, match="3 inputs and 1 output"):
        load_policy(tmp_path / "net.onnx")
