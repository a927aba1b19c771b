"""The control that learns neither where to look nor how to score."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from vrqa.models.heads import Gaussian, Head, as_batches
from vrqa.models.viewports import CANDIDATES, ViewportFeatures, less_band_median

WORST = CANDIDATES // 8


class FormulaHead(Head):
    """The formula of `vrqa synth`'s labels, on the VMAF that `fidelity` finds each view to have lost beyond its band.

    The first feature must be that estimate. Only a line to the labels' scale is fitted, which changes no rank.
    """

    closed_form = True
    line: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("line", torch.zeros(2))

    def summarise(self, features: Tensor) -> Tensor:
        roots = ViewportFeatures.unpack(features).viewports[..., :1]
        lost = less_band_median(roots * roots.abs())[..., 0]
        return (lost.mean(2) + lost.topk(WORST).values.mean(2)).mean(1, keepdim=True)

    def fit(self, features: Tensor | Iterable[Tensor], scores: Tensor) -> None:
        lost = torch.cat([self.summarise(batch)[:, 0] for batch in as_batches(features)])
        slope = np.abs(np.polyfit(lost.cpu().double().numpy(), scores.cpu().numpy(), 1)[0])
        self.line.copy_(torch.stack([scores.mean() + slope * lost.mean(), lost.new_tensor(slope)]))

    def forward(self, features: Tensor) -> Gaussian:
        scores = self.line[0] - self.line[1] * self.summarise(features)[:, 0]
        return scores, torch.zeros_like(scores)
