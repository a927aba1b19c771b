"""The `compact` trunk: a small ImageNet network for content, beside a smaller one that estimates distortions."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from vrqa.models.estimates import ESTIMATES
from vrqa.models.layers import convolution, with_local_contrast
from vrqa.models.trunks import Trunk, load_shipped

CONTENT_NETWORK = "tf_efficientnet_b0.ns_jft_in1k"
CONTENT_CHANNELS = (24, 40, 80, 112, 192)  # of its second to sixth stages
WINDOW, CELL = 128, 16  # pixels


class DistortionBranch(nn.Module):
    """Normalised pictures to maps of fine, middling and coarse texture, and each window's summary and logits."""

    channels = (48, 64, 96, 64, len(ESTIMATES))

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(convolution(5, 32, 2), convolution(32, 32, 2), convolution(32, 48))
        self.middle = nn.Sequential(convolution(48, 64, 2), convolution(64, 64))
        self.coarse = nn.Sequential(convolution(64, 96, 2), convolution(96, 96))
        self.spread = convolution(96, 192, size=1)
        self.summary = nn.Sequential(convolution(192, 128, size=1), convolution(128, 64, size=1))
        self.estimate = nn.Conv2d(64, len(ESTIMATES), 1)

    def forward(self, pictures: Tensor) -> list[Tensor]:
        fine = self.fine(with_local_contrast(pictures)[0])
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        window = [min(WINDOW // CELL, side) for side in coarse.shape[2:]]
        summary = self.summary(F.avg_pool2d(self.spread(coarse), window, WINDOW // CELL // 2))
        return [fine, middle, coarse, summary, self.estimate(summary)]


class CompactTrunk(Trunk):
    """Its maps are those of CONTENT_NETWORK, then those of the branch, whose estimates come last."""

    def __init__(self, weights: str | None = None, pretrained: bool = True) -> None:
        import timm

        super().__init__()
        network: Any = timm.create_model(CONTENT_NETWORK)
        self.stem, self.stages = nn.Sequential(network.conv_stem, network.bn1), network.blocks[:6]
        self.branch = DistortionBranch()
        self.channels = [*CONTENT_CHANNELS, *self.branch.channels]
        if pretrained:
            load_shipped(self, "compact", weights)

    def forward(self, pictures: Tensor) -> list[Tensor]:
        maps = [self.stem(pictures)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        *textures, logits = self.branch(pictures)
        return [*maps[-len(CONTENT_CHANNELS) :], *textures, logits.sigmoid()]
