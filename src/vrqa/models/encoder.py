"""Pixels to one feature vector a frame."""

from contextlib import nullcontext
from itertools import pairwise
from math import ceil, floor

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vrqa.errors import VrqaError
from vrqa.models.compact import CompactTrunk
from vrqa.models.exposure import ExposureTrunk
from vrqa.models.fidelity import FidelityTrunk
from vrqa.models.hardware import OUT_OF_MEMORY, uses_bf16
from vrqa.models.plugin_trunk import PluginTrunk
from vrqa.models.pseudocylindrical import PseudocylindricalResNet
from vrqa.models.specs import EncoderSpec, TrunkSpec
from vrqa.models.trunks import (
    FilterBank,
    TimmTrunk,
    Trunk,
    activated_norms,
    fold_batch_norms,
    keep_activations,
    taking_pictures,
)

PIXELS_PER_BATCH = {"cpu": 2**18, "cuda": 2**24}  # small batches keep a CPU's maps in its cache
SECTORS = 8
FAINT = 0.04  # below this, a sector's moments are taken as they are, and above it by their logarithm


class FrameEncoder(nn.Module):
    """(frames, views, height, width, 3) uint8 to (frames, features)."""

    precision = "auto"
    pixels_per_batch: int | None = None  # set once the device has run out of memory
    anchor: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("anchor", torch.zeros(()), persistent=False)

    @torch.no_grad()
    def encode(self, pixels: np.ndarray) -> np.ndarray:
        """`forward` for any number of frames, from and to the host."""
        device, parts, done = self.anchor.device, list[Tensor](), 0
        while done < len(pixels):
            batch = pixels[
                done : done + max(1, (self.pixels_per_batch or PIXELS_PER_BATCH[device.type]) * 3 // pixels[0].size)
            ]
            try:
                with torch.autocast(device.type, enabled=False):
                    parts.append(self(torch.tensor(batch).to(device)))
                done += len(batch)
            except torch.OutOfMemoryError as error:
                if len(batch) == 1:
                    raise VrqaError(OUT_OF_MEMORY) from error
                self.pixels_per_batch = batch.size // 3 // 2
        features = torch.cat(parts).cpu().numpy()
        if not np.isfinite(features).all():
            raise VrqaError("the encoder gave features that are not finite")
        return features


def _widened(feature_map: Tensor) -> Tensor:
    """Half precision is too coarse to pool in."""
    return feature_map.to(torch.promote_types(feature_map.dtype, torch.float32))


def moments(feature_map: Tensor) -> Tensor:
    """Spatial mean and deviation of (batch, channels, ...)."""
    values = _widened(feature_map)
    space = tuple(range(2, values.ndim))
    mean = values.mean(space, keepdim=True)
    deviation = ((values - mean).square().mean(space) + 1e-8).sqrt()
    return torch.cat([mean.flatten(1), deviation], dim=1)


def _front(feature_map: Tensor) -> Tensor:
    """The middle half of both axes: what a viewer faces at the starting point."""
    height, width = feature_map.shape[2:]
    return feature_map[:, :, height // 4 : height - height // 4, width // 4 : width - width // 4]


def _sectors(feature_map: Tensor) -> Tensor:
    """(batch, SECTORS, 2·channels) moments of upright strips. A 2:1 map's keep to within 45° of its equator."""
    height, width = feature_map.shape[2:]
    band = feature_map[:, :, height // 4 : height - height // 4] if width > 1.5 * height else feature_map
    edges = np.arange(SECTORS + 1) * width / SECTORS
    return torch.stack([moments(band[..., floor(left) : ceil(right)]) for left, right in pairwise(edges)], dim=1)


def _trunk(trunk: TrunkSpec, spec: EncoderSpec, pretrained: bool) -> Trunk:
    if trunk.name == "filters":
        return FilterBank()
    if trunk.name == "fidelity":
        return FidelityTrunk(trunk.weights, pretrained, spec.depth)
    if trunk.name == "compact":
        return CompactTrunk(trunk.weights, pretrained)
    if trunk.name == "exposure":
        return ExposureTrunk(trunk.weights, pretrained)
    if spec.pseudocylindrical:
        return PseudocylindricalResNet(trunk.name, trunk.weights, pretrained, spec.depth)
    if trunk.is_plugin:
        return PluginTrunk(trunk.name, trunk.weights, spec.options, seeded=spec.frozen)
    return TimmTrunk(trunk.name, trunk.weights, pretrained, spec.depth)


class Branch(nn.Module):
    """One trunk with its input scaling: (batch, height, width, 3) uint8 to its pooled stages' maps."""

    gain: Tensor
    offset: Tensor

    def __init__(self, trunk: TrunkSpec, spec: EncoderSpec, pretrained: bool) -> None:
        super().__init__()
        self.name, self.zoom, self.frozen = trunk.name, trunk.zoom, spec.frozen
        self.trunk = _trunk(trunk, spec, pretrained)
        self.channels = self.trunk.channels[-1:] if spec.pooling.startswith("last") else self.trunk.channels
        self.vectors = (self.trunk.vectors or [False] * len(self.channels))[-len(self.channels) :]
        if isinstance(self.trunk, PseudocylindricalResNet):
            self.trunk.returned_stages = len(self.channels)
        mean, std = (torch.as_tensor(part, dtype=torch.float32) for part in (self.trunk.mean, self.trunk.std))
        self.register_buffer("gain", 1 / (255 * std.flatten()), persistent=False)
        self.register_buffer("offset", -mean.flatten() / std.flatten(), persistent=False)
        if spec.frozen and not trunk.is_plugin:
            if isinstance(self.trunk, TimmTrunk):
                fold_batch_norms(self.trunk.eval())
            self.trunk.to(memory_format=torch.channels_last)
        self.activated_norms = activated_norms(self.trunk)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        pictures = torch.addcmul(self.offset, pixels, self.gain).permute(0, 3, 1, 2)
        if self.zoom != 1:
            pictures = F.interpolate(pictures, scale_factor=self.zoom, mode="bilinear", antialias=True)
        # In fp32, a CPU's weight gradients are far slower channels-last.
        if not (self.frozen or torch.is_autocast_enabled(pixels.device.type) or pixels.is_cuda):
            pictures = pictures.contiguous()
        keep_activations(self.trunk, self.activated_norms)
        with taking_pictures(self.name, pictures):
            maps = self.trunk(pictures)[-len(self.channels) :]
        if [feature_map.shape[1] for feature_map in maps] != self.channels:
            raise VrqaError(f"the number of features that {self.name} gives depends on the picture's size; pool them")
        return maps


class Encoder(FrameEncoder):
    """Pooled maps of one or more trunks. A frame's views are concatenated."""

    def __init__(self, spec: EncoderSpec, pretrained: bool = True) -> None:
        super().__init__()
        self.spec = spec
        branches = [Branch(trunk, spec, pretrained) for trunk in spec.trunks]
        self.branches = nn.ModuleList(branches)
        outputs = [output for branch in branches for output in zip(branch.channels, branch.vectors, strict=True)]
        has_sectors = spec.pooling == "sectors"
        per_channel = (1 if spec.pooling == "last" else 2) * (SECTORS if has_sectors else 2 if spec.front else 1)
        self.features_per_view = sum(channels * (1 if is_vector else per_channel) for channels, is_vector in outputs)
        self.gives_vectors = any(is_vector for _, is_vector in outputs)
        if has_sectors and self.gives_vectors:
            raise VrqaError("encoder.pooling=sectors needs a backbone that gives feature maps, not vectors")
        if spec.frozen:
            self.eval().requires_grad_(False)

    def maps(self, pixels: Tensor) -> list[Tensor]:
        """Feature maps of (batch, height, width, 3) uint8 pictures.

        An encoder that trains follows its caller's autocast. A frozen one keeps the precision of its cache.
        """
        device = pixels.device.type
        follows = torch.is_autocast_enabled(device) and not self.spec.frozen
        bf16 = uses_bf16(self.precision, pixels.device) and self.anchor.dtype == torch.float32
        with nullcontext() if follows else torch.autocast(device, torch.bfloat16, enabled=bf16):
            return [feature_map for branch in self.branches for feature_map in branch(pixels)]

    def pool(self, maps: list[Tensor]) -> Tensor:
        """A plug-in's vectors are pooled already, and come last as they are."""
        if self.spec.pooling == "sectors":
            return (torch.cat(list(map(_sectors, maps)), dim=2) / FAINT).asinh().flatten(1)
        vectors = [_widened(output) for output in maps if output.ndim == 2]
        regions = [output for output in maps if output.ndim > 2]
        regions += [_front(feature_map) for feature_map in regions if self.spec.front]
        if self.spec.pooling == "last":
            return torch.cat([_widened(region).mean((2, 3)) for region in regions] + vectors, dim=1)
        return torch.cat([self.signed_sqrt(moments(region)) for region in regions] + vectors, dim=1)

    def signed_sqrt(self, pooled: Tensor) -> Tensor:
        """The signed square root, against heavy tails."""
        return pooled if self.spec.pooling == "raw-stages" else pooled * (pooled.abs() + 1e-3).rsqrt()

    def forward(self, pixels: Tensor) -> Tensor:
        return self.pool(self.maps(pixels.flatten(0, 1))).reshape(len(pixels), -1).to(self.anchor.dtype)
