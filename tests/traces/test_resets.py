"""A reset is known by the name of its column, or by what the column holds, and is no step."""

import random

import pytest

import repairrl
from repairrl import Model, Specification
from repairrl.errors import InputError
from repairrl.traces.reading import Trace
from repairrl.traces.runs import given_runs

LADDER = Specification.parse(
    "spec Ladder env Int(0..9) rung; env boolean windy; sys boolean hurry; gar up: G(rung != 9);"
)
CART = Specification.parse("spec Cart env Real(-3..3, 0.5) place; sys boolean push; gar on: G(place < 2);")


def climbs(mark, seed=0, starts=(0,), slip=0.15, count=150):
    """The climber falls or reaches the top, and neither is logged."""
    chance = random.Random(seed)
    for episode in range(count):
        rung, step, last = chance.choice(starts), 0, False
        while not last:
            hurry = chance.random() < 0.5
            fell = hurry and chance.random() < slip
            last = fell or (hurry and rung == 7)
            yield {"rung": rung, "windy": chance.random() < 0.3, "hurry": hurry, **mark(episode, step, last)}
            rung, step = rung + hurry, step + 1


def wander(extra, seed):
    """One long episode, which often passes its start."""
    chance, rung = random.Random(seed), 0
    for step in range(1500):
        hurry = chance.random() < 0.5
        after = min(max(rung + (1 if hurry else -1) * chance.choice((0, 1, 1)), 0), 8)
        row = {"rung": rung, "windy": chance.random() < 0.3, "hurry": hurry}
        yield {**row, **extra(chance, step, row, after)}
        rung = after


def lengths(rows, spec=LADDER):
    return [len(run.states) for run in Trace(list(rows), spec.variables).runs()]


def labelled(name):
    return lambda episode, step, last: {name: episode}


def flagged(name):
    return lambda episode, step, last: {name: last}


@pytest.mark.parametrize(
    "mark",
    [
        *map(labelled, ["episode_num", "Episode #", "ep_id", "EpisodeNumber", "i_episode", "traj-idx"]),
        *map(flagged, ["is_done", "done_flag", "isDone", "Game Over", "is.terminated", "EPISODE_END"]),
        lambda episode, step, last: {"newEpisode": step == 0},
        lambda episode, step, last: {"episode_step": step},
    ],
)
def test_markers_are_known_by_their_words(mark):
    assert lengths(climbs(mark, count=9)) == lengths(climbs(labelled("episode"), count=9))


@pytest.mark.parametrize(
    "name", ["episode_reward", "ep_len", "num_episodes", "task_done", "done %", "terminal_id", "eps", "run"]
)
def test_other_names_mark_nothing(name):
    assert len(lengths(climbs(flagged(name), count=9))) == 1


def test_a_variable_marks_nothing():
    spec = Specification.parse("spec Job env boolean is_done; sys boolean work;")
    assert lengths([{"is_done": step % 3 == 0, "work": True} for step in range(9)], spec) == [9]


@pytest.mark.parametrize("starts", [(0,), (0, 1, 2), range(8)])
@pytest.mark.parametrize(
    "mark",
    [
        labelled("run_id"),
        flagged("dead"),
        lambda episode, step, last: {"alive": int(not last)},
        lambda episode, step, last: {"outcome": ("fell", "top")[episode % 2] if last else ""},
        lambda episode, step, last: {"fresh": step == 0},
    ],
)
def test_a_column_that_holds_the_resets_is_refused_by_name(mark, starts):
    rows = list(climbs(mark, starts=starts, slip=0.05))
    for use in (Model.from_traces, repairrl.learn):
        with pytest.raises(InputError, match=f"column '{list(rows[0])[-1]}' seems to mark .*Rename it"):
            use(LADDER, [rows])


def test_the_evidence_of_short_traces_adds_up():
    traces = [list(climbs(flagged("dead"), seed, count=3)) for seed in range(30)]
    with pytest.raises(InputError, match="'dead'"):
        given_runs(traces, LADDER.variables)


def test_starts_that_never_repeat():
    chance, rows = random.Random(0), []
    for _ in range(40):
        place = chance.uniform(-0.1, 0.1)
        while abs(place) < 2:
            after = place + chance.gauss(0, 0.2)
            rows.append({"place": place, "push": after > place, "crashed": abs(after) >= 2})
            place = after
    with pytest.raises(InputError, match="'crashed'"):
        given_runs([rows], CART.variables)


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_columns_change_nothing(seed):
    def extra(chance, step, row, after):
        return {
            **{"checked": chance.random() < 0.02, "coin": chance.random() < 0.5, "shift": step // 40},
            **{"night": step // 200 % 2, "low": row["rung"] < 2, "grounded": row["rung"] == 0},
            **{"zone": row["rung"] // 3, "stuck": after == row["rung"], "fast": row["hurry"]},
            **{"reward": int(after == 0), "gain": after - row["rung"]},
        }

    runs, _ = given_runs([list(wander(extra, seed))], LADDER.variables)
    assert [len(run.states) for run in runs] == [1500]


def test_a_day_that_follows_from_the_hour_is_no_episode():
    rows = list(wander(lambda chance, step, row, after: {"rung": step % 9, "lap": step // 9}, 0))
    assert len(given_runs([rows], LADDER.variables)[0]) == 1


def test_jumps_to_the_start_without_any_column_are_pointed_out(caplog):
    Model.from_traces(LADDER, [list(climbs(lambda *_: {}))])
    assert "look like resets" in caplog.text
    assert given_runs([list(wander(lambda *_: {}, 0))], LADDER.variables)[1] == []
    assert given_runs([list(climbs(labelled("episode")))], LADDER.variables)[1] == []
