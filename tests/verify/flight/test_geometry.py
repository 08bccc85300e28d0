import numpy as np
import pytest

from repairrl.envs.flight import CONFLICT, FlightState
from repairrl.envs.flight import MARGIN as H
from repairrl.verify.flight.geometry import DOMAIN, a_max, a_min, band, hopeless, is_critical, sample_critical


def passes_above(a, z, v, t1, t2):
    """The six disjuncts of the set A in the paper's appendix."""
    ends = (a * t1**2 + 2 * t1 * v + 2 * z > 2 * H) & (a * t2**2 + 2 * t2 * v + 2 * z > 2 * H)
    return [
        (a == 0) & (t1 * v + z > H) & (t2 * v + z > H),
        (v == 0) & (a * t1**2 + 2 * z > 2 * H) & (a * t2**2 + 2 * z > 2 * H),
        ends & (a * (a * t1 + v) > 0),
        ends & (a * v >= 0) & (a != 0),
        ends & (a * (2 * a * (H - z) + v**2) < 0),
        ends & (a * (a * t2 + v) < 0),
    ]


def passes_below(a, z, v, t1, t2):
    """The six disjuncts of the set B."""
    ends = (a * t1**2 + 2 * (H + z) + 2 * t1 * v < 0) & (a * t2**2 + 2 * (H + z) + 2 * t2 * v < 0)
    return [
        (a == 0) & (H + t1 * v + z < 0) & (H + t2 * v + z < 0),
        (v == 0) & (a * t1**2 + 2 * (H + z) < 0) & (a * t2**2 + 2 * (H + z) < 0),
        ends & (a * (a * t1 + v) > 0),
        ends & (a * v >= 0) & (a != 0),
        ends & (a * (2 * a * (H + z) - v**2) < 0),
        ends & (a * (a * t2 + v) < 0),
    ]


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ((0, 0, 10, 15), (2, -2)),
        ((300, -40, 5, 15), (4, -16)),
        ((-200, 20, 8, 12), (4.375, -2)),
        ((100, 50, 0, 5), (np.inf, -np.inf)),
        ((150, -20, -2, 10), (4, -np.inf)),
        ((101, -50, -5, 0), (-np.inf, -np.inf)),
        ((0, 0, -6, -1), (-np.inf, np.inf)),
    ],
)
def test_known_values(state, expected):
    assert (a_min(*state), a_max(*state)) == expected


@pytest.mark.parametrize("whole_numbers", [False, True])
def test_closed_forms_agree_with_the_twelve_disjuncts(whole_numbers):
    # Whole numbers land exactly on the edges: a = 0, v = 0, t1 = 0, z = H and a = a_min.
    values = np.random.default_rng(0).uniform([-12, -30, -16, 0, 1], [12, 30, 16, 12, 15], (300_000, 5))
    a, z, v, t1, duration = ((values.round() if whole_numbers else values) * [1, 20, 5, 1, 1]).T
    state = (z, v, t1, t1 + duration)
    above, below = passes_above(a, *state), passes_below(a, *state)
    assert ((a > a_min(*state)) == np.any(above, axis=0)).all()
    assert ((a < a_max(*state)) == np.any(below, axis=0)).all()
    assert np.any(above + below, axis=1).all() or not whole_numbers


def test_closed_forms_agree_with_brute_force():
    z, v, t1 = np.random.default_rng(1).uniform([-600, -100, -4], [600, 100, 15], (2000, 3)).T
    times = np.linspace(np.maximum(t1, 1e-9), t1 + CONFLICT, 2001)
    for closed_form, sign in ((a_min, 1), (a_max, -1)):
        needed = (2 * (H - sign * (z + v * times)) / times**2).max(axis=0)
        exact = sign * closed_form(z, v, t1, t1 + CONFLICT)
        np.testing.assert_allclose(exact.clip(-200, 200), needed.clip(-200, 200), atol=1e-2)


def test_band_and_critical_set_agree_with_the_simulator():
    random = np.random.default_rng(2)
    states = random.uniform([-600, -100, -6], [600, 100, 15], (100_000, 3))
    (low, high), a, flown = band(states, states), random.uniform(-10, 10, len(states)), FlightState(*states.T)
    assert (((low <= a) & (a <= high)) == flown.collides(a)).all()
    assert (is_critical(states) == flown.collides(0.0) & flown.avoidable).all()


def test_claims_about_a_box_hold_for_its_states():
    random = np.random.default_rng(3)
    lower = random.uniform([-400, -100, -5], [400, 100, 10], (20_000, 3))
    upper = lower + random.uniform(0, [100, 20, 7], lower.shape)
    (low, high), lost = band(lower, upper), hopeless(lower, upper)
    assert lost.any()
    for _ in range(10):
        states = random.uniform(lower, upper)
        own_low, own_high = band(states, states)
        assert (low <= own_low).all() and (own_high <= high).all()
        assert not FlightState(*states[lost].T).avoidable.any()


def test_sampling_is_uniform_on_the_critical_set():
    random = np.random.default_rng(4)
    states = random.uniform(*DOMAIN, (500_000, 3))
    rejected, sampled = np.abs(states[is_critical(states)]), np.abs(sample_critical(50_000, random))
    np.testing.assert_allclose(sampled.mean(axis=0), rejected.mean(axis=0), rtol=0.03)
