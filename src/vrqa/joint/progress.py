"""Where a learner stands in its course. It is part of the `state_dict`, so any checkpoint can continue."""

import json
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from vrqa.data.course import Course
from vrqa.data.splits import Session
from vrqa.storage import digest


def session_key(course: Course, session: Session) -> str:
    return digest(course.key, session.name, session.train.tolist())


@dataclass
class Progress:
    """Random state is not here, because each epoch is seeded from its own position."""

    started: list[str] = field(default_factory=list)  # keys of the sessions whose hooks have fired
    session: str = ""  # the key of the last session fitted
    is_open: bool = False  # `end_session` is still to come
    phase: int = 0
    phase_start: int = 0  # the Trainer's epoch
    is_standardised: bool = False
    knows_base: bool = False  # the model has learned its course's base session
    scale: dict[str, float] = field(default_factory=dict)
    dataset: str = ""  # the key of the items that `scale` and `seen` refer to
    seen: list[int] = field(default_factory=list)  # trained or validated
    has_seen_more: bool = False  # than `seen` names: another dataset, or what a stored model knew

    def to_tensor(self) -> Tensor:
        return torch.frombuffer(bytearray(json.dumps(vars(self)), "utf-8"), dtype=torch.uint8)

    @classmethod
    def from_tensor(cls, state: Tensor) -> Self:
        return cls(**json.loads(state.cpu().numpy().tobytes()))
