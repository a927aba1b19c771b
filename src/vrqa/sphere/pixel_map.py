"""Fixed, sparse, linear maps from the pixels of one feature map to those of another."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class _Bags(NamedTuple):
    """For each pixel of the result, the weighted pixels that it sums, as `embedding_bag` takes them."""

    pixels: Tensor
    starts: Tensor
    weights: Tensor

    @classmethod
    def of(cls, targets: Tensor, sources: Tensor, weights: Tensor, size: int, device: torch.device) -> "_Bags":
        targets, order = targets.sort(stable=True)
        starts = torch.searchsorted(targets, torch.arange(size))
        return cls(sources[order].int().to(device), starts.int().to(device), weights[order].float().to(device))

    def sum(self, pixels: Tensor) -> Tensor:
        batch, count, channels = pixels.shape
        pictures = torch.arange(batch, dtype=torch.int32, device=pixels.device)[:, None]
        return F.embedding_bag(
            (self.pixels + pictures * count).flatten(),
            pixels.detach().reshape(-1, channels).contiguous(),
            (self.starts + pictures * len(self.pixels)).flatten(),
            mode="sum",
            per_sample_weights=self.weights.to(pixels.dtype).repeat(batch),
        )


class _Mapping(torch.autograd.Function):
    """The gradient is gathered too, by the transposed map. Autograd would scatter it, which is far slower."""

    @staticmethod
    def forward(context: Any, pixels: Tensor, bags: _Bags, transposed: _Bags) -> Tensor:
        context.transposed, context.shape = transposed, pixels.shape
        return bags.sum(pixels)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.transposed.sum(gradient.unflatten(0, (context.shape[0], -1))).view(context.shape), None, None


class PixelMap:
    """Takes (batch, channels, rows, columns), and gives the same in channels-last order."""

    def __init__(self, sources: Tensor, weights: Tensor, pixels: int, device: torch.device) -> None:
        """`sources` and `weights` are (rows, columns, taps) of the result, and count the input's `pixels` by rows."""
        self.shape, is_used = sources.shape[:2], weights != 0
        targets = torch.arange(self.shape.numel()).view(*self.shape, 1).expand_as(sources)[is_used]
        self.bags = _Bags.of(targets, sources[is_used], weights[is_used], self.shape.numel(), device)
        self.transposed = _Bags.of(sources[is_used], targets, weights[is_used], pixels, device)

    def __call__(self, feature_map: Tensor) -> Tensor:
        mapped = _Mapping.apply(feature_map.permute(0, 2, 3, 1).flatten(1, 2), self.bags, self.transposed)
        return mapped.unflatten(0, (-1, *self.shape)).permute(0, 3, 1, 2)
