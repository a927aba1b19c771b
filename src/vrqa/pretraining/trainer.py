"""The Trainer and the schedule that pre-training uses."""

from typing import Any

import pytorch_lightning as pl
from torch import optim
from torch.utils.data import DataLoader

from vrqa.models.hardware import pick_device, uses_bf16
from vrqa.progress import announce


def quiet_trainer(accelerator: str, **arguments: Any) -> pl.Trainer:
    silent: dict[str, Any] = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    return pl.Trainer(accelerator=accelerator, devices=1, **silent, **arguments)


class _AnnounceEpoch(pl.Callback):
    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        figures = ", ".join(f"{name} {value:.4f}" for name, value in trainer.callback_metrics.items())
        announce(f"Epoch {trainer.current_epoch + 1}: {figures}")


def fit_trunk(learner: pl.LightningModule, training: DataLoader, validation: DataLoader, epochs: int) -> None:
    device = pick_device()
    precision = "bf16-mixed" if uses_bf16("auto", device) else "32-true"
    trainer = quiet_trainer(device.type, precision=precision, max_epochs=epochs, callbacks=_AnnounceEpoch())
    trainer.fit(learner, training, validation)


def one_cycle(learner: pl.LightningModule, peak_rate: float, weight_decay: float) -> Any:
    """As `configure_optimizers` returns it."""
    optimizer = optim.AdamW(learner.parameters(), weight_decay=weight_decay, fused=True)
    steps = int(learner.trainer.estimated_stepping_batches)
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, peak_rate, steps, pct_start=0.1)
    return [optimizer], [{"scheduler": schedule, "interval": "step"}]
