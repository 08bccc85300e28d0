import numpy as np
import pytest

from repairrl.envs.minepump import MinepumpEnv

sb3 = pytest.importorskip("stable_baselines3")


def twins(**settings):
    """Both learners with the same weights and the same experience, which includes ends of episodes."""
    from repairrl.experiments.running.small_dqn import SmallDQN

    models = []
    for kind in (sb3.DQN, SmallDQN):
        model = kind("MlpPolicy", MinepumpEnv(episode_steps=20), learning_starts=400, seed=0, **settings)
        model.learn(400)
        model.replay_buffer.timeouts[::40] = model.replay_buffer.timeouts[19::40] = 0
        models.append(model)
    return models


def weights(model):
    return np.concatenate([p.detach().numpy().ravel() for p in model.q_net.parameters()])


@pytest.mark.parametrize("max_grad_norm", [0.5, 100.0])
def test_makes_the_updates_of_stable_baselines3(max_grad_norm):
    theirs, ours = twins(learning_rate=1e-3, max_grad_norm=max_grad_norm, buffer_size=1000, device="cpu")
    start = weights(ours)
    for step in range(30):
        for model in (theirs, ours):
            np.random.seed(step)
            model.train(1, 64)
    assert np.abs(weights(ours) - start).max() > 0.01
    np.testing.assert_allclose(weights(ours), weights(theirs), atol=1e-4)


def test_a_plain_dqn_loads_it_and_acts_alike(tmp_path):
    _, ours = twins(learning_rate=1e-3, buffer_size=1000, device="cpu")
    ours.train(5, 64)
    ours.save(tmp_path / "model.zip")
    observations = np.random.default_rng(0).normal(0, 10, (200, 7)).astype(np.float32)
    actions = ours.predict(observations, deterministic=True)[0]
    assert set(actions) == {0, 1}
    assert (
        sb3.DQN.load(tmp_path / "model.zip").predict(observations, deterministic=True)[0] == actions
    ).all()
