"""RL-ScanIQA's three levels of reward. Each function gives its level's terms by name, weighted."""

from typing import Any

import numpy as np
import torch
from pydantic import Field

from vrqa.objectives.losses import pair_losses
from vrqa.spec import Spec
from vrqa.sphere.geometry import GRID

EQUATOR_PRIOR = np.exp(-0.5 * np.abs(np.radians(GRID[:, 1]))).astype(np.float32)
TERMS = ("entropy", "change", "novelty", "equator", "coverage", "overlap", "error", "rank")
Terms = dict[str, np.ndarray]


class Rewards(Spec):
    """Weights of the terms, as the authors set them. `step`, `set` and `task` scale a whole level."""

    step: float = 1.0
    entropy: float = 0.5
    change: float = 1.0
    novelty: float = 1.0
    equator: float = 0.2
    set: float = 1.0
    coverage: float = 0.2
    overlap: float = 0.2
    task: float = 1.0
    error: float = 2.0
    rank: float = 2.0
    rank_temperature: float = Field(default=0.02, gt=0)  # the authors' is 1, as wide as the whole scale

    def weigh(self, level: float, **terms: np.ndarray) -> Terms:
        return {name: level * getattr(self, name) * values for name, values in terms.items()}


def step_rewards(
    viewports: np.ndarray, entropy: np.ndarray, similarity: np.ndarray, was_visited: np.ndarray, weights: Rewards
) -> Terms:
    """For each episode's new viewport, given its entropy and its SSIM with the one before."""
    terms = {"change": 1 - similarity, "novelty": 1 - was_visited, "equator": EQUATOR_PRIOR[viewports]}
    return weights.weigh(weights.step, entropy=entropy, **terms)


def set_rewards(visited: np.ndarray, weights: Rewards) -> Terms:
    """From the (scenes, K, 32) mask: what a scene's paths cover, and a path's mean Jaccard index with the others."""
    seen, count = visited.astype(np.float32), visited.shape[1]
    shared, sizes = seen @ seen.mT, seen.sum(2, keepdims=True)
    overlap = ((shared / (sizes + sizes.mT - shared)).sum(2) - 1) / max(1, count - 1)
    return weights.weigh(weights.set, coverage=seen.max(1).mean(1).repeat(count), overlap=-overlap.ravel())


def to_unit(scores: Any) -> Any:
    """From 1–5 to 0–1, the scale of the paper's rewards and margins."""
    return (scores - 1) / 4


def task_rewards(predicted: np.ndarray, scores: np.ndarray, others: np.ndarray, weights: Rewards) -> Terms:
    """Each path's squared error, and its rank loss against the scores of `others`, negated. Scores are on 0–1."""
    own, truth, rivals = (torch.tensor(part, dtype=torch.float32) for part in (predicted, scores, others))
    misranking = pair_losses(own[:, None], truth, rivals, rivals, weights.rank_temperature)[:, 0].numpy()
    return weights.weigh(weights.task, error=-np.square(predicted - scores), rank=-misranking)
