"""The `fidelity` trunk: a small network that estimates each window's kind of distortion, and its cost."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vrqa.models.layers import convolution, with_local_contrast
from vrqa.models.trunks import STAGES, Trunk, load_shipped

WINDOW, STEP = 96, 32  # pixels
DISTORTION_KINDS = ("none", "h264", "hevc", "vp9", "jpeg", "blur", "downscale", "noise", "stitching")
CELL = 8  # pixels to one position of the coarse map
FADE = 24 / 255  # how far from black or white a pixel still counts as near it


def _windows(coarse: Tensor) -> tuple[list[int], int]:
    """The size and the stride of windows, in cells."""
    return [min(WINDOW // CELL, side) for side in coarse.shape[2:]], STEP // CELL


class FidelityTrunk(Trunk):
    """Its stages are fine and coarse texture, a summary of each window, and the VMAF lost to each distortion."""

    mean, std = (0.5, 0.5, 0.5), (0.25, 0.25, 0.25)

    def __init__(self, weights: str | None = None, pretrained: bool = True, depth: int = STAGES) -> None:
        super().__init__()
        self.channels = [32, 64, 64, len(DISTORTION_KINDS) + 5][:depth]
        self.fine = nn.Sequential(convolution(5, 16, 2), convolution(16, 32, 2), convolution(32, 32))
        self.coarse = nn.Sequential(convolution(32, 48, 2), convolution(48, 64), convolution(64, 64))
        self.spread = convolution(64, 128, size=1)
        self.summary = nn.Sequential(convolution(128, 128, size=1), convolution(128, 64, size=1))
        self.estimate = nn.Conv2d(64, 1 + len(DISTORTION_KINDS), 1)
        if pretrained:
            load_shipped(self, "fidelity", weights)

    def _stages(self, pictures: Tensor) -> tuple[list[Tensor], Tensor]:
        """Three stages and the estimates, and the local contrast."""
        planes, contrast = with_local_contrast(pictures)
        fine = self.fine(planes)
        coarse = self.coarse(fine)
        summary = self.summary(F.avg_pool2d(self.spread(coarse), *_windows(coarse)))
        return [fine, coarse, summary, self.estimate(summary)], contrast

    def predict(self, windows: Tensor) -> Tensor:
        """For whole pictures of WINDOW pixels: the share of VMAF lost, then each distortion's logit."""
        return self._stages(windows)[0][-1].flatten(1)

    def forward(self, pictures: Tensor) -> list[Tensor]:
        pictures = pictures.contiguous()
        (*stages, estimate), contrast = self._stages(pictures)
        lost, logits = estimate.split([1, len(DISTORTION_KINDS)], dim=1)
        window = _windows(stages[1])
        texture = F.avg_pool2d(F.avg_pool2d(contrast, CELL, ceil_mode=True), *window)
        # One window cannot tell a wrong exposure from a dull scene, so the head gets the evidence and no verdict.
        ends = torch.cat([-pictures.amin(1, keepdim=True), pictures.amax(1, keepdim=True)], dim=1)
        ends = F.max_pool2d(F.max_pool2d(ends, CELL, ceil_mode=True), *window)
        nearness = ((ends * self.std[0] - 0.5) / FADE).exp()
        last = torch.cat([lost, lost * logits.softmax(1), lost * texture, texture, nearness], dim=1)
        return [*stages, last][: len(self.channels)]
