"""Choosing a device and a precision."""

import torch

from vrqa.errors import VrqaError


def pick_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name not in ("cpu", "cuda"):
        raise VrqaError(f"device must be auto, cpu or cuda, not {name!r}")
    if name == "cuda" and not torch.cuda.is_available():
        raise VrqaError("device is cuda, but PyTorch sees no GPU")
    return torch.device(name)


def uses_bf16(precision: str, device: torch.device) -> bool:
    """`auto` takes bfloat16 only where the hardware has it; emulated, it is slower than float32."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
