"""The export as a program uses it."""

import re
import shutil
import subprocess
from pathlib import Path

import gymnasium
import pytest
from gymnasium.wrappers import TransformAction

import repairrl
from repairrl import Specification
from tests.export import worlds
from tests.export.replaying import built, parsed, play, printed, replayer

ROOT = Path(__file__).parents[2]
HOSTILE = r"""module Names
env boolean int;
env boolean[2] NULL;
env boolean NULL_0;
env boolean episode;
env boolean shield_start;
env {EOF, errno, Errno, 4} SHIELD_ID;
sys Int(2..4) main;
sys Real(0..1, 0.25) NAN;
asm -- ends */ a "comment" ??/ %s\
  G(!int);
asm -- größe
  G(!NULL[0]);
asm -- grüße
  G(!NULL_0);
asm shield_observe: G(!shield_start);
gar ^in: G(episode & SHIELD_ID = errno -> main = 4 & NAN >= 0.75);
"""


def checked(folder, includes, body, *sources):
    """Run some statements, in which `assert` works."""
    head = "".join(f'#include "{name}"\n' for name in includes)
    (folder / "main.c").write_text(f"#include <assert.h>\n{head}int main(void) {{ {body} return 0; }}\n")
    printed(built(folder / "main", folder / "main.c", *sources))


@pytest.fixture(scope="module")
def minepump():
    return repairrl.synthesize(ROOT / "specs/minepump.spectra")


def test_the_manuals_example(minepump, tmp_path):
    (example,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)
    (tmp_path / "example.c").write_text(example)
    body = """begin();
    assert(control(0, 0, 1) == 0 && control(1, 0, 0) == 0 && control(0, 0, 0) == 1);
    assert(control(0, 7, 1) == 0 && control(0, 0, 1) == 0 && control(0, 0, 1) == 1);
    /* A step with a reading out of range still counts, and so does its other reading. */
    assert(control(2, 1, 1) == 0 && control(0, 0, 1) == 0 && control(0, 0, 1) == 1);"""
    checked(tmp_path, ["example.c"], body, repairrl.export_shield(minepump, tmp_path)[1])


def test_a_wrapper_the_runtime_and_the_export_take_the_same_nearest_action(tmp_path):
    text = "module Gears env Int(0..1) x; sys Int(0..9) gear; gar G(gear >= 2 & gear <= 6 & gear != 4);"
    labels = {"label_state": lambda *_: {"x": 0}, "label_action": lambda action: {"gear": action}}
    world = TransformAction(gymnasium.make("Acrobot-v1"), lambda _: 0, gymnasium.spaces.Discrete(10))
    env = repairrl.ShieldWrapper(world, Specification.parse(text), replace="nearest", **labels)
    env.reset()
    nearest = [2, 2, 2, 3, 3, 5, 6, 6, 6, 6]
    assert [env.step(gear)[4]["shield"]["executed"] for gear in range(10)] == nearest
    assert [env.shield.start().step({"x": 0}, gear).outputs["gear"] for gear in range(10)] == nearest
    trace = "episode,x,gear\n" + "".join(f"{gear},0,{gear}\n" for gear in range(10))
    assert [
        parsed(line)[3] for line in printed(replayer(env.shield, tmp_path), trace, "--details")
    ] == nearest
    with pytest.raises(repairrl.InputError, match=r"not a ShieldWrapper\. Give a wrapper's `shield`"):
        repairrl.export_shield(env, tmp_path)


def test_two_shields_in_one_program_and_calls_out_of_turn(minepump, tmp_path):
    names = repairrl.synthesize(Specification.parse(HOSTILE))
    sources = [
        repairrl.export_shield(s, tmp_path / p, prefix=p)[1] for s, p in ((minepump, "pump"), (names, "n"))
    ]
    body = """static pump_episode e; static n_episode n; int32_t at;
    pump_set_int(&e, PUMP_VAR_highwater, 0); pump_set_int(&e, PUMP_VAR_methane, 0);
    assert(pump_observe(&e) == PUMP_REFUSED); /* Not started. */
    pump_start(&e); n_start(&n);
    assert(!pump_commit(&e, 0) && !pump_allows(&e, 0) && pump_nearest(&e, 0) == PUMP_NO_ACTION);
    pump_set_int(&e, PUMP_VAR_highwater, 0);
    assert(pump_observe(&e) == PUMP_REFUSED);
    pump_set_int(&e, PUMP_VAR_methane, 0);
    assert(pump_observe(&e) == PUMP_WINNING && pump_allows(&e, 0) && !pump_allows(&e, 1));
    assert(!pump_set_int(&e, PUMP_VAR_methane, 2) && pump_observe(&e) == PUMP_REFUSED && !pump_allows(&e, 0));
    pump_set_int(&e, PUMP_VAR_methane, 0);
    assert(pump_observe(&e) == PUMP_WINNING && pump_observe(&e) == PUMP_WINNING);
    for (at = -3; at < 40; at += at == -1 ? 4 : 1) {
        assert(!pump_allows(&e, at) && pump_nearest(&e, at) == PUMP_NO_ACTION && !pump_commit(&e, at));
        assert(!pump_set_int(&e, at, 0) && !pump_set_missing(&e, at) && pump_output(at, at) == -1);
        assert(!pump_violated(&e, at) && !pump_breached(&e, at));
    }
    assert(pump_commit(&e, 1) && pump_breached(&e, PUMP_GAR_initial_guarantee) && !pump_commit(&e, 1));
    assert(!pump_allows(&e, 0) && pump_observe(&e) == PUMP_REFUSED); /* Old readings do not count again. */

    assert(N_VAR_NULL_0 == 3 && N_VAR_NULL_0_2 == 1 && N_VAR_NULL_1 == 2 && N_VAL_SHIELD_ID_4 == 3);
    for (at = 0; at < N_VAR_SHIELD_ID; at++) assert(n_set_int(&n, at, at == N_VAR_episode));
    assert(!n_set_int(&n, N_VAR_SHIELD_ID, 1) && !n_set_enum(&n, N_VAR_main, 2));
    assert(n_set_enum(&n, N_VAR_SHIELD_ID, N_VAL_SHIELD_ID_errno) && n_observe(&n) == N_WINNING);
    assert(n_set_int(&n, N_VAR_main, 4) && n_set_float(&n, N_VAR_NAN, 0.3f) && !n_allows(&n, N_AS_SET));
    at = n_nearest(&n, N_AS_SET);
    assert(n_output(at, N_VAR_main) == 4 && n_output_real(at, N_VAR_NAN) == 0.875);
    assert(n_set_double(&n, N_VAR_NAN, 1) && n_allows(&n, N_AS_SET) && n_commit(&n, N_AS_SET));
    assert(!n_breached(&n, N_GAR_in) && sizeof e < 1000 && sizeof n < 1000);"""
    checked(tmp_path, ["pump/shield.h", "n/shield.h"], body, *sources)


def test_no_prefix_turns_a_public_name_into_a_private_one():
    text = "".join(path.read_text() for path in (ROOT / "templates/export").iterdir())
    words = set(re.findall(r"\w+", re.sub(r"\{[{%].*?[%}]\}", "", text)))
    public = {word for word in words if word.lower().startswith("shield_")}
    endings = tuple(word[len("shield") :] for word in public)
    assert len(endings) > 30 and not [word for word in words - public if word.endswith(endings)]


def test_names_stay_text(tmp_path):
    shield = repairrl.synthesize(Specification.parse(HOSTILE))
    program = replayer(shield, tmp_path, prefix="kiln")
    header = "episode,int,NULL[0],NULL[1],NULL_0,shield_start,SHIELD_ID,main,NAN,episode\n"
    lines = printed(program, header + "1,1,1,0,1,1,errno,2,0,a\n1,0,0,0,0,0,Errno,2,0,b\n")
    assert lines == ['000000000001 ends */ a "comment" ??/ %s\\ größe grüße shield_observe', "1" * 12]
    assert all(path.read_bytes().isascii() for path in tmp_path.glob("*.[ch]"))


@pytest.mark.skipif(not shutil.which("nm"), reason="needs nm")
def test_it_calls_no_library_and_writes_no_global(tmp_path):
    source = repairrl.export_shield(worlds.shield_of("erring", 3), tmp_path)[1]
    compiled = built(
        tmp_path / "shield.o", source, flags=["-c", "-O1", "-ffreestanding", "-fno-stack-protector"]
    )
    symbols = [
        line.split()[-2:] for line in subprocess.check_output(["nm", compiled], text=True).splitlines()
    ]
    assert symbols and all(kind in "trs" or (kind == "T" and "shield_" in name) for kind, name in symbols)


def edited(path, old, new):
    text, count = re.subn(old, new, path.read_text())
    assert count, old
    path.write_text(text)


@pytest.mark.parametrize(("kind", "seed"), worlds.some("written", "narrow"))
def test_no_step_takes_longer_than_is_stated(kind, seed, tmp_path):
    shield = worlds.shield_of(kind, seed)
    _, source, replay = repairrl.export_shield(shield, tmp_path)
    known = "" if shield.sensors else "episode->states == 1 && !any(episode->missing) ? SHIELD_WORST_STEP : "
    edited(source, r"typedef uint32_t word;", r"\g<0> static int64_t left;")
    edited(source, r"while \(at >= stop\) \{", r"\g<0> if (--left < 0) __builtin_trap();")
    worst = f"{known}SHIELD_WORST_STATE * (int64_t)episode->room"
    edited(source, r"shield_observe\(shield_episode \*episode\)\n\{", rf"\g<0> left = {worst};")
    assert not play(shield, seed, episodes=15).differences(
        built(tmp_path / "replay", source, replay, flags=[])
    )


@pytest.mark.parametrize("monitor", [True, False])
@pytest.mark.parametrize(("kind", "seed"), worlds.some("written", "repaired"))
def test_out_of_room_it_allows_nothing_that_the_runtime_forbids(kind, seed, monitor, tmp_path):
    """It is compared until an assumption is broken, since the two then go on from different guesses."""
    shield = worlds.shield_of(kind, seed)
    header, *sources = repairrl.export_shield(shield, tmp_path, monitor=monitor or bool(shield.sensors))
    edited(header, r"(define SHIELD_ROOM) \d+", r"\1 1")
    program, played = built(tmp_path / "replay", *sources, flags=["-DREPLAY_SLOTS=1"]), play(shield, seed)
    gaps, violated, found = set(), set(), [*map(parsed, printed(program, played.trace, "--details"))]
    for row, ours, theirs in zip(played.rows, found, played.lines, strict=True):
        gaps |= {row["episode"]} if None in row.values() or shield.sensors else set()
        if row["episode"] not in gaps:
            assert ours == (theirs[0], theirs[1] * monitor, *theirs[2:])
        elif row["episode"] not in violated and not theirs[1]:
            assert "1" not in ours[0] or shield.sensors or ours[0] == theirs[0]
        else:
            violated.add(row["episode"])
    assert any(line[2] == "lost" for line in found) or seed > 0


def test_it_is_lost_until_the_readings_have_told_what_it_must_remember(tmp_path):
    def masks(guarantee):
        text = f"module M env boolean x; sys boolean y; gar G({guarantee});"
        program = replayer(repairrl.synthesize(Specification.parse(text)), tmp_path, monitor=False)
        return printed(program, "episode,x,y\n0,0,0\n0,,0\n" + "0,0,0\n" * 4)

    assert masks("PREV(PREV(x)) -> y") == ["11", "00", "00", "00", "11", "11"]
    assert masks("ONCE(x) -> y") == ["11", "00", "00", "00", "00", "00"]
