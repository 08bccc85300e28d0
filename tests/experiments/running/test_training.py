import pytest

from repairrl.errors import InputError
from repairrl.experiments.records import RunSettings

torch = pytest.importorskip("torch")


class InterruptionError(Exception):
    pass


@pytest.mark.parametrize(
    ("case", "arm", "checkpoint", "total"),
    [("minepump", "static1", 10_200, 10_600), ("seaquest", "naive", 1024, 2048)],
)
def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, case, arm, checkpoint, total):
    from repairrl.experiments.running.training import train

    if case == "seaquest":
        pytest.importorskip("ale_py")
    run = RunSettings(case=case, arm=arm, seed=3, timesteps=total, checkpoint_steps=checkpoint)
    seen = []

    def interrupt(steps):
        if steps > checkpoint:
            raise InterruptionError

    whole, whole_record = train(run)
    with pytest.raises(InterruptionError):
        train(run, tmp_path, interrupt)
    resumed, resumed_record = train(run, tmp_path, seen.append)

    assert min(seen) > checkpoint
    assert resumed_record.episodes == whole_record.episodes != ()
    assert all(map(torch.equal, whole.policy.parameters(), resumed.policy.parameters()))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.zip", "training.json"]
    with pytest.raises(InputError, match=r"another run \(seed 3\)"):
        train(run.model_copy(update={"seed": 4}), tmp_path)


def test_a_damaged_checkpoint_is_named_and_left_alone(tmp_path):
    from repairrl.experiments.running.training import train

    (tmp_path / "checkpoint.zip").write_bytes(b"PK")
    with pytest.raises(InputError, match="cannot resume"):
        train(RunSettings(case="minepump", arm="none", seed=0, timesteps=8, checkpoint_steps=8), tmp_path)
    assert (tmp_path / "checkpoint.zip").read_bytes() == b"PK"


def test_the_continual_arm_learns_on_in_deployment_and_is_never_overridden():
    from repairrl.experiments.cases.minepump import CASE
    from repairrl.experiments.running.evaluation import evaluate, trained_agent
    from repairrl.experiments.running.training import next_segment, train

    run = RunSettings(case="minepump", arm="continual", seed=0, timesteps=2000, checkpoint_steps=800)
    assert [next_segment(run, done) for done in (0, 800, 1000, 1600)] == [
        ("training", 800),
        ("training", 1000),
        ("deployment", 1600),
        ("deployment", 2000),
    ]
    model, _ = train(run)
    [episode] = evaluate(run, trained_agent(model, CASE.arm("continual"), 0), 1).record.episodes
    assert (episode.overrides, episode.success) == (0, True)


def test_dqn_learns_exactly_what_the_librarys_own_does(monkeypatch):
    from repairrl.experiments.running import algorithms
    from repairrl.experiments.running.training import train

    monkeypatch.setitem(algorithms.ALGORITHMS["dqn"].settings, "learning_starts", 50)
    run = RunSettings(case="minepump", arm="none", seed=1, timesteps=300, checkpoint_steps=300)
    ours = train(run)[0]
    monkeypatch.delattr(algorithms._DQN, "_sample_action")
    theirs = train(run)[0]
    assert (ours.replay_buffer.actions == theirs.replay_buffer.actions).all()
    assert all(map(torch.equal, ours.policy.parameters(), theirs.policy.parameters()))
