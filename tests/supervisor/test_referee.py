"""A version that does no good is refuted by its outcomes, with or without a violation."""

from dataclasses import replace

import pytest

import repairrl
from repairrl.methods.symbolic.repairer import FormulaRepairer
from repairrl.spec import Specification
from repairrl.synthesis.preferences import with_preferences
from tests.supervisor.plant import DOWN, KINDS, STAY, SURGE, UP, Plant


@pytest.fixture
def wrong_repair(monkeypatch, searches_here):
    """Every repair gives the shield for its text with some parts replaced."""

    def give(replacements):
        real = FormulaRepairer.repair

        def repair(self, request, secure):
            found = real(self, request, secure)
            text = found.specification.text
            for old, new in replacements.items():
                text = text.replace(old, new)
            spec = Specification.parse(text)
            shield = repairrl.synthesize(spec, actions=request.original.actions)
            parts = shield, spec, request.original, request.specification
            return replace(found, specification=spec, shield=with_preferences(*parts))

        monkeypatch.setattr(FormulaRepairer, "repair", repair)

    return give


@KINDS
def test_a_version_that_forces_breaches_gives_way_to_the_original_for_good(kind, wrong_repair, tmp_path):
    wrong_repair({"G(level >= 3)": "G(level > 0 & tap = DOWN | level = 0 & tap = STAY)"})
    plant = Plant(kind, journal=tmp_path)
    plant.step(UP, flows=SURGE)
    reports = [plant.step(STAY) for _ in range(100)]
    assert 20 <= sum(len(report["broken_guarantees"]) for report in reports) <= 30
    assert sum("refuted" in warning for report in reports for warning in report["warnings"]) == 1
    assert reports[-1]["version"] == 0 and reports[-1]["repair_failed"]
    assert Plant(kind, journal=tmp_path).step(STAY)["repair_failed"]
    reports = plant.rock(700)
    assert plant.kinds[-3:] == ["repair", "refutation", "return"] and not reports[-1]["repair_failed"]


def test_where_the_original_is_no_better_the_trials_grow_rare():
    plant = Plant(fallback=UP)
    reports = [plant.step(UP, flows=(-3, -2, -1)) for _ in range(2000)]
    refuted = [step for step, report in enumerate(reports) if report["warnings"]]
    assert 1 <= len(refuted) <= 5 and sum(step > 1000 for step in refuted) <= 1
    assert sum(not report["version"] for report in reports) < 400


def test_an_agent_that_is_only_watched_refutes_nothing():
    plant = Plant(monitor_only=True, restore_after=None)
    plant.step(UP, flows=SURGE)
    for _ in range(100):
        plant.step(DOWN)
    assert plant.kinds == ["repair"]


def test_a_recovery_that_never_ends_is_left_to_the_original_until_it_is_over(wrong_repair):
    """The version takes waiting for the only way down."""
    wrong_repair(
        {
            "next(level) = level);": "next(level) = level | next(level) = level - 1);",
            "level > 0 -> next(level) = level - 1);": "level > 0 -> next(level) = level);",
            "gar wet: G(level >= 3);": "gar wet: G(level >= 0); gar low: G(level <= 11);",
            "G(level >= 0)": "G(level >= 3); asm floor: G(level >= 3)",
        }
    )
    plant = Plant(restore_after=None)
    plant.step(UP, flows=SURGE)
    levels = [(plant.step(DOWN), plant.vat.level)[1] for _ in range(153)]
    assert set(levels[:150]) == {12} and levels[-1] < 12
    assert [kind for kind in plant.kinds if kind != "repair"][:2] == ["refutation", "relapse"]
