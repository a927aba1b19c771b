"""Bayesian ridge regression that keeps only sufficient statistics.

The statistics are the count, mean and scatter matrix of [features, score]. They add up over sessions in any
order to those of all items together. Scaling, penalty and noise level are functions of the statistics alone.
"""

import math
from typing import Any

import numpy as np
import torch
from scipy.linalg import blas, lapack
from torch import Tensor, nn
from torch.nn import functional as F

from vrqa.models.bayesian_linear import BayesianLinear
from vrqa.models.heads import Gaussian, Head
from vrqa.models.specs import RidgeSpec

# Times the number of features. Evidence takes items as independent, so items of one scene pull it far too low:
# hence the floor, at which the prior weighs as much as one item does along its own direction.
PENALTIES = np.logspace(0, 3, 31)
FOURIER_PAIRS = 512


class StreamingRidge(nn.Module):
    """Maps (items, width) features to the predictive mean and standard deviation."""

    count: Tensor
    mean: Tensor
    scatter: Tensor  # the upper triangle, in LAPACK's packed order

    def __init__(self, width: int, strength: float = 1.0) -> None:
        super().__init__()
        self.width, self.strength = width, strength
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(width + 1, dtype=torch.float64))
        self.register_buffer("scatter", torch.zeros((width + 1) * (width + 2) // 2, dtype=torch.float64))
        self._solved: list[BayesianLinear] = []  # in a list, to keep it out of the state_dict

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._solved.clear()
        super()._load_from_state_dict(*arguments, **options)

    def _unpacked(self) -> np.ndarray:
        return lapack.dtpttr(self.width + 1, self.scatter.cpu().numpy())[0]

    def update(self, features: Tensor, scores: Tensor) -> None:
        """Add items, by Chan's formula for merging scatter matrices."""
        rows = torch.cat([features.double(), scores.double()[:, None]], dim=1).to(self.mean.device)
        total = self.count + len(rows)
        shift = rows.mean(0) - self.mean
        deviations = torch.cat([rows - rows.mean(0), shift[None] * (self.count * len(rows) / total).sqrt()])
        merged = blas.dsyrk(1.0, deviations.cpu().numpy().T, beta=1.0, c=self._unpacked(), overwrite_c=True)
        self.scatter.copy_(torch.from_numpy(lapack.dtrttp(merged)[0]))
        self.mean += shift * len(rows) / total
        self.count.copy_(total)
        self._solved.clear()

    def covariance_along(self, weights: np.ndarray) -> tuple[float, float]:
        """Over all items, the variance of weights·features, and its covariance with the score."""
        product = blas.dspmv(self.width + 1, 1 / float(self.count), self.scatter.cpu().numpy(), np.append(weights, 0))
        return float(product[:-1] @ weights), float(product[-1])

    def posterior(self) -> BayesianLinear:
        if not self._solved:
            self._solved.append(self._solve())
        return self._solved[0]

    def _solve(self) -> BayesianLinear:
        scatter, count = self._unpacked(), float(self.count)
        std = np.sqrt(scatter.diagonal()[:-1] / count)
        gain = 1 / (std + 0.1 * std.mean() + 1e-9)
        cross, score_scatter = scatter[:-1, -1] * gain, float(scatter[-1, -1])
        # The rank is at most the count, so a pivoted factor leaves only a small matrix to diagonalise.
        factor, pivots, rank, _ = lapack.dpstrf(scatter, overwrite_a=True)
        root = np.triu(factor[: min(rank, int(count))])[:, np.argsort(pivots)][:, :-1] * gain
        eigenvalues, rotation = np.linalg.eigh(root @ root.T)
        kept = eigenvalues > 1e-11 * eigenvalues.max(initial=0)
        eigenvalues = eigenvalues[kept]
        basis = root.T @ (rotation[:, kept] / np.sqrt(eigenvalues))
        explained = basis.T @ cross

        def residual(penalty: np.ndarray) -> np.ndarray:
            return (score_scatter - (explained**2 / (eigenvalues + penalty)).sum(-1)).clip(1e-12)

        # The penalty of greatest evidence, with the noise variance at its own best value.
        candidates = PENALTIES[:, None] * self.width
        cost = (count - 1) * np.log(residual(candidates)) + np.log1p(eigenvalues / candidates).sum(1)
        penalty = candidates[cost.argmin()] * self.strength
        basis = np.pad(basis, ((0, 1), (0, 0)))  # the constant's weight, known to within noise / count
        return BayesianLinear(
            centre=self.mean[:-1].cpu().numpy().copy(),
            gain=gain,
            weights=basis @ (explained / (eigenvalues + penalty)),
            directions=basis * np.sqrt(eigenvalues / (eigenvalues + penalty)),
            offset=float(self.mean[-1]),
            constant=math.sqrt(penalty[0] / count),
            penalty=penalty[0],
            noise_variance=float(residual(penalty)) / max(count - 1, 1),
        )

    def forward(self, features: Tensor) -> Gaussian:
        mean, std = self.posterior()(features.detach().cpu().double().numpy())
        return torch.from_numpy(mean).to(features), torch.from_numpy(std).to(features)


class FourierFeatures(nn.Module):
    """A fixed random map whose inner products approximate a Gaussian kernel (Rahimi and Recht, 2007)."""

    frequencies: Tensor

    def __init__(self, width: int, pairs: int, length: float) -> None:
        super().__init__()
        draws = torch.randn(width, pairs, generator=torch.Generator().manual_seed(0))
        self.register_buffer("frequencies", draws / (length * math.sqrt(width)))

    def forward(self, features: Tensor) -> Tensor:
        phases = features @ self.frequencies
        return torch.cat([phases.cos(), phases.sin()], dim=1)


class RidgeHead(Head):
    """The ridge on a clip's mean features and, with `spread`, their deviation over time."""

    closed_form = accumulates = True

    def __init__(self, width: int, spec: RidgeSpec) -> None:
        super().__init__()
        self.spread = spec.spread
        width *= 2 if spec.spread else 1
        self.fold = math.ceil(width / spec.max_features)
        width = math.ceil(width / self.fold)
        self.lift = FourierFeatures(width, FOURIER_PAIRS, spec.kernel) if spec.kernel else nn.Identity()
        self.ridge: StreamingRidge = StreamingRidge(2 * FOURIER_PAIRS if spec.kernel else width, spec.strength)

    def summarise(self, features: Tensor) -> Tensor:
        summary = features.mean(1)
        if self.spread:
            summary = torch.cat([summary, features.std(1, correction=0)], dim=1)
        # Averaging neighbouring channels is a fixed projection that bounds the size of the statistics.
        return self.lift(F.avg_pool1d(summary[:, None], self.fold, ceil_mode=True)[:, 0])

    def update(self, summaries: Tensor, scores: Tensor) -> None:
        self.ridge.update(summaries, scores)
        self.ridge.posterior()  # solving is part of learning, not of the first prediction

    def forward(self, features: Tensor) -> Gaussian:
        return self.ridge(self.summarise(features))
