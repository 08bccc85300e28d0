import time
from functools import partialmethod

import pytest

from repairrl import check
from repairrl.errors import LimitError
from repairrl.repair.algorithm import Search, _dropping
from repairrl.repair.learning.learner import ClingoLearner, TooHardError
from tests.repair.worlds import MINEPUMP, TANK, after, mine, repaired, trace


def hang(*_):
    time.sleep(600)


def test_a_deadline_gives_the_sound_fallback_and_says_so(patch_everywhere):
    patch_everywhere(Search, "_lossy", lambda _: hang)
    repair = repaired(MINEPUMP, mine("000", "110"), timeout=3)
    assert not repair.best
    assert "may not be the best" in repair.explain()
    assert "guarantee2" not in after(repair)
    assert check(repair.specification)
    assert repair.shield.is_winning({"highwater": True, "methane": True})


def test_a_deadline_with_nothing_secured_is_a_limit_and_not_a_no(patch_everywhere):
    patch_everywhere(ClingoLearner, "learn", lambda _: hang)
    with pytest.raises(LimitError):
        repaired(MINEPUMP, mine("000", "110"), timeout=0.3)


def test_a_task_too_hard_for_the_learner_leaves_the_whole_edits(patch_everywhere):
    def feeble(self, task, learn):
        if any(rule.clause is not None for rule in task.rules):
            raise TooHardError
        return learn(self, task)

    patch_everywhere(ClingoLearner, "learn", lambda learn: partialmethod(feeble, learn=learn))
    repair = repaired(MINEPUMP, mine("000", "110"))
    assert not repair.best
    assert check(repair.specification)


def test_a_long_trace_full_of_violations_is_admitted():
    text = "module M env Int(0..99) x; sys boolean y; asm a: G(next(x) <= x + 1); gar g: GF(y);"
    values = [value for low in range(90) for jump in range(2, 9) for value in (low, low + jump)] + [0, 50]
    assert after(repaired(text, [{"x": x, "y": False} for x in values]))["a"].endswith("next(x) <= x + 50)")


def test_a_fallback_that_the_monitor_would_refuse_is_not_given(patch_everywhere):
    # Without `copy`, nothing ties `seen` to the values on which the edit was learnt.
    text = """module M env Int(0..9) x; aux Int(0..9) seen; sys boolean y;
    asm a: G(next(x) = seen); gar copy: alw seen = x;"""
    steps = [{"x": x, "y": False} for x in (6, 6, 7)]
    assert after(repaired(text, steps)) == {"a": "G(next(x) = seen | next(x) = seen + 1)"}
    patch_everywhere(Search, "_keeping_all", lambda _: hang)
    patch_everywhere(Search, "_fallback", lambda _: lambda self, candidate: _dropping(candidate, ["copy"]))
    with pytest.raises(LimitError):
        repaired(text, steps, timeout=2)


def test_what_is_secured_first_keeps_the_safety_guarantees(patch_everywhere):
    patch_everywhere(Search, "_keeping_all", lambda _: hang)
    text = (
        TANK.replace("// @protected\n", "")
        + "// @priority -1\ngar slow: G(next(level) <= level + 1 & !drain);"
    )
    repair = repaired(
        text.replace("& !drain", "| drain"), trace("level drain", (2, False), (4, False)), timeout=2
    )
    assert not repair.best
    assert "no_spill" not in after(repair)
    assert after(repair)["high"] is None


def test_a_search_with_no_outcome_ends_with_the_fallback(patch_everywhere):
    patch_everywhere(Search, "_lossy", lambda _: lambda *_: iter(()))
    repair = repaired(MINEPUMP, mine("000", "110"))
    assert not repair.best
    assert after(repair)["guarantee1"] is None
