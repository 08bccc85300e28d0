import os
from pathlib import Path

import pytest

from repairrl.errors import LimitError, ToolError
from repairrl.repair.learning.learner import ClingoLearner
from repairrl.repair.learning.task import CandidateRule, Example, LearningTask
from repairrl.toolchain.ilasp import IlaspLearner
from tests.repair.worlds import MINEPUMP, TANK, after, mine, repaired, trace
from tests.standins import program
from tests.toolchain.las import Task, satisfiable

PAPERS = {"assumption2": None, "guarantee1": "G(highwater & !methane -> next(pump))"}
TIMINGS = "%%%%%%%%%%%%%%%%%%%%\n%% Pre-processing : 0.004s\n%% Total : 0.02s\n%%%%%%%%%%%%%%%%%%%%"
TASK = LearningTask(
    (CandidateRule(0, 5, "one"), CandidateRule(3, 7, "two")), (Example(True, (((0, 3),),), "a step"),), (), 12
)


@pytest.fixture
def ilasp(tmp_path, monkeypatch):
    def install(source):
        monkeypatch.setenv("ILASP_BIN", str(program(tmp_path / "my tools", "ILASP", source)))

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return install


@pytest.mark.parametrize(
    ("output", "code", "expected"),
    [
        (f"pick(0).\n\n{TIMINGS}", 0, {0}),
        (f"{TIMINGS}\n pick(3).\r\npick(0).", 0, {0, 3}),
        (f"UNSATISFIABLE\n{TIMINGS}", 0, None),
        ("UNSATISFIABLE", 1, None),
    ],
)
def test_the_recorded_formats_are_read(ilasp, output, code, expected):
    ilasp(f"""
        assert sys.argv[1] == "--version=4" and "5 ~ pick(0)." in Path(sys.argv[2]).read_text()
        print({output!r})
        sys.exit({code})
    """)
    assert IlaspLearner().learn(TASK) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("sys.exit('cannot load libpython')", "cannot load libpython"),
        ("os.abort()", "failed with exit code"),
        ("print('pick(9).')", "not in the hypothesis space"),
        (f"print({TIMINGS!r})", "gave no hypothesis"),
    ],
)
def test_a_failure_is_never_read_as_no_solution(ilasp, source, message):
    ilasp(source)
    with pytest.raises(ToolError, match=message):
        IlaspLearner().learn(TASK)


def test_a_flood_of_comments_is_passed_over(ilasp):
    ilasp("for _ in range(50): print(('% ' + 'x' * 1000 + '\\n') * 1000)\nprint('pick(3).')")
    assert IlaspLearner().learn(TASK) == {3}


def test_the_repairs_deadline_ends_a_hanging_ilasp(ilasp):
    ilasp("time.sleep(600)")
    with pytest.raises(LimitError):
        repaired(MINEPUMP, mine("000", "110"), learner="ilasp", timeout=1)


def test_a_whole_repair_runs_on_a_stand_in_that_follows_ilasps_semantics(ilasp):
    ilasp(f"""
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        from las import Task
        rules = Task.parse(open(sys.argv[2]).read()).best_of_at_most(1)
        print("UNSATISFIABLE" if rules is None else "\\n".join(rules))
    """)
    assert after(repaired(MINEPUMP, mine("000", "110"), learner="ilasp")) == PAPERS


@pytest.mark.parametrize(
    ("text", "steps"),
    [(MINEPUMP, mine("000", "100", "111")), (TANK, trace("level drain", (2, False), (4, False)))],
)
def test_clingos_answers_are_ilasps_answers(monkeypatch, text, steps):
    solved, learn = [], ClingoLearner.learn

    def recording(self, task):
        solved.append((task, learn(self, task)))
        return solved[-1][1]

    monkeypatch.setattr(ClingoLearner, "learn", recording)
    repaired(text, steps)
    assert any(answer for _, answer in solved)
    for written, answer in solved:
        task = Task.parse(written.for_ilasp())
        assert len(task.examples) == len(written.examples)
        assert satisfiable(task.background + " ".join(context for _, _, context in task.examples))
        assert satisfiable(" ".join(task.costs))
        simplest = task.best_of_at_most(1)
        if answer is None:
            assert simplest is None
        else:
            rules = [f"pick({number})." for number in answer]
            assert task.covered_by(rules)
            assert task.cost(rules) <= (task.max_penalty if simplest is None else task.cost(simplest))


def test_a_formulas_name_stays_a_comment():
    name = 'x *% \n:- pick(0). #include "y". %*'
    task = LearningTask((CandidateRule(0, 5, name),), (Example(True, (((0,),),), name),), (), 5)
    assert ClingoLearner().learn(task) == {0}
    assert Task.parse(task.for_ilasp()).best_of_at_most(1) == ("pick(0).",)


@pytest.mark.ilasp
@pytest.mark.skipif(not os.environ.get("ILASP_BIN"), reason="ILASP_BIN is not set")
def test_the_real_ilasp_finds_the_papers_repair():
    assert after(repaired(MINEPUMP, mine("000", "110"), learner="ilasp")) == PAPERS
