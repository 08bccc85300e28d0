import hashlib
import json
import random
from pathlib import Path

import pytest

from repairrl.errors import InputError
from repairrl.runtime import Shield
from repairrl.runtime.file import VERSION
from repairrl.spec import Specification

DATA = Path(__file__).parent / "data"


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_file_of_each_format_version_still_decides(version):
    shield = Shield.load(DATA / f"version{version}.shield")
    assert Specification.parse(shield.specification_text).name == "Tank"
    episode = shield.start(liveness="enforce", patience=2)
    steps = [episode.step({"level": level, "rain": False}, 0) for level in (0, 0, 0, 1, 2, 3)]
    assert [step.outputs["valve"] for step in steps] == ["HOLD", "HOLD", "FILL", "FILL", "FILL", "HOLD"]
    decision = episode.observe({"level": 5, "rain": False})
    assert [v.name for v in decision.violations] == ["holds"]
    assert decision.mask == (False, False, True)
    # The second file's repair has given `low` up, so level 5 wins, and only a preference steers it down.
    assert (decision.recovering, shield.best_effort) == ((True, ()) if version == 1 else (False, ("low",)))


def test_saving_and_loading_changes_nothing(minepump):
    data = minepump.to_bytes()
    assert Shield.from_bytes(data).to_bytes() == data
    assert (
        Shield.from_bytes(json.dumps(json.loads(data), indent=2).replace("\n", "\r\n").encode()).to_bytes()
        == data
    )


def test_every_truncation_is_refused(minepump):
    data = minepump.to_bytes().rstrip()
    for length in range(len(data)):
        with pytest.raises(InputError, match="truncated"):
            Shield.from_bytes(data[:length])


def test_every_flipped_bit_is_refused_or_harmless(minepump):
    data, rng = minepump.to_bytes(), random.Random(0)
    refused = 0
    for position in range(len(data)):
        altered = bytearray(data)
        altered[position] ^= 1 << rng.randrange(8)
        try:
            assert Shield.from_bytes(bytes(altered)).to_bytes() == data
        except InputError as error:
            refused += "damaged" in str(error) or "newer" in str(error)
    assert refused >= len(data) - 2


def test_a_newer_format_asks_for_an_upgrade(minepump, tmp_path):
    path = tmp_path / "new.shield"
    path.write_text(json.dumps({"format": "repairrl-shield", "version": VERSION + 1, "anything": "else"}))
    with pytest.raises(InputError, match=rf"new\.shield.*newer format version {VERSION + 1}.*Upgrade"):
        Shield.load(path)


@pytest.mark.parametrize("content", [b"module M", b"\x80\x04\x95", b"[1]", b'{"version": 1}', b"[" * 100_000])
def test_other_files_are_named_as_such(content):
    with pytest.raises(InputError, match="not a shield file"):
        Shield.from_bytes(content)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda shield: shield["solution"].pop("region"),
        lambda shield: shield["solution"].update(region=10**6),
        lambda shield: shield["monitor"]["nodes"].__setitem__(1, 2),
        lambda shield: shield["monitor"]["variables"].pop(0),
    ],
)
def test_a_right_checksum_does_not_excuse_a_malformed_file(minepump, spoil):
    document = json.loads(minepump.to_bytes())
    spoil(document["shield"])
    body = json.dumps(document["shield"], sort_keys=True, separators=(",", ":"))
    document["sha256"] = hashlib.sha256(body.encode()).hexdigest()
    with pytest.raises(InputError, match="malformed"):
        Shield.from_bytes(json.dumps(document).encode())


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        Shield.load(tmp_path / "none.shield")
