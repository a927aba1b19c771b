"""Learners that solve for their head, without gradient steps."""

import torch
from torch import nn

from vrqa.errors import VrqaError
from vrqa.joint.learner import Learner, Phase
from vrqa.models.quality import QualityModel
from vrqa.settings.recipe import Recipe


class ClosedForm(Learner):
    """Fits the head as a session starts, so that validation and checkpoints already see the solution."""

    starts_from_base_model = False  # the base session is simply its first
    needs_frozen_encoder = True

    def __init__(self, model: QualityModel, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        if not model.head.closed_form or len(model.backbone):
            raise VrqaError(f"{type(self).__name__} needs head.neck=0, and a head.kind such as ridge")
        self.placeholder = nn.Parameter(torch.empty(0))  # optimisers and DDP refuse a module without parameters

    def phases(self) -> list[Phase]:
        return []

    def start_session(self) -> None:
        if self.dtype in (torch.float16, torch.bfloat16):
            raise VrqaError("a closed-form head needs its double precision; use a mixed precision, not a true half")
        if not self.model.head.accumulates and (self.course.is_continual or self.session_index):
            raise VrqaError(f"the {self.model.spec.head.kind} head is fitted once; it is no continual method")
        items = self.session.train
        self.model.head.fit(map(self.clips_of, self.in_batches(items)), self.scores_of(items))


class Niqe(ClosedForm):
    """NIQE (Mittal et al., 2013), whose pristine model comes from the best-rated training items."""
