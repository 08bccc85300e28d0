"""Sensors that err, with nothing declared: repair finds each, and the true state stays safe."""

import pickle
import random

import gymnasium
import numpy as np
import pytest

import repairrl
from repairrl.methods.sensors import with_sensors
from repairrl.spec import Specification
from repairrl.supervisor.journal.story import Story
from tests.supervisor.cart import AHEAD, BACK, COAST, LABELS, METHODS, Cart, shield

EITHER = pytest.mark.parametrize("method", METHODS)


class Misread(gymnasium.ObservationWrapper):
    """`kind` says what is wrong with the reading of the place."""

    kind = None

    def __init__(self):
        super().__init__(Cart())
        self.luck, self.last = random.Random(1), 20

    def observation(self, state):
        place, luck = state[0], self.luck
        self.last = {
            "noise": min(max(place + round(luck.gauss(0, 1)), 0), 40),
            "outliers": luck.randrange(41) if luck.random() < 0.02 else place,
            "stuck": self.last,
        }.get(self.kind, place)
        return self.last, *state[1:]


def misread(original, kind, **options):
    env = repairrl.ShieldWrapper(
        Misread(), original, **LABELS, fallback=COAST, seed=0, repair_timeout=None, **options
    )
    env.reset()
    play(env, 30)
    env.env.kind = kind
    return env


def play(env, steps):
    """The true breaches, the trips, and the reports."""
    cart, places, reports = env.unwrapped, [], []
    for _ in range(steps):
        reports.append(env.step(AHEAD if cart.clock // 25 % 2 else BACK)[4]["shield"])
        places.append(cart.state[0])
    ends = [place >= 29 for place in places if not 11 < place < 29]
    return sum(not 3 <= place <= 37 for place in places), sum(map(bool.__ne__, ends, ends[1:])), reports


@EITHER
def test_noise_is_found_and_written_down(method, tmp_path):
    env = misread(shield(method), "noise", journal=tmp_path)
    play(env, 100)
    breaches, trips, reports = play(env, 400)
    static = play(misread(shield(method), "noise", on_violation="warn"), 400)
    assert breaches == 0 < static[0] - 10 and trips >= 0.9 * static[1]
    [sensor] = env.shield.sensors
    assert sensor.name == "place" and 3 <= sensor.noise <= 6 and not env.failures
    assert Specification.parse(env.specification.text).sensors == (sensor,)
    assert env.specification.with_sensors(()).text == shield(method).specification_text
    assert "The readings of `place` are noisy" in Story.read(tmp_path).text()
    low, high = reports[-1]["bounds"]["place"]
    assert low <= env.unwrapped.state[0] <= high
    twin = pickle.loads(pickle.dumps(env))
    assert play(twin, 50) == play(env, 50)
    env.env.kind = None
    assert play(env, 400)[0] == 0 and env.version == 0


@EITHER
def test_outliers_are_set_aside(method):
    env = misread(shield(method), "outliers", restore_after=None)
    play(env, 300)
    version, (breaches, trips, reports) = env.version, play(env, 500)
    assert env.shield.sensors == (repairrl.Sensor("place", outliers=True),) and env.version == version
    assert (breaches, trips >= 19) == (0, True)
    assert 3 <= sum(report["wrong_reading"] for report in reports) <= 25


@EITHER
def test_the_alarm_for_a_stuck_sensor_lasts_as_long_as_it_does(method):
    env = misread(shield(method), "stuck")
    play(env, 10)
    breaches, trips, reports = play(env, 300)
    assert (breaches, trips >= 11) == (0, True)
    assert all("sensor for place is stuck" in "".join(report["warnings"]) for report in reports)
    env.env.kind = None
    breaches, _, reports = play(env, 250)
    assert not (breaches or env.version or any(report["warnings"] for report in reports[1:]))


@pytest.mark.parametrize(("method", "is_declared"), [("model", True), ("written", False)])
def test_a_delay_is_found_behind_noise(method, is_declared):
    original = shield(method)
    if is_declared:
        spec = Specification.parse(original.specification_text).with_sensors([repairrl.Sensor("place", 4)])
        original = with_sensors(original, spec)
    env = misread(original, "noise")
    play(env, 60)
    assert bool(env.version) != is_declared
    env.unwrapped.late = 1
    play(env, 200)
    assert "Commands act one step late" in env.repairs[-1].explain()
    breaches, trips, _ = play(env, 300)
    assert (breaches, trips >= 10, env.shield.sensors[0].name) == (0, True, "place")
    if is_declared:
        env.unwrapped.late = 0
        assert play(env, 600)[0] == env.version == 0


@pytest.mark.parametrize(
    "world", [{"late": 2}, {"fault": lambda action, rain, luck: luck < 0.2 and (action, 1)}]
)
def test_a_sound_sensor_is_not_blamed(world):
    env = misread(shield("written"), None)
    vars(env.unwrapped).update(world)
    reports = play(env, 300)[2]
    assert env.version and not any(report["bounds"] or report["wrong_reading"] for report in reports)


def test_one_noisy_copy_does_not_stall_the_others():
    copies = [Misread() for _ in range(4)]
    batch = gymnasium.vector.SyncVectorEnv([lambda each=each: each for each in copies])
    env = repairrl.ShieldVectorEnv(batch, shield("written"), **LABELS, fallback=COAST, repair_timeout=None)
    env.reset(seed=0)
    copies[0].kind = "noise"
    places = [env.step([AHEAD if step // 25 % 2 else BACK] * 4)[0][1:, 0] for step in range(200)][100:]
    assert [fault.kind for fault in env.repairs[-1].faults] == ["noise"]
    assert 3 <= np.min(places) <= 11 and 29 <= np.max(places) <= 37


DOOR = """module Door
env Int(0..9) level;  // {}
env boolean open;
env boolean alarm;
sys boolean push;
asm start: level = 5 & !open & !alarm;
asm rests: G(next(level) = level);
asm stays: G(next(open) = open);
asm quiet: G(!alarm);
gar careful: G(alarm -> !push);
"""


class Door(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.labels = {"level": 5, "open": False, "alarm": False}

    def reset(self, *, seed=None, options=None):
        return 0, self.labels

    def step(self, action):
        return 0, 0.0, False, False, self.labels


def door(annotation):
    spec = Specification.parse(DOOR.format(annotation))
    labels = {"label_state": lambda _, info: info, "label_action": lambda action: {"push": bool(action)}}
    return repairrl.ShieldWrapper(Door(), spec, **labels, repair_timeout=None)


def reading(env, **labels):
    env.unwrapped.labels = env.unwrapped.labels | labels
    return env.step(0)[4]["shield"]


def test_a_lone_wrong_boolean_beside_numbers_is_withdrawn():
    env = door("")
    env.reset()
    assert reading(env, open=True)["repaired"] and reading(env, open=False)["withdrawn"]


def test_under_declared_noise_other_assumptions_are_still_repaired():
    env = door("@noise 1")
    env.reset()
    assert reading(env, level=6, alarm=True)["repaired"]
    assert [change.name for change in env.repairs[-1].changes] == ["quiet"]
    assert env.shield.sensors == (repairrl.Sensor("level", 1),) and env.action_masks().tolist() == [
        True,
        False,
    ]


def test_a_violation_that_noise_leaves_unrepaired_says_so():
    env = door("@noise 1")
    env.unwrapped.labels["level"] = 9
    report = env.reset()[1]["shield"]
    assert (report["violations"], report["repair_failed"], report["bounds"]) == (
        ["start"],
        True,
        {"level": (8, 9)},
    )


def test_an_error_in_the_diagnosis_does_not_end_the_run(monkeypatch, caplog):
    monkeypatch.undo()  # Errors of a diagnosis fail every other test.
    monkeypatch.setattr("repairrl.evidence.sensors.Examiner.blame", lambda *_: 1 / 0)
    env = door("")
    env.reset()
    assert reading(env, level=6)["repaired"] and "ZeroDivisionError" in caplog.text
