"""Blind quality assessment of 360° video and images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vrqa.scoring.scorer import Scorer, score

__version__ = "0.2.0"
__all__ = ["Scorer", "score"]


def __getattr__(name: str) -> Any:
    if name in __all__:  # on first use, because torch takes seconds to import
        return getattr(import_module("vrqa.scoring.scorer"), name)
    raise AttributeError(f"module 'vrqa' has no attribute {name!r}")
