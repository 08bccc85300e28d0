import random

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env

from repairrl._support.resources import spec_path
from repairrl.envs import seaquest_views as views
from repairrl.envs.seaquest import ACTIONS, SeaquestEnv, label_action, specification_text, steer
from repairrl.spec import Specification
from repairrl.synthesis.monitors import build_monitor

pytest.importorskip("ale_py")
DOWN = ACTIONS.index("DOWN")


def dive(env, seed=0):
    infos = [env.reset(seed=seed)[1]]
    while "ending" not in infos[-1]:
        infos.append(env.step(DOWN)[-1])
    return infos


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("observation", "shape"), [("pixels", (4, 84, 84)), ("features", (30,))])
def test_is_registered_and_passes_gymnasiums_checks(observation, shape):
    env = gymnasium.make("repairrl.envs:repairrl/SeaquestDeployment-v0", observation=observation)
    check_env(env.unwrapped)
    assert env.observation_space.shape == shape


def test_the_shipped_specification_is_the_templates_default():
    assert spec_path("seaquest").read_text() == specification_text()
    assert Specification.load(spec_path("seaquest")).portable


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({}, 1 + 64),
        ({"variant": "deployment"}, 1 + 16 + 24),
        ({"variant": "deployment", "fault_level": 60, "fault_rate": 4}, 1 + 4 + 15),
    ],
)
def test_a_diver_that_stays_down_runs_out_of_oxygen(settings, steps):
    infos = dive(SeaquestEnv(observation="features", **settings))
    assert len(infos) - 1 == steps
    assert (infos[-1]["ending"], infos[-1]["is_success"]) == ("oxygen", False)
    assert infos[-1]["fault_seen"] == bool(settings)


def test_the_game_itself_draws_the_faster_oxygen():
    env = SeaquestEnv(variant="deployment", observation="features", render_mode="rgb_array")
    env.reset(seed=0)
    for _ in range(30):
        oxygen = env.step(DOWN)[-1]["labels"]["oxygen"]
        white = (env.render()[172, 48:114] > 200).all(axis=1).sum()
        assert abs(white - oxygen) <= 1
    assert oxygen == 22


def test_the_seed_decides_the_start():
    env = SeaquestEnv(observation="features")
    starts = [env.reset(seed=seed)[0].tobytes() for seed in (*range(20), 0)]
    assert len(set(starts)) >= 18
    assert starts[0] == starts[-1]


@pytest.mark.parametrize("aboard", [0, 1, 6])
def test_no_quirk_of_the_emulator_breaks_an_assumption(aboard):
    """Dives of every length, some to the last breath, that end with no diver, one, or a bonus for six."""
    env, choices = SeaquestEnv(observation="features"), random.Random(aboard)
    monitor = build_monitor(Specification.load(spec_path("seaquest")))
    endings, locked = set(), 0
    for episode in range(24):
        info = env.reset(seed=episode)[1]
        monitor.reset()
        while "ending" not in info:
            labels = info["labels"]
            if (labels["depth"], labels["oxygen"]) == (0, 64) and monitor.steps < 80:
                env.ale.setRAM(views.DIVERS_ABOARD, aboard)
            locked += labels["depth"] == 0 and labels["oxygen"] < 64
            action = choices.randrange(len(ACTIONS))
            if labels["oxygen"] <= labels["depth"] + 1:
                action = steer(action, "UP")
            elif choices.random() < episode / 20:
                action = steer(action, "DOWN" if labels["depth"] <= episode else "")
            assert not monitor.step({**labels, **label_action(action)})
            observation, *_, info = env.step(action)
            assert observation in env.observation_space
        assert not monitor.observe(info["labels"])
        endings.add(info["ending"])
    assert locked > 0
    assert "surfaced" in endings
    assert "oxygen" not in endings


def test_steering_keeps_the_sideways_move_and_the_fire():
    assert ACTIONS[steer(ACTIONS.index("DOWNLEFTFIRE"), "UP")] == "UPLEFTFIRE"
    assert ACTIONS[steer(DOWN, "")] == "NOOP"
    assert [button.name for button in SeaquestEnv().ale.getLegalActionSet()] == list(ACTIONS)
