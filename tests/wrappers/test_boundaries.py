import pickle
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import repairrl
from repairrl.errors import NoSafeActionError
from repairrl.spec import Specification
from tests.wrappers.ledge import (
    FROM_INFO,
    JUMP,
    LABELS,
    STAY,
    WALK,
    Ledge,
    Ledges,
    false_evidence,
    shield,
)
from tests.wrappers.worlds import TANK, TANK_TEXT, Script

NEXT_STEP, SAME_STEP = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP
TO_CELL_4 = [WALK, WALK, JUMP]


def sb3():
    return pytest.importorskip("stable_baselines3.common.vec_env")


def batch(kind, make, labels=LABELS, **options):
    if kind == "VecEnv":
        return repairrl.ShieldVecEnv(sb3().DummyVecEnv([make]), shield(), **labels, **options)
    return repairrl.ShieldVectorEnv(SyncVectorEnv([make], autoreset_mode=kind), shield(), **labels, **options)


def reports(env, actions):
    """The report on each step, of the first copy if there are several."""
    if isinstance(env, repairrl.ShieldWrapper):
        return [env.step(action)[4]["shield"] for action in actions]
    infos = [env.step(np.array([action]))[-1] for action in actions]
    return [
        info[0]["shield"] if isinstance(info, list) else {k: v[0] for k, v in info["shield"].items()}
        for info in infos
    ]


def violations(env, actions):
    return [name for report in reports(env, actions) for name in report["violations"]]


def test_the_step_that_an_inner_autoreset_takes_is_not_judged_and_the_others_are():
    env = repairrl.ShieldWrapper(
        wrappers.Autoreset(Ledge(slip=True)), shield(), on_violation="warn", **LABELS
    )
    env.reset()
    *_, last, reset, first = reports(env, [*TO_CELL_4, WALK, JUMP, STAY])
    assert last["violations"] == ["moves"]
    assert (reset["violations"], reset["overridden"], first["overridden"]) == ([], False, True)


def test_a_wrong_start_after_an_inner_autoreset_is_a_violation():
    inner = wrappers.Autoreset(Script([0, 1], [2, 3]))
    env = repairrl.ShieldWrapper(inner, Specification.parse(TANK_TEXT), on_violation="warn", **TANK)
    env.reset()
    assert violations(env, [1, 1]) == ["start"]


@pytest.mark.parametrize("final", [None, "final_obs", "final_observation", "terminal_observation"])
def test_an_environment_that_resets_itself(final):
    class Resetting(Ledge):
        def step(self, action):
            if self.cell == 6:
                return self.reset()[0], 0.0, False, False, {}
            observation, reward, ended, _, _ = super().step(action)
            if ended and final:
                return self.reset()[0], reward, True, False, {final: observation}
            return observation, reward, ended, False, {}

    env = repairrl.ShieldWrapper(Resetting(), shield(), on_violation="raise", seed=0, **LABELS)
    env.reset()
    ends = sum(env.step(action)[2] for action in np.random.default_rng(0).integers(3, size=200))
    assert ends > 10
    assert not env.unwrapped.faults


@pytest.mark.parametrize("mode", [None, NEXT_STEP, SAME_STEP])
def test_after_a_lost_life_the_shield_remembers_the_last_action(mode):
    world = Ledge(lives=True)
    if mode is None:
        env = repairrl.ShieldWrapper(world, shield(), on_violation="raise", **LABELS)
    else:
        env = repairrl.ShieldVectorEnv(Ledges([world], mode), shield(), on_violation="raise", **LABELS)
    env.reset()
    assert [report["overridden"] for report in reports(env, [*TO_CELL_4, JUMP])] == [0, 0, 0, 1]
    assert (world.steps, world.faults) == (4, [])


def test_steps_past_a_time_limit_are_evidence():
    env = repairrl.ShieldWrapper(
        wrappers.TimeLimit(Ledge(slip=True), 1), shield(), on_violation="warn", **LABELS
    )
    env.reset()
    assert violations(env, [*TO_CELL_4, WALK]) == ["moves"]


@pytest.mark.parametrize("mode", [NEXT_STEP, SAME_STEP])
def test_a_foreign_environment_still_shows_drift_within_an_episode(mode):
    world = Ledge()
    env = repairrl.ShieldVectorEnv(Ledges([world], mode), shield(), on_violation="warn", **LABELS)
    env.reset()
    assert not violations(env, [*TO_CELL_4, WALK, WALK] + [WALK] * (mode is NEXT_STEP))
    world.cell = 1
    assert violations(env, [WALK]) == ["moves"]


def test_with_no_safe_action_only_a_declared_reset_lets_the_proposal_through():
    class Foreign(gymnasium.vector.VectorWrapper):
        def step(self, actions):
            return self.env.step(actions)

    text = (
        TANK_TEXT
        + "gar either: G(level = 12 -> open & !open);\nasm stuck: G(level = 12 -> next(level) = 12);"
    )
    specification = Specification.parse(text.replace("G(!open ->", "G(!open & level < 12 ->"))
    options = {"on_violation": "warn", **TANK}
    envs = repairrl.ShieldVectorEnv(
        Foreign(SyncVectorEnv([lambda: Script([0, 12])])), specification, **options
    )
    envs.reset()
    reset = reports(envs, [1, 1])[1]
    assert (reset["allowed"], reset["broken_guarantees"], reset["in_winning_region"]) == (False, [], True)
    env = repairrl.ShieldWrapper(Script([0, 12]), specification, **options)
    env.reset()
    env.step(1)
    with pytest.raises(NoSafeActionError):
        env.step(1)


@pytest.mark.parametrize("kind", ["VecEnv", SAME_STEP])
@pytest.mark.parametrize("part", ["array", "dictionary", "half", "info"])
def test_a_final_observation_that_the_reset_overwrote_is_no_evidence(kind, part):
    class Reusing(Ledge):
        def __init__(self):
            super().__init__(reuses=part != "dictionary")
            self.dictionary = {}
            if part in ("dictionary", "half"):
                cell = self.observation_space if part == "half" else spaces.Discrete(7)
                self.observation_space = spaces.Dict(cell=cell, moved=spaces.Discrete(2))

        def sight(self):
            array, _ = super().sight()
            self.dictionary.update(cell=self.cell, moved=int(self.last is not None))
            return {
                "array": (array, {}),
                "dictionary": (self.dictionary, {}),
                "half": ({**self.dictionary, "cell": array}, {}),
                "info": (array.copy(), {"cell": array}),
            }[part]

    def label(obs, info):
        cell = obs if part == "array" else info["cell"] if part == "info" else obs["cell"]
        return {"cell": int(np.ravel(cell)[0])}

    envs = batch(kind, Reusing, {**LABELS, "label_state": label})
    false = false_evidence(envs)
    envs.reset()
    assert not violations(envs, [*TO_CELL_4, WALK, WALK] * 3)
    envs.close()
    assert not false


@pytest.mark.parametrize("kind", ["VecEnv", SAME_STEP])
def test_a_part_that_is_always_the_same_does_not_hide_drift_on_the_last_step(kind):
    def make():
        space = spaces.Dict(cell=Ledge().observation_space, goal=Ledge().observation_space)
        goal = np.array([6], dtype=np.float32)
        return wrappers.TransformObservation(Ledge(slip=True), lambda obs: {"cell": obs, "goal": goal}, space)

    labels = {**LABELS, "label_state": lambda obs, info: {"cell": int(obs["cell"][0])}}
    envs = batch(kind, make, labels, on_violation="warn")
    envs.reset()
    assert violations(envs, [*TO_CELL_4, WALK]) == ["moves"]


def test_a_worker_without_shared_memory_may_reset_again_after_reset():
    inner = AsyncVectorEnv([Ledge], shared_memory=False, context="fork")
    envs = repairrl.ShieldVectorEnv(inner, shield(), on_violation="warn", **LABELS)
    envs.reset()
    reports(envs, [*TO_CELL_4, WALK, WALK])
    envs.reset()
    assert not violations(envs, [WALK, STAY, STAY])
    assert inner.get_attr("faults") == ([],)
    envs.close()


@pytest.mark.parametrize("kind", ["single", "VecEnv", NEXT_STEP, SAME_STEP])
def test_a_reset_that_only_starts_the_next_life_is_no_wrong_start(kind):
    atari = pytest.importorskip("stable_baselines3.common.atari_wrappers")

    def make():
        world = Ledge()
        world.ale = SimpleNamespace(lives=lambda: 2 - (world.cell >= 4))
        return atari.EpisodicLifeEnv(world)

    env = repairrl.ShieldWrapper(make(), shield(), **LABELS) if kind == "single" else batch(kind, make)
    env = wrappers.Autoreset(env) if kind == "single" else env
    false = false_evidence(shielded := env.env if kind == "single" else env)
    env.reset()
    for action in [*TO_CELL_4, WALK, WALK, WALK]:
        env.step(action if kind == "single" else np.array([action]))
    env.close()
    assert not (shielded.repairs or shielded.failures or false)


def test_a_repair_after_an_uncertain_start_leaves_the_initial_assumption_alone():
    inner = Script([0, 1], [5, 7, 8])
    inner.was_real_done = True
    env = repairrl.ShieldWrapper(inner, Specification.parse(TANK_TEXT), **TANK)
    env.reset()
    env.step(1)
    inner.was_real_done = False
    env.reset()
    assert violations(env, [1, 1]) == ["fills"]
    assert [change.name for repair in env.repairs for change in repair.changes] == ["fills"]


def test_a_repair_after_an_uncertain_step_does_not_admit_that_step():
    class Going(Script):
        def step(self, action):
            return self.rest.pop(0), 0.0, len(self.rest) == 3, False, {}

    env = repairrl.ShieldWrapper(Going([0, 1, 6, 8, 9]), Specification.parse(TANK_TEXT), **TANK)
    env.reset()
    assert violations(env, [1, 1, 1]) == ["fills"]
    monitor = env.shield.monitor()
    assert not monitor.step({"level": 0, "open": True}) + monitor.step({"level": 1, "open": True})
    assert [violation.name for violation in monitor.observe({"level": 6})] == ["fills"]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("option", [{}, {"life_loss_info": True}, {"episodic_life": True}])
def test_every_way_in_which_ale_ends_an_episode(mode, option):
    games = pytest.importorskip("ale_py.vector_env").AtariVectorEnv(
        "breakout", 1, num_threads=1, autoreset_mode=mode, **option
    )
    text = """module Breakout env Int(0..5) lives; sys boolean fire;
    asm lives = 5; asm G(next(lives) <= lives); gar G(fire -> next(!fire));"""
    envs = repairrl.ShieldVectorEnv(
        games,
        Specification.parse(text),
        label_state=lambda obs, info: {"lives": int(info["lives"])},
        label_action=lambda action: {"fire": action == 1},
        replace=lambda obs, proposed, allowed: 0,
        on_violation="raise",
    )
    frame, fired, ends = envs.reset(seed=0)[1]["episode_frame_number"][0], False, 0
    for _ in range(140):
        _, _, terminated, _, info = envs.step(np.array([1]))
        same_game, frame = info["episode_frame_number"][0] > frame, info["episode_frame_number"][0]
        fires = info["shield"]["executed"][0] == 1
        assert not (fired and fires)
        fired, ends = fires and same_game, ends + terminated[0]
    envs.close()
    assert ends


@pytest.mark.parametrize("mode", [NEXT_STEP, SAME_STEP])
def test_a_vec_env_that_gives_no_final_observation_and_no_reset_info(mode):
    class Adapter(sb3().VecEnv):
        close = set_attr = env_method = env_is_wrapped = lambda self, *args, **kwargs: None

        def get_attr(self, attr_name, indices=None):
            if attr_name != "render_mode":
                raise NotImplementedError
            return [None]

        def reset(self):
            observations, infos = inner.reset()
            self.reset_infos = [{"cell": infos["cell"][0]}]
            return observations

        def step_async(self, actions):
            self.actions = actions

        def step_wait(self):
            observations, rewards, ends, _, infos = inner.step(self.actions)
            return observations, rewards, ends, [{"cell": infos["cell"][0]}]

    inner = Ledges([Ledge(lives=True)], mode)
    adapter = Adapter(1, inner.single_observation_space, inner.single_action_space)
    envs = repairrl.ShieldVecEnv(adapter, shield(), seed=0, **FROM_INFO)
    false = false_evidence(envs)
    envs.reset()
    assert not violations(envs, np.random.default_rng(0).integers(3, size=200))
    envs.close()
    assert not (false or inner.worlds[0].faults)


def test_a_step_through_env_method_is_refused():
    envs = batch("VecEnv", Ledge)
    envs.reset()
    with pytest.raises(repairrl.errors.InputError, match="past the shield"):
        envs.env_method("step", STAY)


def test_a_label_that_fails_leaves_no_copy_with_an_old_decision():
    def label(obs, info):
        if failing:
            raise RuntimeError(failing.pop())
        return LABELS["label_state"](obs, info)

    failing = []
    envs = repairrl.ShieldVectorEnv(SyncVectorEnv([Ledge] * 2), shield(), **{**LABELS, "label_state": label})
    envs.reset()
    envs.step([WALK, WALK])
    failing.append("no picture")
    with pytest.raises(RuntimeError):
        envs.reset()
    envs.reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(gymnasium.error.ResetNeeded):
        envs.step([WALK, WALK])


def test_a_copy_made_at_an_episodes_end_follows_its_own_environment():
    env = repairrl.ShieldWrapper(
        wrappers.Autoreset(Ledge(own="method")), shield(), on_violation="raise", **LABELS
    )
    env.reset()
    reports(env, [*TO_CELL_4, WALK, WALK])
    twin = pickle.loads(pickle.dumps(env))
    reports(twin, [WALK, WALK, WALK])
    assert twin.action_masks().tolist() == twin.unwrapped.safe() == [True, False, True, False]


def test_a_step_that_proves_to_be_a_reset_costs_no_penalty():
    envs = repairrl.ShieldVectorEnv(Ledges([Ledge()], NEXT_STEP), shield(), penalty=0.25, **LABELS)
    envs.reset()
    reports(envs, [*TO_CELL_4, STAY, JUMP])
    _, rewards, _, _, info = envs.step([JUMP])
    assert (info["shield"]["overridden"][0], rewards[0]) == (True, 1)
    assert envs.step([STAY])[1][0] == 0.75
