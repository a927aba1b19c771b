"""The shipped kind of model, and opening a model of either kind."""

import copy
import heapq
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from pydantic import Field

from vrqa.errors import VrqaError
from vrqa.media.layout import ProjectedMedia
from vrqa.models.bayesian_linear import BayesianLinear
from vrqa.models.checkpoint_files import after_learning, read_description, reading_tensors, write_checkpoint
from vrqa.models.digests import check_weights
from vrqa.models.estimates import named_levels
from vrqa.models.specs import EncoderSpec, Scale, plugins_of
from vrqa.plugins import require_allowed
from vrqa.scoring.defects.defect import RUINOUS, Defect, ceiling, joined
from vrqa.scoring.defects.inspection import Inspection
from vrqa.scoring.defects.views import Verdict, held_down, poor_moments, poor_regions, renamed
from vrqa.scoring.neck import PREFIX, Neck
from vrqa.scoring.onnx_encoder import EXPORTED_SIZE, EXPORTED_SPEC, OnnxEncoder
from vrqa.scoring.rating import Assessment, ScoredView, ViewingCondition
from vrqa.scoring.sampling import moment_times, sample_viewports
from vrqa.spec import Spec

if TYPE_CHECKING:
    from vrqa.models.encoder import Encoder
    from vrqa.scoring.checkpoint_predictor import CheckpointPredictor

WEIGHTS = Path(__file__).parent / "weights"
SHIPPED = ("default", "accurate")
KEPT_PICTURES = 4
LEAST_WIDTH_FOR_REGIONS = 1800  # a coarser sphere is so magnified that any smooth part looks blurred


class ViewportModelSpec(Spec):
    size: int = Field(ge=32, le=500)
    encoder: EncoderSpec
    gate: bool = False  # whether it sees poles and changes too, and defects lower its score. It needs `compact` last

    @property
    def is_exported(self) -> bool:
        """`compact` has one depth."""
        return self.size == EXPORTED_SIZE and self.encoder.changed({"depth": EXPORTED_SPEC.depth}) == EXPORTED_SPEC


def _encoder(spec: ViewportModelSpec, device: str, precision: str) -> "Encoder | OnnxEncoder":
    """The exported encoder is done with a file before torch could look for a GPU."""
    if spec.is_exported and device in ("auto", "cpu") and precision in ("auto", "fp32"):
        return OnnxEncoder()
    from vrqa.models.encoder import Encoder
    from vrqa.models.hardware import pick_device, within_memory

    with within_memory():
        encoder = Encoder(spec.encoder).to(pick_device(device))
    encoder.precision = "fp32" if precision == "auto" else precision  # a gate must not depend on the host
    return encoder


def _all_defects(inspection: Inspection, verdicts: list[Verdict]) -> list[Defect]:
    """Those that the pass found, with those that the network's verdicts show, if it gave any."""
    media, duration, poor = inspection.media, inspection.duration, list[Defect]()
    if verdicts := [one for one in verdicts if not inspection.is_fading(one.time)] or verdicts:
        poor += poor_moments(verdicts, inspection.changes, duration) if duration else ()
        has_regions = not media.layout.is_flat and media.width >= LEAST_WIDTH_FOR_REGIONS
        poor += poor_regions(verdicts, duration) if has_regions else ()
    return joined(renamed(one, verdicts) for one in inspection.finish(poor))


class ViewportPredictor:
    """A score of each undistorted view; a file's score is the mean over its views, or what its defects allow."""

    scale = Scale()

    def __init__(
        self, folder: Path, description: dict[str, Any], device: str, precision: str, plugins: Collection[str]
    ) -> None:
        self.description, self.spec = description, ViewportModelSpec.checked(description.get("spec", {}))
        self.folder, self.heeds_defects = folder, self.spec.gate
        require_allowed(plugins_of(self.spec.encoder), plugins)
        check_weights(self.spec.encoder, description)
        with reading_tensors(folder, "numpy") as tensors:
            neck = [tensors.pop(PREFIX + name) for name in Neck._fields if PREFIX + name in tensors]
            self.neck, self.posterior = Neck(*neck) if neck else None, BayesianLinear(**tensors)
        self.encoder = _encoder(self.spec, device, precision)
        width, hidden = self.neck.weight.shape if self.neck else (len(self.posterior.centre), 0)
        if not self.encoder.features_per_view == width == len(self.posterior.centre) - hidden:
            raise VrqaError(f"{folder} is damaged: its weights do not fit its encoder")

    def assess(self, media: ProjectedMedia, viewing: ViewingCondition, fast: bool, inspects: bool = True) -> Assessment:
        views: list[ScoredView] = []
        pictures: list[tuple[float, int, np.ndarray]] = []
        regular, verdicts, worst_frame = list[tuple[float, np.ndarray, int]](), list[Verdict](), None
        duration = min(media.duration, viewing.duration or media.duration)
        only = np.unique(media.on_show(moment_times(media, duration, fast))).tolist() if fast else None
        inspection = Inspection(media, duration, only) if inspects else None
        for moment in sample_viewports(media, self.spec.size, duration, fast, inspection, self.spec.gate):
            encoded = self.encoder.encode(moment.views[:, None])
            features = (self.neck(encoded) if self.neck else encoded).astype(float)
            if moment.is_regular:
                regular.append((moment.time, features.sum(0), len(features)))
            scores = self.posterior.mean(features).tolist()
            if self.spec.gate:
                verdicts.append(Verdict(moment.time, moment.centres, np.array(scores), named_levels(encoded)))
            for (yaw, pitch), score, pixels in zip(moment.centres.tolist(), scores, moment.views, strict=True):
                pictures.append((score, len(views), pixels))
                views.append(ScoredView(moment.time, score, yaw, pitch))
            pictures = heapq.nsmallest(KEPT_PICTURES, pictures)
            if pictures[0][1] >= len(views) - len(scores):
                worst_frame = moment.frame
        for _, index, pixels in pictures:
            views[index] = replace(views[index], pixels=pixels.copy())
        if inspection and self.spec.gate:
            regular = [one for one in regular if not inspection.is_fading(one[0])] or regular
        _, sums, counts = zip(*regular, strict=True)
        features = np.sum(sums, axis=0) / sum(counts)
        mean, std = (part.item() for part in self.posterior(features[None]))
        defects = _all_defects(inspection, verdicts) if inspection else []
        # How much a photograph's faults matter is what the network learned from people.
        is_photograph = media.layout.is_flat and not media.duration
        heeded = [one for one in defects if self.spec.gate and (one.severity > RUINOUS or not is_photograph)]
        limit = ceiling(heeded) if heeded else math.inf
        views = [held_down(view, heeded) for view in views] if heeded else views
        assert worst_frame is not None
        return Assessment(min(mean, limit), std, views, worst_frame, features, defects, limit)

    def bounded(self, score: float) -> float:
        return float(np.clip(score, 1, 5))

    def learn(self, assessments: list[Assessment], scores: np.ndarray) -> None:
        self.posterior.update(np.stack([assessment.features for assessment in assessments]), scores)

    def rehearse(self, taught: list[Assessment], scores: np.ndarray, asked: list[Assessment]) -> np.ndarray:
        """The scores that `asked` would get after learning, which leaves this model as it is."""
        student = copy.copy(self)
        student.posterior = copy.deepcopy(self.posterior)
        student.learn(taught, scores)
        means = student.posterior.mean([one.features for one in asked])
        return np.minimum(means, [one.ceiling for one in asked])

    def save(self, folder: Path, trained_on: Mapping[str, Any] | None = None) -> None:
        arrays = self.posterior.arrays() | (self.neck.arrays() if self.neck else {})
        write_checkpoint(folder, arrays, after_learning(self.description, self.spec.encoder, trained_on))


Predictor: TypeAlias = "ViewportPredictor | CheckpointPredictor"


def load_predictor(model: str | Path, device: str, precision: str = "auto", plugins: Collection[str] = ()) -> Predictor:
    """A shipped model by name, or a checkpoint by its folder, one of its files, or its job's folder."""
    folder = WEIGHTS / model if model in SHIPPED else Path(model).expanduser()
    if not folder.exists():
        raise VrqaError(f"no model {str(model)!r}; give {' or '.join(SHIPPED)}, or a checkpoint's folder")
    folder = folder.parent if folder.name in ("model.json", "model.safetensors") else folder
    folder = folder / "model" if (folder / "model").is_dir() else folder
    description = read_description(folder)
    if description.get("kind") == "viewport":
        return ViewportPredictor(folder, description, device, precision, plugins)
    from vrqa.scoring.checkpoint_predictor import CheckpointPredictor  # which needs torch

    return CheckpointPredictor(folder, description, device, precision, plugins)
