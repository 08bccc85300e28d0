import copy
import pickle

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TransformObservation

import repairrl
from repairrl.errors import InputError
from repairrl.spec import Specification
from tests.wrappers.worlds import (
    DOWN,
    RIGHT,
    TANK,
    TANK_TEXT,
    Script,
    bare_lake,
    lake,
    lake_labels,
    lake_shield,
)

MaskablePPO = pytest.importorskip("sb3_contrib").MaskablePPO
vec = pytest.importorskip("stable_baselines3.common.vec_env")

TINY = {"n_steps": 64, "batch_size": 64, "n_epochs": 1, "policy_kwargs": {"net_arch": [8]}, "seed": 0}


def subprocesses(makers):
    return vec.SubprocVecEnv(makers, start_method="fork")


def lakes(kind=vec.DummyVecEnv, **options):
    return repairrl.ShieldVecEnv(kind([bare_lake] * 2), lake_shield(), **lake_labels(4), **options)


def test_resets_are_never_transitions_and_no_copy_falls():
    envs = lakes(on_violation="raise")
    envs.seed(0)
    envs.reset()
    finals = []
    for actions in np.random.default_rng(0).integers(4, size=(600, 2)):
        finals += [
            info["terminal_observation"] for info in envs.step(actions)[3] if "terminal_observation" in info
        ]
    assert 15 in finals
    assert not {5, 7, 11, 12} & set(finals)


def test_eight_subprocesses_with_the_same_fatal_violation_cause_one_repair():
    offered = []
    envs = subprocesses([lambda: Script([0, 1, 3])] * 8)
    envs = repairrl.ShieldVecEnv(envs, Specification.parse(TANK_TEXT), on_repair=offered.append, **TANK)
    envs.reset()
    reports = [[info["shield"] for info in envs.step(np.ones(8, dtype=int))[3]] for _ in range(6)]
    envs.close()
    assert [sum(len(report["violations"]) for report in step) for step in reports] == [0, 8, 0, 0, 0, 0]
    assert len(offered) == len(envs.repairs) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: vec.VecMonitor(lakes(subprocesses, on_violation="raise")),
        lambda: subprocesses([lambda: lake(on_violation="raise")] * 2),
    ],
    ids=["one shield outside", "a shield in each worker"],
)
def test_maskable_ppo_over_subprocesses_is_never_overridden(make):
    envs, reports = make(), []
    model = MaskablePPO("MlpPolicy", envs, device="cpu", **TINY)
    model.learn(256, callback=lambda local, _: reports.extend(i["shield"] for i in local["infos"]) or True)
    envs.close()
    assert len(reports) == 256
    assert not any(report["overridden"] for report in reports)


def test_a_new_episode_is_labelled_from_its_reset_info_under_other_wrappers():
    class Telling(Script):
        def reset(self, **arguments):
            return 0, {"level": super().reset(**arguments)[0]}

        def step(self, action):
            level, *rest, _ = super().step(action)
            return 0, *rest, {"level": level}

    seen = []
    envs = repairrl.ShieldVecEnv(
        vec.VecMonitor(vec.DummyVecEnv([lambda: Telling([0, 1, 2])])),
        Specification.parse(TANK_TEXT),
        label_state=lambda obs, info: seen.append(info["level"]) or info,
        label_action=TANK["label_action"],
    )
    envs.reset()
    for _ in range(3):
        envs.step(np.array([1]))
    assert seen == [0, 1, 2, 0, 1]


def test_a_reset_through_env_method_starts_an_episode():
    envs = lakes(on_violation="raise")
    envs.reset()
    envs.step(np.array([RIGHT, RIGHT]))
    envs.env_method("reset", indices=1)
    assert envs.step(np.array([RIGHT, RIGHT]))[0].tolist() == [2, 1]


def trace(envs):
    steps = [envs.step(np.array([RIGHT if step % 2 else DOWN] * 2)) for step in range(30)]
    return [(observations.tolist(), rewards.tolist()) for observations, rewards, _, _ in steps]


def seeded(seed):
    envs = lakes(penalty=0.5)
    envs.seed(seed)
    envs.reset()
    return envs


def test_seeds_pickling_and_deepcopy_give_the_same_run():
    envs = seeded(1)
    expected = trace(seeded(1))
    assert trace(copy.deepcopy(envs)) == trace(pickle.loads(pickle.dumps(envs))) == trace(envs) == expected
    assert trace(seeded(5)) != expected
    assert any(-0.5 in rewards for _, rewards in expected)


def test_the_callback_logs_to_tensorboard(tmp_path):
    from stable_baselines3 import PPO
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    envs = vec.DummyVecEnv([lambda: Script([0, 1, 3, 0])])
    text = TANK_TEXT.replace("asm drains: G(!open -> next(level) = 0);", "gar on: G(open | level > 2);")
    text = text.replace("// @protected\ngar no_spill: G(level < 12);", "")
    envs = repairrl.ShieldVecEnv(envs, Specification.parse(text), **TANK)
    overrides = []
    model = PPO("MlpPolicy", envs, device="cpu", tensorboard_log=str(tmp_path), **TINY)
    step = envs.step_wait
    envs.step_wait = lambda: (
        (result := step(), overrides.append(result[3][0]["shield"]["overridden"]))[0] and result
    )
    model.learn(128, callback=repairrl.ShieldCallback())
    events = EventAccumulator(str(next(tmp_path.iterdir()))).Reload()
    logged = {tag: [event.value for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
    assert logged["shield/overrides"] == [sum(overrides[:64]), sum(overrides)]
    assert logged["shield/override_rate"] == [np.mean(overrides[:64]), np.mean(overrides[64:])]
    assert logged["shield/violations"] == logged["shield/winning_region"] == [1, 1]
    assert logged["shield/repairs"] == [1, len(envs.repairs)]
    assert any(overrides)


def test_a_replay_buffer_stores_the_proposal_unless_it_is_the_one_for_executed_actions():
    from stable_baselines3 import DQN
    from stable_baselines3.common.buffers import ReplayBuffer

    for buffer, key in ((ReplayBuffer, "proposed"), (repairrl.ExecutedActions, "executed")):
        reports = []
        model = DQN("MlpPolicy", lake(), buffer_size=200, replay_buffer_class=buffer, seed=0, device="cpu")
        model.learn(
            96, callback=lambda local, _, seen=reports: seen.append(local["infos"][0]["shield"]) or True
        )
        assert any(report["overridden"] for report in reports)
        assert model.replay_buffer.actions[:96].ravel().tolist() == [report[key] for report in reports]


@pytest.mark.parametrize("kind", ["stable-baselines3", "gymnasium"])
def test_dictionary_observations_and_box_actions_reach_the_labels_one_copy_at_a_time(kind):
    def make():
        script = Script([0, 1, 2, 3], action_space=spaces.Box(0, 1, (1,)))
        return TransformObservation(
            script, lambda obs: {"level": obs}, spaces.Dict(level=script.observation_space)
        )

    options = {
        "label_state": lambda obs, info: obs,
        "label_action": lambda action: {"open": action[0] > 0.5},
        "fallback_actions": [[0.0], [1.0]],
        "on_violation": "raise",
    }
    if kind == "gymnasium":
        inner = SyncVectorEnv([make] * 2)
        envs = repairrl.ShieldVectorEnv(inner, Specification.parse(TANK_TEXT), **options)
    else:
        inner = vec.DummyVecEnv([make] * 2)
        envs = repairrl.ShieldVecEnv(inner, Specification.parse(TANK_TEXT), **options)
    envs.reset()
    for _ in range(6):
        envs.step(np.array([[0.75], [1.0]], dtype=np.float32))
    assert [{float(a[0]) for a in env.unwrapped.taken} for env in inner.envs] == [{0.75}, {1.0}]


def test_the_callback_needs_a_shield():
    from stable_baselines3 import PPO

    with pytest.raises(InputError, match="ShieldWrapper"):
        PPO("MlpPolicy", bare_lake(), device="cpu", **TINY).learn(1, callback=repairrl.ShieldCallback())
