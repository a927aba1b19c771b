"""What a generated set contains. The values are in conf/synth/."""

from typing import Literal, Self

from pydantic import Field, model_validator

from vrqa.media.distortions import DISTORTIONS
from vrqa.media.encode import ENCODERS
from vrqa.spec import CONF, Spec, find_conf, read_yaml


class SynthSettings(Spec):
    media: Literal["video", "picture"]
    seed: int
    width: int = Field(ge=192, le=8192, multiple_of=16)
    files_per_panorama: int = Field(ge=1)
    levels: dict[str, list[float]]
    mixes: list[list[str]] = Field(min_length=1)
    base_category: str
    same_place: list[list[str]]
    local_share: float = Field(ge=0, le=1)
    local_radius_deg: float = Field(gt=0, le=180)
    local_max_pitch_deg: float = Field(ge=0, le=90)
    worst_share: float = Field(gt=0, le=1)
    fps: int = Field(ge=1)
    passing_share: float = Field(ge=0, le=1)
    passing_seconds: tuple[int, int]
    carrier_crf: int
    max_pan_deg_per_s: float
    sway_deg: float
    gaze_deg_per_s: float

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        known = set(DISTORTIONS) | (set(ENCODERS) if self.media == "video" else set())
        for name in {name for mix in self.mixes for name in mix}:
            if name not in known or not self.levels.get(name):
                raise ValueError(f"{name!r} needs levels, and must be one of {', '.join(sorted(known))}")
        return self


def synth_settings(kind: str, overrides: dict[str, object]) -> SynthSettings:
    """conf/synth/video.yaml holds every value; the other kinds state how they differ."""
    return SynthSettings.build(read_yaml(CONF / "synth/video.yaml"), read_yaml(find_conf("synth", kind)), overrides)
