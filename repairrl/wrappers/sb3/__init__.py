"""Adapters to stable-baselines3."""

from repairrl.wrappers.sb3.vec_env import ShieldVecEnv

__all__ = ["ShieldVecEnv"]
