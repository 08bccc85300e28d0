"""Train MaskablePPO on FrozenLake behind a shield. It never falls into a hole, not even while it learns.

Run: python examples/frozen_lake.py [--timesteps N]
"""

import argparse
from pathlib import Path

import gymnasium
from sb3_contrib import MaskablePPO

import repairrl


def main(timesteps: int) -> None:
    env = repairrl.ShieldWrapper(
        gymnasium.make("FrozenLake-v1", is_slippery=False),
        Path(__file__).with_name("lake.spectra"),
        label_state=lambda obs, info: {"row": obs // 4, "col": obs % 4},
        label_action=lambda action: {"move": ["LEFT", "DOWN", "RIGHT", "UP"][action]},
    )
    print(repairrl.check_labels(env))

    lake = gymnasium.wrappers.RecordEpisodeStatistics(env)
    model = MaskablePPO("MlpPolicy", lake, n_steps=256, learning_rate=1e-3, gamma=0.9, seed=0, device="cpu")
    model.learn(timesteps)
    # An episode that ends early with no reward ended in a hole.
    episodes = list(zip(lake.return_queue, lake.length_queue, strict=True))
    falls = sum(reward == 0 and length < 100 for reward, length in episodes)
    print(f"Of the last {len(episodes)} training episodes, {falls} ended in a hole.")

    obs, _ = env.reset()
    path, done = [obs], False
    while not done:
        action, _ = model.predict(obs, action_masks=env.action_masks(), deterministic=True)
        obs, reward, terminated, truncated, _ = env.step(action)
        path.append(obs)
        done = terminated or truncated
    print(f"The trained agent {'reaches' if reward else 'misses'} the goal: {path[:20]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timesteps", type=int, default=4096)
    main(parser.parse_args().timesteps)
