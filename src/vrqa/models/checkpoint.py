"""Checkpoints: a folder with `model.json` and `model.safetensors`. Loading one never runs code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor, nn

from vrqa import __version__
from vrqa.errors import VrqaError
from vrqa.models.quality import QualityModel
from vrqa.models.specs import ModelSpec
from vrqa.storage import atomic, read_versioned, write_json

FORMAT = 1


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(plain, metadata))


def write_checkpoint(folder: Path, module: nn.Module, description: Mapping[str, Any]) -> None:
    write_tensors(folder / "model.safetensors", module.state_dict())
    write_json(folder / "model.json", {"format": FORMAT, "vrqa": __version__, **description})


def read_description(folder: Path) -> dict[str, Any]:
    if not (folder / "model.json").is_file():
        raise VrqaError(f"{folder} is not a checkpoint: it has no model.json")
    return read_versioned(folder / "model.json", FORMAT)


def read_weights(folder: Path, module: nn.Module) -> None:
    path = folder / "model.safetensors"
    try:
        tensors = safetensors.torch.load_file(path)
        module.load_state_dict(tensors)
    except (SafetensorError, RuntimeError, OSError) as error:
        raise VrqaError(f"{path} is damaged, or is not this model's: {str(error).splitlines()[0]}") from error
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise VrqaError(f"{path} is damaged: it holds values that are not finite")


def save_model(folder: Path, model: QualityModel) -> None:
    write_checkpoint(folder, model, {"kind": "benchmark", "spec": model.spec.plain()})


def load_model(folder: Path | str) -> QualityModel:
    """A benchmark's checkpoint, in evaluation mode."""
    folder = Path(folder)
    description = read_description(folder)
    if description.get("kind") != "benchmark":
        raise VrqaError(f"{folder} is not a benchmark's checkpoint; open it with vrqa.Scorer")
    spec = ModelSpec.build(description.get("spec", {}))
    model = QualityModel(
        spec if spec.encoder.frozen else spec.changed({"encoder.weights": []}), pretrained=False
    )
    read_weights(folder, model)
    return model.eval()
