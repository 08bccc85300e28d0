import pickle

import pytest

from repairrl import InputError, Specification
from repairrl.variables import Sensor

PLANT = """module Plant
// The tank. @noise 2 litres
env Int(0..9) level;
env Real(0..5, 0.5)[2] heat; env boolean door; env Int(0..3) flow; // metered
sys boolean pump;
gar G(level < 9);
gar G(heat[0] < 4 | pump);
"""


def sensors_of(declaration):
    return Specification.parse(f"module M\n{declaration}\nsys boolean y;").sensors


@pytest.mark.parametrize(
    ("comment", "noise"),
    [
        ("@noise 2", 2),
        ("@Noise: 2", 2),
        ("@noise=0.5", 0.5),
        ("@noise ±2", 2),
        ("@noise +/- .5", 0.5),
        ("@noise(2)", 2),
        ("@noise 1e-2", 0.01),
        ("In metres, @noise 1.5.", 1.5),
        ("@noise 2, from the data sheet", 2),
    ],
)
@pytest.mark.parametrize(
    "place", ["// {}\nenv Int(0..9) x;", "env Int(0..9) x; -- {}", "env /*{}*/ Int(0..9) x;"]
)
def test_noise_is_read_as_people_type_it(comment, noise, place):
    assert sensors_of(place.format(comment)) == (Sensor("x", noise),)


def test_each_cell_of_an_array_has_the_sensor():
    found = sensors_of("// @sticks\nenv boolean b;\n// @noise 1 @outliers\nenv Int(0..9)[2] x;")
    assert found == (Sensor("b", sticks=True), Sensor("x[0]", 1, True), Sensor("x[1]", 1, True))


@pytest.mark.parametrize(
    "bound", ["", "-1", "0,5", "10,5", "1.5,5", "5%", "5 %", "1/2", "2cm", "1..2", "1e999", "big"]
)
def test_a_bound_that_is_no_plain_number_is_refused(bound):
    with pytest.raises(InputError, match="takes one number"):
        sensors_of(f"// @noise {bound}\nenv Int(0..9) x;")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("// @noise 1\nenv boolean x;", "'x' is a Boolean"),
        ("// @noise 1\nenv {A, B} x;", "'x' is an enum"),
        ("// @noise 1\nsys Int(0..3) x;", "env variable"),
        ("env Int(0..3) x;\n// @sticks\ngar G x > 0;", "env variable"),
        ("env Int(0..3) x;\n// @noise 1", "env variable"),
        ("// @noise 1\nenv Int(0..3) x; // @noise 2", "already has"),
    ],
)
def test_a_misplaced_annotation_is_refused(text, reason):
    with pytest.raises(InputError, match=reason):
        sensors_of(text)


@pytest.mark.parametrize(
    ("word", "meant"), [("nosie", "noise"), ("outlier", "outliers"), ("stuck", "sticks")]
)
def test_a_misspelling_warns(word, meant, caplog):
    assert sensors_of(f"// @{word} 1 @note @author\nenv Int(0..9) x;") == ()
    assert [f"Did you mean '@{meant}'" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_other_sensors_change_only_the_annotations(newline):
    spec = Specification.parse(PLANT.replace("\n", newline))
    wanted = [
        Sensor("level", 3, True),
        Sensor("heat[1]", 0.7),
        Sensor("heat[0]", 0.1),
        Sensor("door", sticks=True),
    ]
    noisy = spec.with_sensors(wanted)
    expected = (
        PLANT.replace("@noise 2", "@noise 3 @outliers")
        .replace("env Real", "// @noise 0.7\nenv Real")
        .replace("env boolean", "/* @sticks */ env boolean")
    )
    assert noisy.text == expected.replace("\n", newline)
    assert noisy.sensors == (wanted[0], Sensor("heat[0]", 0.7), wanted[1], wanted[3])
    exact = Specification.parse(noisy.text).with_sensors([])
    assert exact.text == PLANT.replace(" @noise 2", "").replace("\n", newline)


def test_sensors_survive_edits_pickling_and_printing():
    wanted = (Sensor("door", sticks=True), Sensor("flow", 1))
    spec = (
        Specification.parse(PLANT)
        .edited({"guarantee_1": None})
        .with_sensors(wanted)
        .protecting(["guarantee_2"])
    )
    copy = pickle.loads(pickle.dumps(spec))
    assert copy.as_text()[2] == ["guarantee_1"]
    for text in (copy.text, copy.as_text()[0], spec.formatted(), spec.portable_text()):
        assert Specification.parse(text).sensors == wanted


def test_a_flattened_real_has_its_noise_in_cells():
    spec = Specification.parse("module M\n// @noise 0.7\nenv Real(0..5, 0.5) x;")
    assert Specification.parse(spec.portable_text()).sensors == (Sensor("x", 2),)


@pytest.mark.parametrize("sensor", [Sensor("pump", 1), Sensor("door", 1), Sensor("level", -1)])
def test_an_impossible_sensor_is_refused(sensor):
    with pytest.raises(InputError, match=sensor.name):
        Specification.parse(PLANT).with_sensors([sensor])
