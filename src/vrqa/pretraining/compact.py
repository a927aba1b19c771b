"""Rebuild the `compact` trunk's weights: `python -m vrqa.pretraining.compact PANORAMAS OUT`."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from vrqa.data.provenance import content_record
from vrqa.metrics import SRCC
from vrqa.models.checkpoint_files import write_tensors
from vrqa.models.compact import CONTENT_NETWORK, CompactTrunk, DistortionBranch
from vrqa.models.estimates import ESTIMATES
from vrqa.models.trunks import TimmTrunk, Trunk
from vrqa.pretraining.command import run_command
from vrqa.pretraining.patches import labelled_windows
from vrqa.pretraining.places import panoramas_for
from vrqa.pretraining.trainer import fit_trunk, one_cycle
from vrqa.progress import progress, threaded
from vrqa.storage import write_json

BATCH, PEAK_RATE, DECAY = 64, 3e-3, 0.05
VALIDATION_PATCHES = 40
LOSS_WEIGHTS = (3.0, 2.0, *[1.0] * (len(ESTIMATES) - 2))  # what a distortion costs matters more than its name


class DistortionLearner(pl.LightningModule):
    """Cross-entropy with targets between 0 and 1, whose optimum is the mean of what a window may have suffered."""

    def __init__(self) -> None:
        super().__init__()
        self.branch = DistortionBranch().to(memory_format=torch.channels_last)
        self.srcc = SRCC()

    def forward(self, windows: Tensor) -> Tensor:
        mean, std = (255 * torch.tensor(part, device=self.device) for part in (Trunk.mean, Trunk.std))
        return self.branch(((windows - mean) / std).permute(0, 3, 1, 2))[-1].flatten(1).float()

    def _loss(self, logits: Tensor, truth: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, truth, truth.new_tensor(LOSS_WEIGHTS))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        windows, truth = batch
        mirrored = [axis for axis in (1, 2) if torch.rand(()) < 0.5]
        return self._loss(self(windows.flip(mirrored)), truth)

    def validation_step(self, batch: list[Tensor]) -> None:
        logits = self(batch[0])
        self.srcc.update(logits[:, 0], batch[1][:, 0])
        self.log_dict({"val/loss": self._loss(logits, batch[1]), "val/srcc": self.srcc})

    def configure_optimizers(self) -> Any:
        return one_cycle(self, PEAK_RATE, DECAY)


def gather(panoramas: list[Path], patches: int) -> TensorDataset:
    parts = progress(threaded(lambda path: labelled_windows(path, patches), panoramas), "Distorting", len(panoramas))
    return TensorDataset(*(torch.from_numpy(np.concatenate(part)) for part in zip(*parts, strict=True)))


def train_branch(training: TensorDataset, validation: TensorDataset, epochs: int) -> DistortionBranch:
    pl.seed_everything(0, verbose=False)
    learner, batches = DistortionLearner(), DataLoader(training, BATCH, shuffle=True, drop_last=True)
    fit_trunk(learner, batches, DataLoader(validation, BATCH), epochs)
    return learner.branch


def write_trunk(branch: DistortionBranch, panoramas: list[Path], out: Path) -> None:
    """The weights in half precision, and beside them the record of the scenes that they learned from."""
    trunk = CompactTrunk(pretrained=False)
    content = TimmTrunk(CONTENT_NETWORK, None).network
    trunk.stem.load_state_dict(torch.nn.Sequential(content.conv_stem, content.bn1).state_dict())
    trunk.stages.load_state_dict(content.blocks[: len(trunk.stages)].state_dict())
    trunk.branch = branch
    write_tensors(out, {name: part.half() if part.ndim > 1 else part for name, part in trunk.state_dict().items()})
    record = content_record(dict.fromkeys(panoramas, "equirectangular"))
    write_json(out.with_suffix(".json"), {"sources": [path.stem for path in panoramas]} | record)


def build(panoramas: Path, out: Path, patches: int, epochs: int) -> None:
    training, validation = (panoramas_for(role, panoramas) for role in ("train", "val"))
    branch = train_branch(gather(training, patches), gather(validation, VALIDATION_PATCHES), epochs)
    write_trunk(branch, training, out)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("panoramas", type=Path)
    parser.add_argument("out", type=Path, help="a .safetensors file")
    parser.add_argument("--patches", type=int, default=300, help="of each panorama")
    parser.add_argument("--epochs", type=int, default=7)
    run_command(build, parser, arguments)


if __name__ == "__main__":
    main()
