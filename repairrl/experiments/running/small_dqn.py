"""stable-baselines3's DQN, with the arithmetic of its small network done in NumPy.

On two layers of 64 units PyTorch spends most of its time dispatching: `tools/bench_training.py` measures what
this saves. The update is the one that `DQN.train` makes, which a test checks, and the saved model loads into
a plain `DQN`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from stable_baselines3 import DQN
from torch import nn

Array = NDArray[np.float32]


class SmallDQN(DQN):
    """For an `MlpPolicy` with ReLU and Adam, on the CPU, with one environment."""

    def _setup_model(self) -> None:
        super()._setup_model()
        # All these arrays share PyTorch's memory, so saving, loading and the target's updates see them.
        vector = nn.utils.parameters_to_vector(self.q_net.parameters()).detach()
        nn.utils.vector_to_parameters(vector, self.q_net.parameters())
        self._weights: Array = vector.numpy()
        self._online, self._target = _layers(self.q_net), _layers(self.q_net_target)
        if not hasattr(self, "_moments"):
            self._moments = np.zeros((2, len(self._weights)), np.float32)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_weights", "_online", "_target"]

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        if not deterministic and np.random.rand() < self.exploration_rate:
            return np.random.randint(len(self._online[-1][1]), size=observation.shape[:-1]), state
        return _activations(self._online, observation)[-1].argmax(-1), state

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        for _ in range(gradient_steps):
            gradient = self._gradient(batch_size)
            gradient *= min(1.0, self.max_grad_norm / (float(np.linalg.norm(gradient)) + 1e-6))
            self._n_updates += 1
            self._adam(gradient)

    def _gradient(self, batch_size: int) -> Array:
        """Of the Huber loss of the one-step error, on a batch from the replay buffer."""
        replay = self.replay_buffer
        assert replay is not None
        rows = np.random.randint(0, replay.size(), size=batch_size)
        continues = 1 - replay.dones[rows, 0] * (1 - replay.timeouts[rows, 0])
        best = _activations(self._target, replay.next_observations[rows, 0])[-1].T.copy().max(0)
        *inputs, values = _activations(self._online, replay.observations[rows, 0])
        taken = np.arange(batch_size), replay.actions[rows, 0, 0]
        error = values[taken] - (replay.rewards[rows, 0] + continues * self.gamma * best)
        slope = np.zeros_like(values)
        slope[taken] = error.clip(-1, 1) / batch_size
        ones = np.ones(batch_size, np.float32)
        parts: list[Array] = []
        for depth in reversed(range(len(inputs))):
            parts += ones @ slope, (slope.T @ inputs[depth]).ravel()
            if depth:
                slope = (slope @ self._online[depth][0]) * (inputs[depth] > 0)
        return np.concatenate(parts[::-1])

    def _adam(self, gradient: Array) -> None:
        defaults = self.policy.optimizer.defaults
        first, second = defaults["betas"]
        mean, square = self._moments
        # Otherwise a dead unit's averages decay into denormal numbers, which are slow.
        gradient += 1e-15
        mean[:] = first * mean + (1 - first) * gradient
        square[:] = second * square + (1 - second) * gradient * gradient
        rate = self.lr_schedule(self._current_progress_remaining) / (1 - first**self._n_updates)
        self._weights -= rate * mean / (np.sqrt(square / (1 - second**self._n_updates)) + defaults["eps"])


def _layers(network: nn.Module) -> list[tuple[Array, Array]]:
    linear = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    return [(layer.weight.detach().numpy(), layer.bias.detach().numpy()) for layer in linear]


def _activations(layers: list[tuple[Array, Array]], observations: Array) -> list[Array]:
    """The input of each layer, and then the output of the last."""
    values = [observations]
    for weight, bias in layers:
        output = values[-1] @ weight.T
        output += bias
        values.append(output if len(values) == len(layers) else output.clip(0, np.inf, out=output))
    return values
