"""A model in the live loop: the same wrappers, journal and rules as written assumptions."""

import pickle

import gymnasium
import numpy as np
import pytest

import repairrl
from repairrl.errors import InputError

TEXT = "module Room env Real(10..30, 0.25) heat; sys boolean on; asm start: heat = 20;"
SPEC = repairrl.Specification.parse(TEXT + "gar mild: G heat >= 17 & heat < 25;")
LABELS = {"label_state": lambda o, _: {"heat": o[0]}, "label_action": lambda a: {"on": a}}


def heating(state, action, rng, power=1.0):
    return {"heat": state["heat"] + rng.uniform(0.5, 1, len(state["heat"])) * (power if action["on"] else -1)}


MODEL = repairrl.Model.from_simulator(SPEC, heating, [{"on": False}, {"on": True}])


class Room(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(10, 30, (1,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)
    power, start, glitch = 1.0, 20.0, 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.heat = np.array([self.start])
        return self.heat, {}

    def step(self, action):
        self.heat = heating({"heat": self.heat}, {"on": action}, self.np_random, self.power)["heat"]
        reading, self.glitch = self.heat + self.glitch, 0.0
        return reading, 0.0, False, False, {}


def shielded(spec=SPEC, model=MODEL, **options):
    env = repairrl.ShieldWrapper(Room(), spec, model=model, **LABELS, **options)
    env.reset(seed=0)
    return env


def hot_steps(env, steps, action=1):
    return sum(env.step(action)[0][0] >= 25 for _ in range(steps))


def test_without_drift_nothing_breaks_and_nothing_is_repaired():
    env = shielded()
    assert (hot_steps(env, 500), env.version) == (0, 0)
    assert shielded().shield is env.shield


def test_a_stronger_heater_beats_the_static_shield_and_not_the_repairing_one():
    static, repairing = shielded(on_violation="warn"), shielded()
    static.unwrapped.power = repairing.unwrapped.power = 2.0
    hot_steps(repairing, 100)
    assert hot_steps(repairing, 500) == 0 < hot_steps(static, 500)
    assert 1 <= len(repairing.repairs) <= 5
    text = " ".join(repairing.repairs[0].explain().split())
    assert "where it says that heat rises, next(heat) may be up to" in text and "evidence, not proof" in text
    assert repairing.repairs[0].region.lost > 0 == repairing.repairs[0].region.gained
    assert repairing.shield.is_winning({"heat": 18, "on": False})


def test_the_journal_resumes_with_the_same_model_only(tmp_path):
    env = shielded(journal=tmp_path)
    env.unwrapped.power = 2.0
    hot_steps(env, 50)
    env.close()
    first = next(tmp_path.glob("**/*0/shield.shield"))
    for resumed in (shielded(journal=tmp_path), shielded(first, None, journal=tmp_path)):
        assert resumed.version == env.version > 0
        assert resumed.shield.to_bytes() == env.shield.to_bytes()
    other = repairrl.Model.from_simulator(SPEC, lambda *given: heating(*given, 1.5), env.shield.actions)
    for model in (other, None):
        with pytest.raises(InputError, match="started with another model"):
            shielded(model=model, journal=tmp_path)


def test_a_loaded_shield_repairs_itself_with_no_simulator(tmp_path):
    repairrl.synthesize(SPEC, model=MODEL).save(tmp_path / "room.shield")
    env = shielded(tmp_path / "room.shield", None)
    env.unwrapped.power = 2.0
    hot_steps(env, 100)
    assert env.version > 0 == hot_steps(pickle.loads(pickle.dumps(env)), 200)


@pytest.mark.parametrize(("action", "steps"), [(0, 1), (1, 6)])
def test_a_wrong_reading_is_withdrawn(action, steps):
    """A leap up while heating and one down while cooling look like a gain, until the next score."""
    env = shielded()
    env.unwrapped.glitch = 3.0
    assert env.step(action)[4]["shield"]["repaired"]
    *_, report = (env.step((action + 1 + step) % 2)[4]["shield"] for step in range(steps))
    assert report["wrong_reading"] and report["withdrawn"] and env.version == 0


def test_the_original_comes_back_when_the_drift_is_over():
    env = shielded(restore_after=20)
    env.unwrapped.power = 2.0
    hot_steps(env, 30)
    assert env.version > 0
    env.unwrapped.power = 1.0
    hot_steps(env, 100)
    assert env.version == 0


def test_a_guarantee_that_cannot_be_promised_is_said_to_be_best_effort_and_still_tried_for():
    narrow = repairrl.Specification.parse(TEXT + "gar mild: G heat >= 19 & heat < 21.5;")
    static, repairing = shielded(narrow, on_violation="warn"), shielded(narrow)
    static.unwrapped.power = repairing.unwrapped.power = 2.2
    broken = [
        sum(bool(env.step(1)[4]["shield"]["broken_guarantees"]) for _ in range(500))
        for env in (static, repairing)
    ]
    assert repairing.shield.best_effort == ("mild",)
    assert not repairing.step(1)[4]["shield"]["in_winning_region"]
    assert any("no shield can promise it" in repair.explain() for repair in repairing.repairs)
    assert broken[1] < 0.6 * broken[0]


def test_when_the_heater_may_fail_for_ever_the_shield_keeps_a_reserve():
    cold, luck = [], np.random.default_rng(0).random(600)
    for env in (shielded(on_violation="warn"), shielded()):
        heats = []
        for draw in luck:
            env.unwrapped.power = -1.0 if draw < 0.1 else 1.0
            heats.append(env.step(0)[0][0])
        cold.append(sum(heat < 17 for heat in heats[100:]))
    assert env.shield.best_effort == () and env.repairs[-1].reserve >= 2
    assert cold[1] == 0 and cold[0] > 10


def test_a_margin_is_kept_to_one_action_if_no_shield_wins_otherwise():
    labels = {"label_state": lambda s, _: {"row": s // 4, "col": s % 4}, "label_action": lambda a: {"a": a}}
    spec = repairrl.Specification.parse(
        "module Lake env Int(0..3) row; env Int(0..3) col; sys Int(0..3) a; asm row = 0 & col = 0;"
        "gar dry: G !(row = 1 & (col = 1 | col = 3) | row = 2 & col = 3 | row = 3 & col = 0);"
    )
    model = repairrl.Model.from_table(
        gymnasium.make("FrozenLake-v1", is_slippery=False).unwrapped.P, **labels
    )
    falls = []
    for mode in ("warn", "repair"):
        env = repairrl.ShieldWrapper(
            gymnasium.make("FrozenLake-v1"), spec, model=model, on_violation=mode, **labels
        )
        env.reset(seed=0)
        falls.append(0)
        for action in np.random.default_rng(0).integers(4, size=800):
            _, _, terminated, truncated, info = env.step(action)
            falls[-1] += len(info["shield"]["broken_guarantees"]) or int(terminated)
            if terminated or truncated:
                env.reset()
    assert falls[1] < falls[0] / 5 and env.shield.best_effort == ()


def test_a_written_assumption_is_weakened_beside_the_model():
    env = shielded()
    env.unwrapped.start = 22.0
    assert env.reset()[1]["shield"]["repaired"]
    assert [change.name for change in env.repairs[0].changes] == ["start"]
    assert not env.reset()[1]["shield"]["violations"]
    assert hot_steps(env, 100) == 0 and env.shield.model_basis == MODEL.basis


def test_a_vector_environment_shares_one_repair():
    envs = repairrl.ShieldVectorEnv(gymnasium.vector.SyncVectorEnv([Room] * 3), SPEC, model=MODEL, **LABELS)
    envs.reset(seed=0)
    envs.unwrapped.set_attr("power", 2.0)
    heats = [envs.step(np.ones(3, dtype=int))[0].max() for _ in range(200)]
    assert max(heats[50:]) < 25 and 1 <= envs.version <= 6
