"""What our own small trunks are made of."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

QUIET = 0.03  # local contrast below this is not amplified


def convolution(inputs: int, outputs: int, stride: int = 1, size: int = 3) -> nn.Sequential:
    linear = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(linear, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _local_mean(values: Tensor) -> Tensor:
    """Over 5×5 pixels, by shifted sums, which a CPU runs far faster than a one-channel convolution."""
    padded = F.pad(values, (2, 2, 2, 2), mode="replicate")
    for axis in (2, 3):
        padded = sum(
            (padded.narrow(axis, shift, values.shape[axis]) for shift in range(1, 5)),
            padded.narrow(axis, 0, values.shape[axis]),
        )
    return padded / 25


def with_local_contrast(pictures: Tensor) -> tuple[Tensor, Tensor]:
    """Five planes: the colours, the normalised detail and the logarithm of its contrast. And that contrast itself."""
    grey = pictures.contiguous().mean(1, keepdim=True)
    detail = grey - _local_mean(grey)
    contrast = _local_mean(detail.abs()) + QUIET
    planes = torch.cat([pictures, detail / contrast, contrast.log() + 2], dim=1)
    return planes.contiguous(memory_format=torch.channels_last), contrast
