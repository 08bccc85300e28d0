"""A model's shield in the bare runtime: masks, goals, recovery, monitoring and files."""

import hashlib
import json
import pickle
import random
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from repairrl import synthesize
from repairrl.errors import InputError, UnrealizableError
from repairrl.methods.grid.shields import ModelGame, transitions_of
from repairrl.models.model import Model
from repairrl.runtime import Shield
from repairrl.spec import Specification
from repairrl.synthesis import shields
from tests.models.helpers import random_transitions, successors

MOVES = [{"move": move} for move in ("LEFT", "DOWN", "RIGHT", "UP")]
LAKE = Specification.load("examples/lake.spectra")
LAKE_GUARANTEES = LAKE.edited({a.name: None for a in LAKE.assumptions if a.name != "start"})
ROOM = "module Room env Real(10..30, 0.5) heat; sys boolean on; asm start: heat >= 19 & heat < 21;"
SWITCH = [{"on": False}, {"on": True}]


def lake(slippery=False):
    return Model.from_table(
        gymnasium.make("FrozenLake-v1", is_slippery=slippery).unwrapped.P,
        label_state=lambda s, _: {"row": s // 4, "col": s % 4},
        label_action=MOVES.__getitem__,
    )


def heating(state, action, rng):
    return {"heat": state["heat"] + rng.uniform(0.2, 1, len(state["heat"])) * (1 if action["on"] else -1)}


def room(guarantees="gar mild: G heat >= 18 & heat < 25;"):
    spec = Specification.parse(ROOM + guarantees)
    return synthesize(spec, model=Model.from_simulator(spec, heating, SWITCH))


def test_the_lakes_table_gives_the_masks_of_its_written_assumptions():
    written, tabled = (
        shields.synthesize(LAKE, MOVES),
        synthesize(LAKE_GUARANTEES, model=lake(), actions=MOVES[::-1]),
    )
    for row, col in np.ndindex(4, 4):
        state = {"row": row, "col": col}
        assert tabled.is_winning(state) == written.is_winning(state)
        if written.is_winning(state) and (row, col) != (3, 3):
            assert [tabled.is_winning(state | m) for m in MOVES] == [
                written.is_winning(state | m) for m in MOVES
            ]
    episode = tabled.with_actions(MOVES).start()
    episode.step({"row": 0, "col": 0}, 2)
    assert episode.observe({"row": 0, "col": 1}).mask == (True, False, True, True)
    assert tabled.is_winning({"col": 3}) and "proved" in tabled.model_basis


def test_a_goal_is_enforced_by_the_shortest_way():
    env, steps = gymnasium.make("FrozenLake-v1", is_slippery=False), 0
    episode = synthesize(LAKE_GUARANTEES, model=lake()).start(liveness="enforce", patience=0)
    state, _ = env.reset()
    while state != 15:
        action = episode.observe({"row": state // 4, "col": state % 4}).mask.index(True)
        episode.commit(action)
        state, steps = env.step(action)[0], steps + 1
    assert steps == 6


def test_what_cannot_be_promised_is_refused_with_the_reason():
    with pytest.raises(
        UnrealizableError, match=r"force the goals \(arrive\) from the start row = 0, col = 0"
    ):
        synthesize(LAKE_GUARANTEES, model=lake(slippery=True))
    with pytest.raises(
        UnrealizableError, match=r"keep narrow from the start heat = 19.0.*evidence, not proof"
    ):
        room("gar narrow: G heat >= 19 & heat < 20;")
    with pytest.raises(UnrealizableError, match="No cell meets the initial assumptions"):
        room("asm heat > 40;")
    with pytest.raises(InputError, match="must be a Model"):
        synthesize(LAKE, model={})


def test_random_and_hostile_agents_keep_the_guarantee_and_the_model():
    shield, rng = room(), np.random.default_rng(0)
    for choose in (min, max, random.Random(0).choice):
        episode, heat, seen = shield.start(), np.array([20.0]), []
        for _ in range(300):
            decision = episode.observe({"heat": heat[0]})
            assert decision.in_winning_region and not decision.violations
            action = choose([a for a in (0, 1) if decision.mask[a]])
            assert not episode.commit(action)
            seen += [(heat := heating({"heat": heat}, SWITCH[action], rng)["heat"])[0]]
        assert 18 <= min(seen) < max(seen) < 25
        assert min(seen) < 19 if choose is min else max(seen) > 24 or choose is not max


def test_outside_the_region_it_leads_back_and_keeps_the_protected_guarantee():
    shield = room()
    assert [shield.start().observe({"heat": heat}).mask for heat in (12, 28)] == [
        (False, True),
        (True, False),
    ]
    assert shield.start().observe({"heat": 12}).recovering
    careful = room("gar mild: G heat >= 18 & heat < 25;\n// @protected\ngar fuse: G heat < 12 -> !on;")
    assert [careful.start().observe({"heat": heat}).mask for heat in (11.5, 12)] == [
        (True, False),
        (False, True),
    ]


def test_a_move_that_the_traces_never_show_is_forbidden():
    spec = Specification.parse("module M env Int(0..3) x; sys Int(0..2) a; gar G x < 3;")
    steps = [(0, 0), (0, 1), (1, 0), (0, 1), (1, 1), (3, 0)]
    model = Model.from_traces(spec, [[{"x": x, "a": a} for x, a in steps]])
    shield = synthesize(spec, model=model, actions=[{"a": a} for a in range(3)])
    assert [shield.start().observe({"x": x}).mask for x in range(3)] == [
        (True, True, False),
        (True, False, False),
        (False, False, False),
    ]
    assert shield.start().observe({"x": 2}).stuck


@pytest.mark.parametrize("seed", range(3))
def test_the_monitor_reports_exactly_the_steps_that_the_model_does_not_list(seed):
    transitions = random_transitions(np.random.default_rng(seed), (5, 3))
    spec = Specification.parse("module M env Int(0..4) x0; env Int(0..2) x1; sys Int(0..1) a;")
    shield = Shield.from_bytes(ModelGame(spec, transitions).shield("Made up.").to_bytes())
    listed, state = successors(transitions), transitions.space.state
    assert successors(transitions_of(shield)) == listed
    for action, cell, following in np.ndindex(2, 15, 15):
        found = {c for c, _ in listed.get((action, cell), ())}
        monitor, episode = shield.monitor(), shield.start()
        monitor.step(state(cell) | {"a": action})
        episode.observe(state(cell))
        episode.commit(action)
        expected = [] if following in found else ["model"]
        assert [v.name for v in episode.observe(state(following)).violations] == expected
        assert [v.name for v in monitor.step(state(following) | {"a": 0})] == expected


def test_a_saved_shield_runs_on_the_standard_library_alone(tmp_path):
    shield = room("gar mild: G heat >= 18 & heat < 25; gar warm: GF heat >= 18;")
    shield.save(tmp_path / "room.shield")
    assert Shield.load(tmp_path / "room.shield").tables == pickle.loads(pickle.dumps(shield)).tables
    script = (
        "import sys; from repairrl.runtime import Shield; episode = Shield.load(sys.argv[1]).start();"
        "print(episode.step({'heat': 24.7}, 1).outputs,"
        "episode.observe({'heat': 20}).violations[0].describe())"
    )
    run = subprocess.run(
        [sys.executable, "-S", "-c", script, tmp_path / "room.shield"], capture_output=True, text=True
    )
    assert run.stdout == (
        "{'on': False} assumption model is violated at step 1: heat = 24.5, on = false, next(heat) = 20.0\n"
    )


@pytest.mark.parametrize("change", [{"length": 3}, {"type": "d"}, {"zlib": "AAAA"}, {"zlib": "eJwDAAAAAAE="}])
def test_a_file_with_a_wrong_array_is_refused(change):
    document = json.loads(room().to_bytes())
    document["shield"]["solution"]["verdicts"].update(change)
    body = json.dumps(document["shield"], sort_keys=True, separators=(",", ":"))
    document["sha256"] = hashlib.sha256(body.encode()).hexdigest()
    with pytest.raises(InputError, match="malformed"):
        Shield.from_bytes(json.dumps(document).encode())
