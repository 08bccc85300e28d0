import numpy as np
import pytest

import repairrl
from repairrl import Model, Specification

ACTIONS = [{"up": False}, {"up": True}]
LABELS = {"label_state": lambda s, _: {"x": s}, "label_action": ACTIONS.__getitem__}


def lift(x, up):
    """Floors 0 to 3 are served. From floor 4, which is never reached, it goes on to 5."""
    return np.where(x >= 4, 5, np.clip(x + 2 * up - 1, 0, 3))


def model_of(kind, spec):
    if kind == "table":
        return Model.from_table(
            {x: [[(1.0, int(lift(x, up)), 0, False)] for up in (0, 1)] for x in range(6)}, **LABELS
        )
    if kind == "sampled":
        return Model.from_simulator(spec, lambda s, a, _: {"x": lift(s["x"], a["up"])}, ACTIONS, samples=200)
    rng, traces = np.random.default_rng(0), [[{"x": x}] for x in (0, 4, 4, 4, 4)]
    for trace in traces:
        for up in (rng.random(2000) < 0.5).tolist():
            trace[-1]["up"] = up
            trace.append({"x": int(lift(trace[-1]["x"], up))})
    return Model.from_traces(spec, traces)


@pytest.mark.parametrize("options", [{}, {"risk": 0.5, "horizon": 2}])
@pytest.mark.parametrize("kind", ["table", "sampled", "traces"])
@pytest.mark.parametrize(("start", "named"), [("asm x = 0;", "attic, roof, idle"), ("", "attic, idle")])
def test_guarantees_that_no_step_can_break_are_named(kind, options, start, named, caplog):
    spec = Specification.parse(
        f"""module Lift env Int(0..5) x; sys boolean up; {start}
        gar top: G(x != 3); gar attic: G(x != 4); gar roof: G(x != 5);
        gar gentle: G(x = 2 -> !up); gar idle: G(x >= 0);"""
    )
    shield = repairrl.synthesize(spec, model=model_of(kind, spec), **options)
    assert f"No step of the model can break {named}, so" in caplog.text
    assert shield.model_basis.endswith(f"can break {named}.")


def test_a_goal_that_always_holds_is_named(caplog):
    text = "module Lift env Int(0..5) x; sys boolean up; asm x = 0; gar low: GF(x < 4); gar home: GF(x = 0);"
    repairrl.synthesize(Specification.parse(text), model=model_of("table", None))
    assert "can break low, so" in caplog.text
