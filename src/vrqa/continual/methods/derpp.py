"""Dark experience replay, DER++ (Buzzega et al., 2020)."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from vrqa.continual.memory import clip_memory
from vrqa.joint.learner import Batch, Learner
from vrqa.models.quality import QualityModel
from vrqa.settings.recipe import Recipe
from vrqa.spec import Spec


class DERpp(Learner):
    """L + α·MSE(ŝ, prediction at insertion) + β·MSE(ŝ, score), on two draws from a reservoir."""

    class Options(Spec):
        alpha: float = Field(default=1.0, ge=0)
        beta: float = Field(default=1.0, ge=0)

    def __init__(self, model: QualityModel, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self.memory = clip_memory(self, predictions=torch.empty(()))

    def remember_base(self) -> None:
        for items in self.in_batches(self.session.train):
            clips = self.clips_of(items)
            predictions = self.model.head(self.features(clips))[0]
            self.memory.offer(clips=clips, scores=self.scores_of(items), predictions=predictions)

    def extra_loss(self, batch: Batch) -> Tensor | float:
        loss: Tensor | float = 0.0
        for weight, target in ((self.options.alpha, "predictions"), (self.options.beta, "scores")):
            if weight and len(self.memory):
                old = self.memory.draw(self.recipe.memory.batch)
                loss = loss + weight * F.mse_loss(self.model.head(self.features(old["clips"]))[0], old[target])
        self.memory.offer(clips=batch.clips, scores=batch.scores, predictions=batch.mean)
        return loss
