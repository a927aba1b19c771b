"""Slow learner with classifier alignment, SLCA (Zhang et al., 2023)."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from vrqa.joint.learner import Learner, Phase
from vrqa.spec import Spec

DRAWS_PER_SESSION = 20


class SLCA(Learner):
    """A slow backbone; then the head alone is refitted to draws from each session's Gaussian over [h; s]."""

    class Options(Spec):
        backbone_lr: float = Field(default=0.1, gt=0)
        align: bool = True

    means: Tensor
    roots: Tensor  # Cholesky factors of the covariances

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        sessions, width = len(self.course.sessions), self.model.width + 1
        self.register_buffer("means", torch.zeros(sessions, width))
        self.register_buffer("roots", torch.zeros(sessions, width, width))

    def phases(self) -> list[Phase]:
        slow = Phase(backbone_lr=self.options.backbone_lr)
        return [slow, Phase("align", backbone_lr=0)] if self.session_index and self.options.align else [slow]

    def start_phase(self) -> None:
        if self.phase.name == "align":
            self.end_session()  # the current session is aligned with the earlier ones

    def end_session(self) -> None:
        items = self.session.train
        rows = torch.cat([self.features_of(items).mean(1), self.scores_of(items)[:, None]], dim=1).double()
        # The ridge gives full rank with fewer items than dimensions.
        covariance = rows.T.cov(correction=int(len(rows) > 1)) + 1e-7 * torch.eye(rows.shape[1]).to(rows)
        self.means[self.session_index] = rows.mean(0)
        self.roots[self.session_index] = torch.linalg.cholesky(covariance)

    def draw(self) -> Tensor:
        means, roots = self.means[: self.session_index + 1], self.roots[: self.session_index + 1]
        noise = torch.randn(len(means), DRAWS_PER_SESSION, means.shape[1], device=self.device)
        return (means[:, None] + noise @ roots.mT).flatten(0, 1)

    def training_step(self, step: int) -> Tensor:
        if self.phase.name != "align":
            return super().training_step(step)
        rows = self.draw()
        return F.mse_loss(self.model.head(rows[:, None, :-1])[0], rows[:, -1])
