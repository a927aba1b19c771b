"""Replay of frozen features, in as many bytes as the ridge's statistics take."""

import torch
from pydantic import Field
from torch import Tensor

from vrqa.joint.learner import Batch, Learner
from vrqa.models.quality import QualityModel
from vrqa.models.ridge import RidgeHead
from vrqa.settings.recipe import Recipe
from vrqa.spec import Spec


class FeatureReplay(Learner):
    """L(new) + α·L(replayed). Every item is kept until the bytes run out, and then an even sample of them."""

    class Options(Spec):
        alpha: float = Field(default=1.0, ge=0)

    needs_frozen_encoder = True
    clips: Tensor
    scores: Tensor
    priorities: Tensor  # drawn at random; the lowest are kept

    def __init__(self, model: QualityModel, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        frames, width = model.spec.clip_shape
        with torch.device("meta"):
            budget = sum(tensor.nbytes for tensor in RidgeHead(width, model.spec.head.ridge).state_dict().values())
        self.capacity = max(1, budget // (4 * (frames * width + 2)))
        self.register_buffer("clips", torch.zeros(0, frames, width))
        self.register_buffer("scores", torch.zeros(0))
        self.register_buffer("priorities", torch.zeros(0))

    def extra_loss(self, batch: Batch) -> Tensor | float:
        if not len(self.scores):
            return 0.0
        drawn = torch.randperm(len(self.scores))[: self.recipe.memory.batch].to(self.device)
        replayed = self.model.head(self.features(self.clips[drawn]))
        return self.options.alpha * self.task_loss(replayed, self.scores[drawn])

    def end_session(self) -> None:
        items = self.session.train
        priorities = torch.cat([self.priorities, torch.rand(len(items)).to(self.priorities)])
        kept = priorities.argsort()[: self.capacity]
        self.clips = torch.cat([self.clips, self.clips_of(items)])[kept]
        self.scores = torch.cat([self.scores, self.scores_of(items)])[kept]
        self.priorities = priorities[kept]
