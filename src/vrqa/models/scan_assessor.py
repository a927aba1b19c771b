"""Assessors: from the viewports along a path to its score. Shapes are named as in `scan_policy`."""

import torch
from torch import Tensor, nn

from vrqa.models.heads import MID_SCALE, Standardise
from vrqa.models.scan_policy import Observation, along
from vrqa.models.specs import ScanSpec
from vrqa.models.viewports import ViewportFeatures, less_band_median, with_band_difference, with_surroundings


def projection(features: int, spec: ScanSpec) -> nn.Sequential:
    return nn.Sequential(Standardise(features), nn.Linear(features, spec.width), nn.GELU(), nn.Dropout(spec.dropout))


class Assessor(nn.Module):
    """Attention pooling along each path, then an MLP with the global descriptor."""

    def __init__(self, features: int, spec: ScanSpec) -> None:
        super().__init__()
        self.reference, self.surround, width = spec.reference, spec.surround, spec.width
        self.viewport = projection(features * {"none": 1, "bands": 2}.get(spec.reference, 3), spec)
        self.overview = projection(features, spec)
        self.from_viewport, self.from_overview = nn.Linear(width, width), nn.Linear(width, width)
        self.attend = nn.Linear(width, 1, bias=False)
        self.temporal = nn.GRU(width, width, spec.recurrent, batch_first=True) if spec.recurrent else None
        pooled = 3 if spec.reference == "glances" else 2
        self.regress = nn.Sequential(nn.Linear(pooled * width, width), nn.GELU(), nn.Linear(width, 1))

    def in_context(self, features: ViewportFeatures) -> Tensor:
        """Each viewport's features, and beside them what the rest of its scene makes of them."""
        views, glances = features.viewports, features.glances
        if self.reference == "bands":
            views = with_band_difference(views)
        elif self.reference == "zigzag":
            views = torch.cat([with_band_difference(views, stride=2), less_band_median(glances)], dim=-1)
        elif self.reference == "glances":
            views = torch.cat([views, with_band_difference(glances)], dim=-1)
        return with_surroundings(views, self.surround) if self.surround else views

    def project(self, features: ViewportFeatures) -> Observation:
        return Observation(self.viewport(self.in_context(features)), self.overview(features.overview.mean(1)))

    def forward(self, observation: Observation, paths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, K) scores and (B, K, T) attention."""
        context, seen = self.from_overview(observation.overview)[:, None, None], along(paths, observation.candidates)
        if self.temporal:
            seen = seen + self.temporal(seen.flatten(0, 1))[0].view_as(seen)
            relevance = self.attend((self.from_viewport(seen) + context).tanh())
        else:  # once for each candidate, and not for each visit
            relevance = along(paths, self.attend((self.from_viewport(observation.candidates) + context).tanh()))
        attention = relevance.softmax(2)
        parts = [(attention * seen).sum(2), observation.overview[:, None].expand(-1, paths.shape[1], -1)]
        if self.reference == "glances":  # the path's other views are the only ones to compare with at full size
            parts.append(seen.mean(2))
        return self.regress(torch.cat(parts, dim=-1))[..., 0] + MID_SCALE, attention[..., 0]
