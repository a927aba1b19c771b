"""The `exposure` trunk: a tiny network that sees the whole view, and estimates where it is washed out or dimmed."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vrqa.models.layers import convolution
from vrqa.models.trunks import Trunk, load_shipped

ROWS = 56  # of cells, whatever the picture's size
FLOOR = 0.02  # grey levels closer than this to black, to white or to each other count as equal


def tone_planes(pictures: Tensor) -> Tensor:
    """(batch, 5, ROWS, columns) from pictures on 0–1: each cell's mean colour, its darkest and its brightest value."""
    pictures = pictures.contiguous()
    cells = (ROWS, max(1, round(ROWS * pictures.shape[3] / pictures.shape[2])))
    darkest, brightest = pictures.amin(1, keepdim=True), pictures.amax(1, keepdim=True)
    ends = [-F.adaptive_max_pool2d(-darkest, cells), F.adaptive_max_pool2d(brightest, cells)]
    return torch.cat([F.adaptive_avg_pool2d(pictures, cells), *ends], dim=1)


class ExposureTrunk(Trunk):
    """Its one stage maps the share of contrast that is lost towards white, and towards black."""

    mean, std = (0, 0, 0), (1, 1, 1)

    def __init__(self, weights: str | None = None, pretrained: bool = True) -> None:
        super().__init__()
        self.channels = [2]
        widths = ((8, 16, 2), (16, 32, 2), (32, 32, 1), (32, 48, 2), (48, 48, 1))
        self.local = nn.Sequential(*(convolution(*layer) for layer in widths))
        self.context = nn.Conv2d(96, 48, 1)
        self.estimate = nn.Sequential(convolution(48, 48), nn.Conv2d(48, 2, 1))
        if pretrained:
            load_shipped(self, "exposure", weights)

    def logits(self, planes: Tensor) -> Tensor:
        darkest, brightest = planes[:, 3:4], planes[:, 4:]
        gaps = torch.cat([darkest, 1 - brightest, brightest - darkest], dim=1).clamp_min(0)
        inputs = torch.cat([4 * planes - 2, (gaps + FLOOR).log() + 2], dim=1)
        local = self.local(inputs.contiguous(memory_format=torch.channels_last))
        whole = torch.cat([local.mean((2, 3), keepdim=True), local.amax((2, 3), keepdim=True)], dim=1)
        return self.estimate(local + self.context(whole))

    def forward(self, pictures: Tensor) -> list[Tensor]:
        return [self.logits(tone_planes(pictures)).sigmoid()]
