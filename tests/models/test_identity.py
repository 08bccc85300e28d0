"""A model never changes, whatever becomes of its simulator."""

import pickle
import threading
import types

import cloudpickle
import numpy as np
import pytest

import repairrl
from repairrl import Model, Specification
from repairrl.errors import InputError

ICE = Specification.parse("module Ice env Int(0..9) x; sys boolean go; asm x = 4; gar up: G(x > 0);")
CHANCE = 0.3


class Settings:
    chance = 0.3


def ice(chance, **options):
    def step(state, action, rng):
        return {"x": np.where(rng.random(len(state["x"])) < chance(state["x"]), 0, state["x"])}

    return Model.from_simulator(ICE, step, [{"go": True}], samples=5000, **options)


def least_risk(model):
    return repairrl.synthesize(ICE, model=model, risk=1, horizon=1).start().observe({"x": 4}).least_risk


@pytest.fixture(scope="module")
def as_made():
    return least_risk(ice(lambda x: 0.3))


def test_a_closure_an_object_and_a_global_are_kept_as_they_were(as_made, monkeypatch):
    chance, table, settings = 0.3, np.full(10, 0.3), Settings()
    settings.chance = 0.3
    models = [
        ice(each)
        for each in (lambda x: chance, lambda x: table[x], lambda x: settings.chance, lambda x: CHANCE)
    ]
    chance = table[4] = settings.chance = 0.2999
    monkeypatch.setitem(globals(), "CHANCE", 0.01)
    assert [least_risk(model) for model in models] == [as_made] * 4
    assert 0.3 < as_made < 0.37 and settings.chance == 0.2999


def test_the_weights_of_a_network_are_kept(as_made):
    torch = pytest.importorskip("torch")
    table = torch.nn.Embedding.from_pretrained(torch.full((10, 1), 0.3, dtype=torch.float64))
    model = ice(lambda x: table(torch.as_tensor(x))[:, 0].numpy())
    table.weight.zero_()
    assert least_risk(model) == as_made


@pytest.mark.parametrize(("before", "after"), [(0.3, 0.299), (1e-5, 1e-7)])
def test_what_cannot_be_copied_is_refused_once_it_has_changed(before, after, monkeypatch):
    module, locked = types.ModuleType("physics"), {"lock": threading.Lock()}
    for holder in (vars(module), locked):
        holder["chance"] = before
    monkeypatch.setattr(Settings, "chance", before)
    models = [
        ice(each) for each in (lambda x: module.chance, lambda x: Settings.chance, lambda x: locked["chance"])
    ]
    module.chance = Settings.chance = locked["chance"] = after
    for model in models:
        with pytest.raises(InputError, match="changed since this model was made"):
            least_risk(model)
    assert Settings.chance == after
    module.chance = Settings.chance = locked["chance"] = before
    assert len({least_risk(model) for model in models}) == 1


def test_a_change_to_the_chances_of_a_choice_is_noticed(monkeypatch):
    def step(state, action, rng):
        return {"x": state["x"] * rng.choice(2, len(state["x"]), p=[Settings.chance, 1 - Settings.chance])}

    model = Model.from_simulator(ICE, step, [{"go": True}], samples=100)
    monkeypatch.setattr(Settings, "chance", 0.2)
    with pytest.raises(InputError, match="changed since"):
        least_risk(model)


def test_actions_and_pools_are_read_at_once(as_made):
    actions, inner = [{"go": True}], {3, 4}

    def step(state, action, rng):
        return {"x": np.where(rng.random(len(state["x"])) < 0.3 * action["go"], 0, state["x"])}

    model = Model.from_simulator(ICE, step, actions, samples=5000)
    pooled = model.pooled(lambda state: (state["x"] in inner and state["x"]) or None)
    actions[0]["go"] = False
    inner = None
    assert least_risk(pooled) == least_risk(pickle.loads(cloudpickle.dumps(model))) == as_made
    with pytest.raises(InputError, match="must be hashable"):
        model.pooled(lambda state: [1])
