import json
import multiprocessing
import random
import shutil
import time
from functools import partial
from pathlib import Path

import pytest

import repairrl
from repairrl.errors import InputError, LimitError
from repairrl.repair import search
from repairrl.runtime import Shield
from repairrl.supervisor.journal.story import Story
from tests.supervisor.killing import exit_code_when_killed_at
from tests.wrappers.worlds import BOTH, CALM, TANK, Script, mine, play, tank

FIXTURES = Path(__file__).parent / "fixtures"


def repaired(folder):
    env = tank([0, 2], journal=folder)
    play(env, 1)
    return env


def test_each_version_has_its_specification_shield_and_explanation(tmp_path):
    env = repaired(tmp_path / "new" / "journal")
    folder = tmp_path / "new" / "journal" / "v001"
    assert (folder / "specification.spectra").read_text() == env.specification.text
    assert Shield.load(folder / "shield.shield").to_bytes() == env.shield.to_bytes()
    assert (folder / "explanation.txt").read_text().strip() == env.repairs[0].explain().strip()
    (window,) = Story.read(folder.parent).history.entries[1].windows
    assert [state["level"] for state in window.states] == [0, 2]


def test_a_restarted_process_resumes_without_solving(tmp_path, monkeypatch):
    first = repaired(tmp_path)
    monkeypatch.setattr("repairrl.synthesis.shields.synthesize", None)
    second = tank([0, 2], journal=tmp_path)
    assert (second.version, second.specification.text) == (1, first.specification.text)
    assert [repair.to_json() for repair in second.repairs] == [repair.to_json() for repair in first.repairs]
    assert play(second, 1)[0]["violations"] == []


def test_evidence_and_rollbacks_survive_a_restart(tmp_path, monkeypatch, searches_here):
    env = tank([0, 3, 5], journal=tmp_path)
    play(env, 1)
    env.close()
    shown, real = [], search.find_repair
    monkeypatch.setattr(search, "find_repair", lambda *a, **k: shown.extend(a[1]) or real(*a, **k))
    env = tank([0, 4], journal=tmp_path)
    play(env, 1)
    assert sorted(window.states[-1]["level"] for window in shown) == [3, 4, 5]
    env.rollback(1)
    assert tank([0], journal=tmp_path).version == 1


def test_a_journal_can_be_resumed_with_liveness_enforced(tmp_path):
    repaired(tmp_path)
    assert tank([0], journal=tmp_path, liveness="enforce", patience=3).shield.has_ranks


def test_another_users_repair_is_taken_up_at_the_next_reset(tmp_path):
    bystander = tank([0, 1], journal=tmp_path)
    repaired(tmp_path)
    assert bystander.reset()[1]["shield"]["version"] == 1


def test_a_failure_is_kept_and_shared_but_a_restart_tries_again(tmp_path, monkeypatch, searches_here):
    calls = []

    def too_slow(*arguments, **options):
        calls.append(arguments)
        raise LimitError("Out of time.")

    workers = [tank([0, 2], journal=tmp_path) for _ in range(3)]
    with monkeypatch.context() as patch:
        patch.setattr(search, "find_repair", too_slow)
        for worker in workers:
            worker.reset()
        assert all(worker.step(1)[4]["shield"]["repair_failed"] for worker in workers)
    assert len(calls) == 1
    env = repaired(tmp_path)
    assert (env.version, [failure.message for failure in env.failures]) == (1, ["Out of time."])


def test_a_journal_that_cannot_be_written_is_loud_and_keeps_the_old_shield(tmp_path):
    env = tank([0, 2, 3], journal=tmp_path)
    (tmp_path / "v001").write_text("in the way")
    with pytest.raises(InputError, match="cannot write"):
        play(env, 1)
    assert env.version == Story.read(tmp_path).history.version == 0


def test_another_specification_or_other_actions_are_refused(tmp_path):
    repaired(tmp_path)
    with pytest.raises(InputError, match="another specification"):
        mine([CALM], journal=tmp_path)
    with pytest.raises(InputError, match="other actions"):
        tank([0], journal=tmp_path, label_action=lambda action: {"open": False})


def edit_index(change):
    def damage(folder):
        content = json.loads((folder / "journal.json").read_text())
        change(content)
        (folder / "journal.json").write_text(json.dumps(content))

    return damage


def rewrite(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("journal")
    repaired(folder)
    return folder


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (edit_index(lambda content: content.update(format_version=99)), "Upgrade RepairRL"),
        (edit_index(lambda content: content.update(entries=[])), "does not start"),
        (edit_index(lambda content: content["entries"][1].update(parent=1)), "does not follow"),
        (edit_index(lambda content: content["entries"][1].update(kind="other")), "entries.1.kind"),
        (edit_index(lambda content: content["entries"][1].update(report={})), "damaged"),
        (rewrite("journal.json", lambda data: data.replace(b'"level": 0', b'"level": null')), "level"),
        (rewrite("journal.json", lambda data: data[:100]), "damaged"),
        (rewrite("journal.json", lambda data: b"[]"), "not a RepairRL journal"),
        (lambda folder: (folder / "journal.json").unlink(), "no journal.json"),
        (rewrite("v001/shield.shield", lambda data: data[:-40]), "truncated"),
        (rewrite("v001/shield.shield", lambda data: data.replace(b"level + 2", b"level + 9")), "altered"),
        (rewrite("v001/shield.shield", lambda data: data.replace(b'"version":', b'"version":9')), "newer"),
        (lambda folder: shutil.copy(folder / "v000/shield.shield", folder / "v001"), "not the shield"),
    ],
)
def test_damage_gets_a_clear_error_and_is_never_overwritten(intact, tmp_path, damage, message):
    folder = shutil.copytree(intact, tmp_path / "journal")
    damage(folder)
    before = {path: path.read_bytes() for path in folder.rglob("[!.]*.*")}
    for open_it in (lambda: tank([0], journal=folder), lambda: Story.read(folder)):
        with pytest.raises(InputError, match=message):
            open_it()
    assert {path: path.read_bytes() for path in folder.rglob("[!.]*.*")} == before


def test_an_index_saved_by_a_windows_editor_still_opens(intact, tmp_path):
    folder = shutil.copytree(intact, tmp_path / "journal")
    rewrite("journal.json", lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"))(folder)
    assert Story.read(folder).to_json() == Story.read(intact).to_json()


def reopen_and_finish(folder):
    """The version that a killed process left. The journal must go on working from there."""
    version = Story.read(folder).history.version
    assert repaired(folder).version == Story.read(folder).history.version == 1
    assert not list(folder.rglob("*.tmp"))
    return version


def test_a_kill_at_any_line_of_the_writing_leaves_the_old_or_the_new_version(
    tmp_path, monkeypatch, searches_here
):
    offered = []
    play(tank([0, 2], on_repair=offered.append), 1)
    monkeypatch.setattr(search, "find_repair", lambda *arguments, **options: offered[0])

    versions = []
    for lines in range(1, 1000, 3):
        env = tank([0, 2], journal=tmp_path / str(lines))
        env.reset()
        if exit_code_when_killed_at(lines, partial(env.step, 1)) == 0:
            break
        versions.append(reopen_and_finish(tmp_path / str(lines)))
    assert versions == sorted(versions)
    assert set(versions) == {0, 1}


def test_a_kill_at_a_random_moment_of_a_real_repair_leaves_a_journal_that_opens(tmp_path):
    start = time.perf_counter()
    repaired(tmp_path / "timed")
    duration, moments = time.perf_counter() - start, random.Random(0)
    for attempt in range(8):
        env = tank([0, 2], journal=tmp_path / str(attempt))
        child = multiprocessing.get_context("fork").Process(target=play, args=(env, 1))
        child.start()
        time.sleep(moments.uniform(0, duration))
        child.kill()
        child.join()
        assert reopen_and_finish(tmp_path / str(attempt)) in (0, 1)


def test_a_journal_and_a_shield_of_format_1_still_open(tmp_path):
    folder = shutil.copytree(FIXTURES / "journal-1", tmp_path / "journal")
    kinds = [entry.kind for entry in Story.read(folder).history.entries]
    assert kinds == ["start", "violation", "refused", "repair", "repair", "rollback"]
    env = repairrl.ShieldWrapper(Script([0, 2, 6]), folder / "v000/shield.shield", journal=folder, **TANK)
    assert "level + 2" in env.repairs[0].explain()
    assert [report["violations"] for report in play(env, 1)] == [[], ["fills"]]
    assert env.version == 3


def test_history_tells_the_story_as_text_json_and_a_page(cli, tmp_path):
    env = mine([CALM, BOTH], journal=tmp_path / "mine")
    play(env, 0)
    env.rollback(0)
    text = cli("history", "mine", "--html", "mine.html").stdout
    for expected in ("version 0 is in force", "since undone", "highwater & !methane", "Rolled back"):
        assert expected in text
    assert "highwater &amp; !methane -&gt; next(pump)" in (tmp_path / "mine.html").read_text()
    entries = cli("history", "mine", "--json").json["entries"]
    assert [entry["kind"] for entry in entries] == ["start", "repair", "rollback"]
    missing = cli("history", "nowhere")
    assert (missing.code, "not a journal" in missing.stderr) == (2, True)
    assert cli("history", "mine", "--html", "mine/journal.json").code == 2
    assert not (tmp_path / "nowhere").exists()
