"""Choosing a device and a precision."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Literal

import torch

from vrqa.errors import VrqaError
from vrqa.progress import announce

OUT_OF_MEMORY = "the GPU ran out of memory; free some, or use --device=cpu"
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # of malloc.h


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise VrqaError(OUT_OF_MEMORY) from error


@cache
def _gpu_problem() -> str | None:
    """Why PyTorch cannot run on the GPU that it sees. Only a launch tells, since a driver can compile kernels too."""
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        problem = f"this build of PyTorch cannot use the GPU ({str(error).splitlines()[0]})"
        announce(f"Warning: {problem}.")
        return problem
    return None


def keep_freed_memory() -> None:
    """glibc gives large blocks back to the kernel at once, and every training step then faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1)):
            ctypes.CDLL(None).mallopt(option, value)


def pick_device(name: str = "auto") -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise VrqaError(f"device must be auto, cpu or cuda, not {name!r}")
    if name == "cpu":
        return torch.device("cpu")
    problem = _gpu_problem() if torch.cuda.is_available() else "PyTorch sees no GPU"
    if problem and name == "cuda":
        raise VrqaError(f"device is cuda, but {problem}")
    return torch.device("cpu" if problem else "cuda")


def uses_bf16(precision: str, device: torch.device) -> bool:
    """`auto` takes bfloat16 only where the hardware has it; emulated, it is slower than float32."""
    if precision not in ("auto", "fp32", "bf16"):
        raise VrqaError(f"precision must be auto, fp32 or bf16, not {precision!r}")
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def resolve_precision(precision: str, device: torch.device) -> Literal["fp32", "bf16"]:
    return "bf16" if uses_bf16(precision, device) else "fp32"
