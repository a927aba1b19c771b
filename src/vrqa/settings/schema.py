"""A benchmark's settings: those that decide its results, and those that only say how to run it."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from vrqa.models.specs import CLOSED_FORM_HEADS, Arguments, EncoderSpec, HeadSpec, Names, ViewSpec
from vrqa.settings.components import Components
from vrqa.settings.recipe import Recipe
from vrqa.spec import Spec

JOINT_LEARNER = "vrqa.joint.learner.Learner"
EMBEDDED = {"demo": "video", "demo-local": "local", "demo-whole": "whole"}  # and the kind of each
Protocol = Literal["source", "paper"]


class Repeat(NamedTuple):
    """One split of the data, with one order of its sessions."""

    seed: int
    fold: int = 0
    order: int = 0

    def __str__(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self._asdict().items() if value or name == "seed")


def _three_parts(value: Any) -> Any:
    return re.split(r"\s*[,/:]\s*", value.strip()) if isinstance(value, str) else value


def _as_shares(parts: list[float]) -> list[float]:
    if len(parts) != 3 or min(parts) < 0 or not (parts[0] and parts[2]):
        raise ValueError("give the shares of training, validation and test, such as 70,10,20 or 80,0,20")
    return [round(part / sum(parts), 6) for part in parts]


Shares = Annotated[list[float], BeforeValidator(_three_parts), AfterValidator(_as_shares)]


class StreamSpec(Spec):
    base: str = "Others"
    order: Names = Field(default=[])
    orders: Annotated[int, Field(ge=1)] | list[Names] = 1  # how many to draw, or each of them
    max_train: int | None = Field(default=50, ge=1)
    pretrain: bool = True
    online: bool = False


class Settings(Recipe):
    data: str = "demo"
    cross: Names = Field(default=[])
    labels: str | None = None
    lower_is_better: bool | None = None
    protocol: Protocol = "source"
    split: Shares = Field(default=[0.6, 0.2, 0.2])
    folds: int | None = Field(default=None, ge=2)
    stream: StreamSpec = StreamSpec()
    learner: str = JOINT_LEARNER
    views: ViewSpec = ViewSpec()
    encoder: EncoderSpec = EncoderSpec()
    head: HeadSpec = HeadSpec()
    callbacks: Components = Field(default=[])
    trainer: Arguments = Field(default={})
    tune: bool = False

    @classmethod
    def setting_names(cls) -> list[str]:
        return [*super().setting_names(), *Launch.model_fields]  # the two are given as one set of flags

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if (self.head.kind in ("scan", "formula")) != (self.views.kind == "grid"):
            raise ValueError("head.kind=scan and views.kind=grid go together")
        if self.head.kind == "formula" and (self.encoder.names[0], self.encoder.pooling) != (
            "fidelity",
            "last-moments",
        ):
            raise ValueError(
                "head.kind=formula needs fidelity first in encoder.names, and encoder.pooling=last-moments"
            )
        if self.head.kind in ("scan", *CLOSED_FORM_HEADS) and (self.head.neck or not self.encoder.frozen):
            raise ValueError(f"head.kind={self.head.kind} needs head.neck=0 and encoder.frozen=true")
        if self.head.kind == "sectors" and (self.encoder.pooling != "sectors" or self.views.kind != "erp"):
            raise ValueError("head.kind=sectors needs encoder.pooling=sectors and views.kind=erp")
        if self.tune and not self.split[1]:
            raise ValueError("tune needs validation items, and split gives them no share")
        return self


def _seed_list(value: Any) -> Any:
    if isinstance(value, int) or (isinstance(value, str) and value.isdigit()):
        return list(range(int(value)))
    return [part for part in value.split(",") if part] if isinstance(value, str) else value


class Launch(Spec):
    out: Path | None = None
    profile: str = "default"
    methods: Names = Field(min_length=1)
    seeds: Annotated[list[int], BeforeValidator(_seed_list)] = Field(default=[0, 1, 2], min_length=1)
    workers: int | None = Field(default=None, ge=1)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    ranks: int = Field(default=1, ge=1)
    slurm: dict[str, Any] | None = None
    # YAML reads a bare `off` as false.
    wandb: Annotated[Literal["off", "offline", "online"], BeforeValidator(lambda value: value or "off")] = "off"
    loggers: Components = Field(default=[])
    aggregate: Literal["mean", "median"] = "mean"  # over repeats, in tables
    by: Names = Field(default=[])  # manifest columns to break the tables down by
    predictions: Names = Field(default=[])  # tables of other tools' predictions, which become rows
    save_interval: float = Field(default=2.0, ge=0)


class Row(Spec):
    """One row of a table."""

    like: str | None = None
    settings: dict[str, Any] = Field(default={})  # define the row, so they outrank the user's flags
    paper: dict[str, Any] = Field(default={})  # its authors' training settings, for the paper profile
    small: dict[str, Any] = Field(default={})  # what validation items chose for it under the small profile
    tune: dict[str, list[Any]] = Field(default={})
    adapted: str = ""
    on_pictures: str = ""  # how it differs where items have one frame


class Study(Spec):
    """A file such as conf/benchmark/cl.yaml."""

    benchmark: Literal["cl", "jt", "scan"] | None = None
    title: str = ""
    settings: dict[str, Any] = Field(default={})
    paper: dict[str, Any] = Field(default={})
    demo: dict[str, Any] = Field(default={})
    rows: dict[str, Row] = Field(default={})
