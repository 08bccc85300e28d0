"""The picture of a shield, and the array behind it."""

import itertools

import pytest

from repairrl import synthesize
from repairrl.errors import InputError
from repairrl.models.model import Model
from repairrl.plot import allowed_array, plot_shield
from repairrl.spec import Specification
from repairrl.synthesis import shields

TEXT = "module M env Real(0..1.5, 0.25) x; env {A, B, C} m; env Int(2..4) n; sys boolean up;"
GUARANTEE = "gar G up -> x + n * 0.25 < {} & m != B;"
ACTIONS = [{"up": True}, {"up": False}]


def written(limit=1.5):
    return shields.synthesize(
        Specification.parse(TEXT + GUARANTEE.format(limit) + "gar G PREV(up) -> !up;"), ACTIONS
    )


def sampled():
    spec = Specification.parse(TEXT + GUARANTEE.format(1.5))
    model = Model.from_simulator(spec, lambda state, action, rng: state, ACTIONS[::-1])
    return synthesize(spec, model=model).with_actions(ACTIONS)


@pytest.mark.parametrize("make", [written, sampled])
@pytest.mark.parametrize(("names", "at"), [(["n", "x"], {}), (["x", "m"], {"n": 4}), (["m", "n", "x"], {})])
def test_the_array_says_what_the_shield_says_of_each_state(make, names, at):
    shield = make()
    values = [v.values for name in names for v in shield.variables if v.name == name]
    expected = [
        shield.is_winning(at | action | dict(zip(names, state, strict=True)))
        for action, *state in itertools.product(ACTIONS, *values)
    ]
    assert allowed_array(shield, names, at).ravel().tolist() == expected
    assert len(set(expected)) == 2


def test_the_picture_marks_what_a_repair_took_away(tmp_path):
    pytest.importorskip("matplotlib")
    figure = plot_shield(written(1.25), "x", "m", before=written(), at={"n": 2}, path=tmp_path / "shield.png")
    image = figure.axes[0].images[0]
    assert image.get_array()[0].tolist() == [2, 2, 2, 3, 1, 1]
    assert list(image.get_extent()) == [0, 1.5, -0.5, 2.5]
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "forbidden",
        "allowed",
        "allowed only before",
    ]
    assert (tmp_path / "shield.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("names", "at", "message"),
    [
        (["X", "n"], {}, "Did you mean x"),
        (["x", "x"], {}, "two places"),
        (["x", "n"], {"n": 2}, "two places"),
    ],
)
def test_wrong_axes_are_refused(names, at, message):
    with pytest.raises(InputError, match=message):
        allowed_array(written(), names, at)
