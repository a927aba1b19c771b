"""What every kind of media offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vrqa.errors import VrqaError

MAX_PIXELS = 175_000_000
MAX_SIDE = 32_000  # OpenCV indexes pixels with 16 bits
MIN_SIDE = 16


@dataclass(frozen=True)
class Tags:
    """The layout that a file declares; None where it declares nothing."""

    projection: str | None = None
    stereo: str | None = None


class Media(ABC):
    """A clip, upright and in 8-bit RGB. A picture is a clip of one frame that lasts no time."""

    width: int
    height: int
    duration: float = 0.0
    tags: Tags = Tags()
    frame_times: Any = (0.0,)  # seconds at which each frame appears
    key_times: Sequence[float] = (0.0,)

    @abstractmethod
    def frames(self, times: Sequence[float], size: tuple[int, int] | None = None) -> Iterator[np.ndarray]:
        """The (height, width, 3) frame on show at each ascending time in seconds; `size` is (width, height)."""


def check_size(name: object, width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        limit = f"{MAX_PIXELS // 10**6} megapixels and {MAX_SIDE} pixels a side"
        raise VrqaError(f"{name}: {width}×{height} is past the limit of {limit}")
    if min(width, height) < MIN_SIDE:
        raise VrqaError(f"{name}: {width}×{height} is too small to judge; the least is {MIN_SIDE} pixels a side")
