"""Training losses on (items,) scores."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def correlation_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """1 − PLCC (ASAL's Eq. 6). A constant or one-item batch gives 1 and a finite gradient."""
    prediction, target = prediction - prediction.mean(), target - target.mean()
    norms = (prediction.square().sum() + 1e-8) * (target.square().sum() + 1e-8)
    return 1 - (prediction * target).sum() * norms.rsqrt()


def error_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """Half the mean squared error (ASAL's Eq. 7)."""
    return F.mse_loss(prediction, target) / 2


def listwise_rank_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """1 − SRCC, with sigmoids in place of the predictions' comparisons."""
    soft_ranks = torch.sigmoid(4 * (prediction[:, None] - prediction)).sum(1)
    return correlation_loss(soft_ranks, (target[:, None] - target).sign().sum(1))


def score_loss(prediction: Tensor, target: Tensor, weights: Any) -> Tensor:
    """The sum of the terms, weighted by the `loss.*` settings."""
    terms = (
        (weights.correlation, correlation_loss),
        (weights.error, error_loss),
        (weights.absolute, F.l1_loss),
        (weights.rank, listwise_rank_loss),
    )
    return sum((weight * term(prediction, target) for weight, term in terms if weight), 0 * prediction.sum())


def pair_losses(prediction: Tensor, target: Tensor, others: Tensor, their_target: Tensor, temperature: float) -> Tensor:
    """Mean logistic rank loss of each (items, K) prediction against the predictions of `others`.

    It goes on pushing a pair apart until their gap is several temperatures, and so stretches any narrower scale.
    """
    order = (target[:, None] - their_target).sign()[:, None]
    losses = F.softplus(-order * (prediction[..., None] - others), beta=1 / temperature) * order.abs()
    return losses.sum(2) / order.abs().sum(2).clamp_min(1)
