import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import SyncVectorEnv

import repairrl
from repairrl.wrappers.infos import Reports
from tests.wrappers.ledge import FROM_INFO, JUMP, LABELS, STAY, WALK, Ledge, shield

SLIPPING = [WALK, WALK, JUMP, WALK]


def test_reports_are_batched_as_gymnasium_would():
    envs = SyncVectorEnv([Ledge] * 3)
    first = {"executed": np.array([1, 2], dtype=np.int8), "allowed": True, "names": ["a"], "goal": None}
    reports = {0: first, 2: {**first, "names": [], "goal": "b", "version": 3}}
    expected = {}
    for copy, report in reports.items():
        expected = envs._add_info(expected, {"shield": report}, copy)
    found = Reports(np.array([True, False, True]), reports).batched()
    found["shield"] = {key: np.asarray(column) for key, column in found["shield"].items()}
    assert data_equivalence(found, expected, exact=True)


def test_a_list_of_infos_stays_a_list():
    inner = wrappers.vector.DictInfoToList(SyncVectorEnv([lambda: Ledge(own="info")] * 2))
    envs = repairrl.ShieldVectorEnv(inner, shield(), **FROM_INFO)
    assert [info["action_mask"].tolist() for info in envs.reset()[1]] == [[0, 1, 1, 1]] * 2
    assert [info["shield"]["overridden"] for info in envs.step([STAY, WALK])[4]] == [True, False]


@pytest.fixture
def torch():
    pytest.importorskip("array_api_compat")
    return pytest.importorskip("torch")


def test_names_come_whole_through_a_conversion_to_tensors(torch):
    options = {"on_violation": "warn", **LABELS}
    env = wrappers.NumpyToTorch(repairrl.ShieldWrapper(Ledge(slip=True), shield(), **options))
    env.reset()
    assert [env.step(torch.tensor(action))[4]["shield"] for action in SLIPPING][-1]["violations"] == ["moves"]
    envs = repairrl.ShieldVectorEnv(SyncVectorEnv([lambda: Ledge(slip=True)]), shield(), **options)
    envs = wrappers.vector.NumpyToTorch(wrappers.vector.RecordEpisodeStatistics(envs))
    envs.reset()
    report = [envs.step(torch.tensor([action]))[4]["shield"] for action in SLIPPING][-1]
    assert report["violations"].tolist() == [["moves"]]
    assert torch.equal(report["executed"], torch.tensor([WALK]))


@pytest.mark.parametrize("labels", [LABELS, {**LABELS, "label_state": lambda obs, info: info}])
def test_an_environment_of_tensors_inside_the_shield(torch, labels):
    inner = SyncVectorEnv([lambda: Ledge(own="info")] * 2)
    options = {"penalty": 0.5, "on_violation": "raise", **labels}
    envs = repairrl.ShieldVectorEnv(wrappers.vector.NumpyToTorch(inner), shield(), **options)
    envs.reset(seed=0)
    assert envs.step(torch.tensor([STAY, WALK]))[1].tolist() == [0.5, 1]
    for actions in np.random.default_rng(0).integers(4, size=(60, 2)):
        info = envs.step(torch.tensor(actions))[4]
    assert torch.is_tensor(info["action_mask"])
    assert inner.get_attr("faults") == ([], [])
