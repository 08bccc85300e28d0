import pytest

from repairrl.errors import InputError
from repairrl.experiments.running.jobs import jobs_of
from repairrl.experiments.running.settings import Sweep, budget

GOOD = 'case = "minepump"\nseeds = [0, 1]\ntimesteps = 4_000\n'


def test_toml_as_editors_save_it_and_saved_json_give_one_sweep(tmp_path):
    (tmp_path / "a.toml").write_text(GOOD)
    (tmp_path / "b.toml").write_bytes(GOOD.replace("\n", "\r\n").encode("utf-8-sig"))
    sweep = Sweep.read(tmp_path / "a.toml")
    sweep.save(tmp_path / "c.json")
    assert sweep == Sweep.read(tmp_path / "b.toml") == Sweep.read(tmp_path / "c.json")
    assert sweep.label == "2 seeds, 4,000 training steps, 20 evaluation episodes a seed"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD + "epsiodes = 3", "epsiodes: Extra inputs"),
        (GOOD + "episodes = 0", "episodes: Input should be greater than 0"),
        (GOOD + 'arms = ["naive"]', "no arm 'naive'. It has: symbolic1"),
        (GOOD + 'observation = "pixels"', "seaquest only"),
        (GOOD + "version = 2\nnovelty = 1", "format 2 needs a newer RepairRL; this one reads 1$"),
        (GOOD.replace("[0, 1]", "[1, 1]"), "listed twice"),
        (GOOD + "episodes 3", "line 4"),
        ("", "case: Field required"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    (tmp_path / "sweep.toml").write_text(text)
    with pytest.raises(InputError, match=f"sweep.toml: .*{message}"):
        Sweep.read(tmp_path / "sweep.toml")


def test_every_arm_is_in_one_job_a_seed(tmp_path):
    sweep = budget("seaquest", "paper")
    jobs = jobs_of(sweep, tmp_path)
    assert len(jobs) == 4 * 5
    pairs = [(arm.name, job.run.seed) for job in jobs for arm in job.arms]
    assert sorted(pairs) == sorted((arm.name, seed) for arm in sweep.chosen_arms for seed in range(5))
