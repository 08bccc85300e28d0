"""What a user of `label_states` relies on besides the decisions."""

import pickle
import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

import repairrl
from repairrl.errors import InputError
from repairrl.wrappers.infos import CONVERSION
from tests.batch.twins import Lawful, alike, compare, plain, wrapped
from tests.methods import test_new_method as toy
from tests.wrappers.worlds import TANK_TEXT

TANK = repairrl.Specification.parse(TANK_TEXT)


class Tanks(VectorEnv):
    """A batch of its own, in which `pace` says how fast each tank fills. An episode has 40 steps."""

    def __init__(self, copies, mode=AutoresetMode.SAME_STEP):
        self.num_envs, self.metadata, self.pace = copies, {"autoreset_mode": mode}, np.ones(copies, int)
        self.single_observation_space, self.single_action_space = spaces.Discrete(20), spaces.Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, copies)
        self.action_space = batch_space(self.single_action_space, copies)

    def reset(self, *, seed=None, options=None):
        self.level, self.age = np.zeros(self.num_envs, int), np.arange(self.num_envs) % 40
        return self.level, {}

    def step(self, actions):
        final, self.age = (self.level + self.pace) * np.asarray(actions), (self.age + 1) % 40
        ended = self.age == 0
        self.level = final * ~ended
        return (
            self.level,
            np.ones(len(final)),
            ended & False,
            ended,
            {"final_obs": final, "_final_obs": ended},
        )


def tanks(copies, batched=True, label=lambda levels, infos: {"level": levels}, **options):
    options |= {
        "label_states" if batched else "label_state": label,
        "label_action": lambda tap: {"open": tap},
    }
    envs = repairrl.ShieldVectorEnv(Tanks(copies), TANK, seed=0, repair_timeout=None, **options)
    envs.reset()
    return envs


def run(envs, steps, seed=0, share=0.9):
    rng = np.random.default_rng(seed)
    return [envs.step((rng.random(envs.num_envs) < share).astype(int))[4]["shield"] for _ in range(steps)]


def calls_in(work):
    count = [0]
    sys.setprofile(lambda frame, event, _: count.append(count.pop() + (event == "call")))
    try:
        work()
    finally:
        sys.setprofile(None)
    return count[0]


def test_ordinary_steps_run_no_python_for_each_copy():
    calls = []
    for copies in (200, 800):
        run(envs := tanks(copies), 130)
        calls.append(calls_in(lambda: (run(envs, 40), envs.action_masks())))
    assert calls[1] < calls[0] + 600


def test_what_was_handed_out_stays_as_it_was(monkeypatch):
    monkeypatch.delitem(sys.modules, CONVERSION, raising=False)  # With it, nothing is shared.
    envs = tanks(30)
    first = run(envs, 15)
    before = plain(first)
    envs.unwrapped.pace[3] = 2
    assert any(info["repaired"].any() for info in run(envs, 15))
    assert plain(first) == before
    with pytest.raises(TypeError, match="share this list"):
        first[0]["violations"][0].append("mine")
    with pytest.raises(ValueError, match="read-only"):
        first[0]["version"][0] = 7
    pickle.loads(pickle.dumps(first))[0]["violations"][0].append("mine")


def test_a_sample_of_the_copies_gives_as_good_a_repair():
    outcomes = []
    for batched in (True, False):
        run(envs := tanks(60, batched), 45)
        envs.unwrapped.pace[::2] = 2
        run(envs, 5, 1)
        later = run(envs, 60, 2)
        spills = sum(bool(names) for info in later for names in info["broken_guarantees"])
        outcomes.append((envs.specification.text, spills, sum(info["executed"].sum() for info in later)))
    assert outcomes[0] == outcomes[1] and outcomes[0][0] != TANK.text


def test_one_copy_that_still_fails_holds_back_a_return():
    envs = tanks(100, restore_after=1500)
    envs.unwrapped.pace[57] = 2
    run(envs, 150)
    assert [entry.kind for entry in envs._supervisor.history.swaps] == ["start", "repair"]
    envs.unwrapped.pace[57] = 1
    restored = [info["restored"].sum() for info in run(envs, 40)]
    assert envs.version == 0 and sum(restored) == 1 and restored.index(1) >= 12


def test_a_repair_in_the_background_is_taken_up():
    envs = tanks(20, background=True)
    envs.unwrapped.pace[5] = 2
    assert run(envs, 1, share=1)[0]["repairing"].all()
    for _ in range(200_000):
        if (info := run(envs, 1, share=0)[0])["version"].any():
            break
    assert info["repaired"].sum() == 1 and info["version"].all() and not info["repairing"].any()
    envs.close()


@pytest.mark.parametrize(
    "label",
    [
        lambda levels, infos: {"level": levels * 7},
        lambda levels, infos: {"level": levels / 2},
        lambda levels, infos: {"level" if np.all(levels == 0) else "levle": levels},
    ],
)
def test_wrong_labels_raise_the_same_errors(label):
    messages = []
    for batched in (True, False):
        with pytest.raises(InputError) as error:
            run(tanks(3, batched, label, on_violation="warn"), 9, share=1)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_clipped_labels_are_reported_alike():
    label = lambda levels, infos: {"level": levels - 1}  # noqa: E731
    twins = [tanks(6, batched, label, out_of_range="clip", on_violation="warn") for batched in (True, False)]
    assert any(names for info in alike(twins, partial(run, steps=50)) for names in info["clipped"])


@pytest.mark.parametrize(
    "label", [lambda levels, _: {"level": levels[0]}, lambda levels, _: {"level": levels[:2]}]
)
def test_a_label_needs_a_value_for_each_copy(label):
    with pytest.raises(InputError, match="one value for each of the 3 copies"):
        tanks(3, label=label)


def test_it_takes_one_labelling():
    with pytest.raises(InputError, match="not both"):
        tanks(3, label_state=dict)


@pytest.mark.parametrize("actions", [[0, 1], [0, 1, 2], np.array([0.0, 1.0, 1.0]), np.array([0, -1, 0])])
def test_a_wrong_action_moves_nothing(actions):
    twins = tanks(3), tanks(3)
    alike(twins, partial(run, steps=5))
    with pytest.raises(InputError):
        twins[0].step(actions)
    alike(twins, partial(run, steps=20))


def test_a_pickle_goes_on_as_the_original_does():
    shield = repairrl.synthesize("examples/lake.spectra")
    twins = [wrapped(partial(Lawful, shield, length=30), shield, "next", batched=True) for _ in range(2)]

    def replace(step):
        if step % 10 == 9:
            twins[0] = pickle.loads(pickle.dumps(twins[0]))

    assert compare(twins, "next", 0, 40, replace)["overridden"] > 10


def test_a_method_without_arrays_and_a_wide_state_go_one_by_one():
    options = {"label_states": toy.LABELS["label_state"], "label_action": toy.LABELS["label_action"]}
    envs = repairrl.ShieldVectorEnv(SyncVectorEnv([toy.Stove] * 2), toy.SPEC, ration=2, **options)
    envs.reset()
    assert run(envs, 3, share=1)[-1]["overridden"].all()
    wide = repairrl.Specification.parse(TANK_TEXT + "env boolean[70] spare;")
    label = lambda levels, _: {"level": levels, "spare": np.ones((2, 70), bool)}  # noqa: E731
    envs = repairrl.ShieldVectorEnv(
        Tanks(2), wide, label_states=label, label_action=lambda tap: {"open": tap}
    )
    envs.reset()
    assert [info["overridden"].all() for info in run(envs, 12, share=1)] == [False] * 11 + [True]


class Taps(gymnasium.Env):
    """One tank with two taps, or a dial. Its level is in the info, and in a part of the observation."""

    observation_space = spaces.Dict(
        level=spaces.Box(0, 20, (1,)), parts=spaces.Tuple([spaces.Discrete(2)] * 2)
    )

    def __init__(self, action_space, masked):
        self.action_space, self.masked = action_space, masked

    def reset(self, *, seed=None, options=None):
        self.level, self.age = 0, 0
        return self.seen()

    def step(self, action):
        self.level, self.age = (self.level + 1) * bool(np.max(action) > 0), self.age + 1
        observation, info = self.seen()
        return observation, 1.0, self.age == 15, False, info

    def seen(self):
        mask = {"action_mask": np.array([1, 1, self.age % 2], np.int8)} if self.masked else {}
        return {"level": np.float32([self.level]), "parts": (0, 1)}, {"level": self.level, **mask}


@pytest.mark.parametrize("options", [{}, {"replace": "nearest"}, {"from_info": True}])
@pytest.mark.parametrize(
    ("space", "masked"),
    [
        (spaces.Discrete(4, start=-1), False),
        (spaces.Discrete(3), True),
        (spaces.MultiDiscrete([3, 4], start=[-1, -1]), False),
        (spaces.MultiBinary(3), False),
        (spaces.Box(-0.1, 1, (1,)), False),
    ],
)
def test_other_spaces_and_the_environments_own_masks(space, masked, options):
    from_info = (options := dict(options)).pop("from_info", False)
    options |= {"fallback_actions": [[0.0], [1.0]]} if isinstance(space, spaces.Box) else {}
    twins = [
        repairrl.ShieldVectorEnv(
            SyncVectorEnv([partial(Taps, space, masked)] * 6, autoreset_mode=AutoresetMode.SAME_STEP),
            TANK,
            label_action=lambda action: {"open": bool(np.max(action) > 0)},
            **{name: lambda observation, info: {"level": (info if from_info else observation)["level"]}},
            **options,
        )
        for name in ("label_states", "label_state")
    ]
    alike(twins, lambda envs: envs.reset(seed=0))
    twins[0].action_space.seed(0)
    overridden = 0
    for step in range(48):
        actions = twins[0].action_space.sample()
        actions[:3] = 1
        overridden += alike(twins, lambda envs: envs.step(actions))[4]["shield"]["overridden"].sum()  # noqa: B023
        if step % 5 == 0 and not isinstance(space, spaces.Box):
            alike(twins, lambda envs: (envs.action_masks(), envs.sample_mask()))
    assert overridden and twins[0].version == 0
    assert twins[0]._lane.inside.all() != (masked or isinstance(space, spaces.Box))


def test_an_overwritten_final_observation_is_no_violation():
    class InPlace(Taps):
        def seen(self):
            self.kept = getattr(self, "kept", np.zeros(1, np.float32))
            self.kept[0] = self.level or 0
            return {"level": self.kept, "parts": (0, 1)}, {}

    exact = repairrl.Specification.parse(TANK_TEXT.replace("<= level + 1", "= level + 1 | level = 12"))
    inner = SyncVectorEnv([partial(InPlace, spaces.Discrete(2), False)] * 3, autoreset_mode="SameStep")
    envs = repairrl.ShieldVectorEnv(
        inner, exact, label_states=lambda seen, _: seen, label_action=lambda tap: {"open": tap}
    )
    envs.reset()
    run(envs, 50, share=1)
    assert envs.version == 0


def test_tensors_inside_and_outside():
    torch = pytest.importorskip("torch")
    convert = gymnasium.wrappers.vector.NumpyToTorch
    labels = {
        "label_states": lambda seen, _: {"level": seen["level"]},
        "label_action": lambda tap: {"open": tap},
    }
    make = partial(SyncVectorEnv, [partial(Taps, spaces.Discrete(2), False)] * 2)
    inside = repairrl.ShieldVectorEnv(convert(make()), TANK, penalty=1, **labels)
    for envs in (inside, convert(repairrl.ShieldVectorEnv(make(), TANK, penalty=1, **labels))):
        envs.reset()
        steps = [envs.step(torch.ones(2, dtype=torch.int64)) for _ in range(20)]
        assert steps[11][1].tolist() == [0, 0] and steps[11][4]["shield"]["overridden"].all()
        assert list(steps[11][4]["shield"]["violations"]) == [[], []]


def test_stable_baselines3_resets_one_copy_and_asks_for_one_mask():
    pytest.importorskip("stable_baselines3")
    shield = repairrl.synthesize("examples/lake.spectra")
    twins = [wrapped(partial(Lawful, shield), shield, "sb3", batched=batched) for batched in (True, False)]

    def meddle(step):
        if step % 4 == 3:
            alike(twins, lambda envs: envs.env_method("reset", indices=step % 5))
        alike(twins, lambda envs: envs.env_method("action_masks", indices=[-1, step % 5]))

    assert compare(twins, "sb3", 0, 30, meddle)["lane"] > 100


def test_the_learner_gets_true_runs_that_are_as_long_as_episodes():
    run(envs := tanks(2000), 130, share=0.7)
    experience = envs._supervisor.versions.evidence.experience
    assert max(len(keys) for _, _, keys in experience.recent) == 41
    envs._gather()
    triples = [triple for counts in experience.periods for triple in counts if triple[1] is not None]
    for before, after in ((experience.decode(each) for each in triple[1:]) for triple in triples):
        assert after["level"] == (before["level"] + 1) * before["open"]
    assert len(triples) > 40 and envs._supervisor.versions.now() == 2000 * 130 + 6500
