"""One phase of training, with a Trainer of its own."""

import logging
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor

from vrqa.errors import VrqaError
from vrqa.joint.learner import Learner
from vrqa.joint.ranks import world_size
from vrqa.joint.state import RunState
from vrqa.storage import stable_seed

for _name in ("pytorch_lightning", "lightning_fabric"):
    logging.getLogger(_name).setLevel(logging.ERROR)  # a banner for each of hundreds of Trainers
warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")

EpochListener = Callable[[dict[str, Any]], None]


def reseed(seed: int, *position: object) -> None:
    torch.manual_seed(stable_seed(seed, *position))


class Epochs(pl.Callback):
    """Seeds, schedules, validates and saves each epoch as a function of its position, so a resumed run is the same."""

    def __init__(self, learner: Learner, state: RunState, seed: int, listener: EpochListener) -> None:
        self.learner, self.state, self.seed, self.listener = learner, state, seed, listener
        self.logged: dict[str, list[Tensor]] = defaultdict(list)
        self.started = 0.0

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        optimizer = trainer.optimizers[0]
        optimizer.load_state_dict(optimizer.state_dict() | {"state": self.state.optimizer_state()})

    def on_train_epoch_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        learner, training = self.learner, self.learner.recipe.training
        self.started = time.perf_counter()
        learner.epoch = self.state.record.epochs_done
        reseed(self.seed, learner.session.name, learner.phase.name, learner.epoch)
        learner.shuffle()
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = group["first_lr"] * training.lr_decay ** (learner.epoch // training.lr_decay_epochs)

    def on_before_zero_grad(self, trainer: pl.Trainer, module: pl.LightningModule, optimizer: Any) -> None:
        module.zero_grad()  # also of the parameters that this phase leaves alone

    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, outputs: Any, *_: Any) -> None:
        for name, value in outputs.items():
            self.logged[name].append(value.detach())

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        learner, record = self.learner, self.state.record
        row: dict[str, Any] = {"step": len(record.curves), "session": learner.session.name}
        row |= {
            "phase": learner.phase.name,
            "epoch": learner.epoch,
            "lr": trainer.optimizers[0].param_groups[-1]["lr"],
        }
        row |= {name: torch.stack(values).mean().item() for name, values in self.logged.items()}
        self.logged.clear()
        if not abs(row["loss"]) < float("inf"):
            raise VrqaError(f"the loss diverged in session {learner.session.name}; lower the learning rate")
        if not learner.course.is_continual and len(learner.session.val):
            row |= {f"val_{name}": value for name, value in learner.validate().items()}
            if row["val_srcc"] >= record.best_srcc:
                record.best_srcc = row["val_srcc"]
                self.state.best = {name: value.clone() for name, value in learner.model.state_dict().items()}
        record.curves.append(row)
        record.epochs_done += 1
        record.seconds += time.perf_counter() - self.started
        self.state.save(learner, trainer.optimizers[0].state_dict()["state"])
        self.listener(row)


def fit_phase(learner: Learner, state: RunState, seed: int, listener: EpochListener) -> None:
    """Train the epochs that are left. Outside continual sessions, keep the best on validation items."""
    device, ranks = learner.device, world_size()
    if remaining := learner.recipe.training.epochs - state.record.epochs_done:
        ddp = {"find_unused_parameters": True, "broadcast_buffers": False}
        pl.Trainer(
            accelerator=device.type,
            devices=ranks if ranks > 1 or device.type == "cpu" else [device.index or 0],
            strategy=DDPStrategy(**ddp) if ranks > 1 else "auto",  # type: ignore[arg-type]
            sync_batchnorm=ranks > 1 and device.type == "cuda",
            plugins=[LightningEnvironment()],  # a Slurm job is one run, not one rank
            max_epochs=remaining,
            callbacks=[Epochs(learner, state, seed, listener)],
            use_distributed_sampler=False,
            barebones=True,
        ).fit(learner.train(), range(learner.steps_per_epoch()))
        learner.to(device)  # Lightning leaves it on the CPU
    if state.best:
        learner.model.load_state_dict(state.best)
    state.optimizer, state.best, state.record.best_srcc = {}, {}, -2.0
