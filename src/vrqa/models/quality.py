"""The model that every benchmark trains: a backbone f and a head g."""

from collections.abc import Callable

from torch import Tensor, nn

from vrqa.errors import VrqaError
from vrqa.models.encoder import Encoder, FrameEncoder
from vrqa.models.formula import FormulaHead
from vrqa.models.heads import Gaussian, GaussianHead, GraphHead, Head, LinearHead, MotionHead, Standardise, VsfaHead
from vrqa.models.niqe import NiqeEncoder, NiqeHead
from vrqa.models.plugin_head import plugin_head
from vrqa.models.ridge import RidgeHead
from vrqa.models.scan import ScanHead
from vrqa.models.sectors import SectorHead
from vrqa.models.specs import EncoderSpec, HeadSpec, ModelSpec, ViewSpec
from vrqa.models.viewports import ViewportEncoder

HEADS: dict[str, Callable[[int, HeadSpec], Head]] = {
    "gaussian": lambda width, spec: GaussianHead(width),
    "linear": lambda width, spec: LinearHead(width),
    "vsfa": lambda width, spec: VsfaHead(width),
    "motion": lambda width, spec: MotionHead(width),
    "graph": lambda width, spec: GraphHead(width),
    "ridge": lambda width, spec: RidgeHead(width, spec.ridge),
    "sectors": lambda width, spec: SectorHead(width, spec.ridge),
    "niqe": lambda width, spec: NiqeHead(),
    "scan": lambda width, spec: ScanHead(width, spec),
    "formula": lambda width, spec: FormulaHead(),
}


def _head(frames: int, width: int, spec: HeadSpec) -> Head:
    if spec.kind in HEADS:
        return HEADS[spec.kind](width, spec)
    return plugin_head(spec.kind, frames, width, spec.options)


def frozen_encoder(views: ViewSpec, spec: EncoderSpec, precision: str = "auto") -> FrameEncoder:
    if spec.names == ["niqe"]:
        return NiqeEncoder()
    if views.kind == "grid" and (spec.front or spec.pooling in ("last", "sectors")):
        raise VrqaError("scanpath models need encoder.front=false, and an encoder.pooling other than last or sectors")
    encoder = Encoder(spec)
    if views.kind == "grid" and encoder.gives_vectors:
        raise VrqaError("scanpath models need a backbone that gives feature maps, not vectors")
    encoder.precision = precision
    return ViewportEncoder(encoder) if views.kind == "grid" else encoder


class QualityModel(nn.Module):
    """Takes clips as the cache holds them. A frozen encoder lies before the cache, so it is no part of this."""

    def __init__(self, spec: ModelSpec, pretrained: bool = True) -> None:
        super().__init__()
        self.spec = spec
        self.backbone = nn.Sequential()
        self.width = spec.clip_shape[1]
        if not spec.encoder.frozen:
            encoder = Encoder(spec.encoder, pretrained)
            self.backbone.append(encoder)
            self.width *= encoder.features_per_view
        elif spec.head.neck:
            self.backbone.append(Standardise(self.width))
        if spec.head.neck:
            self.backbone.append(nn.Sequential(nn.Linear(self.width, spec.head.neck), nn.GELU()))
            self.width = spec.head.neck
        self.head: Head = _head(spec.clip_shape[0], self.width, spec.head)

    def standardise(self, training_clips: Callable[[], Tensor]) -> None:
        """Fit the input scaling, in models that have any."""
        self.head.standardise(training_clips)
        for layer in self.backbone:
            if isinstance(layer, Standardise):
                layer.fit(training_clips())

    def set_precision(self, precision: str) -> None:
        for layer in self.backbone:
            if isinstance(layer, Encoder):
                layer.precision = precision

    def last_block(self) -> list[nn.Parameter]:
        """The backbone's top: the neck, or else a ResNet's last stage, or else all of it."""
        if self.spec.head.neck:
            return list(self.backbone[-1].parameters())
        top = [weight for name, weight in self.backbone.named_parameters() if ".layer4." in name]
        return top or list(self.backbone.parameters())

    def features(self, clips: Tensor) -> Tensor:
        """(clips, frames, ...) to (clips, frames, width)."""
        return self.backbone(clips.flatten(0, 1)).unflatten(0, clips.shape[:2])

    def forward(self, clips: Tensor) -> Gaussian:
        return self.head(self.features(clips))
