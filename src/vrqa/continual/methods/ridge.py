"""A continual learner that cannot forget: Bayesian ridge regression on frozen features."""

from typing import Any

import torch

from vrqa.errors import VrqaError
from vrqa.joint.closed_form import ClosedForm
from vrqa.models.ridge import RidgeHead


class Ridge(ClosedForm):
    """Adds each session to its sufficient statistics, and so equals joint training in any order."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if not isinstance(self.model.head, RidgeHead) or len(self.model.backbone):
            raise VrqaError("the ridge learner needs head.kind=ridge, head.neck=0 and a frozen encoder")

    def end_session(self) -> None:
        head: Any = self.model.head
        batches = self.in_batches(self.session.train)
        summaries = torch.cat([head.summarise(self.course.clips.take(batch)) for batch in batches])
        head.ridge.update(summaries, self.scores_of(self.session.train))
        head.ridge.posterior()

    def stored_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.model.head.state_dict().values())
