"""Everything that defines a model apart from its weights. A checkpoint stores it as JSON."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, field_validator, model_validator

from vrqa.errors import VrqaError
from vrqa.models.pretrained import is_timm_model
from vrqa.plugins import is_import_path
from vrqa.spec import Spec

HEAD_KINDS = ("gaussian", "linear", "vsfa", "motion", "graph", "ridge", "sectors", "niqe", "scan", "formula")
CLOSED_FORM_HEADS = ("ridge", "sectors", "niqe", "formula")
VIEWING_RULES = ("policy", "glance", "random", "equator", "entropy", "all", "zigzag")


def _listed(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


Names = Annotated[list[str], BeforeValidator(_listed)]
"""A list, which a flag may give as `a,b`."""


def _typed(value: Any) -> Any:
    """A flag's value is text, and a plug-in has no schema to convert it."""
    if isinstance(value, dict):
        return {name: _typed(part) for name, part in value.items()}
    is_literal = isinstance(value, str) and re.fullmatch(r"(?i)true|false|-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?", value)
    return json.loads(value.lower()) if is_literal else value


Arguments = Annotated[dict[str, JsonValue], BeforeValidator(_typed)]
"""Keyword arguments of a plug-in's constructor."""


def _ours_or_imported(ours: tuple[str, ...], example: str) -> AfterValidator:
    def check(name: str) -> str:
        if name not in ours and not is_import_path(name):
            raise ValueError(f"give an import path such as my_module.{example}, or one of {', '.join(ours)}")
        return name

    return AfterValidator(check)


NONE_AS_A_CHOICE = BeforeValidator(lambda value: "none" if value is None else value)  # the flag `=none` gives None


class TrunkSpec(NamedTuple):
    name: str
    zoom: float
    weights: str | None

    @property
    def is_plugin(self) -> bool:
        """timm's `architecture.tag` looks like an import path, and wins. Its tags never begin with a capital."""
        if re.fullmatch(r"\w+\.[a-z\d]\w*", self.name):
            return not is_timm_model(self.name)
        return is_import_path(self.name)


class ViewSpec(Spec):
    """How a file becomes pixels."""

    kind: Literal["erp", "cube", "grid"] = "erp"
    width: int = Field(default=1024, ge=64, le=8192, multiple_of=64)
    viewport: int = Field(default=224, ge=28, le=1024)
    flat: int = Field(default=448, ge=32, le=4096)
    frames: int = Field(default=7, ge=1, le=256)
    augment: Annotated[Literal["none", "weak", "mild", "strong"], NONE_AS_A_CHOICE] = "none"


class EncoderSpec(Spec):
    """`names` are timm's, import paths or our own trunks'; `name@0.5` sees the pixels at half size."""

    names: Names = Field(default=["resnet18.tv_in1k"], min_length=1)
    weights: Names = Field(default=[])
    pooling: Literal["stages", "raw-stages", "last", "last-moments", "sectors"] = "stages"
    front: bool = True
    depth: int = Field(default=4, ge=1, le=4)  # how many of the trunk's four stages run
    frozen: bool = True
    pseudocylindrical: bool = False
    options: Arguments = Field(default={})

    @property
    def trunks(self) -> list[TrunkSpec]:
        trunks = []
        files: list[str | None] = [*self.weights] or [None] * len(self.names)
        for text, weights in zip(self.names, files, strict=True):
            name, _, zoom = text.partition("@")
            if zoom and not (zoom.replace(".", "", 1).isdecimal() and 0.05 <= float(zoom) <= 4):
                raise VrqaError(f"{text}: the size factor must be a number from 0.05 to 4")
            trunks.append(TrunkSpec(name, float(zoom or 1), weights))
        return trunks

    @model_validator(mode="after")
    def _one_file_each(self) -> Self:
        if self.weights and len(self.weights) != len(self.names):
            raise ValueError("give one weights file for each name")
        return self

    @field_validator("weights")
    @classmethod
    def _absolute(cls, files: list[str]) -> list[str]:
        """A checkpoint must find them from any working directory."""
        return [str(Path(file).expanduser().absolute()) for file in files]


class ScanSpec(Spec):
    """How a scanpath model chooses viewports."""

    rule: Annotated[str, _ours_or_imported(VIEWING_RULES, "Policy")] = "policy"
    paths: int = Field(default=15, ge=1, le=256)
    steps: int = Field(default=7, ge=1, le=16)
    revisit: bool = True
    width: int = Field(default=128, ge=4)
    dropout: float = Field(default=0.2, ge=0, lt=1)
    # What the assessor compares a viewport with.
    reference: Annotated[Literal["none", "bands", "glances", "zigzag"], NONE_AS_A_CHOICE] = "none"
    surround: float = Field(default=0, ge=0, le=90)  # degrees over which a viewport's features are averaged
    recurrent: int = Field(default=0, ge=0, le=8)  # GRU layers that the assessor runs along a path

    @model_validator(mode="after")
    def _sees_its_reference(self) -> Self:
        if self.reference == "zigzag" and self.rule != "zigzag":
            raise ValueError("the reference `zigzag` needs the rule `zigzag`")
        return self

    @property
    def is_plugin(self) -> bool:
        return self.rule not in VIEWING_RULES


class RidgeSpec(Spec):
    strength: float = Field(default=1.0, gt=0)
    max_features: int = Field(default=3900, ge=1, le=20_000)
    spread: bool = False
    kernel: float | None = Field(default=None, gt=0)  # a Gaussian kernel's length, as an RMS gap between features


class HeadSpec(Spec):
    kind: Annotated[str, _ours_or_imported(HEAD_KINDS, "Head")] = "gaussian"
    neck: int = Field(default=128, ge=0)
    ridge: RidgeSpec = RidgeSpec()
    scan: ScanSpec = ScanSpec()
    options: Arguments = Field(default={})


def plugins_of(encoder: EncoderSpec, head: HeadSpec | None = None) -> list[str]:
    """The import paths that building these would import."""
    paths = [trunk.name for trunk in encoder.trunks if trunk.is_plugin]
    paths += [head.scan.rule] if head and head.scan.is_plugin else []
    return [*paths, head.kind] if head and head.kind not in HEAD_KINDS else paths


class Scale(Spec):
    """The dataset's own scores that map to 1 and 5. `worst` is the larger where lower is better."""

    worst: float = 1.0
    best: float = 5.0

    @classmethod
    def spanning(cls, labels: Collection[float], lower_is_better: bool) -> Self:
        worst, best = sorted((min(labels), max(labels)), reverse=lower_is_better)
        return cls(worst=worst, best=best)

    @property
    def unit(self) -> float:
        return (self.best - self.worst) / 4

    def to_training(self, mos: Any) -> Any:
        return 1 + (mos - self.worst) / self.unit

    def from_training(self, score: Any) -> Any:
        return self.worst + (score - 1) * self.unit


class ModelSpec(Spec):
    views: ViewSpec = ViewSpec()
    encoder: EncoderSpec = EncoderSpec()
    head: HeadSpec = HeadSpec()
    scale: Scale = Scale()
    clip_shape: tuple[int, ...]
    """One item as cached: (frames, features) under a frozen encoder, else (frames, views, height, width, 3)."""
