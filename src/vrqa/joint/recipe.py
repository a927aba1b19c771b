"""The settings of training. The defaults suit a frozen trunk; conf/profile/paper.yaml has the paper's."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from vrqa.spec import Spec


class Training(Spec):
    epochs: int = Field(15, ge=1)
    batch: int = Field(16, ge=1)
    lr: float = Field(1e-3, gt=0)
    session_lr: float = Field(3e-4, gt=0)
    weight_decay: float = Field(5e-4, ge=0)
    lr_decay: float = Field(0.75, gt=0, le=1)
    lr_decay_epochs: int = Field(2, ge=1)
    augment: bool = True


class Loss(Spec):
    """Weights of the terms. `error` is the paper's λ."""

    correlation: float = Field(1.0, ge=0)
    error: float = Field(0.05, ge=0)
    absolute: float = Field(0.0, ge=0)
    rank: float = Field(0.0, ge=0)
    reparameterise: bool = True


class Memory(Spec):
    size: int = Field(50, ge=1)
    batch: int = Field(8, ge=1)
    key_frames: int = Field(3, ge=1)


class Recipe(Spec):
    training: Training = Training()
    loss: Loss = Loss()
    memory: Memory = Memory()
    options: Annotated[dict[str, Any], BeforeValidator(lambda given: given or {})] = Field({})
    """Checked by the learner's own `Options`. A row clears inherited ones with `null`."""
