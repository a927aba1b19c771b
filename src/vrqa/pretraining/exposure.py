"""Rebuild the `exposure` trunk's weights: `python -m vrqa.pretraining.exposure PANORAMAS LIVE OUT`."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from vrqa.data.datasets import load_dataset
from vrqa.media.files import open_media
from vrqa.models.checkpoint_files import write_tensors
from vrqa.models.exposure import ROWS, ExposureTrunk, tone_planes
from vrqa.pretraining.command import run_command
from vrqa.pretraining.places import panoramas_for
from vrqa.pretraining.trainer import fit_trunk, one_cycle
from vrqa.progress import progress, threaded
from vrqa.sphere.geometry import GRID_FOV_DEG, erp_rays, viewport_rays
from vrqa.sphere.sampling import resize, viewports
from vrqa.storage import stable_seed
from vrqa.synth.generate import read_panorama

SIDE, BATCH, PEAK_RATE, DECAY = 224, 64, 5e-3, 0.05
WASHED_SHARE, DIMMED_SHARE, WHOLE_SHARE, MOST_LOST = 0.35, 0.1, 0.1, 0.55
# The directions of the cells of a viewport, and of half an ERP frame.
RAYS = F.normalize(
    torch.tensor(np.stack([viewport_rays(GRID_FOV_DEG, ROWS), erp_rays(ROWS, 2 * ROWS)[:, ROWS // 2 : -ROWS // 2]])),
    dim=3,
)


def _planes(views: np.ndarray) -> Tensor:
    return tone_planes(torch.from_numpy(views).permute(0, 3, 1, 2) / 255).half()


def panorama_views(path: Path, count: int) -> tuple[Tensor, Tensor]:
    """The tone planes of `count` viewports and a quarter as many half frames, and which of the RAYS each has."""
    rng, frame = np.random.default_rng(stable_seed("exposure", path.stem)), resize(read_panorama(path), 1024, 512)
    centres = np.column_stack([rng.uniform(-180, 180, count), rng.normal(0, 35, count).clip(-80, 80)])
    small, turns = resize(frame, 2 * SIDE, SIDE), rng.integers(2 * SIDE, size=count // 4)
    halves = [np.roll(small, turn, axis=1)[:, :SIDE] for turn in turns]
    views = np.stack([*viewports(frame, centres, GRID_FOV_DEG, SIDE), *halves])
    return _planes(views), (torch.arange(len(views)) >= count).long()


def photograph_views(path: Path, count: int) -> tuple[Tensor, Tensor]:
    rng, picture = np.random.default_rng(stable_seed("exposure", path.stem)), next(open_media(path).frames([0]))
    crops = []
    for side in (min(picture.shape[:2]) * rng.uniform(0.5, 1, count)).astype(int):
        top, left = (rng.integers(length - side + 1) for length in picture.shape[:2])
        crops.append(resize(picture[top : top + side, left : left + side], SIDE, SIDE))
    return _planes(np.stack(crops)), torch.zeros(count, dtype=torch.long)


def _draws(like: Tensor, low: float = 0, high: float = 1) -> Tensor:
    """One for each view, as (views, 1, 1, 1)."""
    return low + (high - low) * torch.rand(len(like), 1, 1, 1, device=like.device)


def _discs(rays: Tensor) -> Tensor:
    """(views, 1, ROWS, ROWS) weights of a soft disc in or beside each view."""
    centres = F.normalize(torch.randn_like(rays[:, :1, :1]) * 0.7 + rays.new_tensor([1, 0, 0]), dim=3)
    distance = (rays * centres).sum(3)[:, None].clamp(-1, 1).arccos().rad2deg()
    radius = _draws(rays, 25, 70)
    return ((radius - distance) / (radius * _draws(rays, 0.05, 0.35))).clamp(0, 1)


def exposed(planes: Tensor, rays: Tensor) -> tuple[Tensor, Tensor]:
    """Views in another tone, some of them wrongly exposed, and the contrast that each cell lost to white and black."""
    planes = (planes.flip(3) if torch.rand(()) < 0.5 else planes) ** _draws(planes, -0.35, 0.35).exp()
    planes = (planes * _draws(planes, 0.85, 1.15)).clamp(0, 1)
    colour = planes[:, :3][:, torch.randperm(3)] if torch.rand(()) < 0.3 else planes[:, :3]
    # Blur and noise move a cell's ends too, and are no fault of exposure.
    smoothed = _discs(rays) * _draws(planes, -0.7, 0.9) * (_draws(planes) < 0.4)
    smooth_ends = torch.cat([colour.amin(1, keepdim=True), colour.amax(1, keepdim=True)], dim=1)
    planes = torch.cat([colour, planes[:, 3:].lerp(smooth_ends, smoothed).clamp(0, 1)], dim=1)
    kind, lost = (
        _draws(planes),
        _draws(planes, 0.02, MOST_LOST) * _discs(rays).maximum(1.0 * (_draws(rays) < WHOLE_SHARE)),
    )
    washed, dimmed = lost * (kind < WASHED_SHARE), lost * (kind > 1 - DIMMED_SHARE)
    return planes * (1 - washed - dimmed) + washed, torch.cat([washed, dimmed], dim=1)


class ExposureLearner(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.trunk = ExposureTrunk(pretrained=False).to(memory_format=torch.channels_last)

    def training_step(self, batch: list[Tensor]) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            planes, lost = exposed(batch[0].float(), RAYS.to(self.device)[batch[1]])
        logits = self.trunk.logits(planes).float()
        return F.binary_cross_entropy_with_logits(logits, F.adaptive_avg_pool2d(lost, logits.shape[2]))

    def validation_step(self, batch: list[Tensor]) -> None:
        self.log("val/loss", self.training_step(batch))

    def configure_optimizers(self) -> Any:
        return one_cycle(self, PEAK_RATE, DECAY)


def gather(panoramas: list[Path], photographs: list[Path], views: int) -> TensorDataset:
    parts = [
        *progress(threaded(lambda path: panorama_views(path, views), panoramas), "Viewing", len(panoramas)),
        *threaded(lambda path: photograph_views(path, 4), photographs),
    ]
    return TensorDataset(*map(torch.cat, zip(*parts, strict=True)))


def build(panoramas: Path, live: Path, out: Path, views: int, epochs: int) -> None:
    pl.seed_everything(0, verbose=False)
    training = gather(panoramas_for("train", panoramas), list(map(Path, load_dataset(live).items["file"])), views)
    validation = gather(panoramas_for("val", panoramas), [], views // 2)
    learner = ExposureLearner()
    fit_trunk(learner, DataLoader(training, BATCH, shuffle=True), DataLoader(validation, BATCH), epochs)
    write_tensors(out, learner.trunk.state_dict())


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("panoramas", type=Path)
    parser.add_argument("live", type=Path)
    parser.add_argument("out", type=Path, help="a .safetensors file")
    parser.add_argument("--views", type=int, default=96, help="of each panorama")
    parser.add_argument("--epochs", type=int, default=50)
    run_command(build, parser, arguments)


if __name__ == "__main__":
    main()
