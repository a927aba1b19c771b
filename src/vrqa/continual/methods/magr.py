"""Manifold-aligned graph regularisation, MAGR (Zhou et al., 2024)."""

import copy
import math

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from vrqa.continual.memory import ReplayMemory, representatives
from vrqa.joint.learner import Batch, Learner, Phase, evaluating
from vrqa.models.quality import QualityModel
from vrqa.settings.recipe import Recipe
from vrqa.spec import Spec


def _divergence(first: Tensor, second: Tensor) -> Tensor:
    """Symmetric KL divergence in bits between row softmaxes, summed over rows."""
    p, q = first.log_softmax(1), second.log_softmax(1)
    return ((p.exp() - q.exp()) * (p - q)).sum() / (2 * math.log(2))


def graph_loss(features: Tensor, scores: Tensor, old_count: int) -> Tensor:
    """Angles between features should mirror gaps between scores: overall, and in each old/new block."""
    unit = F.normalize(features, dim=1)
    cosines = (unit[:, None] * unit).sum(2).to(scores)  # no matrix product, which mixed precision would round to ±1
    angles = cosines.clamp(-1 + 1e-7, 1 - 1e-7).arccos()
    gaps = (scores[:, None] - scores).abs()
    halves = (slice(0, old_count), slice(old_count, None))
    blocks = (_divergence(angles[rows, columns], gaps[rows, columns]) for rows in halves for columns in halves)
    return sum(blocks, _divergence(angles, gaps))


class MAGR(Learner):
    """Replays stored features through a projector that follows the backbone's drift."""

    class Options(Spec):
        graph: float = Field(default=1.0, ge=0)
        backbone_lr: float = Field(default=0.01, gt=0)

    def __init__(self, model: QualityModel, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        width = self.model.width
        self.memory = ReplayMemory(self.recipe.memory.size, features=torch.empty(width), scores=torch.empty(()))
        self.drift = nn.Sequential(nn.Linear(width, 256), nn.ReLU(), nn.Linear(256, width), nn.ReLU())
        self.previous = copy.deepcopy(self.model).requires_grad_(False)

    def phases(self) -> list[Phase]:
        return [Phase(backbone_lr=self.options.backbone_lr if self.session_index else 1)]

    def start_session(self) -> None:
        self.previous.load_state_dict(self.model.state_dict())

    def stored_bytes(self) -> int:
        """The previous backbone is copied when a session starts, so it need not be stored."""
        return super().stored_bytes() - sum(tensor.nbytes for tensor in self.previous.state_dict().values())

    def project(self, features: Tensor) -> Tensor:
        return features + self.drift(features)

    def projector_loss(self, batch: Batch) -> Tensor:
        with evaluating(self.previous):
            earlier = self.previous.features(batch.clips).mean(1)
        return F.mse_loss(self.project(earlier), batch.features.mean(1).detach())

    def extra_loss(self, batch: Batch) -> Tensor | float:
        if not len(self.memory):
            return 0.0
        old = self.memory.draw(self.recipe.memory.batch)
        replayed, scores = self.project(old["features"]), torch.cat([old["scores"], batch.scores])
        graph = graph_loss(torch.cat([replayed, batch.features.mean(1)]), scores, len(replayed))
        replay = self.task_loss(self.model.head(replayed[:, None]), old["scores"])
        return replay + self.projector_loss(batch) + self.options.graph * graph

    def end_session(self) -> None:
        self.memory["features"].copy_(self.project(self.memory["features"]))
        items = representatives(self)
        self.memory.offer(features=self.features_of(items).mean(1), scores=self.scores_of(items))
