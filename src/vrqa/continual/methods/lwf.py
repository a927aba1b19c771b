"""Learning without forgetting (Li and Hoiem, 2017)."""

import copy

from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from vrqa.joint.learner import Batch, Learner, Phase, evaluating
from vrqa.models.quality import QualityModel
from vrqa.settings.recipe import Recipe
from vrqa.spec import Spec


class LwF(Learner):
    """L + α·MSE(ŝ, ŝ of the model that the last session left). The head alone warms up first."""

    class Options(Spec):
        alpha: float = Field(default=0.1, ge=0)  # at 1, it hardly moves from a poor base model
        warm_up: bool = True

    def __init__(self, model: QualityModel, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self.teacher = copy.deepcopy(self.model).requires_grad_(False)

    def phases(self) -> list[Phase]:
        warms_up = self.session_index and self.options.warm_up and not self.is_online  # it would be a second pass
        return [Phase("warm-up", backbone_lr=0), Phase()] if warms_up else [Phase()]

    def start_session(self) -> None:
        self.teacher.load_state_dict(self.model.state_dict())

    def extra_loss(self, batch: Batch) -> Tensor | float:
        if not self.session_index:
            return 0.0
        with evaluating(self.teacher):
            taught = self.teacher(batch.clips)[0]
        return self.options.alpha * F.mse_loss(batch.mean, taught)
