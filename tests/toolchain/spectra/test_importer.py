import random
import re
import shutil

import gymnasium
import pytest

from repairrl import ShieldWrapper
from repairrl.envs.minepump import label_action, label_state
from repairrl.errors import InputError, UnrealizableError
from repairrl.game.game import spectra_game
from repairrl.game.solver import solve
from repairrl.spec import Specification
from repairrl.symbolic.arena import Arena
from repairrl.synthesis.shields import synthesize
from repairrl.toolchain.spectra.export import read_export
from repairrl.toolchain.spectra.importer import Importer, import_shield, shield_within

TWO_LANES = "seaquest/seaquest_faster_two_lanes"


@pytest.mark.parametrize(
    ("source", "export", "states"),
    [
        ("transcripts/minepump", "transcripts/minepump_jit_jtlv", 16),
        ("seaquest/seaquest", "seaquest/seaquest.export", 1_297_920),
        (TWO_LANES, f"{TWO_LANES}.export/jit", 255_360),
    ],
)
def test_the_imported_region_is_the_embedded_solvers(shared, source, export, states):
    spec = Specification.load(shared / "spectra" / f"{source}.spectra")
    arena = Arena(spec.kernel)
    importer = Importer(read_export(shared / "spectra" / export, spec.name), arena, spec.kernel)
    importer.check_same_game()
    game = spectra_game(arena, spec.kernel)
    assert importer.region() == solve(game, complete=True).region
    assert arena.count(importer.region(), game.names) == states


def test_auxiliary_variables_are_paired_by_meaning_and_not_by_order(shared):
    lines = (shared / "spectra" / f"{TWO_LANES}.spectra").read_text().splitlines()
    goals = [line for line in lines if "PREV" in line]
    spec = Specification.parse("\n".join([*(line for line in lines if line not in goals), *reversed(goals)]))
    assert [v.name for v in spec.variables if v.owner == "aux"] == ["PREV(diver2)", "PREV(diver1)"]
    export = read_export(shared / "spectra" / f"{TWO_LANES}.export", spec.name)
    importer = Importer(export, Arena(spec.kernel), spec.kernel)
    importer.check_same_game()
    assert importer._names["PREV_aux_0"] == "PREV(diver1)"


def test_the_imported_minepump_shield_drives_the_environment_like_the_embedded_one(recordings):
    spec = Specification.load(recordings / "minepump.spectra")

    def decisions(shield):
        world = gymnasium.make("repairrl/Minepump-v0")
        env = ShieldWrapper(world, shield, label_state=label_state, label_action=label_action, seed=0)
        env.reset(seed=0)
        rng = random.Random(0)
        return [(list(env.action_masks()), env.step(rng.randrange(2))[4]["shield"]) for _ in range(100)]

    imported = decisions(import_shield(spec, recordings / "minepump_jit_jtlv"))
    assert imported == decisions(synthesize(spec))
    assert any(info["overridden"] for _, info in imported)


def test_states_that_spectra_wins_only_because_g_bites_late_are_not_imported(recordings):
    shield = import_shield(
        Specification.load(recordings / "minepump.spectra"), recordings / "minepump_jit_jtlv"
    )
    assert not shield.is_winning({"highwater": True, "methane": True})


def test_a_region_that_is_too_small_never_becomes_a_shield():
    spec = Specification.parse("module M env boolean e; sys boolean s; gar alw s <-> e;")
    arena = Arena(spec.kernel)
    with pytest.raises(UnrealizableError, match="No shield stays inside"):
        shield_within(spec, arena, arena.cube({"s": True}), None, ranks=False)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("G(methane->next(!pump))", "G(methane->next(pump))", "safety guarantees differ"),
        ("G(!highwater|!methane)", "G(!highwater)", "safety assumptions differ"),
        ("    !pump;", "!pump; gar GF pump;", "justice guarantees differ"),
        ("sys boolean pump;", "sys boolean pump; sys boolean lamp;", "no variable lamp"),
        (
            "env boolean methane",
            "sys boolean other; env boolean gas; define methane := gas; //",
            "no variable",
        ),
    ],
)
def test_a_stale_export_is_refused(recordings, old, new, message):
    spec = Specification.parse((recordings / "minepump.spectra").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        import_shield(spec, recordings / "minepump_jit_jtlv")


@pytest.mark.parametrize(
    "folder", ["minepump_static_cudd", "minepump_static_jtlv/static", "enum_static_jtlv"]
)
def test_a_static_export_is_refused_with_the_reason(recordings, folder):
    with pytest.raises(InputError, match="one strategy, not the winning region"):
        read_export(recordings / folder, "Minepump")


@pytest.fixture
def bare(recordings, tmp_path):
    """The Minepump export in the older layout: no subfolder, and no module name on the files."""
    for file in (recordings / "minepump_jit_jtlv" / "jit").iterdir():
        shutil.copyfile(file, tmp_path / file.name.removeprefix("Minepump."))
    return tmp_path


def test_the_older_layout_with_windows_line_ends_loads_from_the_command_line(recordings, bare, cli):
    for name in ("trans.bdd", "fixpoints.bdd", "sizes"):
        (bare / name).write_bytes((bare / name).read_bytes().replace(b"\n", b"\r\n"))
    assert cli("synth", recordings / "minepump.spectra", "--from-export", bare, "--json").json["realizable"]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("vars.doms", lambda data: data[:200]),
        ("vars.doms", lambda data: b"text"),
        ("sizes", lambda data: b"1\n1\n99\n"),
        ("sizes", lambda data: b""),
        ("trans.bdd", lambda data: data[:300]),
        ("trans.bdd", lambda data: b"\n".join(data.splitlines()[:-1])),
        ("justice.bdd", lambda data: b""),
    ],
)
def test_a_damaged_file_is_named(bare, name, damage):
    (bare / name).write_bytes(damage((bare / name).read_bytes()))
    with pytest.raises(InputError, match=name):
        read_export(bare, "Minepump")


def test_an_export_of_the_portable_text_fits_the_names_that_spectra_refuses(recordings, tmp_path):
    shutil.copytree(recordings / "minepump_jit_jtlv", tmp_path / "export", copy_function=shutil.copyfile)
    (domains,) = (tmp_path / "export").rglob("*vars.doms")
    domains.write_bytes(domains.read_bytes().replace(b"\x00\x04pump", b"\x00\x04x_in"))
    spec = Specification.parse(re.sub(r"\bpump\b", "^in", (recordings / "minepump.spectra").read_text()))
    assert import_shield(spec, tmp_path / "export").to_bytes() == synthesize(spec).to_bytes()
