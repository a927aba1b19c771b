"""Trunks: normalised (batch, 3, height, width) pictures to feature maps at several depths."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from vrqa.errors import VrqaError

STAGES = 4


class Trunk(nn.Module):
    channels: list[int]
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)


class FilterBank(Trunk):
    """Colour, gradient and Laplacian energy at four scales. It has no weights, so it downloads nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.channels = [6] * STAGES

    def forward(self, pictures: Tensor) -> list[Tensor]:
        maps = []
        for _ in range(STAGES):
            grey = F.pad(pictures.mean(1, keepdim=True), (1, 1, 1, 1), mode="replicate")
            across, down = grey[..., 1:-1, :].diff(dim=3), grey[..., 1:-1].diff(dim=2)
            laplacian = across.diff(dim=3) + down.diff(dim=2)
            edges = torch.cat([across[..., 1:], down[..., 1:, :], laplacian], dim=1)
            maps.append(torch.cat([pictures, edges.abs()], dim=1))
            pictures = F.avg_pool2d(pictures, 2, ceil_mode=True)
        return maps


class TimmTrunk(Trunk):
    def __init__(self, name: str, weights: str | None, pretrained: bool = True, depth: int = STAGES) -> None:
        super().__init__()
        self.network = _create(name, weights, pretrained)
        self.mean, self.std = self.network.pretrained_cfg["mean"], self.network.pretrained_cfg["std"]
        layers = self.network.feature_info
        is_transformer = hasattr(self.network, "dynamic_img_size")
        self.patch = self.network.patch_embed.patch_size[0] if is_transformer else 1
        evenly = [len(layers) * (stage + 1) // STAGES - 1 for stage in range(STAGES)]
        self.taps = (evenly if is_transformer else list(range(len(layers)))[-STAGES:])[:depth]
        self.channels = [layers[index]["num_chs"] for index in self.taps]

    def forward(self, pictures: Tensor) -> list[Tensor]:
        size = [max(1, round(side / self.patch)) * self.patch for side in pictures.shape[2:]]
        if size != list(pictures.shape[2:]):
            pictures = F.interpolate(pictures, size, mode="bicubic")
        return self.network.forward_intermediates(pictures, indices=self.taps, stop_early=True, intermediates_only=True)


def _create(name: str, weights: str | None, pretrained: bool) -> Any:
    import timm
    from huggingface_hub import try_to_load_from_cache

    if ":" in name or name not in timm.list_pretrained(name) + timm.list_models(name, pretrained=False):
        raise VrqaError(
            f"{name!r} is not a timm model name such as resnet18.tv_in1k, nor `filters`, `fidelity` or `niqe`"
        )
    if weights and not Path(weights).is_file():
        raise VrqaError(f"{weights}: no such weights file")
    options: dict[str, Any] = {"dynamic_img_size": True} if name.startswith(("vit_", "deit")) else {}
    try:
        # Weights that are already here load without asking the Hub for news.
        repository = timm.models.get_pretrained_cfg(name).hf_hub_id  # type: ignore[union-attr]
        local = weights or (repository and try_to_load_from_cache(repository, "model.safetensors"))
        if isinstance(local, str):
            options["pretrained_cfg_overlay"] = {"file": local, "custom_load": False}
        network = timm.create_model(name, pretrained=pretrained, num_classes=0, **options)
    except Exception as error:  # the Hub client, safetensors and torch each raise their own kinds
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
        remedy = "check the network, or pass a local file as --encoder.weights"
        raise VrqaError(f"cannot load the pretrained weights of {name} ({cause}); {remedy}") from error
    if not hasattr(network, "forward_intermediates"):
        raise VrqaError(f"timm's {name} does not give its intermediate feature maps; choose another encoder")
    return network


def fold_batch_norms(network: nn.Module) -> None:
    """Merge each `bnN` of a frozen ResNet into its `convN`, which saves a pass over every map."""
    from timm.models.resnet import BasicBlock, Bottleneck, ResNet

    for block in [module for module in network.modules() if isinstance(module, ResNet | BasicBlock | Bottleneck)]:
        for index in "123":
            conv, norm = getattr(block, f"conv{index}", None), getattr(block, f"bn{index}", None)
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(block, f"conv{index}", fuse_conv_bn_eval(conv, norm))
                setattr(block, f"bn{index}", nn.Identity())
