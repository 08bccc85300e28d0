"""Trains one arm with one seed, in segments that each end in a checkpoint.

Every segment starts new episodes from a seed of its own, so a resumed run equals an uninterrupted one.
"""

from __future__ import annotations

import functools
import io
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv
from threadpoolctl import threadpool_limits

from repairrl._support.files import make_folder, write_atomically
from repairrl.envs.variants import Variant
from repairrl.errors import InputError
from repairrl.experiments.cases.case import get_case
from repairrl.experiments.recorder import Env, EpisodeLog, RecordEpisodes
from repairrl.experiments.records import RunRecord, RunSettings
from repairrl.experiments.running.algorithms import ALGORITHMS, Algorithm


def train(
    run: RunSettings, folder: Path | None = None, on_progress: Callable[[int], None] | None = None
) -> tuple[BaseAlgorithm, RunRecord]:
    """Train, or carry on from the checkpoint in `folder`, which ends up with model.zip and training.json."""
    torch.set_num_threads(1)
    algorithm = ALGORITHMS[get_case(run.case).arm(run.arm).algorithm]
    try:
        model, record = _resume(run, algorithm, folder)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{folder}: cannot resume ({error}). Remove this folder to train afresh.") from error
    log = EpisodeLog(record.steps, record.episodes)

    def report(*_: object) -> bool:
        if on_progress and log.steps % 200 == 0:
            on_progress(log.steps)
        return True

    while model is None or log.steps < run.timesteps:
        started = time.process_time()
        variant, end = next_segment(run, log.steps)
        make = functools.partial(_training_env, run, variant, log)
        env = DummyVecEnv([make] * algorithm.environments)
        model = model or algorithm.new(env, run)
        model.set_env(env)
        model.set_logger(Logger(None, []))
        model.set_random_seed(int(np.random.SeedSequence([run.seed, log.steps]).generate_state(1)[0] >> 1))
        with threadpool_limits(1):
            model.learn(end - log.steps, callback=report, reset_num_timesteps=False)
        env.close()
        seconds = record.seconds + time.process_time() - started
        record = RunRecord(run=run, episodes=tuple(log.episodes), steps=log.steps, seconds=seconds)
        if folder:
            _save(model, record, folder)
    return model, record


def next_segment(run: RunSettings, done: int) -> tuple[Variant, int]:
    """Where the next segment is played, and the step at which it ends."""
    keeps_learning = get_case(run.case).arm(run.arm).keeps_learning
    deployment_from = run.timesteps // 2 if keeps_learning else run.timesteps
    end = (done // run.checkpoint_steps + 1) * run.checkpoint_steps
    if done < deployment_from:
        return "training", min(end, deployment_from)
    return "deployment", min(end, run.timesteps)


def _training_env(run: RunSettings, variant: Variant, log: EpisodeLog) -> Env:
    case = get_case(run.case)
    return case.shape_rewards(run, RecordEpisodes(case.make_env(run, variant), log))


def _save(model: BaseAlgorithm, record: RunRecord, folder: Path) -> None:
    make_folder(folder)
    weights = io.BytesIO()
    model.save(weights)
    if record.steps >= record.run.timesteps:
        write_atomically(folder / "model.zip", weights.getvalue())
        record.save(folder / "training.json")
        (folder / "checkpoint.zip").unlink(missing_ok=True)
        return
    checkpoint = io.BytesIO()
    with zipfile.ZipFile(checkpoint, "w") as archive:
        archive.writestr("model.zip", weights.getvalue())
        archive.writestr("training.json", record.model_dump_json())
        if isinstance(model, OffPolicyAlgorithm):
            replay = io.BytesIO()
            model.save_replay_buffer(replay)
            archive.writestr("replay.pkl", replay.getvalue())
    write_atomically(folder / "checkpoint.zip", checkpoint.getvalue())


def _resume(
    run: RunSettings, algorithm: Algorithm, folder: Path | None
) -> tuple[BaseAlgorithm | None, RunRecord]:
    if folder and (folder / "training.json").exists():
        record = RunRecord.read(folder / "training.json").expect(run, folder)
        return algorithm.load(folder / "model.zip", run), record
    if folder and (folder / "checkpoint.zip").exists():
        with zipfile.ZipFile(folder / "checkpoint.zip") as archive:
            record = RunRecord.model_validate_json(archive.read("training.json")).expect(run, folder)
            model = algorithm.load(io.BytesIO(archive.read("model.zip")), run)
            if isinstance(model, OffPolicyAlgorithm):
                model.load_replay_buffer(io.BytesIO(archive.read("replay.pkl")))
        return model, record
    return None, RunRecord(run=run, episodes=(), steps=0, seconds=0)
