"""What our own small trunks are made of."""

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


def local_contrast(pictures: Tensor) -> tuple[Tensor, Tensor]:
    """The grey level less its neighbourhood's, and the size of that in the neighbourhood."""
    grey = pictures.contiguous().mean(1, keepdim=True)
    detail = grey - _local_mean(grey)
    return detail, _local_mean(detail.abs()) + QUIET
