import os
import shutil

import pytest

from repairrl.errors import InputError, UnrealizableError
from repairrl.spec import Specification
from repairrl.synthesis import cache, shields
from repairrl.synthesis.cache import CACHE_VARIABLE, cache_folder, cached_shield

TEXT = 'import "limits.spectra" module M env boolean rain; sys boolean roof; gar dry: alw wet(rain) -> roof;'
LIMITS = "module Limits predicate wet(boolean r): r;"
ACTIONS = [{"roof": False}, {"roof": True}]


def roof(text=TEXT, limits=LIMITS):
    return Specification.parse(text, imports={"limits.spectra": limits})


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def solves(monkeypatch):
    calls, synthesize = [], shields.synthesize
    monkeypatch.setattr(shields, "synthesize", lambda *a, **k: calls.append(a) or synthesize(*a, **k))
    return calls


def get(spec=None, actions=ACTIONS, ranks=False):
    return cached_shield(spec or roof(), actions, ranks=ranks).to_bytes()


def test_the_second_run_solves_nothing_and_gets_the_same_shield(folder, solves):
    assert get() == get()
    assert len(solves) == 1


def test_whatever_changes_the_shield_changes_the_key(folder, solves):
    get()
    get(roof(text=TEXT.replace("-> roof", "-> !roof")))
    get(roof(limits=LIMITS.replace(": r", ": !r")))
    get(roof().protecting(["dry"]))
    get(actions=ACTIONS[::-1])
    get(actions=ACTIONS[1:])
    get(ranks=True)
    assert len(solves) == len(list(folder.iterdir())) == 7


@pytest.mark.parametrize("name", ["game/solver.py", "spec/syntax/spectra.lark", "variables.py"])
def test_a_change_of_the_code_changes_the_key(name, folder, solves, tmp_path, monkeypatch):
    copy = shutil.copytree(cache._PACKAGE, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    get()
    monkeypatch.setattr(cache, "_PACKAGE", copy)
    monkeypatch.setattr(cache, "_code_digest", cache._code_digest.__wrapped__)
    get()
    assert len(solves) == 1
    (copy / name).write_bytes((copy / name).read_bytes() + b"\n")
    get()
    assert len(solves) == 2


@pytest.mark.parametrize(
    "fault", ["empty", "truncated", "flipped", "another entry", "bare shield", "version"]
)
def test_a_damaged_or_foreign_entry_is_ignored_and_replaced(fault, folder, solves):
    lax = get(roof(text=TEXT.replace("-> roof", "-> true")))
    (other,) = folder.iterdir()
    right = get()
    (path,) = set(folder.iterdir()) - {other}
    data = path.read_bytes()
    path.write_bytes(
        {
            "empty": b"",
            "truncated": data[:-20],
            "flipped": data.replace(b'"region":', b'"region":1'),
            "another entry": other.read_bytes(),
            "bare shield": lax,
            "version": data.replace(b"repairrl-cache 1", b"repairrl-cache 2"),
        }[fault]
    )
    assert get() == get() == right != lax
    assert len(solves) == 3


@pytest.mark.skipif(not hasattr(os, "geteuid"), reason="files have no owner here")
def test_another_users_entry_is_ignored(folder, solves, monkeypatch):
    get()
    stranger = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: stranger)
    get()
    assert len(solves) == 2


def test_a_folder_that_cannot_be_made_is_done_without(folder):
    folder.write_text("a file")
    assert get() == shields.synthesize(roof(), ACTIONS, ranks=False).to_bytes()


@pytest.mark.parametrize("word", ["off", "OFF", "0"])
def test_it_can_be_turned_off(word, solves, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(CACHE_VARIABLE, word)
    assert get() == get()
    assert len(solves) == 2 and not list(tmp_path.iterdir())


def test_by_default_it_is_in_the_users_cache_folder(monkeypatch):
    monkeypatch.delenv(CACHE_VARIABLE, raising=False)
    assert cache_folder().is_absolute() and "repairrl" in cache_folder().parts


def test_only_its_own_oldest_entries_are_evicted(folder, monkeypatch):
    get()
    (old,) = folder.iterdir()
    (folder / "mine.shield").write_bytes(bytes(10**5))
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    monkeypatch.setattr(cache, "_MOST_BYTES", old.stat().st_size * 3 // 2)
    get(ranks=True)
    assert not old.exists() and (folder / "mine.shield").exists() and len(list(folder.iterdir())) == 2


def test_warnings_and_errors_are_the_same_each_time(folder, caplog):
    forced = roof(text="module M env boolean e; sys boolean roof; asm GF !roof; gar GF false;")
    for _ in range(2):
        get(forced)
        with pytest.raises(UnrealizableError):
            get(actions=ACTIONS[:1])
        with pytest.raises(InputError):
            get(actions=[{"door": True}])
    assert caplog.text.count("FORCED WIN") == 2
