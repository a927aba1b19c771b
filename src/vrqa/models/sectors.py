"""A closed-form head that learns from every sector of every frame.

A clip's sectors show different things at much the same quality. A ridge that must give them all the clip's score
therefore learns to ignore content, which a few dozen scenes could not teach it.
"""

import math
from collections.abc import Iterable

from torch import Tensor

from vrqa.models.encoder import SECTORS
from vrqa.models.heads import Gaussian, Head, as_batches
from vrqa.models.ridge import StreamingRidge
from vrqa.models.specs import RidgeSpec

WORST_SHARE = 0.25
WORST_DEVIATIONS = 1.271  # how far the lowest quarter of a Gaussian lies below its mean


def _by_sector(features: Tensor) -> Tensor:
    """(clips, frames, SECTORS·width) to (clips, frames·SECTORS, width)."""
    return features.unflatten(2, (SECTORS, -1)).flatten(1, 2)


class SectorHead(Head):
    """Scores each sector, and a clip halfway between the mean of its sectors and the mean of the worst quarter."""

    closed_form = accumulates = True

    def __init__(self, width: int, spec: RidgeSpec) -> None:
        super().__init__()
        self.sectors = StreamingRidge(width // SECTORS, spec.strength)
        self.clips = StreamingRidge(width // SECTORS)  # never solved: its statistics give the scale

    def summarise(self, features: Tensor) -> Tensor:
        return _by_sector(features).mean(1)

    def fit(self, features: Tensor | Iterable[Tensor], scores: Tensor) -> None:
        done = 0
        for batch in map(_by_sector, as_batches(features)):
            own = scores[done : (done := done + len(batch))]
            self.sectors.update(batch.flatten(0, 1), own.repeat_interleave(batch.shape[1]))
            self.clips.update(batch.mean(1), own)
        self.sectors.posterior()

    def forward(self, features: Tensor) -> Gaussian:
        sectors, posterior = _by_sector(features), self.sectors.posterior()
        scores, std = (part.view(sectors.shape[:2]) for part in self.sectors(sectors.flatten(0, 1)))
        worst = scores.topk(math.ceil(WORST_SHARE * scores.shape[1]), largest=False).values
        weights = posterior.gain * posterior.weights[:-1]
        (between, covariance), (total, _) = (part.covariance_along(weights) for part in (self.clips, self.sectors))
        usual_gap = WORST_DEVIATIONS * math.sqrt(max(total - between, 0))
        pooled = (scores.mean(1) + worst.mean(1) + usual_gap) / 2
        # One sector is noisier than a whole clip, so weights that suit it draw a clip too far towards the mean.
        slope = covariance / between if between > 1e-12 else 1
        return posterior.offset + slope * (pooled - posterior.offset), std.mean(1)
