import pytest

import repairrl
from repairrl import InputError, Model, Specification
from repairrl.methods.sensors import exact, with_sensors
from repairrl.runtime import Shield
from repairrl.variables import Sensor

TANK = """module Tank
env Int(0..12) level;
sys boolean fill;
asm level = 6;
asm G(fill -> next(level) = level + 1 | next(level) = level);
asm G(!fill -> next(level) = level - 1 | next(level) = level);
gar within: G(level >= 3 & level <= 9);
"""
FREE = "module Free env Int(0..9) x; env boolean b; sys boolean y; "
ACTIONS = [{"fill": False}, {"fill": True}]


def tank_model():
    table = {
        s: {a: [(0.5, t, 0, False) for t in (s, min(max(s + 2 * a - 1, 0), 12))] for a in (0, 1)}
        for s in range(13)
    }
    return Model.from_table(table, label_state=lambda s, _: {"level": s}, label_action=ACTIONS.__getitem__)


def uniform(text, name, noise, **options):
    spec = Specification.parse(text)
    shield = repairrl.synthesize(spec, **options)
    return with_sensors(shield, spec.with_sensors([Sensor(name, noise)])).tables.uniform


@pytest.mark.parametrize("model", [None, tank_model()])
def test_a_shield_is_uniform_until_one_reading_admits_both_walls(model):
    found = [uniform(TANK, "level", noise, model=model) for noise in (1, 2, 3, 50)]
    assert found == [True, True, False, False]


@pytest.mark.parametrize(
    ("guarantees", "expected"),
    [
        ("gar G(x >= 7 -> next(y)); gar G(x <= 4 -> !next(y));", True),
        ("gar G(x >= 6 -> next(y)); gar G(x <= 4 -> !next(y));", False),
        ("gar G(y <-> PREV(b));", True),
        ("gar G(y <-> PREV(PREV(b)));", True),
        ("gar G(y <-> PREV(x > 4));", False),
        ("gar G(y <-> PREV(PREV(x > 4)));", False),
        ("gar G(y <-> ONCE(x > 4));", False),
        ("gar y <-> x > 4;", False),
    ],
)
def test_the_past_is_as_uncertain_as_the_readings_that_it_rests_on(guarantees, expected):
    assert uniform(FREE + guarantees, "x", 1) is expected


def test_a_model_is_not_uniform_if_its_first_action_depends_on_the_truth():
    text = "module Tank env Int(0..12) level; sys boolean fill; gar G level >= 3; gar fill <-> level < 7;"
    assert not uniform(text, "level", 1, model=tank_model())


def test_sensors_can_be_put_on_a_repaired_shield_and_taken_off():
    spec = Specification.parse(TANK)
    noisy = spec.with_sensors([Sensor("level", 1)])
    plain = repairrl.synthesize(spec)
    preferences = repairrl.runtime.tables.Preferences(with_sensors(plain, noisy).tables, (), {})
    shield = Shield.from_bytes(with_sensors(Shield(plain.tables, preferences), noisy).to_bytes())
    assert (shield.specification_text, shield.tables.monitor.sensors) == (noisy.text, noisy.sensors)
    assert exact(shield).tables == exact(shield).preferences.original == plain.tables


def test_a_bound_on_risk_refuses_a_sensor_that_errs():
    spec = Specification.parse(TANK).with_sensors([Sensor("level", sticks=True)])
    with pytest.raises(InputError, match="sensor of level"):
        repairrl.synthesize(spec, model=tank_model(), risk=0.1)


def test_a_policy_is_not_certified_under_noise():
    shield = repairrl.synthesize(Specification.parse(TANK).with_sensors([Sensor("level", 1)]))
    with pytest.raises(InputError, match="@noise on level"):
        repairrl.certify(object(), shield, observe=["level"])
