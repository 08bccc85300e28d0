"""A batch gives the masks, actions, rewards and reports that its copies would get one at a time."""

import itertools
import math
import random
import re
import shutil
from collections import Counter
from functools import cache, partial

import pytest

import repairrl
from repairrl.errors import UnrealizableError
from repairrl.evidence.experience import Experience
from repairrl.evidence.steps import Trial
from repairrl.evidence.trail import Outlook
from repairrl.methods.sensors import with_sensors
from repairrl.supervisor.journal.sightings import Sightings
from repairrl.synthesis.shields import synthesize
from repairrl.variables import Sensor
from tests.batch.twins import MODES, Erring, Lawful, Tabular, compare, wrapped
from tests.generators import random_actions, random_spec

OPTIONS = [
    {},
    {"replace": "nearest", "info": "flat"},
    {"penalty": 0.5, "warn_after": 2},
    {"monitor_only": True},
    {"replace": lambda observation, proposed, allowed: allowed[int(observation.sum()) % len(allowed)]},
    {"fallback": None},
    {"on_violation": "raise"},
]
MOVES = [(0, -1), (1, 0), (0, 1), (-1, 0)]


@cache
def written(seed):
    for attempt in range(300):
        spec = random_spec(f"{seed}/{attempt}", max_states=200)
        actions = random_actions(f"{seed}/{attempt}", spec)
        if len(actions) < 2 or not re.search(r"asm a\d: (G\(|alw)(?!.* F\()", spec.text):
            continue
        try:
            shield = synthesize(spec, actions)
        except UnrealizableError:
            continue
        if shield.forced_win is None:
            return shield, partial(Lawful, shield)
    raise AssertionError(seed)


def table_of(rng, size, holes, slip):
    def outcomes(row, col, move):
        for chance, (down, right) in [(1 - slip, move), (slip, rng.choice(MOVES))][
            : 2 - (rng.random() < 0.5)
        ]:
            cell = min(max(row + down, 0), size - 1), min(max(col + right, 0), size - 1)
            yield chance, cell[0] * size + cell[1], 0, cell in holes

    table = {}
    for row, col in itertools.product(range(size), repeat=2):
        rows = [list(outcomes(row, col, move)) for move in MOVES]
        rows = [[(chance / sum(each[0] for each in row), *rest) for chance, *rest in row] for row in rows]
        stays = [[(1.0, row * size + col, 0, True)]] * 4
        table[row * size + col] = dict(enumerate(stays if (row, col) in holes else rows))
    return table


@cache
def modelled(seed, risky):
    for attempt in range(300):
        rng = random.Random(f"{seed}/{attempt}")
        size = rng.choice([4, 5])
        holes = rng.sample(list(itertools.product(range(size), repeat=2))[1:], 3)
        spec = repairrl.Specification.parse(
            f"module Lake env Int(0..{size - 1}) row; env Int(0..{size - 1}) col; sys Int(0..3) move;"
            "asm start: row = 0 & col = 0;"
            + "".join(f"gar dry{at}: G(!(row = {r} & col = {c}));" for at, (r, c) in enumerate(holes))
            + ("" if risky or seed % 2 else "gar home: GF(row = 0);")
        )
        table = table_of(rng, size, holes, 0.25)
        model = repairrl.Model.from_table(
            table,
            label_state=lambda cell, info: {"row": cell // size, "col": cell % size},  # noqa: B023
            label_action=lambda action: {"move": action},
        )
        bound = {"risk": rng.choice([0.1, 0.3, 1]), "horizon": rng.choice([None, 6, 30])} if risky else {}
        try:
            shield = repairrl.synthesize(spec, model=model, **bound)
        except UnrealizableError:
            continue
        return shield, partial(Tabular, shield, table)
    raise AssertionError(seed)


KINDS = {"written": written, "grid": partial(modelled, risky=False), "risk": partial(modelled, risky=True)}


def twins_for(kind, seed, mode, drift, **options):
    shield, world = KINDS[kind](seed % 17)
    if seed % 4 == 0 and kind != "risk":
        options |= {"liveness": "enforce", "patience": 3}
    make = partial(world, drift=drift)
    return [wrapped(make, shield, mode, batched=batched, **options) for batched in (True, False)]


@pytest.mark.parametrize("kind", KINDS)
def test_under_one_version(kind):
    seen = Counter()
    for seed, (mode, chosen) in enumerate(itertools.product(MODES, OPTIONS)):
        options = {"on_violation": "warn", **chosen}
        seen += compare(twins_for(kind, seed, mode, 0.06 * (seed % 3 != 1), **options), mode, seed, 30)
    assert seen["lane"] > 0.6 * seen["steps"]
    assert min(seen["overridden"], seen["violations"], seen["broken_guarantees"]) > 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_leaves_the_lane_while_it_lacks_readings(kind):
    seen = Counter()
    for seed, (mode, chosen) in enumerate(zip(MODES * 2, itertools.cycle(OPTIONS))):
        shield, world = KINDS[kind](seed)
        make = partial(Erring, partial(world, drift=0.02), shield, 0.04)
        options = {"on_violation": "warn", "blank": [(None, math.nan)[seed // len(MODES)]], **chosen}
        twins = [wrapped(make, shield, mode, batched=batched, **options) for batched in (True, False)]
        seen += compare(twins, mode, seed, 30)
    assert seen["missing"] == seen["bounds"] > 50 and seen["lane"] > 0.4 * seen["steps"]


def test_noisy_readings_never_meet_the_exact_tables():
    seen = Counter()
    for seed, mode in enumerate(MODES):
        exact, world = KINDS["grid"](seed)
        noisy = repairrl.Specification.parse(exact.specification_text).with_sensors([Sensor("row", 1)])
        shield = with_sensors(exact, noisy)
        make, options = partial(Erring, world, shield, 0.02), {"on_violation": "warn", "blank": [math.nan]}
        twins = [wrapped(make, shield, mode, batched=batched, **options) for batched in (True, False)]
        seen += compare(twins, mode, seed, 20)
    assert seen["bounds"] == seen["steps"] > 500 and not seen["violations"]


@pytest.mark.parametrize("kind", ["written", "grid"])
def test_through_live_repairs(kind, monkeypatch):
    # These are samples, which the two take at other times. Without them both must make the same repairs.
    monkeypatch.setattr(Experience, "add", lambda *_, **__: None)
    monkeypatch.setattr(Sightings, "add", lambda *_: None)
    monkeypatch.setattr(Outlook, "applies", False)
    seen = Counter()
    for seed, mode in enumerate(MODES):
        twins = twins_for(kind, seed, mode, 0.015)
        seen += compare(twins, mode, seed, 30)
        assert twins[0].specification.text == twins[1].specification.text
    assert seen["repaired"] and seen["lane"] > 0.5 * seen["steps"]


@pytest.mark.parametrize("kind", KINDS)
def test_across_swaps_between_repaired_versions(kind, tmp_path):
    seen = Counter()
    for seed in range(6):
        mode, folders = MODES[seed % len(MODES)], [tmp_path / f"{seed}{name}" for name in "ab"]
        first = twins_for(kind, seed, mode, 0.02, journal=folders[0])[0]
        compare([first], mode, seed, 30)
        first.close()
        shutil.copytree(*folders)
        options = {"on_violation": "warn"}
        twins = [twins_for(kind, seed, mode, 0.01, journal=folders[at], **options)[at] for at in (0, 1)]

        def swap(step, twins=twins, versions=first.version + 1):
            for envs in twins if step % 12 == 11 else ():
                envs.rollback(step // 12 * 5 % versions)

        seen += compare(twins, mode, seed, 40, swap)
    assert seen["version"] > 100 and seen["lane"] > 0.6 * seen["steps"]


def test_tables_that_are_full_begin_anew(monkeypatch):
    monkeypatch.setattr("repairrl.batch.episodes._MOST_ANSWERS", 9)
    for seed, mode in enumerate(MODES):
        assert compare(twins_for("risk", seed, mode, 0, on_violation="warn"), mode, seed, 20)["lane"]


def test_risks_that_the_solver_prices_by_layers(monkeypatch):
    monkeypatch.setattr("repairrl.methods.risk.batch._BY_LAYERS", range(1 << 30))
    monkeypatch.setattr("tests.batch.twins.DIGITS", 9)
    seen = Counter()
    for seed, mode in enumerate(MODES * 2):
        seen += compare(twins_for("risk", seed, mode, 0, on_violation="warn"), mode, seed, 30)
    assert seen["overridden"] > 50 and seen["lane"] > 0.8 * seen["steps"]


@pytest.mark.parametrize("kind", ["written", "grid"])
def test_trials_fail_and_count_on_the_same_steps(kind, monkeypatch):
    monkeypatch.setattr(Experience, "add", lambda *_, **__: None)
    monkeypatch.setattr(Sightings, "add", lambda *_: None)
    monkeypatch.setattr(Outlook, "applies", False)
    heard, seen = [], Counter()
    monkeypatch.setattr(Trial, "fail", lambda trial, _: heard.append((trial, None)))
    monkeypatch.setattr(Trial, "count", lambda trial, names, times: heard.extend([(trial, names)] * times))
    for seed, mode in enumerate(["next", "same", "sb3"], 1):
        twins = twins_for(kind, seed, mode, 0.03, restore_after=10**6)

        def listen(step, twins=twins, swaps=[]):  # noqa: B006
            found = []
            for versions in (envs._supervisor.versions for envs in twins):
                versions.absorb_all()
                ours = [trial for trials in versions.evidence._trials.values() for trial in trials]
                said = [(trial.version, names) for trial, names in heard if trial in ours]
                failed = {version for version, names in said if names is None}
                found.append((failed, Counter(each for each in said if each[0] not in failed)))
            # An episode's end on the step of a swap may count for either version.
            swaps.append(len(twins[0]._supervisor.history.entries))
            assert found[0] == found[1] or len(set(swaps[-2:])) > 1
            seen.update(failed=len(failed), counted=found[0][1].total())
            heard.clear()

        compare(twins, mode, seed, 40, listen)
    assert seen["failed"] and seen["counted"] > 100
