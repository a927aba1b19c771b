"""The benchmarks' loop over sessions: a Trainer for each, as any user of a Learner would write it."""

import logging
import signal
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from vrqa.data.datamodule import SessionDataModule
from vrqa.data.splits import Session
from vrqa.errors import VrqaError
from vrqa.joint.learner import Learner
from vrqa.joint.optimizers import optimizer_and_scheduler
from vrqa.models.heads import MID_SCALE, Gaussian
from vrqa.settings.schema import Launch, Settings
from vrqa.training.ranks import world_size
from vrqa.training.recorder import EpochListener, Recorder
from vrqa.training.resuming import ResumePoints, SafetensorsIO, read_resume_point

RESUME_FILE = "resume.safetensors"
UNTRAINED = "untrained"
SET_BY_THE_RUNNER = {"accelerator", "devices", "num_nodes", "strategy", "plugins", "callbacks", "logger", "barebones"}


@contextmanager
def _without_banners() -> Iterator[None]:
    """A benchmark makes hundreds of Trainers, and Lightning's advice is not its user's to take."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def make_trainer(settings: Settings, device: torch.device, validates: bool = True, **arguments: Any) -> pl.Trainer:
    if taken := SET_BY_THE_RUNNER & set(settings.trainer):
        raise VrqaError(f"trainer.{min(taken)} follows from the settings device, ranks, callbacks and loggers")
    ranks = world_size()
    arguments["callbacks"] = [
        *(part.create(pl.Callback) for part in settings.callbacks),
        *arguments.get("callbacks", []),
    ]
    defaults: dict[str, Any] = {
        "accelerator": device.type,
        "devices": ranks if ranks > 1 or device.type == "cpu" else [device.index or 0],
        "strategy": DDPStrategy(broadcast_buffers=False) if ranks > 1 else "auto",  # all ranks remember the same
        "sync_batchnorm": ranks > 1 and device.type == "cuda",
        "plugins": [LightningEnvironment(), SafetensorsIO()],  # a Slurm job is one run, not one rank
        "max_epochs": settings.training.epochs,
        "limit_val_batches": None if validates else 0,
        "num_sanity_val_steps": 0,
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    defaults.update(arguments, **settings.trainer)
    try:
        return pl.Trainer(**defaults)
    except (TypeError, ValueError, MisconfigurationException) as error:
        raise VrqaError(f"bad settings: trainer: {error}") from error


def check_components(settings: Settings, launch: Launch) -> None:
    """Refuse a class path or an argument before any work is done."""
    for logger in launch.loggers:
        logger.subclass_of(Logger)  # type: ignore[type-abstract]
    if settings.callbacks or settings.trainer:
        with _without_banners():
            make_trainer(settings, torch.device("cpu"))
    if settings.optimizer or settings.scheduler:
        optimizer_and_scheduler([([torch.nn.Parameter(torch.zeros(1))], 1)], settings.training.lr, settings, False)


def _fit(trainer: pl.Trainer, learner: Learner, data: SessionDataModule, resume_from: Path | None) -> None:
    """Lightning ends the process with 0 on SIGTERM, and on Ctrl-C with 1 and that signal ignored."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        trainer.fit(learner, data, ckpt_path=resume_from)
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from None
        if not trainer.received_sigterm:
            raise
    except MisconfigurationException as error:
        raise VrqaError(f"bad settings: {error}") from error
    if trainer.received_sigterm:
        raise SystemExit(128 + signal.SIGTERM)


def run_sessions(
    learner: Learner,
    sessions: Sequence[SessionDataModule],
    settings: Settings,
    folder: Path,
    evaluated: Sequence[Session] = (),
    listener: EpochListener = lambda row: None,
    loggers: Sequence[Logger] = (),
    save_interval_s: float = 0.0,
) -> Recorder:
    """Fit each session, and after it predict the validation and test items of all `evaluated` ones.

    It continues from the resume point in `folder`, if there is one.
    """
    device, recorder, path = learner.device, Recorder(listener), folder / RESUME_FILE
    if saved := read_resume_point(path):
        recorder.load_state_dict(saved["callbacks"][recorder.state_key])
    resume_from, saved_at = path if saved else None, time.monotonic()
    del saved
    for row in recorder.curves:
        listener(row)
    meanwhile = evaluated if learner.model.spec.encoder.frozen else _tests_of(evaluated)
    if not resume_from and evaluated and learner.is_continual:
        _predict_before_sessions(learner, meanwhile, recorder)
    # Within a continual session, validation chooses nothing, so it runs only if something listens.
    is_watched = bool(loggers or settings.callbacks or settings.scheduler)
    for index in range(recorder.session, len(sessions)):
        recorder.session, data = index, sessions[index]
        learner.attach(data)
        validates = is_watched or (bool(learner.session_phases) and not learner.is_continual)
        resume_points = ResumePoints(path, save_interval_s, saved_at)
        with _without_banners():
            arguments = {"callbacks": [recorder, resume_points], "logger": list(loggers), "default_root_dir": folder}
            _fit(make_trainer(settings, device, validates, **arguments), learner, data, resume_from)
        resume_from, saved_at = None, resume_points.saved_at
        learner.to(device)  # Lightning leaves it on the CPU
        learner.shares_batches = True
        _predict(learner.predict, learner.session.name, evaluated if data is sessions[-1] else meanwhile, recorder)
        learner.shares_batches = False
    return recorder


def _tests_of(sessions: Sequence[Session]) -> list[Session]:
    """Validation items choose by the last model alone, so a trunk that trains need not encode them before."""
    return [replace(session, val=session.val[:0]) for session in sessions]


def _predict(
    predict: Callable[[np.ndarray], Gaussian], after: str, evaluated: Sequence[Session], recorder: Recorder
) -> None:
    for session in evaluated:
        for role, items in (("val", session.val), ("test", session.test)):
            if len(items):
                mean, std = predict(items)
                scores = {"index": items.tolist(), "mean": mean.tolist(), "std": std.tolist()}
                recorder.predictions.append({"after": after, "session": session.name, "role": role} | scores)


def _predict_before_sessions(learner: Learner, evaluated: Sequence[Session], recorder: Recorder) -> None:
    """Forward transfer is measured from these. A learner that takes the base as a session predicts after it instead."""
    base = learner.course.base
    if base is None and learner.model.head.closed_form:  # it has nothing to solve yet
        _predict(
            lambda items: (torch.full(items.shape, MID_SCALE), torch.zeros(items.shape)), UNTRAINED, evaluated, recorder
        )
    elif learner.session is not base:
        learner.adopt_course()
        learner.course.serve_on(learner.device)
        _predict(learner.predict, base.name if base else UNTRAINED, evaluated, recorder)
