"""Learners that solve for their head, without gradient steps."""

from vrqa.errors import VrqaError
from vrqa.joint.learner import Learner, Phase
from vrqa.models.niqe import NiqeHead


class ClosedForm(Learner):
    starts_from_base_model = False  # the base session is simply its first

    def phases(self) -> list[Phase]:
        return []


class Niqe(ClosedForm):
    def end_session(self) -> None:
        if not isinstance(self.model.head, NiqeHead) or self.course.is_continual:
            raise VrqaError("NIQE is fitted once, to the niqe head; it is no continual method")
        self.model.head.fit(self.features_of(self.session.train), self.scores_of(self.session.train))
