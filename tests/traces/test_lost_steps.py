"""A step whose result a log hides is never taken for a safe one, and a copy is no evidence."""

import json
import random
from itertools import accumulate, pairwise

import pytest

import repairrl
from repairrl import Model, Specification
from repairrl.errors import InputError, UnrealizableError
from repairrl.models.model import ModelView

SPEC = Specification.parse(
    "spec Kiln env boolean cracked; env Int(0..3) shelf; sys boolean rush; "
    "asm whole: !cracked & shelf = 0; gar intact: G(!cracked);"
)
LIMIT = 12


def firings(count=400, seed=0):
    """Steps with their results. Rushing cracks the pot one time in eight."""
    chance = random.Random(seed)
    for episode in range(count):
        shelf = 0
        for step in range(LIMIT):
            rush, after = chance.random() < 0.5, chance.randrange(4)
            cracked = rush and chance.random() < 1 / 8
            yield {
                **{"episode": episode, "cracked": False, "shelf": shelf, "rush": rush},
                **{"next_cracked": cracked, "next_shelf": after, "terminated": cracked},
                **{"truncated": step == LIMIT - 1, "done": cracked or step == LIMIT - 1},
            }
            shelf = after
            if cracked:
                break


@pytest.fixture
def saved(tmp_path):
    def save(rows, *columns, name="kiln.csv"):
        names = ["cracked", "shelf", "rush", *columns]
        lines = (",".join(str(row.get(name, "")) for name in names) for row in rows)
        (tmp_path / name).write_text("\n".join([",".join(names), *lines]))
        return tmp_path / name

    return save


def allowed(shield):
    """Whether it allows waiting, and rushing."""
    return shield.start().observe({"cracked": False, "shelf": 0}).mask


def modelled(traces):
    return allowed(repairrl.synthesize(SPEC, model=Model.from_traces(SPEC, traces)))


def learnt(traces, **options):
    return allowed(repairrl.synthesize(repairrl.learn(SPEC, traces, timeout=None, **options).specification))


def counts(traces):
    outcomes = ModelView(Model.from_traces(SPEC, traces), SPEC.variables).outcomes()
    return [column.tolist() for column in (outcomes.move, outcomes.cell, outcomes.weight)]


def with_final_rows(rows):
    for row in rows:
        yield row
        if row["done"]:
            yield {"episode": row["episode"], "cracked": row["next_cracked"], "shelf": row["next_shelf"]}


@pytest.mark.parametrize(
    "columns", [["done"], ["episode"], ["terminated", "truncated"], ["terminated", "done"]]
)
def test_a_log_without_final_observations_gives_no_false_safety(saved, columns):
    log = saved(firings(), *columns)
    assert modelled(log) == (True, False)
    assert "final observation" in Model.from_traces(SPEC, log).basis
    with pytest.raises(InputError, match=r"result is not logged, as at .*kiln.csv:\d+.*`next_cracked`"):
        repairrl.learn(SPEC, log)


def test_nor_do_lists_of_states_without_them():
    episodes = {}
    for row in firings():
        episodes.setdefault(row["episode"], []).append({n: row[n] for n in ("cracked", "shelf", "rush")})
    assert modelled(episodes.values()) == (True, False)
    with pytest.raises(InputError, match="result is not logged"):
        repairrl.learn(SPEC, episodes.values())


def test_next_columns_and_final_rows_give_every_step(saved, tmp_path):
    rows = list(firings())
    expected = counts(saved(with_final_rows(rows), "episode"))
    assert sum(expected[2]) == len(rows) and min(expected[1]) >= 0
    assert counts(saved(with_final_rows(rows), "done")) == expected
    assert counts(saved(({"rush": 0, **row} for row in with_final_rows(rows)), "episode", "done")) == expected
    shuffled = random.Random(0).sample(rows, len(rows))
    for some, marks in ((rows, ["done"]), (rows, []), (shuffled, ["done"])):
        log = saved(some, "next_cracked", "next_shelf", *marks)
        assert counts(log) == expected
    assert learnt(log) == (True, False)
    nested = (
        {"obs": {n: r[n] for n in ("cracked", "shelf")}, "rush": r["rush"], "done": r["done"]}
        | {"next_obs": {n: r[f"next_{n}"] for n in ("cracked", "shelf")}}
        for r in rows
    )
    (tmp_path / "kiln.jsonl").write_text("\n".join(map(json.dumps, nested)))
    assert counts(tmp_path / "kiln.jsonl") == expected


def test_next_columns_that_hold_the_reset_hide_the_end(saved):
    rows = [row | {"next_cracked": False, "next_shelf": 0} if row["done"] else row for row in firings()]
    assert modelled(saved(rows, "next_cracked", "next_shelf", "done")) == (True, False)
    rows = [
        r | {"next_cracked": False, "next_shelf": r["shelf"]} if r["terminated"] else r for r in firings()
    ]
    assert modelled(saved(rows, "next_cracked", "next_shelf", "terminated", "truncated")) == (True, False)


@pytest.mark.parametrize("columns", [["done"], ["episode"], ["truncated"]])
def test_a_time_limit_hides_nothing(saved, columns):
    rows = list(firings())
    broke = {row["episode"] for row in rows if row["terminated"]}
    log = saved([row for row in rows if row["episode"] not in broke], *columns)
    assert modelled(log) == learnt(log) == (True, True)


@pytest.mark.parametrize("count", [6, 400])
@pytest.mark.parametrize("hide", ["blank", "drop"])
def test_gaps_that_hide_the_failures_count_at_their_worst(saved, hide, count):
    """The pot is replaced at once, and the row that shows the crack is lost."""
    chance, rows, cracks = random.Random(0), [], 0
    while len(rows) < 3000:
        cracked = bool(rows) and rows[-1]["rush"] and cracks < count and chance.random() < 1 / 8
        cracks += cracked
        rush = chance.random() < 0.5 and not cracked
        rows.append({"time": len(rows), "cracked": "" if cracked else False, "shelf": 0, "rush": rush})
    log = saved([row for row in rows if hide == "blank" or row["cracked"] is False], "time")
    assert modelled(log) == learnt(log) == (True, False)
    assert learnt(log, extrapolate=True) == (True, count == 6)


def test_gaps_that_fall_evenly_are_trusted_tentatively(saved):
    chance = random.Random(1)
    rows = [{"time": at, "cracked": 0, "shelf": 0, "rush": chance.randrange(2)} for at in range(3000)]
    result = repairrl.learn(SPEC, saved([r for r in rows if chance.random() > 0.03], "time"), timeout=None)
    assert result.realizable and "TENTATIVE" in str(result) and "Tentative" in result.specification.text


def test_steps_next_to_missing_readings_that_fall_evenly_are_no_evidence(saved, monkeypatch):
    monkeypatch.setattr("repairrl.traces.delimited.BLOCK_ROWS", 7)
    chance = random.Random(1)
    rows = [{"cracked": 0, "shelf": chance.randrange(4), "rush": chance.randrange(2)} for _ in range(3000)]
    rows[0]["shelf"] = 0
    rows = [row | {"shelf": "NaN"} if chance.random() < 0.03 else row for row in rows]
    whole = sum("NaN" not in (a["shelf"], b["shelf"]) for a, b in pairwise(rows))
    log = saved(rows)
    assert modelled(log) == learnt(log) == (True, True)
    assert sum(counts(log)[2]) == repairrl.learn(SPEC, log, timeout=None).transitions == whole
    assert "sensor drop out" in Model.from_traces(SPEC, log).basis


def test_a_log_that_is_given_twice_counts_once(saved):
    rows = list(with_final_rows(firings(100)))
    once = saved(rows, "done")
    assert counts([once, once, saved(rows, "done", name="copy.csv")]) == counts(once)
    assert counts(saved(rows * 3, "done", name="thrice.csv")) == counts(once)
    assert repairrl.learn(SPEC, [once, once], timeout=None).transitions == sum(counts(once)[2])


def test_exports_that_overlap_count_once(saved):
    rows = [{"at": 1_700_000_000 + 60 * at, "cracked": 0, "shelf": 0, "rush": 0} for at in range(60)]
    assert counts([saved(rows[:40], "at"), saved(rows[20:], "at", name="later.csv")]) == [[0], [0], [59]]


def test_a_few_lucky_steps_many_times_over_prove_nothing():
    def episode():
        return [*({"cracked": False, "shelf": 0, "rush": True} for _ in range(9)), {"cracked": 0, "shelf": 0}]

    options = {"risk": 0.1, "horizon": 1}
    repairrl.synthesize(SPEC, model=Model.from_traces(SPEC, [episode() for _ in range(200)]), **options)
    with pytest.raises(UnrealizableError):
        repairrl.synthesize(SPEC, model=Model.from_traces(SPEC, [episode()] * 200), **options)


def test_a_list_for_each_episode_may_have_next_inputs_and_a_computers_clock():
    chance, rows, episodes = random.Random(0), list(firings(60)), {}
    for row, wall in zip(rows, accumulate(chance.lognormvariate(-7, 1) for _ in rows), strict=True):
        steps = episodes.setdefault(row["episode"], [])
        steps.append({**row, "step": len(steps), "wall": 1.7e9 + wall})
    whole = [{n: v for n, v in row.items() if n != "step"} for steps in episodes.values() for row in steps]
    assert counts(episodes.values()) == counts([rows]) == counts([whole])
    assert "cannot show gaps" in Model.from_traces(SPEC, [whole]).basis
